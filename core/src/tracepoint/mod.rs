//! The kernel's tracepoints, read by the formats that a recording carries.
//!
//! Kernels lay their tracepoints out differently, so each field is found by its name. [`Formats`] does that
//! once; after it, decoding a sample is a few loads.
//!
//! ```
//! use ptcorr_core::perf_data::{Error, File};
//! use ptcorr_core::tracepoint::{Formats, Tracepoint};
//!
//! fn count_halts(recording: &[u8]) -> Result<usize, Error> {
//!     let file = File::parse(recording)?;
//!     let (formats, mut halts) = (Formats::of(&file), 0);
//!     for record in file.records() {
//!         let record = record?;
//!         let Some((_, event)) = file.event_of(&record) else { continue };
//!         if let Some(Tracepoint::Exit(exit)) = formats.decode_record(&record, &event.attr) {
//!             halts += usize::from(exit.reason.is_some_and(|reason| reason.is_halt()));
//!         }
//!     }
//!     Ok(halts)
//! }
//! assert_eq!(count_halts(b"PERFILE2\x10\0\0\0\0\0\0\0"), Ok(0));
//! ```

mod access;
mod decode;
mod event;
mod format_text;
mod formats;
mod kind;
mod reason;
mod reason_names;
mod tracing_data;

pub use access::{Access, AccessKind};
#[cfg(feature = "guests")]
pub(crate) use decode::Numbers;
pub use event::{KvmEntry, KvmExit, SchedSwitch, Tracepoint, UserspaceExit};
pub use formats::{FormatProblem, Formats};
pub use kind::TracepointKind;
pub use reason::{ExitReason, Isa};
