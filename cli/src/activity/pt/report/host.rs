//! What the host's CPUs did: while the trace ran, and for as long as there are switch records.

use ptcorr_core::guests::{Interval, WaitCause};
use serde::Serialize;

use crate::activity::pt::holders::{Held, Holder, HolderKind, HolderNames};
use crate::activity::pt::source::Pt;

/// Times are summed over the selected CPUs.
#[derive(Serialize)]
pub(super) struct HostReport {
    pub(super) cpus: usize,
    /// The time that switch records account for. The shares are of this.
    pub(super) cpu_time: u64,
    pub(super) idle: u64,
    pub(super) recorder: u64,
    pub(super) vms: u64,
    /// All else that ran, the busiest first.
    pub(super) tasks: Vec<Holder>,
}

impl HostReport {
    /// `None` unless CPU-wide switch records cover some of `times`.
    pub(super) fn over(source: &Pt<'_>, names: &HolderNames<'_>, times: &[Interval]) -> Option<Self> {
        let (schedule, is_selected) = (source.guests.schedule(), |cpu| source.selects_owner(cpu));
        let cpus: Vec<_> = schedule.cpus().filter(|&cpu| is_selected(cpu)).collect();
        let (mut held, mut totals) = (Held::default(), [0; 3]);
        for time in times.iter().filter_map(|time| time.clip(source.window)) {
            cpus.iter().for_each(|&cpu| held.add(source, cpu, time));
            let part = schedule.host_time(time, is_selected);
            totals = [totals[0] + part.known, totals[1] + part.idle, totals[2] + part.recorder];
        }
        let [cpu_time, idle, recorder] = totals.map(|ticks| source.time_base.duration(ticks));
        let mut tasks = names.ranked([&held]);
        let vms = tasks.iter().filter(|task| task.kind == HolderKind::Vm).map(|task| task.time).sum();
        tasks.retain(|task| task.kind == HolderKind::Task);
        (cpu_time != 0).then_some(Self { cpus: cpus.len(), cpu_time, idle, recorder, vms, tasks })
    }
}

/// Figures over the whole span of the switch records, which is often far longer than the trace.
#[derive(Serialize)]
pub(super) struct SwitchReport {
    pub(super) span: u64,
    pub(super) host: Option<HostReport>,
    /// The VM that waited most comes first.
    pub(super) vms: Vec<VmWaits>,
}

#[derive(Serialize)]
pub(super) struct VmWaits {
    pub(super) vm: u32,
    /// For any reason, and not yet woken.
    asleep: u64,
    pub(super) preempted: u64,
    pub(super) woken: u64,
    pub(super) waited_behind: Vec<Holder>,
}

impl SwitchReport {
    pub(super) fn new(source: &Pt<'_>, names: &HolderNames<'_>, top: usize) -> Option<Self> {
        let span = source.guests.schedule().extent()?.clip(source.window)?;
        let mut vms: Vec<_> =
            (0..source.guests.vms().len()).filter_map(|vm| VmWaits::of(source, names, vm, top)).collect();
        vms.sort_by_key(|vm| std::cmp::Reverse(vm.preempted + vm.woken));
        let host = HostReport::over(source, names, &[span]);
        Some(Self { span: source.time_base.duration(span.length()), host, vms })
    }
}

impl VmWaits {
    fn of(source: &Pt<'_>, names: &HolderNames<'_>, index: usize, top: usize) -> Option<Self> {
        let (guests, vm) = (&source.guests, &source.guests.vms()[index]);
        let vcpus =
            vm.vcpus.clone().filter(|&vcpu| source.selects_vcpu(vcpu) && guests.vcpus()[vcpu].has_switches);
        vcpus.clone().next()?;
        let (mut asleep, mut preempted, mut woken, mut behind) = (0, 0, 0, Held::default());
        for wait in vcpus.flat_map(|vcpu| guests.waits(vcpu)).filter(|wait| source.selects_owner(wait.owner))
        {
            let Some(time) = wait.time.clip(source.window) else { continue };
            match wait.cause {
                Some(WaitCause::Halted | WaitCause::Blocked) => asleep += time.length(),
                Some(cause @ (WaitCause::Preempted | WaitCause::Woken)) => {
                    *if cause == WaitCause::Woken { &mut woken } else { &mut preempted } += time.length();
                    behind.add(source, wait.owner, time);
                }
                Some(WaitCause::Unspecified) | None => {}
            }
        }
        let [asleep, preempted, woken] =
            [asleep, preempted, woken].map(|ticks| source.time_base.duration(ticks));
        let waited_behind = names.ranked([&behind]).into_iter().take(top).collect();
        Some(Self { vm: vm.number, asleep, preempted, woken, waited_behind })
    }
}
