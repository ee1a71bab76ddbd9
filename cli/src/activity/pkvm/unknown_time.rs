//! The time in which a CPU's events do not show whether it was in the hypervisor.

use ptcorr_core::guests::Interval;
use ptcorr_core::pkvm::{Event, Kind};

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum CpuSide {
    #[default]
    Outside,
    Inside,
    Unknown,
}

/// One CPU's: around losses and unpaired events, and after an enter that the trace ends behind.
#[derive(Default)]
pub(super) struct UnknownTime {
    whereabouts: CpuSide,
    /// The last enter or exit.
    since_ns: Option<u64>,
    /// The end of a stretch that began with the trace, whose start another CPU may yet move.
    leading_until_ns: Option<u64>,
    selected_ns: u64,
}

impl UnknownTime {
    pub(super) fn feed(&mut self, event: &Event, ends_slice: bool, selection: Interval) {
        let (is_known, next) = match event.body.kind() {
            Kind::HypEnter => (self.whereabouts == CpuSide::Outside, CpuSide::Inside),
            Kind::HypExit => (ends_slice, CpuSide::Outside),
            kind => {
                if kind == Kind::Lost || self.whereabouts == CpuSide::Outside {
                    self.whereabouts = CpuSide::Unknown;
                }
                return;
            }
        };
        match self.since_ns {
            _ if is_known => {}
            Some(start) => self.add(Interval { start, end: event.time_ns }, selection),
            None => self.leading_until_ns = Some(event.time_ns),
        }
        (self.whereabouts, self.since_ns) = (next, Some(event.time_ns));
    }

    /// The sum, once the selected part of the trace is known.
    pub(super) fn within(mut self, traced: Interval) -> u64 {
        if let Some(end) = self.leading_until_ns {
            self.add(Interval { start: 0, end }, traced);
        }
        if self.whereabouts != CpuSide::Outside {
            self.add(Interval { start: self.since_ns.unwrap_or(0), end: u64::MAX }, traced);
        }
        self.selected_ns
    }

    fn add(&mut self, stretch: Interval, selection: Interval) {
        self.selected_ns = self.selected_ns.saturating_add(selection.overlap(stretch));
    }
}
