//! Traces of code that is known to have run, and ways to decode them, for the instruction decoder.

mod c_decoding;
mod check;
mod decoding;
mod program;
mod tracer;

pub use c_decoding::{c_code, c_decode, c_decoder, c_section};
pub use check::any_bytes;
pub use decoding::{Lent, addresses};
pub use program::Program;
pub use tracer::{Habits, Tracer};
