//! What a packet asks of the walk.

use super::record::FlowKind;

/// What the last packet asks of the walk.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Goal {
    /// Use up the walker's outcomes.
    Outcomes,
    /// Reach the branch that a TIP is for.
    Target(u64),
    /// Reach the branch that a TIP.PGD is for.
    Disable(Option<u64>),
    /// TIP.PGE.
    Enable(u64),
    /// Reach the address of a FUP.
    Reach(u64, FupReason),
    /// Reach the MOV to CR3 that a PIP is for, if any.
    Paging,
    /// Reach the PTWRITE that wrote this.
    Ptwrite(u64),
    /// End the run where it is.
    Break(FlowKind),
    /// The trace says that tracing is off.
    Off,
}

/// Why there is a FUP.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum FupReason {
    /// An asynchronous branch follows.
    Source,
    /// The PSB at this offset.
    Psb(u64),
    Overflow,
    Transaction,
    /// The walk need not get there.
    Other,
}
