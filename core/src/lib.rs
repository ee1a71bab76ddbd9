#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

#[cfg(test)]
extern crate std;

pub mod clock;
#[cfg(feature = "ring")]
pub mod coresight;
pub mod correlate;
#[cfg(feature = "flow")]
pub mod flow;
#[cfg(feature = "guests")]
pub mod guests;
#[cfg(feature = "vmx")]
pub mod monitor;
pub mod packet;
#[cfg(feature = "perf-data")]
pub mod perf_data;
#[cfg(feature = "pkvm")]
pub mod pkvm;
#[cfg(feature = "perf-data")]
pub mod recording;
#[cfg(feature = "ring")]
pub mod ring;
pub mod room;
mod search;
pub mod snapshot;
pub mod stream;
#[cfg(feature = "perf-data")]
pub mod tracepoint;
#[cfg(feature = "vmx")]
pub mod vmx;
#[cfg(feature = "perf-data")]
pub mod writer;
