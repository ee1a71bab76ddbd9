//! What `stats` and `timeline` say of VMs: reasons, waits, stalls and changes.

mod against;
mod commands;
mod real;
mod selection;
mod timeline;
mod truth;

use std::fs;
use std::process::Command;

use ptcorr_tests::sim::kvm::{KvmRun, KvmScenario};
use serde_json::Value;
use tempfile::TempDir;

use crate::run::{ExpectStatus, ptcorr};

/// A simulated host, recorded as `in` in a folder of its own.
struct Host {
    folder: TempDir,
    run: KvmRun,
}

impl Host {
    fn new(scenario: &KvmScenario) -> Self {
        Self::of(KvmRun::of(scenario))
    }

    fn of(run: KvmRun) -> Self {
        let host = Self { folder: TempDir::new().unwrap(), run };
        host.save("in", &host.run);
        host
    }

    fn save(&self, name: &str, run: &KvmRun) {
        fs::write(self.folder.path().join(name), run.perf_data().bytes).unwrap();
    }

    /// `words` are a command and its options.
    fn command(&self, words: &str) -> Command {
        let mut command = ptcorr();
        command.current_dir(&self.folder).args(words.split_whitespace()).arg("in");
        command
    }

    #[track_caller]
    fn text(&self, options: &str) -> String {
        self.command(&format!("stats {options}")).exits(0).stdout
    }

    #[track_caller]
    fn stats(&self, options: &str) -> Value {
        self.command(&format!("stats --json {options}")).exits(0).json()
    }

    fn nanoseconds(&self, ticks: u64) -> u64 {
        let start = self.run.exits[0].exit.tsc;
        self.run.time(start + ticks) - self.run.time(start)
    }
}

/// Each line that is indented once, with those below it that are indented more.
fn paragraphs(text: &str) -> Vec<String> {
    text.replace("\n    ", "; ").lines().map(str::to_owned).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn vcpus(stats: &Value) -> impl Iterator<Item = &Value> {
    list(&stats["vms"]).iter().flat_map(|vm| list(&vm["vcpus"]))
}

/// The sum of the times that must add up to the time traced.
fn accounted(figures: &Value) -> u64 {
    ["in_guest", "exit_handling", "switched_out", "unknown", "other_cpus"]
        .map(|key| number(&figures[key]))
        .iter()
        .sum()
}

#[track_caller]
fn assert_near(found: &Value, truth: u64, percent: u64) {
    assert!(number(found).abs_diff(truth) <= truth * percent / 100 + 100, "{found} is not near {truth}");
}
