//! Opening recordings.
//!
//! [`Input`] maps the files, [`PerfData`] walks the records in them, and [`Recording`] sorts their AUX trace
//! into queues.

mod compressed;
mod contents;
mod expand;
mod explain;
mod files;
mod format;
mod live;
mod map;
mod perf_data;
mod queue;
mod recording;
mod spool;
mod survey;

pub use explain::{blind_spots, cut};
pub(crate) use files::Purpose;
pub use files::{Input, InputFile, MAIN_FILE, is_record_file};
pub use format::{is_raw_pt, not_a_trace};
pub use live::is_pkvm_text;
pub use map::map_file;
pub use perf_data::{Entry, PerfData};
pub use ptcorr_core::recording::{Owner, Place};
pub use queue::{Buffer, Queue};
pub use recording::{Recording, Trace};
