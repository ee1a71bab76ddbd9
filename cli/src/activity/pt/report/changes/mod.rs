//! `--against`: what differs most between two recordings.
//!
//! Recordings differ in length, so each figure is compared as a share of the time traced. Changes are ranked by
//! how much of a CPU they amount to.

mod amounts;
mod twins;

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use serde::Serialize;

pub(super) use self::amounts::{Amount, ChangeKind};
use self::amounts::{Topic, host_amounts, running, vm_amounts};
use self::twins::twins;
use super::site::{SiteReport, access_name};
use super::tallies::Tallies;
use crate::activity::pt::holders::{Holder, short_title};

/// A change of less than this share of one CPU is not listed.
const LEAST_SHARE: f64 = 0.005;
/// Nor is one by less than this factor: two recordings of a steady host differ by about so much.
const LEAST_FACTOR: f64 = 1.2;
/// One cause shows as several changes: its port, its reason, and the waits that follow.
const CHANGES_PER_TOP: usize = 3;
/// Each subject that is listed gets this many, so that a large VM leaves room for the small one that it harms.
const LEAST_PER_SUBJECT: usize = 2;

#[derive(Serialize)]
pub(super) struct Comparison {
    pub(super) name: String,
    pub(super) traced: u64,
    #[serde(skip)]
    pub(super) is_timed_alike: bool,
    /// Subject by subject, from the one with the greatest change. A VM's time lost is followed by its exits, and
    /// then by its other times.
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

/// The host or a VM, and how it differs.
struct Subject<'t> {
    title: String,
    /// In the later recording.
    vm: Option<u32>,
    vcpus: &'t [usize],
    lost: Option<Difference>,
    /// Those worth telling, the greatest first.
    differences: Vec<Difference>,
}

struct Difference {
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
        let is_timed_alike = before.visibility.times_exits_like(after.visibility);
        let mut subjects = subjects(before, after);
        for Subject { differences, .. } in &mut subjects {
            differences.retain(|difference| difference.stands_out(is_timed_alike));
            differences.sort_by(|one, other| other.weight().total_cmp(&one.weight()));
        }
        keep_greatest(&mut subjects, after.request.top);
        let changes = subjects.into_iter().flat_map(|subject| subject.explain(after)).collect();
        Ok(Self { name: before.source.name(), traced: before.traced, is_timed_alike, changes })
    }
}

/// `before` has all its VMs, whatever `--vm` selects: the same number may be another VM there.
fn subjects<'t>(before: &Tallies<'_>, after: &'t Tallies<'_>) -> Vec<Subject<'t>> {
    let (earlier, later) = (before.source, after.source);
    let mut subjects = Vec::new();
    if let Some(hosts) = before.host().zip(after.host()) {
        let amounts = [host_amounts(&hosts.0), host_amounts(&hosts.1)];
        subjects.push(Subject::new("The host".to_owned(), None, &[], amounts));
    }
    let twins = twins(earlier, later);
    for (vm, vcpus) in &after.vms {
        let about = &later.guests.vms()[*vm];
        let amounts = match twins[*vm] {
            Some(twin) => {
                let is_whole = about.vcpus.clone().all(|vcpu| later.selects_vcpu(vcpu));
                let labels: HashSet<_> = vcpus.iter().map(|&vcpu| later.label(vcpu)).collect();
                let all = earlier.guests.vms()[twin].vcpus.clone();
                let same: Vec<_> =
                    all.filter(|&vcpu| is_whole || labels.contains(&earlier.label(vcpu))).collect();
                [vm_amounts(before, &same, after), vm_amounts(after, vcpus, before)]
            }
            None => [vec![], vec![(Topic::Time(ChangeKind::NewVm), running(after, vcpus))]],
        };
        subjects.push(Subject::new(short_title(later, *vm), Some(about.number), vcpus, amounts));
    }
    let remaining: HashSet<_> = twins.into_iter().flatten().collect();
    for (vm, vcpus) in
        before.vms.iter().filter(|(vm, _)| later.filter.vm.is_empty() && !remaining.contains(vm))
    {
        let amounts = [vec![(Topic::Time(ChangeKind::GoneVm), running(before, vcpus))], vec![]];
        subjects.push(Subject::new(short_title(earlier, *vm), None, &[], amounts));
    }
    subjects
}

