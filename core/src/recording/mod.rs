//! A whole recording in memory: from the records of a perf.data to its trace in host time.
//!
//! [`PerfData`] walks the records, [`Recording`] sorts their trace into queues, and [`Correlated`] solves the
//! guests' clocks. Each borrows its tables from a [`Room`](crate::room::Room).

mod correlated;
mod error;
mod join;
mod open;
mod pieces;
mod proposal;
mod queue;
mod records;
mod shapes;
mod size;
mod snapshots;
#[cfg(feature = "vmx")]
mod span;
mod stamps;
mod survey;

pub use correlated::{Correlated, DamageAt};
pub use error::{Error, NoTrace};
pub use open::{Recording, TraceKind};
#[cfg(feature = "guests")]
pub(crate) use pieces::{PIECE_RECORDS, Piece};
#[cfg(feature = "guests")]
pub(crate) use proposal::Proposal;
pub use proposal::UnusedClocks;
pub use queue::{Owner, Part, Place, Queue};
pub use records::{Entry, PerfData, Section, Shortfall};
#[cfg(feature = "guests")]
pub(crate) use shapes::{Glimpse, Shapes, Window, sample_is_next, word_at};
pub use size::bytes_to_correlate;
pub use stamps::ScanProgress;
pub use survey::Losses;
