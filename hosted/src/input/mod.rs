//! Opening recordings.
//!
//! [`Input`] maps the files, [`PerfData`] walks the records in them, and [`Recording`] sorts their AUX trace
//! into queues.

mod compressed;
mod files;
mod map;
mod perf_data;
mod queue;
mod recording;
mod spool;
mod survey;

pub(crate) use files::Access;
pub use files::{Input, InputFile, MAIN_FILE, is_record_file};
pub use map::map_file;
pub use perf_data::{Entry, PerfData};
pub use queue::{Buffer, Owner, Place, Queue};
pub use recording::{Recording, Trace};
