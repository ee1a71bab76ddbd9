//! Writes perf.data, with no allocation and no seeking.
//!
//! The output is perf's pipe form: a header, then each CPU's trace as it comes. It is whole after every call, so
//! nothing ends it. ptcorr reads it as it is; for perf, `ptcorr convert` turns it into file form.
//!
//! ```
//! use ptcorr_core::clock::Timing;
//! use ptcorr_core::packet::PSB;
//! use ptcorr_core::perf_data::{File, RecordKind};
//! use ptcorr_core::writer::{TraceSetup, TraceWriter};
//!
//! let mut recording = Vec::new();
//! let mut send = |bytes: &[u8]| recording.extend_from_slice(bytes);
//! let setup = TraceSetup::at_frequency(1, Timing::default(), 2_400_000_000).unwrap();
//! setup.write_header(&mut send);
//! let mut cpu = TraceWriter::new(&setup, 0);
//! for chunk in [&PSB[..5], &PSB[5..], &[0x02, 0x23]] {
//!     cpu.write(chunk, None, &mut send);
//! }
//! let last = File::parse(&recording).unwrap().records().last().unwrap().unwrap();
//! assert_eq!((last.kind(), &last.payload()[..16]), (RecordKind::AUXTRACE, &PSB[..]));
//! ```

mod encoder;
mod setup;
mod trace;

pub use encoder::{AuxtraceHeader, Encoder, FileHeader};
pub use setup::TraceSetup;
pub use trace::TraceWriter;
