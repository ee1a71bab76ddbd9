//! Whole recordings in guest time, against their true transitions.

use std::fs;
use std::process::Command;

use ptcorr_tests::outside;
use serde_json::{Value, json};

use super::perfetto::query;
use super::{Sample, hex, pick};
use crate::run::ExpectStatus;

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

#[track_caller]
fn assert_close(found: &[Transition], truth: &[Transition], tolerance: u64) {
    assert!(found.len() > 100);
    assert_eq!(found.len(), truth.len());
    for (found, truth) in found.iter().zip(truth) {
        assert_eq!((found.0, found.1, found.2), (truth.0, truth.1, truth.2));
        assert!(found.3.abs_diff(truth.3) <= tolerance, "{found:?} should be {truth:?}");
    }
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
    let mtc_period = 800;
    for (scenario, tolerance) in [("one-vm", mtc_period), ("many-vms", mtc_period), ("kernel-only", 100)] {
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

    let Some([stays]) = query(&sample.timeline(""), ["select count(*) from slice where name = 'guest'"])
    else {
        return;
    };
    assert_eq!(stays, json!([[41]]));
}
