//! A recording's guests, and the part of them that the user selects.

use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use ptcorr_core::guests::{Basis, Gaps, Guests, Interval, MAX_VCPUS, Vcpu};
use ptcorr_core::recording::{Correlated, Owner};
use ptcorr_hosted::input::Input;
use ptcorr_hosted::saved::SavedVms;
use ptcorr_hosted::symbols::Symbols;

use super::names::{Names, listed};
use super::symbol_args::SymbolArgs;
use super::time_base::TimeBase;
use crate::activity::filter::{Filter, GuestId};
use crate::args::CorrelationArgs;
use crate::outcome::Outcome;

#[derive(clap::Args, Clone)]
#[group(id = "pt")]
pub(crate) struct PtArgs {
    #[command(flatten)]
    pub(crate) correlation: CorrelationArgs,

    /// For a raw stream: how fast the TSC runs, so that times are shown in seconds
    #[arg(long = "tsc-mhz", value_name = "MHZ", value_parser = parse_mhz)]
    tsc_khz: Option<u32>,

    #[command(flatten)]
    pub(crate) symbols: SymbolArgs,

    /// Instructions are to be followed, so times must be the trace's even if it shows no guest.
    #[arg(skip)]
    pub(crate) follows_instructions: bool,

    /// The report takes one vCPU at a time, so their events need not be put in one order.
    #[arg(skip)]
    pub(crate) goes_by_vcpu: bool,
}

fn parse_mhz(text: &str) -> Result<u32, String> {
    let mhz = text.trim().parse::<f64>().ok().filter(|mhz| (100.0..=100_000.0).contains(mhz));
    mhz.map(|mhz| (mhz * 1000.0).round() as u32).ok_or_else(|| "give megahertz, such as 2399.998".to_owned())
}

pub(crate) struct Pt<'a> {
    pub(crate) input: &'a Input,
    pub(crate) correlated: Correlated<'a>,
    pub(crate) guests: Guests<'a>,
    pub(crate) symbols: Symbols<'a>,
    pub(crate) filter: &'a Filter,
    pub(crate) follows_instructions: bool,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) time_base: TimeBase,
    /// In the model's ticks.
    pub(crate) window: Interval,
    names: Names,
    /// For each vCPU.
    selected: Vec<bool>,
    /// Why the names that were saved with the recording cannot be read.
    pub(super) saved_problem: Option<String>,
}

impl<'a> Pt<'a> {
    pub(crate) fn new(input: &'a Input, options: &PtArgs, filter: &'a Filter) -> Result<Self> {
        let (correlated, guests) = if options.follows_instructions {
            input.traced_guests(&options.correlation.options())?
        } else if options.goes_by_vcpu {
            input.guests_by_vcpu(&options.correlation.options())?
        } else {
            input.correlated_guests(&options.correlation.options())?
        };
        let time_base = match (guests.basis(), correlated.recording.time_conv, options.tsc_khz) {
            (Basis::Tracepoints, ..) => TimeBase::Nanoseconds,
            (_, Some(conversion), _) => TimeBase::Perf(conversion),
            (_, _, Some(khz)) => TimeBase::Rate { khz },
            _ => TimeBase::Ticks,
        };
        let (saved, saved_problem) = match SavedVms::of(input) {
            Ok(saved) => (saved, None),
            Err(error) => (SavedVms::default(), Some(format!("{error:#}"))),
        };
        let model = guests.clone();
        let symbols = Symbols::new(input, &correlated.recording, options.symbols.paths())
            .with_guest_addresses(move || exit_addresses(&model));
        let mut source = Self {
            window: time_base.window(filter, guests.extent())?,
            names: Names::new(&guests, &saved),
            selected: Vec::new(),
            follows_instructions: options.follows_instructions,
            threads: options.correlation.threads,
            input,
            correlated,
            guests,
            symbols,
            filter,
            time_base,
            saved_problem,
        };
        source.selected = source.select(&filter.vm)?;
        Ok(source)
    }

