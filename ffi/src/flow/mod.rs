//! The instructions that ran, through host and guest.

mod code;
mod decoder;
mod instruction;
mod record;
mod stack;

pub use code::*;
pub use decoder::*;
pub use instruction::*;
pub use record::*;
pub use stack::*;
