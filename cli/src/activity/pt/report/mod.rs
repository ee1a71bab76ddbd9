//! The report of `stats` on VMs, as the JSON has it. [`text`] shows it to a person.
//!
//! One pass over each vCPU makes the [`Tallies`]; the other modules turn those into parts of the report.

mod changes;
mod exit_tally;
mod figures;
mod host;
mod intervals;
mod periods;
mod site;
mod stalls;
mod tallies;
mod text;
mod time_tally;
mod visibility;

use std::cmp::Reverse;

use anyhow::Result;
use ptcorr_core::guests::Basis;
use ptcorr_core::recording::Owner;
use ptcorr_hosted::text::Hex;
use rayon::prelude::*;
use serde::Serialize;

use self::changes::Comparison;
use self::figures::{ExitFigures, Figures, ReasonReport};
use self::host::{HostReport, SwitchReport};
use self::intervals::IntervalReport;
pub(super) use self::site::access_name;
use self::stalls::StallReport;
pub(crate) use self::tallies::StatsRequest;
use self::tallies::Tallies;
use self::visibility::{Timekeeper, Visibility};
use super::calls::HostFunctions;
use super::source::Pt;
use crate::activity::layout::Unit;

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    top: usize,
    #[serde(skip)]
    visibility: Visibility,
    source: &'static str,
    unit: Unit,
    /// The selected time in which any CPU was recorded.
    traced: u64,
    /// The kind of packet that tells the time most often, or `tracepoints`, or `none`.
    timing: &'static str,
    /// Some times rest on an estimated offset, or all on TSC packets alone.
    estimated: bool,
    against: Option<Comparison>,
    vms: Vec<VmReport>,
    /// Of all VMs together.
    reasons: Vec<ReasonReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_functions: Option<HostFunctions>,
    stalls: Vec<StallReport>,
    host: Option<HostReport>,
    switch_records: Option<SwitchReport>,
    intervals: Vec<IntervalReport>,
    gaps: GapReport,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct VmReport {
    vm: u32,
    pid: Option<u32>,
    name: Option<String>,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    short_title: String,
    #[serde(flatten)]
    figures: Figures,
    vcpus: Vec<VcpuReport>,
}

#[derive(Serialize)]
struct VcpuReport {
    vmcs: Option<Hex>,
    nested_vmcs: Option<Hex>,
    tid: Option<u32>,
    name: Option<String>,
    #[serde(skip)]
    label: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct GapReport {
    overflows: u64,
    losses: u64,
    trace_offs: u64,
    time_gaps: u64,
    unmatched_exits: u64,
    unmatched_tracepoints: u64,
}

impl Report {
    pub(super) fn new(source: &Pt<'_>, baseline: Option<&Pt<'_>>, request: &StatsRequest) -> Result<Self> {
        let tallies = Tallies::new(source, request, request.interval_ns)?;
        let earlier = baseline.map(|baseline| Tallies::new(baseline, request, None)).transpose()?;
        let against = earlier.as_ref().map(|earlier| Comparison::new(earlier, &tallies)).transpose()?;
        let all: Vec<_> = tallies.vms.iter().flat_map(|(_, vcpus)| vcpus.iter().copied()).collect();
        let (vms, (reasons, switch_records)) = rayon::join(
            || tallies.vms.par_iter().map(|(vm, vcpus)| VmReport::new(&tallies, *vm, vcpus)).collect(),
            || (tallies.reasons(&all), SwitchReport::new(source, &tallies.names, request.top)),
        );
        let (is_traced, visibility) = (source.guests.basis() == Basis::Trace, tallies.visibility);
        let mut report = Self {
            name: source.name(),
            top: request.top,
            visibility,
            source: if is_traced { "intel-pt" } else { "tracepoints" },
            unit: source.time_base.unit(),
            traced: tallies.traced,
            timing: match visibility.timekeeper {
                Timekeeper::Nothing => "none",
                Timekeeper::TscPackets | Timekeeper::FinePackets => source.finest_timing(),
                Timekeeper::Tracepoints => "tracepoints",
            },
            estimated: visibility.timekeeper == Timekeeper::TscPackets
                || all.iter().any(|&vcpu| tallies.time[vcpu].has_estimate),
            against,
            vms,
            reasons,
            host_functions: source
                .follows_instructions
                .then(|| HostFunctions::find(source, request.top))
                .transpose()?,
            stalls: tallies.stalls(&all),
            host: tallies.host(),
            switch_records,
            intervals: tallies.intervals(),
            gaps: GapReport::of(source),
            notes: Vec::new(),
        };
        let switch_host = report.switch_records.as_mut().and_then(|records| records.host.as_mut());
        report.host.as_mut().into_iter().chain(switch_host).for_each(|host| host.tasks.truncate(request.top));
        report.notes = report.notes(source, baseline);
        Ok(report)
    }

