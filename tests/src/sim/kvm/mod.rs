//! A KVM host with a scheduler, tracepoints and perhaps PT, simulated, with the truth of every exit and wait.
//!
//! ```
//! use ptcorr_tests::sim::kvm::{Cause, KvmRun, KvmScenario, WaitKind};
//!
//! let run = KvmRun::of(&KvmScenario::default());
//! let halts = run.exits.iter().filter(|exit| exit.cause == Cause::Halt);
//! assert!(halts.map(|exit| exit.waited(WaitKind::Halted)).sum::<u64>() > 0);
//! assert!(run.perf_data().bytes.starts_with(b"PERFILE2"));
//! ```

mod cause;
mod file;
mod host;
mod notice;
mod processor;
mod scenario;
mod scheduler;
mod truth;
mod vcpu;

use std::collections::BTreeMap;
use std::ops::Range;

pub use cause::Cause;
pub use scenario::{Hardware, KvmScenario, Linux, SwitchRecords};
pub use truth::{TrueCrossing, TrueExit, TrueTask, TrueTurn, TrueWait, WaitKind};

use super::Simulation;
use super::tracing_data::Format;

/// A finished run.
#[derive(Clone, Debug)]
pub struct KvmRun {
    /// What was asked for.
    pub scenario: KvmScenario,
    /// The VMs, those that reuse pages last, and each CPU's trace, which is empty without PT.
    pub simulation: Simulation,
    /// Every exit, in order of time.
    pub exits: Vec<TrueExit>,
    /// Every thread, the idle task first.
    pub tasks: Vec<TrueTask>,
    /// For each CPU, who held it, with no gap.
    pub turns: Vec<Vec<TrueTurn>>,
    /// The formats that [`perf_data`](Self::perf_data) writes. Change them for a file that lacks a field.
    pub formats: Vec<Format>,
    logs: Vec<Vec<notice::Logged>>,
    /// How many records each CPU lost.
    lost: Vec<u64>,
}

impl KvmRun {
    /// Runs a scenario. The same one always gives the same bytes.
    pub fn of(scenario: &KvmScenario) -> Self {
        host::run(scenario)
    }

    /// perf's time, in nanoseconds, at a TSC value.
    pub fn time(&self, tsc: u64) -> u64 {
        self.simulation.setup().time(tsc)
    }

    /// For how many of these ticks each thread held a CPU. Thread 0 is idle time.
    pub fn holders(&self, cpu: u32, ticks: &Range<u64>) -> BTreeMap<u32, u64> {
        let turns = &self.turns[cpu as usize];
        let from_first = &turns[turns.partition_point(|turn| turn.ticks.end <= ticks.start)..];
        let mut held = BTreeMap::new();
        for turn in from_first.iter().take_while(|turn| turn.ticks.start < ticks.end) {
            *held.entry(turn.tid).or_default() +=
                turn.ticks.end.min(ticks.end) - turn.ticks.start.max(ticks.start);
        }
        held
    }
}
