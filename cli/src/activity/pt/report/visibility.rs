//! What a recording can show, and how well.

use ptcorr_core::guests::Basis;
use ptcorr_core::tracepoint::TracepointKind;

use super::exit_tally::ExitTally;
use super::time_tally::TimeTally;
use crate::activity::pt::source::Pt;

/// What tells the time of entries and exits.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Timekeeper {
    Nothing,
    /// These come every so many bytes of trace, so what is between two of them has no length.
    TscPackets,
    FinePackets,
    Tracepoints,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct Visibility {
    pub(super) timekeeper: Timekeeper,
    pub(super) switches: bool,
    pub(super) reasons: bool,
    pub(super) wakeups: bool,
}

impl Visibility {
    pub(super) fn of(source: &Pt<'_>, exits: &[ExitTally], times: &[TimeTally]) -> Self {
        let guests = &source.guests;
        Self {
            timekeeper: match guests.basis() {
                Basis::Tracepoints => Timekeeper::Tracepoints,
                Basis::Trace if guests.extent().is_none() => Timekeeper::Nothing,
                Basis::Trace if source.finest_timing() == "TSC" => Timekeeper::TscPackets,
                Basis::Trace => Timekeeper::FinePackets,
            },
            switches: guests.vcpus().iter().any(|vcpu| vcpu.has_switches),
            reasons: exits.iter().any(|tally| tally.groups.iter().any(|group| group.reason.is_some()))
                || times.iter().any(|tally| tally.spent.blocked != 0),
            wakeups: guests.records(TracepointKind::SchedWaking)
                || guests.records(TracepointKind::SchedWakeup)
                || times.iter().any(|tally| tally.spent.woken != 0),
        }
    }

    /// Whether an exit would get about the same latency in both.
    pub(super) fn times_exits_like(self, other: Self) -> bool {
        self.timekeeper != Timekeeper::TscPackets
            && (self.timekeeper, self.switches) == (other.timekeeper, other.switches)
    }
}
