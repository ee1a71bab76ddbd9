//! Rings, sinks, frames and snapshots.
