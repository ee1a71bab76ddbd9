//! The report of `stats` for Intel PT, as the JSON has it. [`text`] shows it to a person.

mod text;

use std::cmp::Reverse;

use ptcorr_hosted::input::Owner;
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::events::reason_name;
use super::stats::{Exits, Tallies, Tally};
use super::stays::RoundTrip;
use super::survey::{Findings, Gaps};
use super::time_base::TimeBase;
use crate::activity::distribution::Summary;
use crate::activity::layout::{Unit, per_second, seconds};

/// `perf script` is given this much more on each side, so that it shows the transitions themselves.
const MARGIN_NS: u64 = 1000;

#[derive(Serialize)]
pub(super) struct Report {
    source: &'static str,
    unit: Unit,
    traced: u64,
    /// The kind of packet that tells the time most often.
    timing: &'static str,
    vms: Vec<VmReport>,
    gaps: Gaps,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct VmReport {
    vm: u32,
    pid: Option<u32>,
    name: Option<String>,
    #[serde(skip)]
    title: String,
    #[serde(flatten)]
    figures: Figures,
    vcpus: Vec<VcpuReport>,
}

#[derive(Serialize)]
struct VcpuReport {
    vmcs: Option<Hex>,
    tid: Option<u32>,
    name: Option<String>,
    #[serde(skip)]
    label: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    in_guest: u64,
    exit_handling: u64,
    switched_out: u64,
    #[serde(flatten)]
    exits: ExitFigures,
    reasons: Vec<ReasonReport>,
    guest_ips: Vec<GuestIp>,
    /// By how much the counts of `guest_ips` may be too low.
    guest_ip_shortfall: u64,
    longest: Vec<LongExit>,
}

#[derive(Serialize)]
struct ExitFigures {
    exits: u64,
    exits_per_second: Option<f64>,
    measured: u64,
    unresolved: u64,
    /// A gap, or the end of the trace, came before the entry.
    unfinished: u64,
    latency: Summary,
}

#[derive(Serialize)]
struct ReasonReport {
    exit_reason: u32,
    name: String,
    #[serde(flatten)]
    exits: ExitFigures,
}

#[derive(Serialize)]
struct GuestIp {
    ip: Hex,
    exits: u64,
}

#[derive(Serialize)]
struct LongExit {
    latency: u64,
    switched_out: u64,
    cpu: Option<u32>,
    vmcs: Option<Hex>,
    tsc: Hex,
    time_ns: Option<u64>,
    guest_ip: Option<Hex>,
    reason: Option<String>,
    /// The command that shows it.
    perf_script: Option<String>,
    #[serde(skip)]
    vcpu: String,
    #[serde(skip)]
    time: String,
}

struct Builder<'a> {
    tallies: &'a Tallies<'a>,
    time_base: TimeBase,
    traced: u64,
    top: usize,
}

