//! The `flow` command, call stacks and symbols.
