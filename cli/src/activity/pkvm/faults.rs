//! What is wrong with a trace's order of events.

use ptcorr_core::pkvm::Counts;
use ptcorr_hosted::text::counted;
use serde::Serialize;

/// The trackers' counts, summed over the selected CPUs.
#[derive(Serialize)]
pub(super) struct Faults {
    doubled_enters: u64,
    stray_exits: u64,
    stray_details: u64,
    losses: u64,
    lost_events: u64,
    backward_steps: u64,
    unfinished_slices: u64,
}

impl Faults {
    pub(super) fn of(counts: &[Counts]) -> Self {
        let sum = |field: fn(&Counts) -> u64| counts.iter().map(field).fold(0, u64::saturating_add);
        Self {
            doubled_enters: sum(|counts| counts.doubled_enters),
            stray_exits: sum(|counts| counts.stray_exits),
            stray_details: sum(|counts| counts.stray_details),
            losses: sum(|counts| counts.losses),
            lost_events: sum(|counts| counts.lost_events),
            backward_steps: sum(|counts| counts.backward_steps),
            unfinished_slices: sum(|counts| counts.unfinished),
        }
    }

    pub(super) fn note(&self) -> Option<String> {
        let faults = [
            (self.doubled_enters, "doubled enter"),
            (self.stray_exits, "stray exit"),
            (self.stray_details, "stray event"),
            (self.losses, "gap"),
            (self.lost_events, "lost event"),
            (self.backward_steps, "backward time step"),
            (self.unfinished_slices, "unfinished slice"),
        ];
        let found = faults.iter().filter(|(count, _)| *count != 0).map(|(count, noun)| counted(*count, noun));
        let found: Vec<_> = found.collect();
        (!found.is_empty()).then(|| format!("the trace has {}; no slice spans one", found.join(", ")))
    }
}
