//! What `correlate` writes, says and returns.

use std::fs;

use ptcorr_tests::outside::project_root;
use ptcorr_tests::sim::{Scenario, Simulation};
use serde_json::json;

use super::Case;
use crate::run::{ExpectStatus, ptcorr};

#[test]
fn one_run_learns_applies_and_says_what_to_do_next() {
    let case = Case::new(&Scenario::default());
    let text = case.correlate().exits(0).stdout;
    assert!(case.score().is_exact());
    for (index, vm) in case.simulation.vms.iter().enumerate() {
        let (pid, offset) = (vm.pid, case.offset(index));
        let heading = format!(
            "VM {} (pid {pid}): vCPUs {:#x}, {:#x}\n  offset {offset}, exact,",
            index + 1,
            vm.vcpus[0],
            vm.vcpus[1]
        );
        assert!(
            text.contains(&heading) && text.contains(&format!("--guest-data=FILE,{pid},{offset} ")),
            "{text}"
        );
    }
    assert!(
        text.contains(&format!("Stamps: {} rewritten", case.score().guest)) && text.contains("top byte"),
        "{text}"
    );
}

#[test]
fn json_has_the_same_facts() {
    let case = Case::new(&Scenario { vms: 1, offset_changes: 2, ..Scenario::default() });
    let report = case.correlate().arg("--json").exits(0).json();
    let stretches = report["vms"][0]["stretches"].as_array().unwrap();
    let offsets =
        case.simulation.vms[0].clocks.iter().map(|(_, clock)| json!(format!("{:#x}", clock.offset())));
    assert!(stretches.iter().map(|stretch| stretch["offset"].clone()).eq(offsets), "{report:#}");
    assert_eq!(
        (&stretches[0]["certainty"], &stretches[0]["multiplier"]),
        (&json!("exact"), &json!("0x1000000000000"))
    );
    assert_eq!(
        (&report["stamps"]["rewritten"], &report["vms"][0]["pid"]),
        (&json!(case.score().guest), &json!(4200))
    );
}

#[test]
fn without_an_output_or_in_a_dry_run_nothing_is_written() {
    let case = Case::new(&Scenario::default());
    for mut command in [case.report(), case.correlate()] {
        assert!(command.arg("--dry-run").exits(0).stdout.contains("Nothing was written"));
    }
    case.report().args(["--in-place", "--dry-run"]).exits(0);
    assert_eq!(fs::read_dir(case.input.parent().unwrap()).unwrap().count(), 1);
    assert!(fs::read(&case.input).unwrap() == case.recording.bytes);
}

#[test]
fn damage_is_reported_with_its_cpu_and_file_offset() {
    let case = Case::new(&Scenario { damage: 0.02, ..Scenario::default() });
    let report = case.correlate().arg("--json").exits(0).json();
    let found = report["damage"]
        .as_array()
        .unwrap()
        .iter()
        .map(|damage| (damage["cpu"].clone(), damage["offset"].clone()));
    assert!(
        found.eq(case
            .recording
            .damage
            .iter()
            .map(|(cpu, offset)| (json!(cpu), json!(format!("{offset:#x}")))))
    );
    let (cpu, offset) = case.recording.damage[0];
    assert!(
        case.report()
            .exits(0)
            .stdout
            .contains(&format!("CPU {cpu}, file offset {offset:#x}: unknown opcode"))
    );
}

#[test]
fn unsolved_stamps_are_left_and_give_status_3() {
    let case = Case::new(&Scenario {
        start_in_guest: true,
        guest_ticks: 1_000_000,
        bytes_per_cpu: 1,
        ..Scenario::default()
    });
    let text = case.correlate().exits(3).stdout;
    assert!(text.contains(&format!("0 rewritten, 0 left alone, {} unsolved", case.score().guest)), "{text}");
    assert!(fs::read(&case.output).unwrap() == case.recording.bytes);
}

#[test]
fn a_contradicted_offset_is_refused_unless_it_is_trusted() {
    let case = Case::new(&Scenario { vms: 1, ..Scenario::default() });
    let wrong = (case.simulation.vms[0].clocks[0].1.offset().cast_signed() + 9).to_string();
    let message = case.correlate().args(["--offsets", &wrong]).exits(1).stderr;
    assert!(
        message.contains(&case.offset(0)) && message.contains("--trust-offsets") && !case.output.exists(),
        "{message}"
    );
    case.correlate().args(["--offsets", &wrong, "--trust-offsets"]).exits(0);
    assert_eq!((case.score().wrong, case.score().worst), (case.score().guest, 9));
}

#[test]
fn a_given_multiplier_is_taken() {
    let case = Case::new(&Scenario { scaled: true, mtc: false, ..Scenario::default() });
    let text = case.correlate().args(["--offsets", &case.simulation.offsets_text()]).exits(0).stdout;
    assert!(case.score().is_exact() && text.contains("given, not checked against a TMA"), "{text}");
}

#[test]
fn a_correlated_file_is_recognised_and_comes_out_unchanged() {
    for scenario in [
        Scenario { snapshot_bytes: 16 << 10, ..Scenario::default() },
        Scenario { skz84: true, ..Scenario::default() },
    ] {
        let case = Case::new(&scenario);
        case.correlate().exits(0);
        fs::rename(&case.output, &case.input).unwrap();
        assert!(case.correlate().exits(0).stdout.contains("already correlated"));
        assert!(fs::read(&case.input).unwrap() == fs::read(&case.output).unwrap());
    }
}

#[test]
fn a_raw_stream_is_exact_with_its_ratio() {
    let case = Case::new(&Scenario::default());
    let cpu = &case.simulation.cpus[0];
    fs::write(&case.input, &cpu.recorded).unwrap();
    case.correlate().args(["--tsc-ctc", "200/2", "--mtc-period", "3"]).exits(0);
    assert!(fs::read(&case.output).unwrap() == cpu.corrected);
}

#[test]
fn the_sample_is_what_the_simulator_writes_and_the_readme_shows() {
    let (root, sample) = (project_root(), "tests/sample/simulated.perf.data");
    assert!(fs::read(root.join(sample)).unwrap() == Simulation::run(&Scenario::sample()).perf_data().bytes);
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let report = ptcorr().current_dir(&root).args(["correlate", sample]).exits(0).stdout;
    let stats = ptcorr().current_dir(&root).args(["stats", sample, "--top", "2"]).exits(0).stdout;
    for shown in
        [report.split("Nothing was written").next().unwrap(), stats.split("\n\nVM 1:").next().unwrap()]
    {
        assert!(readme.contains(shown), "the README lacks:\n{shown}");
    }
}
