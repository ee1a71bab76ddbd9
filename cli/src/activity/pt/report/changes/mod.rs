//! `--against`: what differs most between two recordings.
//!
//! Recordings differ in length, so each figure is compared as a share of the time traced. Changes are ranked by
//! how much of a CPU they amount to.

mod amounts;
mod twins;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

pub(super) use self::amounts::{Amount, ChangeKind};
use self::amounts::{Topic, host_amounts, running, vm_amounts};
use self::twins::twins;
use super::figures::{SiteReport, access_name};
use super::tallies::Tallies;
use crate::activity::pt::holders::{Holder, short_title};

/// A change of less than this share of one CPU is not listed.
const LEAST_SHARE: f64 = 0.005;
/// Nor is one by less than this factor: two recordings of a steady host differ by about so much.
const LEAST_FACTOR: f64 = 1.2;
/// One cause shows as several changes: its port, its reason, and the waits that follow.
const CHANGES_PER_TOP: usize = 3;

#[derive(Serialize)]
pub(super) struct Comparison {
    pub(super) name: String,
    pub(super) traced: u64,
    /// The greatest first.
    pub(super) changes: Vec<Change>,
}

#[derive(Serialize)]
pub(super) struct Change {
    pub(super) kind: ChangeKind,
    /// Its number in this report. The host, and a VM that is gone, have none.
    pub(super) vm: Option<u32>,
    #[serde(skip)]
    pub(super) subject: String,
    /// The task, reason or access.
    pub(super) name: Option<String>,
    pub(super) before: Amount,
    pub(super) after: Amount,
    #[serde(flatten)]
    pub(super) site: SiteReport,
    pub(super) waited_behind: Vec<Holder>,
}

/// Whose figure it is.
#[derive(Clone, Copy)]
enum Subject {
    Host,
    /// By its place in the later recording's [`Tallies::vms`].
    Vm(usize),
    /// By its place in the earlier one's.
    GoneVm(usize),
}

struct Difference {
    subject: Subject,
    topic: Topic,
    amounts: [Amount; 2],
}

impl Comparison {
    pub(super) fn new(before: &Tallies<'_>, after: &Tallies<'_>) -> Result<Self> {
        for tallies in [before, after] {
            ensure!(tallies.traced != 0, "{} has no time traced to compare", tallies.source.name());
        }
        ensure!(
            before.source.time_base.unit() == after.source.time_base.unit(),
            "one recording does not say how fast its TSC runs; add --tsc-mhz to compare them"
        );
        let both = [before, after];
        let mut found = Vec::new();
        if let [Some(earlier), Some(later)] = both.map(Tallies::host) {
            found.extend(differences(Subject::Host, [earlier, later].map(|host| host_amounts(&host))));
        }
        let twins = twins(before, after);
        for (place, twin) in twins.iter().enumerate() {
            let amounts = match *twin {
                Some(earlier) => [vm_amounts(before, earlier, both), vm_amounts(after, place, both)],
                None => [vec![], vec![(Topic::Time(ChangeKind::NewVm), running(after, place))]],
            };
            found.extend(differences(Subject::Vm(place), amounts));
        }
        for place in (0..before.vms.len()).filter(|&place| !twins.contains(&Some(place))) {
            let amounts = [vec![(Topic::Time(ChangeKind::GoneVm), running(before, place))], vec![]];
            found.extend(differences(Subject::GoneVm(place), amounts));
        }
        found.sort_by(|one, other| other.weight().total_cmp(&one.weight()));
        found.truncate(after.request.top * CHANGES_PER_TOP);
        let changes = found.into_iter().map(|difference| difference.explain(before, after)).collect();
        Ok(Self { name: before.source.name(), traced: before.traced, changes })
    }
}

/// Those worth telling. What one side lacks is 0 there.
fn differences(subject: Subject, sides: [Vec<(Topic, Amount)>; 2]) -> impl Iterator<Item = Difference> {
    let nothing = sides.each_ref().map(|amounts| {
        let (of, rate) =
            amounts.first().map_or((0, None), |(_, amount)| (amount.of, amount.exits_per_second));
        Amount { of, exits_per_second: rate.map(|_| 0.0), ..Amount::default() }
    });
    let mut by_topic = BTreeMap::new();
    for (side, amounts) in sides.into_iter().enumerate() {
        amounts
            .into_iter()
            .for_each(|(topic, amount)| by_topic.entry(topic).or_insert(nothing)[side] = amount);
    }
    let all = by_topic.into_iter().map(move |(topic, amounts)| Difference { subject, topic, amounts });
    all.filter(Difference::stands_out)
}

impl Difference {
    fn weight(&self) -> f64 {
        (self.amounts[1].cpus - self.amounts[0].cpus).abs()
    }

    fn stands_out(&self) -> bool {
        let differ = |[one, other]: [f64; 2]| one.max(other) >= one.min(other) * LEAST_FACTOR;
        // A host that goes from 90% idle to 80% is twice as busy.
        let busy = self.amounts.map(|amount| 1.0 - amount.time as f64 / amount.of as f64);
        let is_busier_or_calmer = self.topic == Topic::Time(ChangeKind::Idle) && differ(busy);
        self.weight() >= LEAST_SHARE
            && (differ(self.amounts.map(|amount| amount.cpus)) || is_busier_or_calmer)
    }

    fn explain(self, earlier: &Tallies<'_>, later: &Tallies<'_>) -> Change {
        let (vm, subject, vcpus) = match self.subject {
            Subject::Host => (None, "host".to_owned(), &[][..]),
            Subject::GoneVm(place) => (None, short_title(earlier.source, earlier.vms[place].0), &[][..]),
            Subject::Vm(place) => {
                let (vm, vcpus) = &later.vms[place];
                (Some(later.source.guests.vms()[*vm].number), short_title(later.source, *vm), &vcpus[..])
            }
        };
        let (kind, name, site) = match self.topic {
            Topic::Time(kind) => (kind, None, SiteReport::default()),
            Topic::Task(name) => (ChangeKind::HostTask, Some(name), SiteReport::default()),
            Topic::Reason(reason) => (ChangeKind::Reason, Some(reason.to_string()), SiteReport::default()),
            Topic::Access(access) => {
                (ChangeKind::Access, Some(access_name(access)), later.origin(vcpus, access))
            }
            Topic::Site(site) => (ChangeKind::GuestIp, None, later.site(vcpus[0], Some(site))),
        };
        let is_wait = matches!(kind, ChangeKind::Preempted | ChangeKind::Woken);
        let waited_behind = if is_wait { later.waited_behind(vcpus) } else { Vec::new() };
        let [before, after] = self.amounts;
        Change { kind, vm, subject, name, before, after, site, waited_behind }
    }
}
