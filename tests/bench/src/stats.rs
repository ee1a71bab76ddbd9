//! `stats`, beside `correlate --verify` on Intel PT and beside `perf kvm stat report` on tracepoints.

use std::fs;
use std::path::Path;
use std::process::Command;

use ptcorr_tests::sim::Scenario;
use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario};

use crate::table::{race, row};

const TRACEPOINT_EXITS: usize = 1_000_000;
const TRACED_EXITS: usize = 100_000;

/// Writes its recordings to `path`.
pub fn race_stats(ptcorr: &Path, path: &Path) {
    let save = |scenario: &KvmScenario| {
        let bytes = KvmRun::of(scenario).perf_data().bytes;
        fs::write(path, &bytes).expect("room for the recording");
        bytes.len()
    };
    let stats = |exits: usize, options: &[&str]| {
        let report = output_of(Command::new(ptcorr).arg("stats").arg(path).args(options));
        assert!(report.contains(&format!(": {exits} VM exits")), "{report}");
    };

    let default = KvmScenario::default();
    let base =
        Scenario { cpus: 4, vcpus: 4, psb_bytes: 16 << 10, buffer_bytes: 2 << 20, ..default.base.clone() };
    let size = save(&KvmScenario { base: base.clone(), exits: TRACED_EXITS, ..default });
    println!("\n## {TRACED_EXITS} exits in Intel PT, with tracepoints and switches, {} MiB", size >> 20);
    for threads in ["1", "2"] {
        let options = ["--threads", threads];
        let verify =
            || drop(output_of(Command::new(ptcorr).args(["correlate", "--verify"]).arg(path).args(options)));
        let rows = vec![
            row("ptcorr correlate --verify", verify),
            row("ptcorr stats", || stats(TRACED_EXITS, &options)),
        ];
        race(&format!("With --threads {threads}"), size, rows, || {});
    }

    let size = save(&KvmScenario { base, ..KvmScenario::kvm_stat(Hardware::Vmx, TRACEPOINT_EXITS) });
    println!("\n## {TRACEPOINT_EXITS} exits in tracepoints alone, {} MiB", size >> 20);
    let perf = || {
        let report = output_of(Command::new("perf").args(["kvm", "-i"]).arg(path).args(["stat", "report"]));
        assert!(report.contains("IO_INSTRUCTION"), "{report}");
    };
    let rows = vec![
        row("perf kvm stat report", perf),
        row("ptcorr stats --threads 1", || stats(TRACEPOINT_EXITS, &["--threads", "1"])),
        row("ptcorr stats", || stats(TRACEPOINT_EXITS, &[])),
    ];
    race("Command", size, rows, || {});
}

/// Both streams: perf reports on standard error.
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program is installed");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}
