//! Whole recordings in guest time, against their true transitions.

use std::fs;
use std::process::Command;

use ptcorr_tests::outside;
use ptcorr_tests::sim::{Rings, Scenario, Simulation};
use serde_json::{Value, json};

use super::perfetto::query;
use super::{Sample, hex, pick};
use crate::run::ExpectStatus;

/// How far off a time may be: one MTC period, or with CYC packets a little more than a TSC can slip.
const MTC_TICKS: u64 = 800;
const CYC_TICKS: u64 = 100;

/// A CPU, whether it enters a guest, the VMCS and the host's TSC.
type Transition = (u64, bool, u64, u64);

/// In order of CPU, then of time.
fn transitions(sample: &Sample) -> Vec<Transition> {
    let events = sample.events("");
    let transitions = events.iter().filter(|event| event["kind"] == "vm-entry" || event["kind"] == "vm-exit");
    let mut transitions: Vec<_> = transitions
        .map(|event| {
            (
                event["cpu"].as_u64().unwrap(),
                event["kind"] == "vm-entry",
                hex(&event["vmcs"]),
                hex(&event["tsc"]),
            )
        })
        .collect();
    transitions.sort_by_key(|transition| transition.0);
    transitions
}

fn is_close(found: &Transition, truth: &Transition, tolerance: u64) -> bool {
    (found.0, found.1, found.2) == (truth.0, truth.1, truth.2) && found.3.abs_diff(truth.3) <= tolerance
}

#[track_caller]
fn assert_close(found: &[Transition], truth: &[Transition], tolerance: u64) {
    assert!(found.len() > 100);
    assert_eq!(found.len(), truth.len());
    for (found, truth) in found.iter().zip(truth) {
        assert!(is_close(found, truth, tolerance), "{found:?} should be {truth:?}");
    }
}

fn simulate(scenario: &Scenario) -> (Sample, Simulation, Vec<Transition>) {
    let simulation = Simulation::run(scenario);
    let truth = (0..).zip(&simulation.cpus).flat_map(|(cpu, trace)| {
        trace.transitions.iter().map(move |truth| (cpu, truth.entry, truth.vmcs, truth.host_tsc))
    });
    let truth = truth.collect();
    (Sample::new(simulation.perf_data().bytes), simulation, truth)
}

#[test]
fn every_transition_is_found_at_its_host_time() {
    for seed in 1..=5 {
        let base = Scenario { seed, cpus: 3, ..Scenario::default() };
        let kernel = Scenario { rings: Rings::Kernel, pauses: 0.03, sleeps: 0.02, ..base.clone() };
        let awkward = Scenario { start_in_guest: true, scaled: true, pebs: 0.2, decoys: 0.2, ..base.clone() };
        let with_cyc = Scenario { cyc: true, ..kernel.clone() };
        for (scenario, tolerance) in
            [(base, MTC_TICKS), (kernel, MTC_TICKS), (awkward, MTC_TICKS), (with_cyc, CYC_TICKS)]
        {
            let (sample, _, truth) = simulate(&scenario);
            assert_close(&transitions(&sample), &truth, tolerance);
        }
    }
}

#[test]
fn gaps_and_repeats_invent_no_transition() {
    for seed in 1..=5 {
        let base = Scenario { seed, cyc: true, ..Scenario::default() };
        for scenario in
            [Scenario { snapshot_bytes: 16 << 10, ..base.clone() }, Scenario { damage: 0.02, ..base }]
        {
            let (sample, _, truth) = simulate(&scenario);
            let found = transitions(&sample);
            assert!(found.len() > truth.len() / 3, "{scenario:?}");
            let mut rest = truth.iter();
            for found in found {
                assert!(rest.any(|truth| is_close(&found, truth, CYC_TICKS)), "{found:?} in {scenario:?}");
            }
        }
    }
}

#[test]
fn stats_give_each_vcpu_its_true_time_in_the_guest() {
    let (sample, simulation, truth) = simulate(&Scenario { cyc: true, cpus: 3, ..Scenario::default() });
    let stats = sample.stats("");
    for (number, vm) in simulation.vms.iter().enumerate() {
        for (index, vmcs) in vm.vcpus.iter().enumerate() {
            let vcpu = &stats["vms"][number]["vcpus"][index];
            assert_eq!(pick(vcpu, "vmcs tid"), json!([format!("{vmcs:#x}"), vm.pid + 1 + index as u32]));
            let stays: Vec<_> = truth.chunks(2).filter(|stay| stay[0].2 == *vmcs).collect();
            assert_eq!(vcpu["exits"], stays.len());
            let true_ns = stays.iter().map(|stay| stay[1].3 - stay[0].3).sum::<u64>() * 10 / 24;
            assert!(
                vcpu["in_guest"].as_u64().unwrap().abs_diff(true_ns) < true_ns / 1000,
                "{vcpu} {true_ns}"
            );
        }
    }
}

