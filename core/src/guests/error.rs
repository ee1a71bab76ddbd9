//! The model's limits.

use core::fmt;

use crate::room::NoRoom;

/// The most vCPUs that are told apart. Transitions of any more are listed, but belong to no vCPU.
pub const MAX_VCPUS: usize = 1 << 14;

/// The most events of the trace, and the most tracepoints, that are kept.
pub const MAX_VM_EVENTS: usize = 1 << 28;

/// Stands for no index. [`MAX_VM_EVENTS`] keeps every real one below it.
pub(super) const NONE: u32 = u32::MAX;

/// Why the guests of a recording cannot be read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum GuestsError {
    /// It has more than [`MAX_VM_EVENTS`] events or tracepoints.
    TooManyEvents,
    /// The room ran out.
    NoRoom,
}

impl From<NoRoom> for GuestsError {
    fn from(_: NoRoom) -> Self {
        Self::NoRoom
    }
}

impl fmt::Display for GuestsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooManyEvents => write!(f, "more than {MAX_VM_EVENTS} VM events"),
            Self::NoRoom => NoRoom.fmt(f),
        }
    }
}

impl core::error::Error for GuestsError {}
