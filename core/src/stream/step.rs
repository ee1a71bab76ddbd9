//! What a packet means where it stands.

use crate::clock::Tma;
use crate::packet::Fault;

/// Who runs: PIP.NR.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Side {
    /// VMX root operation, or no VMX at all.
    Host,
    /// VMX non-root operation.
    Guest,
}

/// The packet that a FUP belongs to, if it is not the source of a branch.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Binding {
    Psb,
    Overflow,
    /// A transaction begins or commits.
    Transaction,
    Ptwrite,
    /// EXSTOP, BEP, TRIG, MODE.Exec, or a CFE that is no VM transition.
    Other,
}

/// A packet, with addresses expanded and errata undone.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Step {
    Pad,
    Tsc(u64),
    Tma(Tma),
    SpoiledTma,
    Mtc(u8),
    Cyc(u64),
    Cbr(u8),
    /// Branch outcomes, the oldest in bit `count - 1`.
    Outcomes {
        bits: u64,
        count: u8,
    },
    /// TIP.
    Target(Option<u64>),
    /// TIP.PGE.
    Enable(Option<u64>),
    /// TIP.PGD.
    Disable(Option<u64>),
    /// A FUP that is the source of an asynchronous branch.
    Source(Option<u64>),
    /// A FUP that only says where another packet arose.
    Place(Option<u64>, Binding),
    /// PIP, with the side that was known before it.
    Paging {
        cr3: u64,
        before: Option<Side>,
    },
    /// VMCS, with the side that was known before it.
    Vmcs {
        before: Option<Side>,
    },
    /// MODE.Exec: CS.L and CS.D.
    Mode {
        long: bool,
        default_32: bool,
    },
    Transaction {
        inside: bool,
        abort: bool,
    },
    Ptwrite {
        payload: u64,
        has_place: bool,
    },
    /// A CFE that says that the next branch goes to this side, with the vector behind an exit.
    Crossing(Side, Option<u8>),
    ExitReason(u32),
    ExitQualification(u64),
    PebsTime(u64),
    Psb,
    PsbEnd,
    Overflow,
    Stop,
    /// Nothing more is known until the next PSB.
    Damage(Fault),
    Other,
}
