//! pKVM events, from trace_pipe text or a Perfetto trace.

mod contents;
mod describe;
mod events;
mod faults;
mod figures;
mod info;
mod live;
mod source;
mod stats;
mod text;
mod timeline;
mod unknown_time;

pub(crate) use events::events;
pub(crate) use info::info;
pub(crate) use source::{Format, Pkvm};
pub(crate) use stats::stats;
pub(crate) use timeline::timeline;
