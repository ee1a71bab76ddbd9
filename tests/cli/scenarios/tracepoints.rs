//! Real perf finds the simulator's truth in its tracepoints and switches.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use ptcorr_tests::outside::tool;
use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario, WaitKind};
use tempfile::TempDir;

use crate::run::{ExpectStatus, ptcorr};

/// What perf prints for a run. `before` and `after` are its arguments around `-i FILE`.
fn perf_on(perf: &Path, run: &KvmRun, before: &str, after: &str) -> String {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("in.data");
    fs::write(&file, run.perf_data().bytes).unwrap();
    let done = Command::new(perf).arg(before).arg("-i").arg(file).args(after.split(' ')).exits(0);
    done.stdout + &done.stderr
}

#[test]
fn perf_kvm_stat_counts_the_true_reasons() {
    let Some(perf) = tool("perf") else { return };
    for hardware in [Hardware::Vmx, Hardware::Svm] {
        let run = KvmRun::of(&KvmScenario { migrations: 0.2, ..KvmScenario::kvm_stat(hardware, 2000) });
        let mut expected = BTreeMap::new();
        for exit in run.exits.iter().filter(|exit| exit.entry_after.is_some()) {
            *expected.entry(exit.cause.reason(hardware).1).or_insert(0_usize) += 1;
        }
        let report = perf_on(&perf, &run, "kvm", "stat report");
        let rows = report.lines().filter(|line| line.contains("+-")).map(|line| {
            let mut words = line.split_whitespace();
            (words.next().unwrap(), words.next().unwrap().parse().unwrap())
        });
        assert_eq!(rows.collect::<BTreeMap<_, _>>(), expected, "{report}");
    }
}

#[test]
fn perf_script_lists_the_exits_that_were_not_lost() {
    let Some(perf) = tool("perf") else { return };
    let scenario =
        KvmScenario { lost_tracepoints: 0.05, lost_bursts: 0.02, vmcs_reuses: 2, ..KvmScenario::default() };
    let run = KvmRun::of(&scenario);
    let script = perf_on(&perf, &run, "script", "--no-itrace --ns -F pid,tid,cpu,time,event,trace");
    let exits = script.lines().filter(|line| line.contains("kvm:kvm_exit"));
    let found: Vec<String> =
        exits.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let mut recorded: Vec<_> = run.exits.iter().filter(|exit| exit.exit.recorded).collect();
    recorded.sort_by_key(|exit| exit.exit.tracepoint_tsc);
    assert!(recorded.len() < run.exits.len() - 20 && recorded.len() == found.len());
    for (exit, found) in recorded.iter().zip(found) {
        let (time, reason) = (run.time(exit.exit.tracepoint_tsc), exit.cause.reason(Hardware::Vmx).1);
        let (seconds, nanoseconds) = (time / 1_000_000_000, time % 1_000_000_000);
        let (pid, tid, cpu, ip) = (exit.pid, exit.tid, exit.exit.cpu, exit.exit.guest_ip);
        assert_eq!(
            found,
            format!(
                "{pid}/{tid} [{cpu:03}] {seconds}.{nanoseconds:09}: kvm:kvm_exit: reason {reason} rip {ip:#x}"
            )
        );
    }
    let owners: Vec<_> =
        run.exits.iter().filter(|exit| exit.vmcs == run.simulation.vms[0].vcpus[0]).collect();
    assert_eq!(owners.chunk_by(|one, other| one.pid == other.pid).count(), 3);
}

#[test]
fn every_tick_of_an_exit_is_on_a_cpu_or_in_a_wait() {
    let mut seen = Vec::new();
    for seed in 0..200 {
        let run = KvmRun::of(&KvmScenario::mix(seed));
        for (exit, entry) in run.exits.iter().filter_map(|exit| Some((exit, exit.entry_after?))) {
            let ticks = exit.exit.tsc..entry.tsc;
            let held = |cpu| run.holders(cpu, &ticks).get(&exit.tid).copied().unwrap_or(0);
            let on_cpu: u64 = (0..run.scenario.base.cpus).map(held).sum();
            let waited: u64 = exit.waits.iter().map(|wait| wait.ticks.end - wait.ticks.start).sum();
            assert_eq!(Some(on_cpu + waited), exit.latency(), "seed {seed}: {exit:?}");
            seen.extend(exit.waits.iter().map(|wait| wait.kind));
        }
    }
    for kind in [WaitKind::Halted, WaitKind::Blocked, WaitKind::Woken, WaitKind::Preempted] {
        assert!(seen.contains(&kind), "{kind:?}");
    }
}

#[test]
fn a_trace_beside_tracepoints_is_correlated_exactly() {
    let (run, folder) = (KvmRun::of(&KvmScenario::default()), TempDir::new().unwrap());
    let (recording, [input, output]) = (run.perf_data(), ["in", "out"].map(|name| folder.path().join(name)));
    fs::write(&input, &recording.bytes).unwrap();
    ptcorr().arg("correlate").arg(input).arg("-o").arg(&output).exits(0);
    let score = recording.score(&fs::read(output).unwrap());
    assert!(score.is_exact() && score.guest > 20, "{score:?}");
}
