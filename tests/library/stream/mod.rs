//! The rules of the packet interpreter.
