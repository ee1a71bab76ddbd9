//! `--interval`: each VM's figures in each period.

use ptcorr_core::guests::{Interval, TimeSpent};
use serde::Serialize;

use super::exit_tally::{Cost, ranked};
use super::figures::Times;
use super::tallies::Tallies;

#[derive(Serialize)]
pub(super) struct IntervalReport {
    time_ns: u64,
    /// From the start of the trace, as `--time` counts.
    pub(super) from_start: u64,
    /// How much of the interval was recorded.
    pub(super) traced: u64,
    /// Summed over the selected CPUs, where switch records are CPU-wide.
    pub(super) cpu_time: Option<u64>,
    pub(super) idle: Option<u64>,
    pub(super) vms: Vec<VmInterval>,
}

#[derive(Serialize)]
pub(super) struct VmInterval {
    pub(super) vm: u32,
    #[serde(skip)]
    pub(super) vcpus: u64,
    #[serde(flatten)]
    pub(super) times: Times,
    pub(super) exits: u64,
    pub(super) exits_per_second: Option<f64>,
    /// The reason whose handling took most time, halts aside.
    pub(super) top_reason: Option<String>,
}

impl Tallies<'_> {
    pub(super) fn intervals(&self) -> Vec<IntervalReport> {
        let mut reports: Vec<_> = self.periods.times().iter().map(|&time| self.interval(time)).collect();
        for (vm, vcpus) in &self.vms {
            let mut costs = vec![Vec::new(); reports.len()];
            for (&(period, reason), &cost) in self.exits_of(vcpus).flat_map(|tally| &tally.by_period) {
                costs[period].push((reason, cost));
            }
            for (period, (report, costs)) in reports.iter_mut().zip(costs).enumerate() {
                let mut spent = TimeSpent::default();
                vcpus.iter().for_each(|&vcpu| spent += self.time[vcpu].by_period[period]);
                let traced = self.source.guests.traced_within(self.periods.times()[period]);
                let other_cpus = traced.saturating_mul(vcpus.len() as u64).saturating_sub(spent.total());
                let costs: Vec<(_, Cost)> = ranked(costs.into_iter());
                let exits = costs.iter().map(|(_, cost)| cost.exits).sum();
                report.vms.push(VmInterval {
                    vm: self.source.guests.vms()[*vm].number,
                    vcpus: vcpus.len() as u64,
                    times: self.times_from(vcpus, spent, other_cpus),
                    exits,
                    exits_per_second: self.rate(exits, report.traced),
                    top_reason: costs
                        .iter()
                        .filter_map(|(reason, _)| *reason)
                        .find(|reason| !reason.is_halt())
                        .map(|reason| reason.to_string()),
                });
            }
        }
        reports
    }

    fn interval(&self, time: Interval) -> IntervalReport {
        let (guests, time_base) = (&self.source.guests, self.source.time_base);
        let host = guests.schedule().host_time(time, |cpu| self.source.selects_owner(cpu));
        let if_known = |ticks| (host.known != 0).then(|| time_base.duration(ticks));
        IntervalReport {
            time_ns: time_base.time(time.start),
            from_start: time_base.duration(time.start - guests.extent().map_or(0, |extent| extent.start)),
            traced: time_base.duration(guests.traced_within(time)),
            cpu_time: if_known(host.known),
            idle: if_known(host.idle),
            vms: Vec::new(),
        }
    }
}
