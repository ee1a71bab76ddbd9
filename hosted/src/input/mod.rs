//! Opening recordings.
//!
//! An [`Input`] locks and maps the files, expands their compressed records, and lends them to core.

mod contents;
mod expand;
mod explain;
mod files;
mod format;
mod live;
mod map;
mod spool;

pub use explain::{blind_spots, cut};
pub use files::{Input, InputFile, MAIN_FILE};
pub(crate) use files::{Purpose, is_record_file};
pub use format::{is_raw_pt, not_a_trace, other_format};
pub use map::map_file;
