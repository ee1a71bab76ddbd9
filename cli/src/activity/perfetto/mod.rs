//! Perfetto's trace format.

pub(crate) mod read;
pub(crate) mod write;