    fn select(&self, ids: &[GuestId]) -> Result<Vec<bool>> {
        let (vms, vcpus) = (self.guests.vms(), self.guests.vcpus());
        let matches = |vcpu: &Vcpu<'_>, id: &GuestId| match *id {
            GuestId::Vmcs(vmcs) => [vcpu.vmcs, vcpu.nested_vmcs].contains(&Some(vmcs)),
            GuestId::Number(number) => {
                [Some(vms[vcpu.vm].number), vms[vcpu.vm].pid, vcpu.tid].contains(&Some(number))
            }
        };
        if let Some(id) = ids.iter().find(|id| !vcpus.iter().any(|vcpu| matches(vcpu, id))) {
            ensure!(!vms.is_empty(), "--vm {id} matches no VM or vCPU: the recording shows none");
            let titles = listed((0..vms.len()).map(|vm| self.vm_title(vm)));
            bail!("--vm {id} matches no VM or vCPU; the recording shows {titles}");
        }
        Ok(vcpus.iter().map(|vcpu| ids.is_empty() || ids.iter().any(|id| matches(vcpu, id))).collect())
    }

    /// For reports that go by vCPU.
    pub(crate) fn require_all_vcpus(&self) -> Result<()> {
        ensure!(
            !self.guests.has_too_many_vcpus(),
            "{} has more than {MAX_VCPUS} vCPUs, which is the limit; `ptcorr events` lists their transitions",
            self.name()
        );
        Ok(())
    }

    pub(crate) fn outcome(&self) -> Outcome {
        match self.guests.basis() {
            Basis::Trace => Outcome::of_correlated(&self.correlated),
            Basis::Tracepoints => Outcome::Done,
        }
    }

    pub(crate) fn name(&self) -> String {
        self.input.name()
    }

    /// Trace that follows a thread has no CPU, and passes only when no CPU was asked for.
    #[inline]
    pub(crate) fn selects_owner(&self, owner: Owner) -> bool {
        self.filter.takes_cpu(cpu_of(owner))
    }

    /// An event with no time passes only when no time was asked for.
    pub(crate) fn selects(&self, owner: Owner, time: Option<u64>) -> bool {
        self.selects_owner(owner)
            && time.map_or(self.filter.time.is_none(), |time| self.window.contains(time))
    }

    pub(crate) fn selects_vcpu(&self, vcpu: usize) -> bool {
        self.selected[vcpu]
    }

    /// Within the selected CPUs and time.
    pub(crate) fn gaps(&self) -> Gaps {
        self.guests.gaps(self.window, |owner| self.selects_owner(owner))
    }

    /// The name that was saved with the recording, or else that of its process; escaped.
    pub(crate) fn vm_name(&self, vm: usize) -> Option<String> {
        self.names.vms[vm].clone()
    }

    /// `VM 1: qemu-system-x86 (pid 4242)`.
    pub(crate) fn vm_title(&self, vm: usize) -> String {
        let about = &self.guests.vms()[vm];
        let name = self.names.vms[vm].as_ref().map(|name| format!(": {name}")).unwrap_or_default();
        let pid = about.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        format!("VM {}{name}{pid}", about.number)
    }

    /// What to call a vCPU. No other in its VM has the same.
    pub(crate) fn label(&self, vcpu: usize) -> String {
        self.names.vcpus[vcpu].clone()
    }

    /// `VM 1 CPU 0/KVM`.
    pub(crate) fn full_label(&self, vcpu: usize) -> String {
        format!("VM {} {}", self.guests.vms()[self.guests.vcpus()[vcpu].vm].number, self.names.vcpus[vcpu])
    }

    /// The kind of packet that tells the time most often.
    pub(crate) fn finest_timing(&self) -> &'static str {
        let (recording, timing) = (&self.correlated.recording, self.correlated.recording.config.timing);
        if timing.max_non_turbo_ratio != 0 && recording.pt_config().is_none_or(|config| config.cyc) {
            "CYC"
        } else if timing.tsc_ctc.is_some() && timing.mtc_period.is_some() {
            "MTC"
        } else {
            "TSC"
        }
    }

    /// What would time more exits.
    pub(crate) fn how_to_resolve(&self) -> Option<&'static str> {
        let is_coarse = self.guests.basis() == Basis::Trace && self.finest_timing() != "CYC";
        is_coarse.then_some(match self.correlated.recording.data {
            Some(_) => "record with intel_pt/cyc/",
            None => "give --tsc-ctc and --mtc-period if the stream has MTC packets, and --max-non-turbo-ratio for CYC",
        })
    }
}

pub(super) fn cpu_of(owner: Owner) -> Option<u32> {
    match owner {
        Owner::Cpu(cpu) => Some(cpu),
        Owner::Thread(_) => None,
    }
}

/// Where each exit was, with the pid of its VM.
fn exit_addresses(guests: &Guests<'_>) -> Vec<(Option<u32>, u64)> {
    let own = guests.exits().filter(|exit| !exit.is_nested);
    own.filter_map(|exit| Some((guests.vms()[guests.vcpus()[exit.vcpu].vm].pid, exit.guest_ip?))).collect()
}
