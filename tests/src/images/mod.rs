//! Recordings that come with their code and symbols.

mod binary;
mod serial_writer;
mod sideband;

pub use binary::{Binary, NOP, Op, RET};
pub use serial_writer::{SerialWriter, TrueCall};
pub use sideband::Sideband;
