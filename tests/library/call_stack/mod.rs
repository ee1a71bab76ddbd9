//! The call stack of one thread.

mod c_api;
mod rules;
