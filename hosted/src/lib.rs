//! Recordings as files: reading, threads, symbols and safe output.

pub mod convert;
pub mod flow;
pub mod guests;
pub mod images;
pub mod saved;
pub mod symbols;
