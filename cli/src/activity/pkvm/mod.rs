//! pKVM events, from trace_pipe text or a Perfetto trace.

mod describe;
mod events;
mod source;
mod stats;
mod text;
mod timeline;

pub(crate) use events::events;
pub(crate) use source::{Format, Pkvm};
pub(crate) use stats::stats;
pub(crate) use timeline::timeline;
