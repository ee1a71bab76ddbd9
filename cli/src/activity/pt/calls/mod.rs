//! What `flow`, `timeline --calls` and `stats --calls` share, and the last two's use of call stacks.

mod flow;
mod functions;
mod tracks;

pub(crate) use flow::{flow_of, level_name, strand_name};
pub(crate) use functions::HostFunctions;
pub(crate) use tracks::CallTracks;
