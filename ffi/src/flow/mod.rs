//! The instructions that ran, through host and guest.

mod code;
mod decoder;
mod instruction;
mod record;

pub use code::*;
pub use decoder::*;
pub use instruction::*;
pub use record::*;