#[test]
fn a_rough_recording_makes_a_sound_timeline() {
    let rough = Scenario {
        cpus: 4,
        overflows: 0.03,
        damage: 0.01,
        pauses: 0.03,
        other_errata: true,
        ..Scenario::default()
    };
    for scenario in [Scenario { mtc: false, ..rough.clone() }, rough] {
        let sample = simulate(&scenario).0;
        let tracks = "select count(distinct track_id) from slice";
        let Some([tracks]) = query(&sample.timeline(""), [tracks]) else { return };
        assert_eq!(tracks, json!([[2 * 4 + 2 * 2]]), "two for each CPU, and one for each vCPU");
    }
}

#[test]
fn perf_shows_the_longest_exit_by_the_command_given() {
    let Some(perf) = outside::tool("perf") else { return };
    let sample = simulate(&Scenario { psb_bytes: 256, ..Scenario::default() }).0;
    sample.command("correlate -o host.data").exits(0);
    let stats = sample.stats("");
    let longest = &stats["vms"][0]["longest"][0];
    let words = longest["perf_script"].as_str().unwrap().split(' ').skip(1);
    let more = ["-i", "host.data", "--guest-code", "--itrace=qqi", "-F", "cpu,time"];
    let shown = Command::new(perf).args(words).args(more).current_dir(&sample.folder).exits(0).stdout;
    let cpu = format!("[{:03}]", longest["cpu"].as_u64().unwrap());
    assert!(shown.lines().any(|line| line.contains(&cpu)), "{longest}\n{shown}");
}

/// A scenario of the reference simulator, and its transitions.
fn reference(scenario: &str) -> Option<(Sample, Vec<Transition>)> {
    let (simulator, python) = (outside::shared("tools/ptsim.py")?, outside::tool("python3")?);
    let sample = Sample::new("");
    Command::new(python)
        .arg("-B")
        .arg(simulator)
        .arg(scenario)
        .arg(&sample.path)
        .args(["--set", "kib=192"])
        .exits(0);
    let truth: Value =
        serde_json::from_slice(&fs::read(sample.path.with_extension("truth.json")).unwrap()).unwrap();
    let number = |value: &Value| value.as_u64().unwrap();
    let transition = |row: &Value| (number(&row[0]), row[1] == "entry", number(&row[3]), number(&row[2]));
    Some((sample, truth["transitions"].as_array().unwrap().iter().map(transition).collect()))
}

#[test]
fn the_reference_simulators_transitions_are_found() {
    for (scenario, tolerance) in [("one-vm", MTC_TICKS), ("many-vms", MTC_TICKS), ("kernel-only", CYC_TICKS)]
    {
        let Some((sample, truth)) = reference(scenario) else { return };
        assert_close(&transitions(&sample), &truth, tolerance);
    }
}

#[test]
fn a_real_snapshot_shows_four_vcpus() {
    let Some(path) = outside::shared("data/vmpt/snapshot.pt") else { return };
    let sample = Sample::copy_of(&path);
    let found = transitions(&sample);
    assert_eq!(found.len(), 82);
    assert!(found.is_sorted_by_key(|transition| transition.3));

    let stats = sample.stats("");
    let vcpus: Vec<_> =
        stats["vms"].as_array().unwrap().iter().flat_map(|vm| vm["vcpus"].as_array().unwrap()).collect();
    let total = |field: &str| vcpus.iter().map(|vcpu| vcpu[field].as_u64().unwrap()).sum::<u64>();
    assert_eq!((vcpus.len(), total("exits"), total("unresolved")), (4, 41, 31));
    assert_eq!(pick(&stats, "unit vms/0/exits_per_second"), json!(["ticks", null]));
    assert_eq!(sample.stats("--tsc-mhz 2000")["traced"], stats["traced"].as_u64().unwrap() / 2);
    assert!(sample.command("stats --time 1,2").exits(1).stderr.contains("--tsc-mhz"));

    let Some([stays]) = query(&sample.timeline(""), ["select count(*) from slice where name like 'guest%'"])
    else {
        return;
    };
    assert_eq!(stays, json!([[41]]));
}
