//! The `flow` command, call stacks and symbols.

mod calls;
mod command;
mod real;
mod scene;
mod symbols;
