//! A vCPU's exits: counts and latencies by reason, access and guest IP.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;
use ptcorr_core::guests::Exit;
use ptcorr_core::tracepoint::{Access, ExitReason};

use crate::activity::distribution::Heaviest;
use crate::activity::pt::time_base::TimeBase;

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

/// Exits with one reason and one access.
#[derive(Default)]
pub(super) struct ExitGroup {
    pub(super) reason: Option<ExitReason>,
    pub(super) access: Option<Access>,
    pub(super) cost: Cost,
    pub(super) unresolved: u64,
    pub(super) to_user_space: u64,
    /// In ticks while they are counted; then in the report's unit, and in order.
    pub(super) latencies: Vec<u64>,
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

/// A site, a reason and an access, in words that are quick to hash and to compare.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Likeness(u64, u64, u64);

impl Likeness {
    #[inline(always)]
    fn of(exit: &Exit) -> Self {
        let reason = exit.reason.map_or(0, |reason| u64::from(reason.code) << 8 | (1 + reason.isa as u64));
        let access = exit.access.map_or(0, |access| u64::from(access.write) << 7 | (1 + access.kind as u64));
        let site = u64::from(exit.guest_ip.is_some()) << 1 | u64::from(exit.is_nested);
        let address = exit.access.map_or(0, |access| access.address);
        Self(address, exit.guest_ip.unwrap_or(0), reason << 16 | access << 8 | site)
    }
}

/// Exits of one [`Likeness`].
struct Alike {
    site: Option<Site>,
    group: usize,
    cost: Cost,
}

/// The exits of one vCPU.
pub(super) struct ExitTally {
    /// Every exit is in one of these.
    pub(super) groups: Vec<ExitGroup>,
    group_indices: HashMap<(Option<ExitReason>, Option<Access>), usize>,
    alike: HashMap<Likeness, Alike>,
    /// By [`Exit::id`].
    pub(super) longest: Heaviest<usize>,
    /// Without switch records a halt's latency includes its sleep, and halts would fill `longest`.
    has_switches: bool,
    /// For `--interval`, by the period's index.
    pub(super) by_period: HashMap<(usize, Option<ExitReason>), Cost>,
}

impl ExitTally {
    pub(super) fn new(top: usize, has_switches: bool) -> Self {
        let (groups, group_indices, alike, by_period) = Default::default();
        Self { groups, group_indices, alike, by_period, longest: Heaviest::new(top), has_switches }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, exit: &Exit, period: Option<usize>) {
        let cost = Cost { exits: 1, ticks: exit.reentry.map_or(0, |reentry| reentry.handling) };
        let likeness = Likeness::of(exit);
        let alike = match self.alike.get_mut(&likeness) {
            Some(alike) => alike,
            None => self.first_of_its_kind(likeness, Site::of(exit), exit.reason, exit.access),
        };
        alike.cost.add(cost);
        let index = alike.group;
        let group = &mut self.groups[index];
        group.to_user_space += u64::from(exit.userspace.is_some());
        match exit.reentry {
            Some(_) if cost.ticks == 0 => group.unresolved += 1,
            Some(_) => group.latencies.push(cost.ticks),
            None => {}
        }
        if let Some(period) = period {
            self.by_period.entry((period, group.reason)).or_default().add(cost);
        }
        if cost.ticks != 0 && (self.has_switches || !group.reason.is_some_and(ExitReason::is_halt)) {
            self.longest.offer(cost.ticks, || exit.id);
        }
    }

    #[cold]
    fn first_of_its_kind(
        &mut self,
        likeness: Likeness,
        site: Option<Site>,
        reason: Option<ExitReason>,
        access: Option<Access>,
    ) -> &mut Alike {
        let reason = reason.map(|reason| ExitReason { code: reason.number(), ..reason });
        let group = *self.group_indices.entry((reason, access)).or_insert_with(|| {
            self.groups.push(ExitGroup { reason, access, ..ExitGroup::default() });
            self.groups.len() - 1
        });
        self.alike.entry(likeness).or_insert(Alike { site, group, cost: Cost::default() })
    }

    pub(super) fn finish(&mut self, time_base: TimeBase) {
        self.alike.values().for_each(|alike| self.groups[alike.group].cost.add(alike.cost));
        for ExitGroup { latencies, .. } in &mut self.groups {
            latencies.iter_mut().for_each(|ticks| *ticks = time_base.duration(*ticks));
            latencies.sort_unstable();
        }
    }

    /// A site may come several times with one access.
    pub(super) fn sites(&self) -> impl Iterator<Item = (Site, Option<Access>, Cost)> {
        self.alike
            .values()
            .filter_map(|alike| Some((alike.site?, self.groups[alike.group].access, alike.cost)))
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
