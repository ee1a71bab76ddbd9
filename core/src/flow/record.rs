//! What the decoder gives.

use core::ffi::CStr;

use super::code::Space;
use super::instruction::ExecMode;
use crate::stream::Side;
use crate::vmx::BranchFlags;

/// What ends a record's instructions.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FlowKind {
    /// A taken branch, an asynchronous one, or the beginning or end of tracing: see the flags.
    Branch = 1,
    /// A PSB, whose address is the one that the decoder has reached.
    Sync = 2,
    /// The page tables change with no branch.
    Paging = 3,
    /// A PTWRITE: see [`FlowRecord::payload`].
    Ptwrite = 4,
    /// A transaction begins.
    TransactionBegin = 5,
    /// A transaction commits. An abort is a branch.
    TransactionCommit = 6,
    /// The stream ends while tracing is on.
    End = 7,
    /// A gap: the CPU dropped packets.
    Overflow = 8,
    /// A gap: trace is missing.
    Lost = 9,
    /// A gap: bytes of the trace are no packet.
    Damage = 10,
    /// A gap: there is no code for the address.
    NoCode = 11,
    /// A gap: the code at the address is no instruction.
    BadInstruction = 12,
    /// A gap: the trace does not fit the code, which is then probably not the code that ran.
    Mismatch = 13,
    /// A gap: from the address on, the code would loop for ever without using the trace.
    EndlessLoop = 14,
    /// A gap: a compressed return goes back to a call that lies in an earlier gap.
    UnknownReturn = 15,
}

impl FlowKind {
    /// Every kind.
    pub const ALL: &[Self] = {
        use FlowKind::*;
        &[
            Branch,
            Sync,
            Paging,
            Ptwrite,
            TransactionBegin,
            TransactionCommit,
            End,
            Overflow,
            Lost,
            Damage,
            NoCode,
            BadInstruction,
            Mismatch,
            EndlessLoop,
            UnknownReturn,
        ]
    };

    /// Whether instructions are missing between this record and the next branch.
    pub const fn is_gap(self) -> bool {
        self as u8 >= Self::Overflow as u8
    }

    /// Its name, such as "no-code".
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::Branch => c"branch",
            Self::Sync => c"sync",
            Self::Paging => c"paging",
            Self::Ptwrite => c"ptwrite",
            Self::TransactionBegin => c"transaction-begin",
            Self::TransactionCommit => c"transaction-commit",
            Self::End => c"end",
            Self::Overflow => c"overflow",
            Self::Lost => c"lost",
            Self::Damage => c"damage",
            Self::NoCode => c"no-code",
            Self::BadInstruction => c"bad-instruction",
            Self::Mismatch => c"mismatch",
            Self::EndlessLoop => c"endless-loop",
            Self::UnknownReturn => c"unknown-return",
        }
    }
}

/// A run of consecutive instructions, and the branch or event that ends it. An unknown address is 0.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct FlowRecord {
    /// The address of the first instruction, if there is any.
    pub start: u64,
    /// The address of the branch or PTWRITE instruction. With a `len` of 0, that of the next one to run.
    pub from: u64,
    /// A branch's target. Other kinds keep their [`payload`](Self::payload) or [`offset`](Self::offset) here.
    pub to: u64,
    pub(super) tsc: u64,
    /// How many instructions ran, with the branch instruction.
    pub instructions: u32,
    /// perf's flags for a branch. Other kinds have at most `IN_TX`.
    pub flags: BranchFlags,
    /// What ends the run.
    pub kind: FlowKind,
    /// The length of the instruction at `from`, or 0 if that did not run. A call returns to `from + len`.
    pub len: u8,
    /// How to decode the instructions.
    pub mode: ExecMode,
    pub(super) side: Option<Side>,
    pub(super) target_side: Option<Side>,
    pub(super) has_tsc: bool,
    /// An overflow came after the last TSC packet, so the time may be whole MTC wraps too early.
    pub tsc_is_lower_bound: bool,
    /// The time rests on a guest's stamp whose host time is only bounded.
    pub tsc_is_estimate: bool,
    pub(super) vmcs: u64,
    pub(super) cr3: u64,
}

/// Neither a VMCS nor a CR3 has this many bits.
const UNKNOWN: u64 = u64::MAX;

impl FlowRecord {
    /// For filling an array.
    pub const EMPTY: Self = Self {
        start: 0,
        from: 0,
        to: 0,
        tsc: 0,
        instructions: 0,
        flags: BranchFlags::empty(),
        kind: FlowKind::Branch,
        len: 0,
        mode: ExecMode::Bits64,
        side: None,
        target_side: None,
        has_tsc: false,
        tsc_is_lower_bound: false,
        tsc_is_estimate: false,
        vmcs: UNKNOWN,
        cr3: UNKNOWN,
    };

    /// The host's TSC. A direct branch sends no packet, and has the time of the last branch that did.
    #[inline]
    pub const fn tsc(&self) -> Option<u64> {
        if self.has_tsc { Some(self.tsc) } else { None }
    }

    /// Where the instructions ran. Where tracing begins, that is the space of `to`.
    #[inline]
    pub fn space(&self) -> Space {
        let known = |value| (value != UNKNOWN).then_some(value);
        Space { side: self.side, vmcs: known(self.vmcs), cr3: known(self.cr3) }
    }

    /// Who runs after the record. It differs from the space's side at a VM exit, and an entry that succeeds.
    #[inline]
    pub const fn target_side(&self) -> Option<Side> {
        self.target_side
    }

    /// The operand of a PTWRITE.
    pub fn payload(&self) -> Option<u64> {
        (self.kind == FlowKind::Ptwrite).then_some(self.to)
    }

    /// The stream offset of a `Sync`'s PSB, or the one up to which the trace had been read at a gap.
    pub fn offset(&self) -> Option<u64> {
        (self.kind == FlowKind::Sync || self.kind.is_gap()).then_some(self.to)
    }

    pub(super) fn is_in_guest(&self) -> bool {
        self.side == Some(Side::Guest)
    }

    pub(super) fn set_space(&mut self, space: Space) {
        (self.side, self.target_side) = (space.side, space.side);
        (self.vmcs, self.cr3) = (space.vmcs.unwrap_or(UNKNOWN), space.cr3.unwrap_or(UNKNOWN));
    }
}

/// Totals of what has been decoded.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FlowCounts {
    /// The host's instructions.
    pub host: u64,
    /// Guests' instructions.
    pub guest: u64,
    /// Instructions of which the trace does not show whose they are.
    pub unknown_side: u64,
    /// The records of kind `Branch` that [`Detail::Branches`](super::Detail::Branches) gives.
    pub branches: u64,
    /// Gaps.
    pub gaps: u64,
}

impl FlowCounts {
    pub(super) fn add(&mut self, side: Option<Side>, instructions: u64, branches: u64) {
        let total = match side {
            Some(Side::Host) => &mut self.host,
            Some(Side::Guest) => &mut self.guest,
            None => &mut self.unknown_side,
        };
        *total = total.wrapping_add(instructions);
        self.branches = self.branches.wrapping_add(branches);
    }
}
