//! Tests of core and of the C interface, through their public APIs.

mod activity;
mod container;
mod rings;
