//! KVM's and the scheduler's tracepoints.

mod event;
mod formats;

pub use event::*;
pub use formats::*;
