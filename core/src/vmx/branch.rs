//! perf's flags for a branch, for callers that decode instructions themselves.

use bitflags::bitflags;

bitflags! {
    /// What kind of branch was taken. The values are perf's `PERF_IP_FLAG_*`.
    #[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
    pub struct BranchFlags: u32 {
        /// Any branch.
        const BRANCH = 1 << 0;
        /// A call, or something that acts like one.
        const CALL = 1 << 1;
        /// A return.
        const RETURN = 1 << 2;
        /// A conditional branch.
        const CONDITIONAL = 1 << 3;
        /// A system call or its return.
        const SYSCALLRET = 1 << 4;
        /// No instruction asked for the branch.
        const ASYNC = 1 << 5;
        /// An interrupt or exception, or the return from one.
        const INTERRUPT = 1 << 6;
        /// A transaction aborted.
        const TX_ABORT = 1 << 7;
        /// Tracing begins.
        const TRACE_BEGIN = 1 << 8;
        /// Tracing ends.
        const TRACE_END = 1 << 9;
        /// Inside a transaction.
        const IN_TX = 1 << 10;
        /// A VM entry, whether or not it succeeded.
        const VMENTRY = 1 << 11;
        /// A VM exit.
        const VMEXIT = 1 << 12;
        /// Interrupts are disabled.
        const INTR_DISABLE = 1 << 13;
        /// The interrupt flag changed.
        const INTR_TOGGLE = 1 << 14;
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for BranchFlags {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "BranchFlags({=u32:#x})", self.bits());
    }
}

/// What the caller's decoder knows about a branch.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Branch<'a> {
    /// A transaction aborted.
    TransactionAbort,
    /// A FUP and its TIP or TIP.PGD.
    Asynchronous {
        /// Whether the trace says where execution went.
        has_target: bool,
        /// PIP.NR before the branch.
        from_guest: bool,
        /// PIP.NR after it.
        to_guest: bool,
    },
    /// An instruction, given by its bytes. More may follow them.
    Instruction(&'a [u8]),
}

impl Branch<'_> {
    /// The flags that perf gives the branch.
    ///
    /// They are empty for any instruction but VMLAUNCH and VMRESUME: the caller's decoder knows those.
    pub fn flags(self) -> BranchFlags {
        use BranchFlags as Flags;
        let kind = match self {
            Self::TransactionAbort => Flags::TX_ABORT,
            Self::Asynchronous { has_target: false, .. } => Flags::ASYNC | Flags::TRACE_END,
            Self::Asynchronous { from_guest: true, to_guest: false, .. } => {
                Flags::CALL | Flags::ASYNC | Flags::VMEXIT
            }
            Self::Asynchronous { .. } => Flags::CALL | Flags::ASYNC | Flags::INTERRUPT,
            Self::Instruction([0x0f, 0x01, 0xc2 | 0xc3, ..]) => Flags::CALL | Flags::VMENTRY,
            Self::Instruction(_) => return Flags::empty(),
        };
        Flags::BRANCH | kind
    }
}
