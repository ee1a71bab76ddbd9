//! What is asked for, and the tallies from which every part of the report is made.

use std::convert::Infallible;

use anyhow::Result;
use ptcorr_core::guests::{Exit, Interval, Listener, Span, TimeSpent};
use rayon::prelude::*;

use super::exit_tally::{ExitGroup, ExitTally};
use super::host::HostReport;
use super::periods::Periods;
use super::time_tally::TimeTally;
use super::visibility::Visibility;
use crate::activity::pt::holders::HolderNames;
use crate::activity::pt::source::Pt;

/// What the user asked of `stats`.
pub(crate) struct StatsRequest {
    pub(crate) json: bool,
    pub(crate) each: bool,
    pub(crate) top: usize,
    pub(crate) interval_ns: Option<u64>,
    /// IN and the options that `ptcorr flow` needs to read it alike, quoted. `None` if IN cannot be read again.
    pub(crate) flow_input: Option<String>,
}

pub(super) struct Tallies<'a> {
    pub(super) source: &'a Pt<'a>,
    pub(super) request: &'a StatsRequest,
    pub(super) names: HolderNames<'a>,
    pub(super) periods: Periods,
    /// The selected time in which any CPU was recorded, in the report's unit.
    pub(super) traced: u64,
    /// Each VM that is reported, with those of its vCPUs that are.
    pub(super) vms: Vec<(usize, Vec<usize>)>,
    /// By vCPU.
    pub(super) time: Vec<TimeTally>,
    exits: Vec<ExitTally>,
    pub(super) visibility: Visibility,
}

impl<'a> Tallies<'a> {
    pub(super) fn new(
        source: &'a Pt<'a>,
        request: &'a StatsRequest,
        interval_ns: Option<u64>,
    ) -> Result<Self> {
        source.require_all_vcpus()?;
        let (guests, periods) = (&source.guests, Periods::new(source, interval_ns)?);
        let vcpus = 0..guests.vcpus().len();
        let (exits, time): (Vec<_>, Vec<_>) = vcpus
            .into_par_iter()
            .with_max_len(1)
            .map(|vcpu| VcpuPass::run(source, vcpu, &periods, request.top))
            .unzip();
        // A selection leaves out the vCPUs of which it shows nothing, but never one that was stalled throughout.
        let is_reported = |&vcpu: &usize| {
            let spent: TimeSpent = time[vcpu].spent;
            let shows_something = spent.total() != spent.unknown || !exits[vcpu].groups.is_empty();
            source.selects_vcpu(vcpu) && (shows_something || !source.filter.is_set())
        };
        let vms = guests.vms().iter().map(|vm| vm.vcpus.clone().filter(is_reported).collect::<Vec<_>>());
        Ok(Self {
            source,
            request,
            names: HolderNames::new(source),
            periods,
            traced: source.time_base.duration(guests.traced_within(source.window)),
            vms: vms.enumerate().filter(|(_, vcpus)| !vcpus.is_empty()).collect(),
            visibility: Visibility::of(source, &exits, &time),
            time,
            exits,
        })
    }

    pub(super) fn exits_of(&self, vcpus: &[usize]) -> impl Iterator<Item = &ExitTally> {
        vcpus.iter().map(|&vcpu| &self.exits[vcpu])
    }

    pub(super) fn groups_of(&self, vcpus: &[usize]) -> impl Iterator<Item = &ExitGroup> {
        self.exits_of(vcpus).flat_map(|tally| &tally.groups)
    }

    /// What the host did while the trace ran.
    pub(super) fn host(&self) -> Option<HostReport> {
        HostReport::over(self.source, &self.names, self.source.guests.traced())
    }
}

/// The one pass over a vCPU.
struct VcpuPass<'a> {
    source: &'a Pt<'a>,
    periods: &'a Periods,
    /// No time or CPU is selected, and there are no periods.
    takes_all: bool,
    exits: ExitTally,
    time: TimeTally,
}

impl<'a> VcpuPass<'a> {
    /// Both tallies are empty unless the vCPU is selected.
    fn run(source: &'a Pt<'a>, vcpu: usize, periods: &'a Periods, top: usize) -> (ExitTally, TimeTally) {
        let is_selected = source.selects_vcpu(vcpu);
        let mut pass = Self {
            source,
            periods,
            takes_all: periods.count() == 0 && source.filter.time.is_none() && source.filter.takes_cpu(None),
            exits: ExitTally::new(top, source.guests.vcpus()[vcpu].has_switches),
            time: TimeTally::new(vcpu, if is_selected { periods.count() } else { 0 }, top),
        };
        if is_selected {
            let Ok(()) = source.guests.tell(vcpu, &mut pass);
        }
        pass.time.close_stall();
        pass.exits.finish(source.time_base);
        (pass.exits, pass.time)
    }
}

impl Listener for VcpuPass<'_> {
    type Error = Infallible;

    #[inline]
    fn span(&mut self, span: Span) -> Result<(), Infallible> {
        self.time.add(self.source, self.periods, &span);
        Ok(())
    }

    fn exit(&mut self, exit: &Exit) {
        if self.source.selects(exit.owner, exit.time) {
            self.exits.add(exit, exit.time.and_then(|time| self.periods.index_at(time)));
        }
    }

    #[inline(always)]
    fn takes_round(&mut self, in_guest: Interval, exit: &Exit) -> bool {
        if self.takes_all {
            self.time.add_round(in_guest, exit);
            self.exits.add(exit, None);
        }
        self.takes_all
    }
}
