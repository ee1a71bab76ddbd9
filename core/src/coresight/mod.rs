//! Arm CoreSight, from a sink's memory to each source's bytes.
//!
//! [`Sink`] drains an ETB, ETF or ETR into a ring, [`Deformatter`] splits the frames by source, and
//! [`SyncFinder`] says where an ETMv4 or ETE decoder can start. Decoding is OpenCSD's job.

mod deformatter;
mod frame;
mod sink;
mod sync;

pub use deformatter::{Deformatter, Event, Framing};
pub use frame::{BARRIER, FRAME_LEN, Run};
pub use sink::{Drain, Registers, Sink, SinkError, SinkKind};
pub use sync::SyncFinder;
