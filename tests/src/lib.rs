//! What the tests, fuzzers and benchmarks share.

pub mod checks;
pub mod flow;
pub mod images;
pub mod ip;
pub mod outside;
pub mod perf_writer;
pub mod sim;
pub mod sink_model;
