//! VM entries and exits, from Intel PT that is already in host time.
//!
//! No object code is needed. A PIP packet says whether a guest runs (NR); outside PSB+, a change of NR is a
//! transition. The CPU sends PIPs only while the kernel is traced.

mod branch;
mod event;
mod flow;
mod reason;
mod tracker;

pub use branch::{Branch, BranchFlags};
pub use event::{Event, Kind};
pub use reason::exit_reason_name;
pub use tracker::Tracker;
