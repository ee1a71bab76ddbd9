//! The flow decoder.

mod branches;
mod c_api;
mod errata;
mod gaps;
mod guests;
mod kvm;
mod lengths;
mod programs;
mod script;
mod time;
