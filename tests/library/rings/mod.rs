//! Rings, sinks, frames and stitching.

mod snapshot;
