//! Tests of core and of the C interface, through their public APIs.

mod activity;
mod any_bytes;
mod c_programs;
mod call_stack;
mod container;
mod correlation;
mod flow;
mod guests;
mod monitor;
mod packets;
mod recording;
mod rings;
mod stream;
mod tracepoints;
mod writer;
