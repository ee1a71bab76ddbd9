//! The figures of one recording that are compared with another's.

use ptcorr_core::tracepoint::{Access, AccessKind, ExitReason, TracepointKind};
use serde::Serialize;

use crate::activity::pt::report::exit_tally::{Cost, Site};
use crate::activity::pt::report::figures::Times;
use crate::activity::pt::report::host::HostReport;
use crate::activity::pt::report::tallies::Tallies;

/// About what the hardware takes for an exit and an entry. It gives weight to exits too short to be measured.
const TRANSITION_NS: u64 = 1000;

type Column = fn(&Times) -> Option<u64>;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ChangeKind {
    Idle,
    Recorder,
    HostTask,
    NewVm,
    GoneVm,
    InGuest,
    ExitHandling,
    Blocked,
    Preempted,
    Woken,
    Reason,
    Access,
    GuestIp,
}

/// How much there was of something in one recording.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Amount {
    pub(crate) time: u64,
    /// What `time` is a share of: the host's CPU time, or a VM's vCPUs times the time traced.
    pub(crate) of: u64,
    pub(crate) exits: u64,
    pub(crate) exits_per_second: Option<f64>,
    /// How many CPUs it would keep busy.
    #[serde(skip)]
    pub(super) cpus: f64,
}

/// What is compared.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Topic {
    Time(ChangeKind),
    Task(String),
    Reason(ExitReason),
    Access(Access),
    Site(Site),
}

pub(super) fn host_amounts(host: &HostReport) -> Vec<(Topic, Amount)> {
    let amount = |time: u64| {
        let cpus = time as f64 / host.cpu_time as f64 * host.cpus as f64;
        Amount { time, of: host.cpu_time, cpus, ..Amount::default() }
    };
    let tasks = host.tasks.iter().map(|task| (Topic::Task(task.name.clone()), amount(task.time)));
    let shares = [(ChangeKind::Idle, host.idle), (ChangeKind::Recorder, host.recorder)];
    shares.into_iter().map(|(kind, time)| (Topic::Time(kind), amount(time))).chain(tasks).collect()
}

fn vm_amount(tallies: &Tallies<'_>, place: usize, time: u64, exits: u64) -> Amount {
    Amount {
        time,
        of: tallies.traced.saturating_mul(tallies.vms[place].1.len() as u64),
        exits,
        exits_per_second: tallies.rate(exits, tallies.traced),
        cpus: (time as f64 + (exits * TRANSITION_NS) as f64) / tallies.traced as f64,
    }
}

/// The time for which a VM's vCPUs were on a CPU.
pub(super) fn running(tallies: &Tallies<'_>, place: usize) -> Amount {
    let times = tallies.times(&tallies.vms[place].1);
    vm_amount(tallies, place, times.in_guest.saturating_add(times.exit_handling), 0)
}

/// Only what `both` recordings could show, so that nothing seems new because it was not recorded before.
pub(super) fn vm_amounts(
    tallies: &Tallies<'_>,
    place: usize,
    both: [&Tallies<'_>; 2],
) -> Vec<(Topic, Amount)> {
    let (vcpus, time_base) = (&tallies.vms[place].1, tallies.source.time_base);
    let of_cost = |cost: Cost| vm_amount(tallies, place, time_base.duration(cost.ticks), cost.exits);
    let is_seen = |time: Column| {
        both.iter().all(|side| side.vms.iter().any(|(_, vcpus)| time(&side.times(vcpus)).is_some()))
    };
    let kinds: [(_, Column); 5] = [
        (ChangeKind::InGuest, |times| Some(times.in_guest)),
        (ChangeKind::ExitHandling, |times| Some(times.exit_handling)),
        (ChangeKind::Blocked, |times| times.blocked),
        (ChangeKind::Preempted, |times| times.preempted),
        (ChangeKind::Woken, |times| times.woken),
    ];
    let times = tallies.times(vcpus);
    let known = kinds
        .into_iter()
        .filter(|(_, time)| is_seen(*time))
        .filter_map(|(kind, time)| Some((kind, time(&times)?)));
    let mut amounts: Vec<_> =
        known.map(|(kind, time)| (Topic::Time(kind), vm_amount(tallies, place, time, 0))).collect();
    if both.iter().all(|side| side.has_reasons) {
        let reasons = tallies.reason_costs(vcpus).into_iter();
        amounts.extend(reasons.filter_map(|(reason, cost)| Some((Topic::Reason(reason?), of_cost(cost)))));
        let accesses = tallies.access_costs(vcpus).into_iter();
        let accesses = accesses.filter(|(access, _)| both.iter().all(|side| shows(side, access.kind)));
        amounts.extend(accesses.map(|(access, cost)| (Topic::Access(access), of_cost(cost))));
    } else {
        let sites = tallies.site_costs(vcpus, |_| true).into_iter();
        amounts.extend(sites.map(|(site, cost)| (Topic::Site(site), of_cost(cost))));
    }
    amounts
}

fn shows(tallies: &Tallies<'_>, kind: AccessKind) -> bool {
    let records = |kind| tallies.source.guests.records(kind);
    match kind {
        AccessKind::Port => true,
        AccessKind::Msr => records(TracepointKind::KvmMsr),
        AccessKind::Mmio => records(TracepointKind::KvmMmio),
        AccessKind::Hypercall => {
            records(TracepointKind::KvmHypercall) || records(TracepointKind::KvmHvcArm64)
        }
        AccessKind::HyperVCall => records(TracepointKind::KvmHvHypercall),
    }
}
