//! The `flow` command, call stacks and symbols.

mod command;
mod program;
mod scene;
mod sideband;
mod stack;
mod symbols;