/// Leaves the `top` subjects that changed most, in that order, and their greatest differences.
fn keep_greatest(subjects: &mut Vec<Subject<'_>>, top: usize) {
    subjects.retain(|subject| !subject.differences.is_empty());
    subjects.sort_by(|one, other| other.differences[0].weight().total_cmp(&one.differences[0].weight()));
    subjects.truncate(top);
    let mut others = Vec::new();
    for (place, Subject { differences, .. }) in subjects.iter_mut().enumerate() {
        others.extend(
            differences.drain(LEAST_PER_SUBJECT.min(differences.len())..).map(|other| (place, other)),
        );
    }
    others.sort_by(|(_, one), (_, other)| other.weight().total_cmp(&one.weight()));
    let room =
        top * CHANGES_PER_TOP - subjects.iter().map(|subject| subject.differences.len()).sum::<usize>();
    others.into_iter().take(room).for_each(|(place, other)| subjects[place].differences.push(other));
}

impl<'t> Subject<'t> {
    fn new(title: String, vm: Option<u32>, vcpus: &'t [usize], sides: [Vec<(Topic, Amount)>; 2]) -> Self {
        let (mut lost, differences): (Vec<_>, _) =
            differences(sides).partition(|difference| difference.topic == Topic::Time(ChangeKind::Lost));
        Self { title, vm, vcpus, lost: lost.pop(), differences }
    }

    fn explain(mut self, later: &Tallies<'_>) -> impl Iterator<Item = Change> {
        self.differences.sort_by_key(|difference| !difference.topic.counts_exits());
        let Self { title, vm, vcpus, lost, differences } = self;
        lost.into_iter().chain(differences).map(move |Difference { topic, amounts: [before, after] }| {
            let (kind, name, site) = match topic {
                Topic::Time(kind) => (kind, None, SiteReport::default()),
                Topic::Task(name) => (ChangeKind::HostTask, Some(name), SiteReport::default()),
                Topic::Reason(reason) => {
                    (ChangeKind::Reason, Some(reason.to_string()), SiteReport::default())
                }
                Topic::Access(access) => {
                    (ChangeKind::Access, Some(access_name(access)), later.origin(vcpus, access))
                }
                Topic::Site(site) => (ChangeKind::GuestIp, None, later.site(vcpus[0], Some(site))),
            };
            let is_wait = matches!(kind, ChangeKind::Preempted | ChangeKind::Woken);
            let waited_behind = if is_wait { later.waited_behind(vcpus) } else { Vec::new() };
            Change { kind, vm, subject: title.clone(), name, before, after, site, waited_behind }
        })
    }
}

/// What one side lacks is 0 there.
fn differences(sides: [Vec<(Topic, Amount)>; 2]) -> impl Iterator<Item = Difference> {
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
    by_topic.into_iter().map(|(topic, amounts)| Difference { topic, amounts })
}

impl Difference {
    fn weight(&self) -> f64 {
        (self.amounts[1].cpus - self.amounts[0].cpus).abs()
    }

    fn stands_out(&self, is_timed_alike: bool) -> bool {
        let differ = |figure: fn(Amount) -> f64| {
            let [one, other] = self.amounts.map(figure);
            one.max(other) >= one.min(other) * LEAST_FACTOR
        };
        self.weight() >= LEAST_SHARE
            && match &self.topic {
                // A host that goes from 90% idle to 80% is twice as busy.
                Topic::Time(ChangeKind::Idle) if differ(|it| 1.0 - it.time as f64 / it.of as f64) => true,
                topic if topic.counts_exits() && !is_timed_alike => {
                    differ(|it| it.exits as f64 / it.of.max(1) as f64)
                }
                _ => differ(|it| it.cpus),
            }
    }
}
