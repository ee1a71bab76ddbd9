//! The longest exits and the worst stalls, with the commands that show them.

use std::cmp::Reverse;

use ptcorr_core::guests::{Basis, Exit, Interval};
use ptcorr_core::recording::Owner;
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::exit_tally::Site;
use super::site::{SiteReport, access_name};
use super::tallies::Tallies;
use super::time_tally::Stall;
use super::visibility::Timekeeper;
use crate::activity::layout::seconds;
use crate::activity::pt::holders::{Held, Holder};
use crate::activity::pt::source::cpu_of;
use crate::activity::pt::time_base::TimeBase;

/// A command is given this much more on each side, so that it shows the transitions themselves.
const MARGIN_NS: u64 = 1000;

/// Where, when and why a vCPU stopped.
#[derive(Clone, Serialize)]
pub(super) struct Stop {
    pub(super) vm: u32,
    cpu: Option<u32>,
    vmcs: Option<Hex>,
    tid: Option<u32>,
    tsc: Option<Hex>,
    time_ns: Option<u64>,
    /// Its times rest on an estimated offset, or on TSC packets alone.
    pub(super) estimated: bool,
    #[serde(flatten)]
    pub(super) site: SiteReport,
    pub(super) reason: Option<String>,
    pub(super) access: Option<String>,
    perf_script: Option<String>,
    /// The `ptcorr flow` command that shows it.
    pub(super) flow: Option<String>,
    #[serde(skip)]
    pub(super) vcpu: String,
    #[serde(skip)]
    pub(super) time: String,
}

#[derive(Serialize)]
pub(super) struct LongExit {
    pub(super) latency: u64,
    switched_out: u64,
    #[serde(flatten)]
    pub(super) stop: Stop,
}

/// `lost` is the sum of the four times after it.
#[derive(Clone, Serialize)]
pub(super) struct StallReport {
    pub(super) lost: u64,
    pub(super) exit_handling: u64,
    pub(super) blocked: u64,
    pub(super) preempted: u64,
    pub(super) woken: u64,
    pub(super) waited_behind: Vec<Holder>,
    #[serde(flatten)]
    pub(super) stop: Stop,
}

impl Tallies<'_> {
    pub(super) fn longest(&self, vcpus: &[usize]) -> Vec<LongExit> {
        let all = self
            .exits_of(vcpus)
            .flat_map(|tally| tally.longest.iter())
            .filter_map(|id| self.source.guests.exit(*id));
        let mut exits: Vec<_> = all.filter_map(|exit| Some((exit, exit.time?, exit.reentry?))).collect();
        exits.sort_by_key(|&(_, start, reentry)| (Reverse(reentry.handling), start));
        let reports = exits.into_iter().take(self.request.top).map(|(exit, start, reentry)| {
            let (time, owners) = (Interval { start, end: reentry.time }, [exit.owner, reentry.owner]);
            LongExit {
                latency: self.source.time_base.duration(reentry.handling),
                switched_out: self.source.time_base.duration(time.length().saturating_sub(reentry.handling)),
                stop: self.stop(exit.vcpu, Some(&exit), time, owners, exit.is_estimate),
            }
        });
        reports.collect()
    }

    pub(super) fn stalls(&self, vcpus: &[usize]) -> Vec<StallReport> {
        let mut stalls: Vec<_> = vcpus.iter().flat_map(|&vcpu| self.time[vcpu].stalls.iter()).collect();
        stalls.sort_by_key(|stall| (Reverse(stall.spent.lost()), stall.time.start));
        stalls.into_iter().take(self.request.top).map(|stall| self.stall(stall)).collect()
    }

    fn stall(&self, stall: &Stall) -> StallReport {
        let Stall { vcpu, time, owners, spent, is_estimate, .. } = *stall;
        let parts = [spent.handling, spent.blocked, spent.preempted, spent.woken];
        let parts = parts.map(|ticks| self.source.time_base.duration(ticks));
        let [exit_handling, blocked, preempted, woken] = parts;
        let mut held = Held::default();
        stall.waits.iter().for_each(|&(owner, time)| held.add(self.source, owner, time));
        let waited_behind = self.names.ranked([&held]).into_iter().take(self.request.top).collect();
        let exit = stall.exit.and_then(|id| self.source.guests.exit(id));
        let stop = self.stop(vcpu, exit.as_ref(), time, owners, is_estimate);
        StallReport {
            lost: parts.iter().sum(),
            exit_handling,
            blocked,
            preempted,
            woken,
            waited_behind,
            stop,
        }
    }

    fn stop(
        &self,
        vcpu: usize,
        exit: Option<&Exit>,
        time: Interval,
        owners: [Owner; 2],
        estimated: bool,
    ) -> Stop {
        let (source, about) = (self.source, &self.source.guests.vcpus()[vcpu]);
        let remark = if estimated { "  # the time is an estimate" } else { "" };
        Stop {
            vm: source.guests.vms()[about.vm].number,
            cpu: cpu_of(owners[0]),
            vmcs: exit.and_then(|exit| exit.vmcs).or(about.vmcs).map(Hex),
            tid: about.tid,
            tsc: source.time_base.tsc(time.start).map(Hex),
            time_ns: source.time_base.time_ns(time.start),
            estimated: estimated || self.visibility.timekeeper == Timekeeper::TscPackets,
            site: self.site(vcpu, exit.and_then(Site::of)),
            reason: exit.and_then(|exit| exit.reason).map(|reason| reason.to_string()),
            access: exit.and_then(|exit| exit.access).map(access_name),
            perf_script: self.perf_script(time, owners).map(|command| command + remark),
            flow: self.flow(time, owners).map(|command| command + remark),
            vcpu: source.label(vcpu),
            time: source.time_base.show(time.start),
        }
    }

    /// The value of `--time` that shows `time`.
    fn time_option(&self, time: Interval) -> String {
        let time_base = self.source.time_base;
        match time_base.time_ns(time.start).zip(time_base.time_ns(time.end)) {
            Some((start, end)) => {
                format!(
                    "{},{}",
                    seconds(start.saturating_sub(MARGIN_NS)),
                    seconds(end.saturating_add(MARGIN_NS))
                )
            }
            None => format!("{},{}", Hex(time.start), Hex(time.end)),
        }
    }

    fn perf_script(&self, time: Interval, owners: [Owner; 2]) -> Option<String> {
        let place = match owners {
            [Owner::Thread(tid), _] => format!(" --tid {tid}"),
            _ => cpu_option(owners),
        };
        let is_perfs_time = matches!(self.source.time_base, TimeBase::Perf(_) | TimeBase::Nanoseconds);
        is_perfs_time.then(|| format!("perf script --time {}{place}", self.time_option(time)))
    }

    fn flow(&self, time: Interval, owners: [Owner; 2]) -> Option<String> {
        let input =
            self.request.flow_input.as_ref().filter(|_| self.source.guests.basis() == Basis::Trace)?;
        Some(format!("ptcorr flow {input} --calls --time {}{}", self.time_option(time), cpu_option(owners)))
    }
}

/// Trace that follows a thread has no CPU to select.
fn cpu_option(owners: [Owner; 2]) -> String {
    match owners {
        [Owner::Cpu(first), Owner::Cpu(last)] if first != last => format!(" -C {first},{last}"),
        [Owner::Cpu(cpu), _] => format!(" -C {cpu}"),
        [Owner::Thread(_), _] => String::new(),
    }
}