    fn notes(&self, source: &Pt<'_>, baseline: Option<&Pt<'_>>) -> Vec<String> {
        let mut notes = source.notes();
        notes.extend(self.host_functions.iter().flat_map(|functions| functions.notes.clone()));
        if !self.vms.is_empty() && self.unit == Unit::Ticks {
            notes.push("times are in TSC ticks; give --tsc-mhz for seconds and rates".into());
        }
        if let Some(advice) = source.how_to_resolve()
            && self.vms.iter().any(|vm| vm.figures.exits.unresolved != 0)
        {
            notes.push(format!("to resolve short exits, {advice}"));
        }
        // A trace that follows threads stops whenever they leave their CPUs.
        let runs_on = source.guests.basis() == Basis::Tracepoints
            || source.guests.owners().any(|owner| matches!(owner, Owner::Cpu(_)));
        if runs_on && !self.visibility.switches && self.traced != 0 && !self.vms.is_empty() {
            notes.push("no context switches are known for the vCPUs, so handling may include time off a CPU; `ptcorr record` records them".into());
        }
        if self.against.as_ref().is_some_and(|comparison| !comparison.is_timed_alike) {
            notes.push(
                "the two recordings do not time exits alike, so only the rates of exits are compared".into(),
            );
        }
        if let Some(baseline) = baseline {
            notes.extend(baseline.notes().iter().map(|note| format!("in {}, {note}", baseline.name())));
        }
        notes
    }

    fn exits(&self, count: fn(&ExitFigures) -> u64) -> u64 {
        self.vms.iter().map(|vm| count(&vm.figures.exits)).sum()
    }

    /// Whether the clock can tell handling from time in the guest, so that time can be called lost.
    fn can_rank(&self) -> bool {
        match self.visibility.timekeeper {
            Timekeeper::Nothing => false,
            Timekeeper::TscPackets => {
                self.exits(|exits| exits.unresolved) <= self.exits(|exits| exits.measured)
            }
            Timekeeper::FinePackets | Timekeeper::Tracepoints => true,
        }
    }

    /// The VM that lost most time comes first.
    fn ranked_vms(&self) -> Vec<&VmReport> {
        let mut vms: Vec<_> = self.vms.iter().collect();
        vms.sort_by_key(|vm| Reverse(vm.figures.times.lost));
        vms
    }
}

impl VmReport {
    fn new(tallies: &Tallies<'_>, index: usize, vcpus: &[usize]) -> Self {
        let (source, vm) = (tallies.source, &tallies.source.guests.vms()[index]);
        let vcpu_report = |&index: &usize| {
            let vcpu = &source.guests.vcpus()[index];
            VcpuReport {
                vmcs: vcpu.vmcs.map(Hex),
                nested_vmcs: vcpu.nested_vmcs.map(Hex),
                tid: vcpu.tid,
                name: vcpu.name.map(|name| ptcorr_hosted::text::Escaped(name).to_string()),
                label: source.label(index),
                figures: tallies.figures(&[index], tallies.request.json || tallies.request.each),
            }
        };
        let (figures, vcpus) =
            rayon::join(|| tallies.figures(vcpus, true), || vcpus.par_iter().map(vcpu_report).collect());
        Self {
            vm: vm.number,
            pid: vm.pid,
            name: source.vm_name(index),
            title: source.vm_title(index),
            short_title: super::holders::short_title(source, index),
            figures,
            vcpus,
        }
    }
}

impl GapReport {
    fn of(source: &Pt<'_>) -> Self {
        let (gaps, unmatched) = (source.gaps(), source.guests.unmatched());
        Self {
            overflows: gaps.overflows,
            losses: gaps.losses,
            trace_offs: gaps.trace_offs,
            time_gaps: gaps.time_gaps,
            unmatched_exits: unmatched.exits,
            unmatched_tracepoints: unmatched.tracepoints,
        }
    }
}
