//! VM entries and exits, from Intel PT that is already in host time.
//!
//! No object code is needed. A PIP packet says whether a guest runs (NR); outside PSB+, a change of NR is a
//! transition. The CPU sends PIPs only while the kernel is traced; Event Trace marks transitions without them.

mod branch;
mod event;
mod follower;
mod reason;
mod tracker;
mod transitions;

#[doc(hidden)]
pub use branch::Branch;
pub use branch::BranchFlags;
pub use event::{Event, Kind};
pub(crate) use follower::Follower;
pub use reason::exit_reason_name;
pub use tracker::Tracker;
