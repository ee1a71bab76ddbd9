//! From tallies to the figures of a vCPU, a VM or all VMs.

use std::cmp::Reverse;

use ptcorr_core::guests::{TimeSpent, Vcpu};
use ptcorr_core::tracepoint::{Access, AccessKind, ExitReason};
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::exit_tally::{Cost, ExitGroup, ExitTally, Site, ranked};
use super::site::{SiteReport, access_name};
use super::stalls::{LongExit, StallReport};
use super::tallies::Tallies;
use crate::activity::distribution::Quantiles;
use crate::activity::layout::{Unit, per_second};
use crate::activity::pt::holders::Holder;

/// `in_guest`, `exit_handling`, `switched_out`, `unknown` and `other_cpus` add up to the time traced, for each
/// vCPU. What the recording cannot show is `None`.
#[derive(Serialize)]
pub(super) struct Times {
    pub(super) in_guest: u64,
    pub(super) exit_handling: u64,
    /// The part of `exit_handling` that went to halts.
    pub(super) halting: u64,
    pub(super) switched_out: u64,
    pub(super) unknown: u64,
    pub(super) other_cpus: u64,
    pub(super) halted: Option<u64>,
    pub(super) blocked: Option<u64>,
    pub(super) preempted: Option<u64>,
    pub(super) woken: Option<u64>,
    pub(super) lost: u64,
}

impl Times {
    /// Of the exits that are not known to be halts.
    pub(super) fn handling(&self) -> u64 {
        self.exit_handling - self.halting
    }

    /// The part of `switched_out` whose cause was not recorded.
    pub(super) fn unexplained_wait(&self) -> u64 {
        self.switched_out
            - [self.halted, self.blocked, self.preempted, self.woken].iter().flatten().sum::<u64>()
    }
}

#[derive(Serialize)]
pub(super) struct ExitFigures {
    pub(super) exits: u64,
    pub(super) exits_per_second: Option<f64>,
    pub(super) measured: u64,
    pub(super) unresolved: u64,
    /// A gap, or the end of the trace, came before the entry.
    pub(super) unfinished: u64,
    pub(super) to_user_space: u64,
    /// The sum of the latencies.
    pub(super) total_latency: u64,
    pub(super) latency: Quantiles,
}

#[derive(Serialize)]
pub(super) struct ReasonReport {
    exit_reason: u32,
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) exits: ExitFigures,
}

#[derive(Serialize)]
pub(super) struct AccessReport {
    kind: &'static str,
    address: Hex,
    write: bool,
    /// Such as `port 0x3f8 write (serial)`.
    pub(super) name: String,
    /// Where most of them come from.
    #[serde(flatten)]
    pub(super) site: SiteReport,
    #[serde(flatten)]
    pub(super) exits: ExitFigures,
}

#[derive(Serialize)]
pub(super) struct GuestIp {
    pub(super) ip: Hex,
    pub(super) guest_symbol: Option<String>,
    pub(super) exits: u64,
}

/// All that is told of a VM or a vCPU.
#[derive(Serialize)]
pub(super) struct Figures {
    #[serde(flatten)]
    pub(super) times: Times,
    pub(super) waited_behind: Vec<Holder>,
    #[serde(flatten)]
    pub(super) exits: ExitFigures,
    pub(super) reasons: Vec<ReasonReport>,
    pub(super) accesses: Vec<AccessReport>,
    pub(super) guest_ips: Vec<GuestIp>,
    /// By how much the counts of `guest_ips` may be too low. They are exact.
    guest_ip_shortfall: u64,
    pub(super) longest: Vec<LongExit>,
    pub(super) stalls: Vec<StallReport>,
}

