//! Borrowed views of a perf.data file.
//!
//! [`File`] reads the header and yields [`Record`]s with their file offsets, so that a caller can patch trace
//! where it lies. Compressed records are handed over as they are: walk their expanded bytes with
//! [`Records::new`].
//!
//! ```
//! use ptcorr_core::perf_data::{Body, Error, File};
//!
//! fn trace_bytes(recording: &[u8]) -> Result<usize, Error> {
//!     let mut total = 0;
//!     for record in File::parse(recording)?.records() {
//!         if let Body::Auxtrace(buffer) = record?.body()? {
//!             total += buffer.payload.len();
//!         }
//!     }
//!     Ok(total)
//! }
//! assert_eq!(trace_bytes(b"PERFILE2\x10\0\0\0\0\0\0\0"), Ok(0));
//! ```

mod attr;
mod body;
mod bytes;
mod code;
mod cs_etm;
mod error;
mod feature;
mod file;
mod intel_pt;
mod record;
mod registers;
mod sample;
mod sample_id;
mod time;

pub use attr::{Attr, AttrFlags, Event, SampleType};
pub use body::{Aux, AuxFlags, Auxtrace, AuxtraceInfo, Body, Comm, IdIndex, IdIndexEntry, Switch};
pub use bytes::{ByteOrder, Words};
pub use code::{BuildId, Ksymbol, Mmap, TextPoke};
pub use cs_etm::{CsEtmInfo, EtmKind, EtmSource, HardwareId};
pub use error::{Error, ErrorKind};
pub use feature::{CpuModel, Feature};
pub use file::{Completeness, Events, File};
pub use intel_pt::{PtConfig, PtInfo};
pub use record::{Mode, Record, RecordKind, Records};
pub use registers::{Arch, Registers};
pub use sample::{Branch, BranchStack, Counter, Counters, Sample};
pub(crate) use sample_id::{HeadLayout, IdLayout};
pub use sample_id::{SampleId, Task};
pub use time::TimeConv;
