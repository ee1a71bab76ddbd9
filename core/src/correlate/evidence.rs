//! What the packets say about one timestamp, before anything is inferred.

use bitflags::bitflags;

use super::crystal::{MtcRun, Tma};
use crate::packet::NO_VMCS;

/// No VMCS packet has been seen, which differs from one that says that none is loaded.
pub(super) const UNSTATED_VMCS: u64 = NO_VMCS + 1;

/// How far two TSC packets may be out of order.
pub(super) const ORDER_SLACK: i64 = 64;

/// How long after its event a PEBS record may be written.
pub(super) const PEBS_DELAY: i64 = 4096;

bitflags! {
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub(super) struct Seen: u16 {
        /// A TSC packet.
        const TSC = 1;
        /// A PEBS timestamp. With neither this nor `TSC`, it only marks a place in the stream.
        const PEBS = 1 << 1;
        /// Part of a complete PSB+.
        const IN_PSB = 1 << 2;
        /// A fresh PIP says that the host runs.
        const ROOT = 1 << 3;
        /// A fresh PIP says that a guest runs.
        const NON_ROOT = 1 << 4;
        /// No other VMCS can have been loaded unseen.
        const FRESH_VMCS = 1 << 5;
        const TMA = 1 << 6;
        const SPOILED_TMA = 1 << 7;
        /// Packets went unseen since the last stamp or mark.
        const BROKEN = 1 << 8;
        /// A mark: another queue starts.
        const NEW_QUEUE = 1 << 9;
        /// On `NEW_QUEUE`: it follows a thread from CPU to CPU.
        const PER_THREAD = 1 << 10;
        /// A mark: what follows may be older than what went before.
        const REWIND = 1 << 11;
        /// A mark whose value is a host TSC from after all that went before.
        const REFERENCE = 1 << 12;
        /// On `REFERENCE`: tracing was paused then, so what follows is later.
        const PAUSED = 1 << 13;
        /// The last PIP said that a guest runs, though that may have changed unseen.
        const LAST_PIP_NON_ROOT = 1 << 14;
        /// In a `Stamp`: a VMCS packet has come since the last PSB.
        const STATED_VMCS = 1 << 15;
        /// What is known of who runs.
        const CONTEXT = Self::ROOT.bits() | Self::NON_ROOT.bits() | Self::FRESH_VMCS.bits() | Self::LAST_PIP_NON_ROOT.bits();
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Evidence {
    /// The stream position of the timestamp's first byte.
    pub(super) position: u64,
    pub(super) value: u64,
    pub(super) vmcs: u64,
    pub(super) tma: Tma,
    /// The MTCs since the last stamp or mark.
    pub(super) mtcs: MtcRun,
    /// Bytes from the timestamp to its TMA packet.
    pub(super) tma_distance: u16,
    pub(super) seen: Seen,
}

impl Evidence {
    pub(super) const EMPTY: Self = Self {
        position: 0,
        value: 0,
        vmcs: UNSTATED_VMCS,
        tma: Tma { ctc: 0, fast_counter: 0 },
        mtcs: MtcRun::EMPTY,
        tma_distance: 0,
        seen: Seen::empty(),
    };

    /// Whether any of these was seen.
    pub(super) fn saw(&self, any: Seen) -> bool {
        self.seen.intersects(any)
    }

    pub(super) fn loaded_vmcs(&self) -> Option<u64> {
        (self.vmcs < NO_VMCS).then_some(self.vmcs)
    }

    pub(super) fn tma(&self) -> Option<Tma> {
        self.saw(Seen::TMA).then_some(self.tma)
    }
}
