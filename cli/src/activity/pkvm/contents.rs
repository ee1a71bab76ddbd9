//! What a trace holds, whatever is selected.

use std::collections::{BTreeMap, BTreeSet};

use ptcorr_core::guests::Interval;
use ptcorr_core::pkvm::{Event, Kind};

use crate::activity::layout::seconds;

/// The most CPUs, and vCPUs, that are listed.
const MAX_LISTED: usize = 4096;
/// A sentence names this many.
const MAX_NAMED: usize = 16;

#[derive(Default)]
pub(super) struct Contents {
    /// From the first event to the last.
    pub(super) extent: Option<Interval>,
    pub(super) cpus: BTreeSet<u64>,
    pub(super) vcpus: BTreeSet<u64>,
    pub(super) kinds: BTreeMap<Kind, u64>,
}

impl Contents {
    pub(super) fn add(&mut self, event: &Event) {
        let (kind, subject) = (event.body.kind(), event.body.subject());
        if kind == Kind::Lost {
            return;
        }
        let instant = Interval { start: event.time_ns, end: event.time_ns };
        self.extent = Some(self.extent.map_or(instant, |extent| extent.hull(instant)));
        *self.kinds.entry(kind).or_default() += 1;
        if self.cpus.len() < MAX_LISTED {
            self.cpus.insert(event.cpu.into());
        }
        if matches!(kind, Kind::HypEnter | Kind::HypExit) && subject != 0 && self.vcpus.len() < MAX_LISTED {
            self.vcpus.insert(subject);
        }
    }

    /// What there is to select.
    pub(super) fn choices(&self) -> String {
        let Interval { start, end } = self.extent.unwrap_or_default();
        let vcpus = if self.vcpus.is_empty() {
            "name no vCPU".to_owned()
        } else {
            format!("name the vCPU threads {}", list(&self.vcpus))
        };
        format!(
            "events run from {} to {} on CPUs {}, and {vcpus}",
            seconds(start),
            seconds(end),
            list(&self.cpus)
        )
    }
}

/// As `--cpu` and `--vm` take it.
pub(super) fn list(numbers: &BTreeSet<u64>) -> String {
    let named: Vec<_> = numbers.iter().take(MAX_NAMED).map(u64::to_string).collect();
    match numbers.len() - named.len() {
        0 => named.join(","),
        more => format!("{} and {more} more", named.join(",")),
    }
}
