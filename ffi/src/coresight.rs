//! Arm CoreSight: sinks, frames and sync points.

mod frames;
mod sink;

pub use frames::*;
pub use sink::*;
