//! One pass over the exits: counts and latencies by vCPU, reason, access and guest IP.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;
use ptcorr_core::guests::Exit;
use ptcorr_core::tracepoint::{Access, ExitReason};

use super::periods::Periods;
use crate::activity::distribution::Heaviest;
use crate::activity::pt::source::Pt;

/// How many exits, and the ticks that handling them took.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub(super) exits: u64,
    pub(super) ticks: u64,
}

impl Cost {
    pub(super) fn add(&mut self, other: Self) {
        self.exits += other.exits;
        self.ticks = self.ticks.saturating_add(other.ticks);
    }
}

/// Exits of one kind.
#[derive(Default)]
pub(super) struct ExitGroup {
    pub(super) cost: Cost,
    pub(super) unresolved: u64,
    pub(super) to_user_space: u64,
    /// In ticks.
    pub(super) latencies: Vec<u64>,
}

impl ExitGroup {
    fn add(&mut self, exit: &Exit, cost: Cost) {
        self.cost.add(cost);
        self.to_user_space += u64::from(exit.userspace.is_some());
        match exit.reentry {
            Some(_) if cost.ticks == 0 => self.unresolved += 1,
            Some(_) => self.latencies.push(cost.ticks),
            None => {}
        }
    }
}

/// A place in a guest's code. A nested guest's is in another kernel, so it gets no symbol.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct Site {
    pub(super) ip: u64,
    pub(super) is_nested: bool,
}

impl Site {
    pub(super) fn of(exit: &Exit) -> Option<Self> {
        exit.guest_ip.map(|ip| Self { ip, is_nested: exit.is_nested })
    }
}

/// The exits of one vCPU.
pub(super) struct ExitTally {
    /// Every exit is in one of these.
    pub(super) by_reason: HashMap<Option<ExitReason>, ExitGroup>,
    pub(super) by_access: HashMap<Access, ExitGroup>,
    pub(super) by_site: HashMap<(Site, Option<Access>), Cost>,
    pub(super) longest: Heaviest<Exit>,
    /// Without switch records a halt's latency includes its sleep, and halts would fill `longest`.
    has_switches: bool,
    /// For `--interval`, by the period's index.
    pub(super) by_period: HashMap<(usize, Option<ExitReason>), Cost>,
}

impl ExitTally {
    /// A tally for each vCPU, of its selected exits.
    pub(super) fn of_each(source: &Pt<'_>, periods: &Periods, top: usize) -> Vec<Self> {
        let is_selected: Vec<_> =
            (0..source.guests.vcpus().len()).map(|vcpu| source.selects_vcpu(vcpu)).collect();
        let mut tallies: Vec<_> =
            source.guests.vcpus().iter().map(|vcpu| Self::new(top, vcpu.has_switches)).collect();
        for exit in source.guests.exits() {
            if is_selected[exit.vcpu] && source.selects(exit.owner, exit.time) {
                tallies[exit.vcpu].add(&exit, exit.time.and_then(|time| periods.index_at(time)));
            }
        }
        tallies
    }

    fn new(top: usize, has_switches: bool) -> Self {
        let (by_reason, by_access, by_site, by_period) = Default::default();
        Self { by_reason, by_access, by_site, by_period, longest: Heaviest::new(top), has_switches }
    }

    fn add(&mut self, exit: &Exit, period: Option<usize>) {
        let cost = Cost { exits: 1, ticks: exit.reentry.map_or(0, |reentry| reentry.handling) };
        let reason = exit.reason.map(|reason| ExitReason { code: reason.number(), ..reason });
        self.by_reason.entry(reason).or_default().add(exit, cost);
        if let Some(access) = exit.access {
            self.by_access.entry(access).or_default().add(exit, cost);
        }
        if let Some(site) = Site::of(exit) {
            self.by_site.entry((site, exit.access)).or_default().add(cost);
        }
        if let Some(period) = period {
            self.by_period.entry((period, reason)).or_default().add(cost);
        }
        if cost.ticks != 0 && (self.has_switches || !reason.is_some_and(|reason| reason.is_halt())) {
            self.longest.offer(cost.ticks, || *exit);
        }
    }
}

/// Adds up the costs of each key. The costliest comes first.
pub(super) fn ranked<K: Copy + Hash + Ord>(costs: impl Iterator<Item = (K, Cost)>) -> Vec<(K, Cost)> {
    let mut totals: HashMap<K, Cost> = HashMap::default();
    costs.for_each(|(key, cost)| totals.entry(key).or_default().add(cost));
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_unstable_by_key(|&(key, cost)| (Reverse((cost.ticks, cost.exits)), key));
    totals
}
