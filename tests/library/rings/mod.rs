//! Rings, sinks, frames and stitching.

mod c_api;
mod frames;
mod opencsd;
mod ring;
mod seam;
mod sink;
mod snapshot;
