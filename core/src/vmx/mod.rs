//! VM entries and exits, from Intel PT that is already in host time.

mod branch;

pub use branch::{Branch, BranchFlags};
