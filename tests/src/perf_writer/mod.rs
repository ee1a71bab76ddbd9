//! Writes perf.data files that real perf reads. It adds every form and record of perf's to core's writer.
//!
//! ```
//! use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};
//!
//! let mut writer = PtWriter::new(Layout::default(), &PtSetup { cpus: 2, ..PtSetup::default() });
//! writer.comm(100, 101, "CPU 0/KVM");
//! writer.itrace_start(1, 5_000);
//! let offset = writer.trace(1, 0, b"\x02\x23", 9_000).unwrap();
//! assert_eq!(writer.finish()[offset..][..2], *b"\x02\x23");
//! ```

mod coresight;
mod event;
mod fields;
mod intel_pt;
mod writer;

pub use coresight::coresight_writer;
pub use event::{Event, Origin, flag, sample};
pub use fields::Fields;
pub use intel_pt::{PtSetup, PtWriter};
pub use ptcorr_core::writer::AuxtraceHeader as AuxBuffer;
pub use writer::{Compression, Layout, Machine, Writer, kind};