impl Builder<'_> {
    fn exits(&self, exits: &Exits) -> ExitFigures {
        let measured = exits.latencies.count();
        ExitFigures {
            exits: exits.count,
            exits_per_second: per_second(exits.count, self.traced)
                .filter(|_| self.time_base.unit() != Unit::Ticks),
            measured,
            unresolved: exits.unresolved,
            unfinished: exits.count.saturating_sub(measured + exits.unresolved),
            latency: exits.latencies.summary(),
        }
    }

    fn figures(&self, tally: &Tally) -> Figures {
        let mut reasons: Vec<_> = tally.by_reason.iter().collect();
        reasons.sort_by_key(|(_, exits)| Reverse((exits.latencies.total(), exits.count)));
        let reason = |(&exit_reason, exits)| ReasonReport {
            exit_reason,
            name: reason_name(exit_reason),
            exits: self.exits(exits),
        };
        let guest_ip = |(ip, exits)| GuestIp { ip: Hex(ip), exits };
        Figures {
            in_guest: self.time_base.duration(tally.in_guest),
            exit_handling: self.time_base.duration(tally.exit_handling),
            switched_out: self.time_base.duration(tally.switched_out),
            exits: self.exits(&tally.exits),
            reasons: reasons.into_iter().map(reason).collect(),
            guest_ips: tally.guest_ips.top(self.top).into_iter().map(guest_ip).collect(),
            guest_ip_shortfall: tally.guest_ips.shortfall(),
            longest: tally.longest.iter().map(|(vcpu, trip)| self.long_exit(*vcpu, trip)).collect(),
        }
    }

    fn long_exit(&self, vcpu: usize, trip: &RoundTrip) -> LongExit {
        LongExit {
            latency: self.time_base.duration(trip.handling),
            switched_out: self.time_base.duration(trip.tsc.length().saturating_sub(trip.handling)),
            cpu: self.tallies.source.cpu(trip.exit_lane),
            vmcs: trip.exit.vmcs.map(Hex),
            tsc: Hex(trip.tsc.start),
            time_ns: self.time_base.time_ns(trip.tsc.start),
            guest_ip: trip.exit.guest_ip.map(Hex),
            reason: trip.exit.exit_reason.map(reason_name),
            perf_script: self.perf_script(trip),
            vcpu: self.tallies.guests.vcpus[vcpu].label.clone(),
            time: self.time_base.show(trip.tsc.start),
        }
    }

    fn perf_script(&self, trip: &RoundTrip) -> Option<String> {
        let TimeBase::Perf(conversion) = self.time_base else { return None };
        let start = seconds(conversion.to_ns(trip.tsc.start).saturating_sub(MARGIN_NS));
        let end = seconds(conversion.to_ns(trip.tsc.end).saturating_add(MARGIN_NS));
        let place = match [trip.exit_lane, trip.entry_lane].map(|lane| self.tallies.source.owner(lane)) {
            [Owner::Cpu(exit), Owner::Cpu(entry)] if exit != entry => format!("-C {exit},{entry}"),
            [Owner::Cpu(cpu), _] => format!("-C {cpu}"),
            [Owner::Thread(tid), _] => format!("--tid {tid}"),
        };
        Some(format!("perf script --time {start},{end} {place}"))
    }

    fn vms(&self) -> Vec<VmReport> {
        let Tallies { guests, vms, vcpus, .. } = self.tallies;
        let is_active = |tally: &Tally| {
            tally.exits.count != 0 || tally.in_guest != 0 || !self.tallies.source.filter.is_set()
        };
        let vcpu_report = |index: usize| {
            let vcpu = &guests.vcpus[index];
            let (name, label, figures) = (vcpu.name.clone(), vcpu.label.clone(), self.figures(&vcpus[index]));
            VcpuReport { vmcs: vcpu.vmcs.map(Hex), tid: vcpu.tid, name, label, figures }
        };
        let reports = guests.vms.iter().zip(vms).map(|(vm, tally)| VmReport {
            vm: vm.number,
            pid: vm.pid,
            name: vm.name.clone(),
            title: vm.title(),
            figures: self.figures(tally),
            vcpus: guests
                .selected_vcpus(vm)
                .filter(|vcpu| is_active(&vcpus[*vcpu]))
                .map(vcpu_report)
                .collect(),
        });
        reports.filter(|report| !report.vcpus.is_empty()).collect()
    }
}

impl Report {
    pub(super) fn new(tallies: &Tallies<'_>, findings: Findings, top: usize) -> Self {
        let (source, time_base) = (tallies.source, tallies.source.time_base);
        let traced = time_base.duration(findings.traced);
        let vms = Builder { tallies, time_base, traced, top }.vms();
        let mut notes = findings.notes;
        if !vms.is_empty() && !source.has_switches() {
            notes.push(
                "with no switch records, a vCPU counts as switched out only while another's VMCS is loaded"
                    .into(),
            );
        }
        if !vms.is_empty() && time_base.unit() == Unit::Ticks {
            notes.push("times are in TSC ticks; give --tsc-mhz for seconds and rates".into());
        }
        if let Some(advice) = source.how_to_resolve()
            && vms.iter().any(|vm| vm.figures.exits.unresolved != 0)
        {
            notes.push(format!("to resolve short exits, {advice}"));
        }
        let timing = source.finest_timing();
        Self { source: "intel-pt", unit: time_base.unit(), traced, timing, vms, gaps: findings.gaps, notes }
    }
}
