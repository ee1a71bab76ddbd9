//! The figures of one recording that are compared with another's.

use ptcorr_core::tracepoint::{Access, AccessKind, ExitReason, TracepointKind};
use serde::Serialize;

use crate::activity::pt::report::exit_tally::{Cost, Site};
use crate::activity::pt::report::host::HostReport;
use crate::activity::pt::report::tallies::Tallies;

/// About what the hardware takes for an exit and an entry. It gives weight to exits too short to be measured.
const TRANSITION_NS: u64 = 1000;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ChangeKind {
    Idle,
    Recorder,
    HostTask,
    NewVm,
    GoneVm,
    Lost,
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

impl Topic {
    pub(super) fn counts_exits(&self) -> bool {
        matches!(self, Self::Reason(_) | Self::Access(_) | Self::Site(_))
    }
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

fn vm_amount(tallies: &Tallies<'_>, vcpus: &[usize], time: u64, exits: u64) -> Amount {
    Amount {
        time,
        of: tallies.traced.saturating_mul(vcpus.len() as u64),
        exits,
        exits_per_second: tallies.rate(exits, tallies.traced),
        cpus: (time as f64 + (exits * TRANSITION_NS) as f64) / tallies.traced as f64,
    }
}

/// The time for which some vCPUs had work, and a CPU.
pub(super) fn running(tallies: &Tallies<'_>, vcpus: &[usize]) -> Amount {
    let times = tallies.times(vcpus);
    vm_amount(tallies, vcpus, times.in_guest.saturating_add(times.handling()), 0)
}

/// Only what the `other` recording shows alike, so that nothing seems new because it was not recorded before.
pub(super) fn vm_amounts(
    tallies: &Tallies<'_>,
    vcpus: &[usize],
    other: &Tallies<'_>,
) -> Vec<(Topic, Amount)> {
    let (ours, theirs, times) = (tallies.visibility, other.visibility, tallies.times(vcpus));
    let is_timed_alike = ours.times_exits_like(theirs);
    let kinds = [
        (ChangeKind::Lost, Some(times.lost), is_timed_alike && ours == theirs),
        (ChangeKind::InGuest, Some(times.in_guest), is_timed_alike),
        (ChangeKind::ExitHandling, Some(times.handling()), is_timed_alike && ours.reasons == theirs.reasons),
        // With no wake-ups, a sleep includes the wait that follows it.
        (
            ChangeKind::Blocked,
            times.blocked,
            theirs.switches && theirs.reasons && ours.wakeups == theirs.wakeups,
        ),
        (ChangeKind::Preempted, times.preempted, theirs.switches),
        (ChangeKind::Woken, times.woken, theirs.switches && theirs.wakeups),
    ];
    let of_time = |(kind, time, is_comparable): (_, Option<u64>, bool)| {
        Some((Topic::Time(kind), vm_amount(tallies, vcpus, time.filter(|_| is_comparable)?, 0)))
    };
    let of_cost =
        |cost: Cost| vm_amount(tallies, vcpus, tallies.source.time_base.duration(cost.ticks), cost.exits);
    let of_reason = |reason: ExitReason, cost: Cost| {
        // A long halt is no loss to the guest, so only its transitions weigh.
        let weighed = if reason.is_halt() { Cost { ticks: 0, ..cost } } else { cost };
        (Topic::Reason(reason), Amount { cpus: of_cost(weighed).cpus, ..of_cost(cost) })
    };
    let mut amounts: Vec<_> = kinds.into_iter().filter_map(of_time).collect();
    if ours.reasons && theirs.reasons {
        let reasons = tallies.reason_costs(vcpus).into_iter();
        amounts.extend(reasons.filter_map(|(reason, cost)| Some(of_reason(reason?, cost))));
        let accesses = tallies.access_costs(vcpus).into_iter();
        let accesses =
            accesses.filter(|(access, _)| shows(tallies, access.kind) && shows(other, access.kind));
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
        AccessKind::Port => records(TracepointKind::KvmExit),
        AccessKind::Msr => records(TracepointKind::KvmMsr),
        AccessKind::Mmio => records(TracepointKind::KvmMmio),
        AccessKind::Hypercall => {
            records(TracepointKind::KvmHypercall) || records(TracepointKind::KvmHvcArm64)
        }
        AccessKind::HyperVCall => records(TracepointKind::KvmHvHypercall),
    }
}
