#![doc = include_str!("../README.md")]
#![no_std]
#![allow(non_camel_case_types, reason = "types keep their C names")]
#![allow(clippy::missing_safety_doc, reason = "the header's preamble covers every function")]
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)
)]

#[cfg(test)]
extern crate std;

mod args;
pub mod batch;
#[cfg(feature = "vmx")]
pub mod branch;
pub mod config;
#[cfg(feature = "ring")]
pub mod coresight;
pub mod finding;
#[cfg(feature = "flow")]
pub mod flow;
#[cfg(feature = "guests")]
pub mod guests;
pub mod live;
#[cfg(feature = "vmx")]
pub mod monitor;
pub mod packet;
#[cfg(feature = "perf-data")]
pub mod perf_data;
#[cfg(feature = "pkvm")]
pub mod pkvm;
#[cfg(feature = "guests")]
pub mod recording;
#[cfg(feature = "ring")]
pub mod ring;
pub mod snapshot;
mod state;
pub mod status;
#[cfg(feature = "perf-data")]
pub mod tracepoint;
pub mod version;
#[cfg(feature = "vmx")]
pub mod vmx;
#[cfg(feature = "perf-data")]
pub mod writer;
