//! A KVM host under Intel PT, simulated, with the true time of every stamp.

mod cpu;
mod incidents;
pub mod kvm;
mod large;
mod mix;
mod named;
mod recording;
mod scenario;
mod scoring;
mod tracer;
pub mod tracing_data;

use ptcorr_core::correlate::{GivenOffset, GuestClock};

pub use named::Named;
pub use recording::{Recording, Score};
pub use scenario::{Branches, Offsets, Rings, Scenario};
pub use scoring::Correlator;

/// One VM.
#[derive(Clone, Debug)]
pub struct Vm {
    /// Its process; vCPU `n` is thread `pid + 1 + n`.
    pub pid: u32,
    /// The VMCS of each vCPU.
    pub vcpus: Vec<u64>,
    /// Each clock that it has, with the host TSC from which an entry uses it.
    pub clocks: Vec<(u64, GuestClock)>,
}

/// Whose a timestamp is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Owner {
    Host,
    Guest,
}

/// A timestamp in a trace.
#[derive(Clone, Copy, Debug)]
pub struct TrueStamp {
    /// Where its bytes start.
    pub offset: usize,
    /// 7 for a TSC packet and 8 for PEBS.
    pub len: usize,
    /// When it was made.
    pub host_tsc: u64,
    /// Who made it.
    pub owner: Owner,
    /// Where its TMA starts, if erratum SKZ84 spoiled that.
    pub spoiled_tma: Option<usize>,
    /// The PSB from which a decoder reaches it; `None` after damage.
    pub sync: Option<usize>,
}

/// A VM entry or exit that the trace marks with a PIP.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Transition {
    pub entry: bool,
    pub host_tsc: u64,
    pub vmcs: u64,
}

/// One CPU's stream.
#[derive(Clone, Debug, Default)]
pub struct CpuTrace {
    /// What the CPU wrote.
    pub recorded: Vec<u8>,
    /// The same in host time, with true TMAs.
    pub corrected: Vec<u8>,
    /// Its timestamps, in order.
    pub stamps: Vec<TrueStamp>,
    /// Its entries and exits, in order.
    pub transitions: Vec<Transition>,
    /// Where each bad packet starts.
    pub damage: Vec<usize>,
    /// How often the CPU dropped packets.
    pub overflows: usize,
    /// The host TSC at each switch of threads, and the next (pid, tid).
    switches: Vec<(u64, (u32, u32))>,
    /// Lengths at which the trace may be copied out, each with the host TSC then.
    pauses: Vec<(usize, u64)>,
    /// Those lengths at which the ring was full, so that trace is lost after them.
    pub losses: Vec<usize>,
}

/// A finished run.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Simulation {
    pub scenario: Scenario,
    pub vms: Vec<Vm>,
    pub cpus: Vec<CpuTrace>,
}

impl Simulation {
    /// Runs a scenario. The same one always gives the same bytes.
    pub fn run(scenario: &Scenario) -> Self {
        let vms = scenario.make_vms(scenario.rough_ticks());
        Self { cpus: cpu::run_all(scenario, &vms), scenario: scenario.clone(), vms }
    }

    /// Lets a later run follow on each CPU, as after a suspend.
    pub fn append(&mut self, later: &Self) {
        for (cpu, more) in self.cpus.iter_mut().zip(&later.cpus) {
            let shift = |offset: usize| offset + cpu.recorded.len();
            let moved = |stamp: &TrueStamp| TrueStamp {
                offset: shift(stamp.offset),
                spoiled_tma: stamp.spoiled_tma.map(shift),
                sync: stamp.sync.map(shift),
                ..*stamp
            };
            cpu.stamps.extend(more.stamps.iter().map(moved));
            cpu.damage.extend(more.damage.iter().copied().map(shift));
            cpu.losses.extend(more.losses.iter().copied().map(shift));
            cpu.pauses.extend(more.pauses.iter().map(|(len, tsc)| (shift(*len), *tsc)));
            cpu.overflows += more.overflows;
            cpu.transitions.extend(&more.transitions);
            cpu.switches.extend(&more.switches);
            cpu.recorded.extend(&more.recorded);
            cpu.corrected.extend(&more.corrected);
        }
    }

    /// Every clock of every vCPU.
    pub fn offsets(&self) -> Vec<GivenOffset> {
        let of_vm = |vm: &Vm| -> Vec<GivenOffset> {
            let of_clock = |(_, clock): &(u64, GuestClock)| {
                vm.vcpus.iter().map(|vmcs| GivenOffset::new(Some(*vmcs), *clock)).collect::<Vec<_>>()
            };
            vm.clocks.iter().flat_map(of_clock).collect()
        };
        self.vms.iter().flat_map(of_vm).collect()
    }

    /// The offsets that the scenario's user gives: all or none.
    pub fn given(&self) -> Vec<GivenOffset> {
        if self.scenario.offsets_given { self.offsets() } else { Vec::new() }
    }

    /// Every clock of every vCPU, in the syntax of `--offsets`.
    pub fn offsets_text(&self) -> String {
        let item = |given: &GivenOffset| {
            let scale = if given.clock.is_scaled() {
                format!("*{:#x}", given.clock.multiplier())
            } else {
                String::new()
            };
            format!("{:#x}{scale}:{:#x}", given.clock.offset(), given.vmcs.unwrap_or_default())
        };
        self.offsets().iter().map(item).collect::<Vec<_>>().join(" ")
    }
}