/// Each of these takes the indices of some vCPUs. Where guest code is named, they are of one VM.
impl Tallies<'_> {
    /// Without `with_lists`, the lists are left empty.
    pub(super) fn figures(&self, vcpus: &[usize], with_lists: bool) -> Figures {
        let listed = if with_lists { vcpus } else { &[] };
        Figures {
            times: self.times(vcpus),
            waited_behind: self.waited_behind(listed),
            exits: self.exit_figures(self.groups_of(vcpus)),
            reasons: self.reasons(listed),
            accesses: self.accesses(listed),
            guest_ips: self.guest_ips(listed),
            guest_ip_shortfall: 0,
            longest: self.longest(listed),
            stalls: self.stalls(listed),
        }
    }

    pub(super) fn times(&self, vcpus: &[usize]) -> Times {
        let mut spent = TimeSpent::default();
        vcpus.iter().for_each(|&vcpu| spent += self.time[vcpu].spent);
        self.times_from(vcpus, spent, vcpus.iter().map(|&vcpu| self.time[vcpu].other_cpus).sum())
    }

    pub(super) fn times_from(&self, vcpus: &[usize], spent: TimeSpent, other_cpus: u64) -> Times {
        // Running totals are converted, so that rounding does not keep the parts from adding up.
        let (mut ticks, mut before) = (0u64, 0);
        let mut next = |part: u64| {
            ticks = ticks.saturating_add(part);
            let after = self.source.time_base.duration(ticks);
            after - std::mem::replace(&mut before, after)
        };
        let [in_guest, handling, handling_halts] =
            [spent.in_guest, spent.handling, spent.handling_halts].map(&mut next);
        let waits =
            [spent.halted, spent.blocked, spent.preempted, spent.woken, spent.unspecified].map(&mut next);
        let [halted, blocked, preempted, woken, _] = waits;
        let any =
            |test: fn(&Vcpu<'_>) -> bool| vcpus.iter().any(|&vcpu| test(&self.source.guests.vcpus()[vcpu]));
        let sees_waits = any(|vcpu| vcpu.has_switches);
        Times {
            in_guest,
            exit_handling: handling + handling_halts,
            halting: handling_halts,
            switched_out: waits.iter().sum(),
            unknown: next(spent.unknown),
            other_cpus: next(other_cpus),
            halted: sees_waits.then_some(halted),
            blocked: (sees_waits && self.visibility.reasons).then_some(blocked),
            preempted: sees_waits.then_some(preempted),
            woken: (sees_waits && self.visibility.wakeups).then_some(woken),
            lost: handling + blocked + preempted + woken,
        }
    }

    pub(super) fn waited_behind(&self, vcpus: &[usize]) -> Vec<Holder> {
        let mut holders = self.names.ranked(vcpus.iter().map(|&vcpu| &self.time[vcpu].behind));
        holders.truncate(self.request.top);
        holders
    }

    /// Exits a second, where there are seconds.
    pub(super) fn rate(&self, exits: u64, duration: u64) -> Option<f64> {
        if self.source.time_base.unit() == Unit::Ticks { None } else { per_second(exits, duration) }
    }

    fn exit_figures<'g>(&self, groups: impl Iterator<Item = &'g ExitGroup>) -> ExitFigures {
        let (time_base, mut all, mut latencies) = (self.source.time_base, ExitGroup::default(), Vec::new());
        for group in groups {
            all.cost.add(group.cost);
            all.unresolved += group.unresolved;
            all.to_user_space += group.to_user_space;
            latencies.push(group.latencies.as_slice());
        }
        let measured = latencies.iter().map(|list| list.len() as u64).sum();
        ExitFigures {
            exits: all.cost.exits,
            exits_per_second: self.rate(all.cost.exits, self.traced),
            measured,
            unresolved: all.unresolved,
            unfinished: all.cost.exits - measured - all.unresolved,
            to_user_space: all.to_user_space,
            total_latency: time_base.duration(all.cost.ticks),
            latency: Quantiles::of_sorted(latencies),
        }
    }

    pub(super) fn reason_costs(&self, vcpus: &[usize]) -> Vec<(Option<ExitReason>, Cost)> {
        ranked(self.groups_of(vcpus).map(|group| (group.reason, group.cost)))
    }

    pub(super) fn access_costs(&self, vcpus: &[usize]) -> Vec<(Access, Cost)> {
        ranked(self.groups_of(vcpus).filter_map(|group| Some((group.access?, group.cost))))
    }

    /// Of the exits whose access passes the test.
    pub(super) fn site_costs(
        &self,
        vcpus: &[usize],
        test: impl Fn(Option<Access>) -> bool,
    ) -> Vec<(Site, Cost)> {
        let sites = self.exits_of(vcpus).flat_map(ExitTally::sites);
        ranked(sites.filter(|(_, access, _)| test(*access)).map(|(site, _, cost)| (site, cost)))
    }

    pub(super) fn reasons(&self, vcpus: &[usize]) -> Vec<ReasonReport> {
        let report = |reason: ExitReason| ReasonReport {
            exit_reason: reason.code,
            name: reason.to_string(),
            exits: self.exit_figures(self.groups_of(vcpus).filter(|group| group.reason == Some(reason))),
        };
        let known = self.reason_costs(vcpus).into_iter().filter_map(|(reason, _)| reason);
        known.take(MAX_REASONS).map(report).collect()
    }

    fn accesses(&self, vcpus: &[usize]) -> Vec<AccessReport> {
        let report = |(access, _): (Access, Cost)| AccessReport {
            kind: match access.kind {
                AccessKind::Port => "port",
                AccessKind::Msr => "msr",
                AccessKind::Mmio => "mmio",
                AccessKind::Hypercall => "hypercall",
                AccessKind::HyperVCall => "hyperv-call",
            },
            address: Hex(access.address),
            write: access.write,
            name: access_name(access),
            site: self.origin(vcpus, access),
            exits: self.exit_figures(self.groups_of(vcpus).filter(|group| group.access == Some(access))),
        };
        self.access_costs(vcpus).into_iter().take(self.request.top).map(report).collect()
    }

    /// The guest code that makes an access most often.
    pub(super) fn origin(&self, vcpus: &[usize], access: Access) -> SiteReport {
        let sites = self.site_costs(vcpus, |other| other == Some(access));
        self.site(vcpus[0], sites.iter().min_by_key(|(_, cost)| Reverse(cost.exits)).map(|(site, _)| *site))
    }

    fn guest_ips(&self, vcpus: &[usize]) -> Vec<GuestIp> {
        let mut sites = self.site_costs(vcpus, |_| true);
        sites.sort_by_key(|&(site, cost)| (Reverse(cost.exits), site));
        let report = |(site, cost): (Site, Cost)| GuestIp {
            ip: Hex(site.ip),
            guest_symbol: self.site(vcpus[0], Some(site)).guest_symbol,
            exits: cost.exits,
        };
        sites.into_iter().take(self.request.top).map(report).collect()
    }
}

/// No hardware has this many exit reasons. A damaged recording could have one for each exit.
const MAX_REASONS: usize = 256;
