//! Opening recordings.
//!
//! [`Input`] maps the files, [`PerfData`] walks the records in them, and [`Recording`] sorts their AUX trace
//! into queues.

mod compressed;
mod files;
mod listing;
mod map;
mod perf_data;
mod queue;
mod recording;
mod spool;
mod survey;

pub(crate) use files::{Access, Input, InputFile, MAIN_FILE, is_record_file};
pub(crate) use listing::list_records;
pub(crate) use map::map_file;
pub(crate) use perf_data::{Entry, PerfData};
pub(crate) use queue::{Buffer, Owner, Place, Queue};
pub(crate) use recording::{Recording, Trace};
