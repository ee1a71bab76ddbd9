//! A correlated recording, and passes over its events.

use std::collections::HashMap;

use anyhow::Result;
use ptcorr_core::perf_data::PtConfig;
use ptcorr_hosted::correlation::Correlation;
use ptcorr_hosted::input::{Input, Owner, Recording};
use ptcorr_hosted::text::counted;

use super::lane::Lane;
use super::merge::{Item, merge};
use super::sideband::{self, Sideband, Thread};
use super::survey::{Findings, Survey};
use super::time_base::TimeBase;
use crate::activity::filter::{Filter, Window};
use crate::args::CorrelationArgs;
use crate::outcome::Outcome;

#[derive(clap::Args)]
#[group(id = "pt")]
pub(crate) struct Options {
    #[command(flatten)]
    correlation: CorrelationArgs,

    /// For a raw stream: how fast the TSC runs, so that times are shown in seconds
    #[arg(long = "tsc-mhz", value_name = "MHZ", value_parser = parse_mhz)]
    tsc_khz: Option<u32>,
}

fn parse_mhz(text: &str) -> Result<u32, String> {
    let mhz = text.trim().parse::<f64>().ok().filter(|mhz| (100.0..=100_000.0).contains(mhz));
    mhz.map(|mhz| (mhz * 1000.0).round() as u32).ok_or_else(|| "give megahertz, such as 2399.998".to_owned())
}

pub(crate) struct Pt<'a> {
    correlation: Correlation<'a>,
    sideband: Sideband,
    pub(super) filter: &'a Filter,
    pub(super) time_base: TimeBase,
    /// In TSC ticks.
    pub(super) window: Window,
}

impl<'a> Pt<'a> {
    pub(crate) fn new(input: &'a Input, options: &Options, filter: &'a Filter) -> Result<Self> {
        let correlation = Correlation::new(input, &options.correlation.options())?;
        let recording = correlation.source.recording.as_ref();
        let given = options.tsc_khz.map_or(TimeBase::Ticks, |khz| TimeBase::Rate { khz });
        let time_base = recording.and_then(|recording| recording.time_conv).map_or(given, TimeBase::Perf);
        let window = time_base.window(filter, None)?;
        let window = Window { start: window.start, end: window.end };
        let sideband = recording.map(Sideband::new).transpose()?.unwrap_or_default();
        Ok(Self { correlation, sideband, filter, time_base, window })
    }

    pub(crate) fn outcome(&self) -> Outcome {
        Outcome::of(&self.correlation)
    }

    fn recording(&self) -> Option<&Recording<'a>> {
        self.correlation.source.recording.as_ref()
    }

    fn config(&self) -> Option<PtConfig> {
        self.recording()?.intel_pt().ok()
    }

    pub(super) fn name(&self) -> String {
        self.correlation.source.input.name()
    }

    pub(super) fn lane_count(&self) -> usize {
        self.correlation.source.queues.len()
    }

    /// A raw stream counts as CPU 0's.
    pub(super) fn owner(&self, lane: usize) -> Owner {
        self.correlation.source.queues[lane].owner.unwrap_or(Owner::Cpu(0))
    }

    pub(super) fn cpu(&self, lane: usize) -> Option<u32> {
        match self.owner(lane) {
            Owner::Cpu(cpu) => Some(cpu),
            Owner::Thread(_) => None,
        }
    }

    pub(super) fn selects_lane(&self, lane: usize) -> bool {
        self.filter.takes_cpu(self.cpu(lane))
    }

    /// An event with no time passes only when no time was asked for.
    pub(super) fn selects(&self, lane: usize, tsc: Option<u64>) -> bool {
        self.selects_lane(lane) && tsc.map_or(self.filter.time.is_none(), |tsc| self.window.contains(tsc))
    }

    pub(super) fn has_switches(&self) -> bool {
        self.sideband.has_switches
    }

    /// The kind of packet that tells the time most often.
    pub(super) fn finest_timing(&self) -> &'static str {
        let timing = self.correlation.source.config.timing;
        if timing.max_non_turbo_ratio != 0 && self.config().is_none_or(|config| config.cyc) {
            "CYC"
        } else if timing.tsc_ctc.is_some() && timing.mtc_period.is_some() {
            "MTC"
        } else {
            "TSC"
        }
    }

    /// What would time more exits.
    pub(super) fn how_to_resolve(&self) -> Option<&'static str> {
        (self.finest_timing() != "CYC").then_some(match self.recording() {
            Some(_) => "record with intel_pt/cyc/",
            None => "give --tsc-ctc and --mtc-period if the stream has MTC packets, and --max-non-turbo-ratio for CYC",
        })
    }

    /// For each VMCS that has stamps, the index of the VM that correlation puts it in.
    pub(super) fn clocks(&self) -> HashMap<u64, usize> {
        let vms = self.correlation.vms.iter().enumerate();
        vms.flat_map(|(index, vm)| vm.vcpus().into_iter().map(move |vmcs| (vmcs, index))).collect()
    }

    /// An entry for each of `tids`.
    pub(super) fn threads(&self, tids: impl Iterator<Item = u32>) -> Result<HashMap<u32, Thread>> {
        let mut threads: HashMap<_, _> = tids.map(|tid| (tid, Thread::default())).collect();
        if let Some(recording) = self.recording().filter(|_| !threads.is_empty()) {
            sideband::describe(recording, &mut threads)?;
        }
        Ok(threads)
    }

    /// Visits every item of every lane in time order, selected or not: a vCPU moves between CPUs.
    pub(super) fn run(&self, mut visit: impl FnMut(usize, &Item) -> Result<()>) -> Result<Findings> {
        let source = &self.correlation.source;
        let lanes = source.queues.iter().enumerate().map(|(lane, queue)| {
            let switches = self.sideband.switches(self.owner(lane));
            (Lane::new(self.correlation.pieces(queue), source.config.timing), switches)
        });
        let mut survey = Survey::new(self);
        merge(lanes, |lane, item| {
            survey.see(lane, item);
            visit(lane, item)
        })?;
        Ok(survey.finish(self.notes()))
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = self.recording().map(|recording| recording.missing.clone()).unwrap_or_default();
        let summary = self.correlation.summary;
        for (count, fate) in [(summary.estimated, "only estimated"), (summary.unsolved, "not solved")] {
            if count != 0 {
                let stamps = counted(count, "guest stamp");
                notes.push(format!("the host time of {stamps} is {fate}; `ptcorr correlate` says more"));
            }
        }
        notes
    }

    pub(super) fn why_no_transitions(&self) -> &'static str {
        match self.config() {
            Some(config) if config.exclude_kernel => {
                "the kernel was not traced, and only its trace shows them; record with intel_pt//k"
            }
            _ => {
                "no guest ran, or the hypervisor hid it; record with `perf kvm --guest --host record`, with kvm_intel's pt_mode=0"
            }
        }
    }
}
