//! The `flow` command, call stacks and symbols.

mod program;
mod sideband;
mod symbols;
