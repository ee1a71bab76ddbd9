//! What a tracker reports.

use core::ffi::CStr;

/// A kind of event. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Kind {
    /// A guest starts to run.
    Entry = 1,
    /// A guest stops running.
    Exit = 2,
    /// The host loaded a VMCS, or none: it turns to another vCPU.
    VmcsLoad = 3,
    /// The trace starts, or resumes after a gap, in the host.
    InHost = 4,
    /// The trace starts, or resumes after a gap, in a guest whose entry it does not show.
    InGuest = 5,
    /// A gap: the CPU dropped packets.
    Overflow = 6,
    /// A gap: trace is missing or damaged.
    Lost = 7,
    /// A gap: tracing was switched off.
    TraceOff = 8,
    /// A gap in time alone: the clock catches up after an overflow, or meets a stamp that it must ignore.
    TimeGap = 9,
}

impl Kind {
    /// Every kind that this version knows.
    pub const ALL: &[Self] = &[
        Self::Entry,
        Self::Exit,
        Self::VmcsLoad,
        Self::InHost,
        Self::InGuest,
        Self::Overflow,
        Self::Lost,
        Self::TraceOff,
        Self::TimeGap,
    ];

    /// Whether no duration may be measured across the event. It has the last time known before the gap.
    pub fn is_gap(self) -> bool {
        matches!(self, Self::Overflow | Self::Lost | Self::TraceOff | Self::TimeGap)
    }

    /// Its name in reports.
    pub fn name(self) -> &'static CStr {
        match self {
            Self::Entry => c"vm-entry",
            Self::Exit => c"vm-exit",
            Self::VmcsLoad => c"vmcs-load",
            Self::InHost => c"in-host",
            Self::InGuest => c"in-guest",
            Self::Overflow => c"overflow",
            Self::Lost => c"lost",
            Self::TraceOff => c"trace-off",
            Self::TimeGap => c"time-gap",
        }
    }
}

/// One event of one CPU's stream. What the trace does not show is `None`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: Kind,
    /// The stream offset of the packet that shows it.
    pub offset: u64,
    /// The host's TSC at the last timing packet before it.
    pub tsc: Option<u64>,
    /// The time may be much too early: an overflow came after the last TSC packet, or the entry was not marked.
    pub tsc_is_lower_bound: bool,
    /// The time rests on a guest's stamp whose host time is only an estimate.
    pub tsc_is_estimate: bool,
    /// The transition or its VMCS is likely but not proven, because the trace just before is missing.
    pub inferred: bool,
    /// Bits 51:12 of the loaded VMCS's address, as perf prints them.
    pub vmcs: Option<u64>,
    /// Where the guest resumes or stopped.
    pub guest_ip: Option<u64>,
    /// The guest's page table.
    pub guest_cr3: Option<u64>,
    /// Where the host resumes after an exit; with Event Trace, also where it left for an entry.
    pub host_ip: Option<u64>,
    /// The exit reason field of the VMCS, with Event Trace.
    pub exit_reason: Option<u32>,
    /// The exit qualification, with Event Trace.
    pub exit_qualification: Option<u64>,
    /// The vector of the interrupt or exception behind an exit, with Event Trace.
    pub vector: Option<u8>,
}
