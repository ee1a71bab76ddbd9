//! The instructions that ran, through host and guest.

mod code;
mod decoder;
mod instruction;
mod record;
#[cfg(feature = "guests")]
mod recording;
mod stack;

pub use code::*;
pub use decoder::*;
pub use instruction::*;
pub use record::*;
#[cfg(feature = "guests")]
pub use recording::*;
pub use stack::*;
