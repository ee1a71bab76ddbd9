//! What is not proven is never reported as exact, nor offered to be pasted.

use std::fs;

use ptcorr_tests::sim::{Offsets, Scenario};
use serde_json::{Value, json};

use super::Case;
use crate::run::{ExpectStatus, ptcorr};

fn raw(scenario: &Scenario) -> Case {
    let case = Case::new(scenario);
    fs::write(&case.input, &case.simulation.cpus[0].recorded).unwrap();
    case
}

fn rows(report: &Value) -> impl Iterator<Item = &Value> {
    report["vms"].as_array().unwrap().iter().flat_map(|vm| vm["stretches"].as_array().unwrap())
}

#[test]
fn a_raw_streams_ratio_is_learned_and_a_wrong_one_refused() {
    let case = raw(&Scenario::default());
    let report = case.correlate().arg("--json").exits(0).json();
    assert!(fs::read(&case.output).unwrap() == case.simulation.cpus[0].corrected);
    assert_eq!(report["learned_tsc_ctc"], json!([100, 1]));
    assert!(report["notes"].to_string().contains("TSC:CTC is 100/1"), "{report:#}");

    fs::remove_file(&case.output).unwrap();
    let mut stats = ptcorr();
    stats.arg("stats").arg(&case.input);
    for mut command in [case.correlate(), stats] {
        let message = command.args(["--tsc-ctc", "200/1", "--mtc-period", "3"]).exits(1).stderr;
        assert!(message.contains("refute --tsc-ctc 200/1") && message.contains("100/1"), "{message}");
    }
    assert!(!case.output.exists());
}

#[test]
fn an_offset_for_a_vmcs_that_the_trace_lacks_is_named() {
    let case = Case::new(&Scenario { vms: 1, mtc: false, ..Scenario::default() });
    let vmcs = case.simulation.vms[0].vcpus[0];
    let given = |vmcs: u64| format!("{}:{vmcs:#x}", case.offset(0));
    let text =
        case.report().args(["--offsets", &given(vmcs << 12), "--offsets", &given(0x77)]).exits(0).stdout;
    for phrase in
        [format!("has VMCS {:#x},", vmcs << 12), format!("so give {vmcs:#x}"), "has VMCS 0x77,".into()]
    {
        assert!(text.contains(&phrase), "{text}");
    }
    assert!(!case.report().args(["--offsets", &given(vmcs)]).exits(0).stdout.contains("has VMCS"));
}

#[test]
fn a_ring_that_was_not_rotated_is_said_to_step_back() {
    let case = Case::new(&Scenario::default());
    let (older, newer) = case.simulation.cpus[0].recorded.split_at(60_001);
    fs::write(&case.input, [newer, older].concat()).unwrap();
    let output =
        case.report().args(["--json", "--offsets", &case.simulation.offsets_text()]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        report["steps_back"] == 1 && report["notes"].to_string().contains("steps back 1 time"),
        "{report:#}"
    );
}

#[test]
fn an_estimate_is_not_called_exact_or_offered_to_be_pasted() {
    for scaled in [false, true] {
        let case = Case::new(&Scenario { mtc: false, scaled, ..Scenario::default() });
        let text = String::from_utf8(case.correlate().output().unwrap().stdout).unwrap();
        assert!(text.contains("bounded to") && !text.contains("exact"), "{text}");
        let steps: Vec<_> = text.lines().filter(|line| line.contains("--guest-data")).collect();
        assert!(!steps.is_empty() && steps.iter().all(|step| step.contains(",OFFSET")), "{text}");
    }
}

#[test]
fn info_says_possible_where_only_an_estimate_puts_stamps_in_host_time() {
    let case = Case::new(&Scenario { mtc: false, offsets: Offsets::Zero, ..Scenario::default() });
    let info = |flags: &[&str]| ptcorr().arg("info").arg(&case.input).args(flags).exits(0);
    assert_eq!(info(&["--json"]).json()["guest_time"]["verdict"], "possible");
    assert!(info(&[]).stdout.contains("only an estimate"));
}

#[test]
fn an_offset_to_paste_has_its_top_byte_on_a_host_that_is_long_up() {
    let case = Case::new(&Scenario { start_tsc: 200 * 86_400 * 2_400_000_000, ..Scenario::default() });
    let report = case.correlate().arg("--json").exits(0).json();
    for vm in 0..2 {
        let step = report["next_steps"][vm].as_str().unwrap();
        assert!(step.contains(&format!(",{} ", case.offset(vm))), "{step}");
    }
}

#[test]
fn the_rows_of_each_certainty_add_up_to_the_counts() {
    let mut certainties = Vec::new();
    for seed in 0..60 {
        let case = Case::new(&Scenario::mix(seed));
        let report: Value =
            serde_json::from_slice(&case.report().arg("--json").output().unwrap().stdout).unwrap();
        let is_estimate = |row: &&Value| row["certainty"] == "bounded" || row["certainty"] == "estimated";
        let estimated: u64 =
            rows(&report).filter(is_estimate).map(|row| row["stamps"].as_u64().unwrap()).sum();
        let counted = report["stamps"]["estimated"].as_u64().unwrap();
        let notes = report["notes"].to_string();
        let tells_the_rest =
            notes.contains("estimated time, on no known clock") || notes.contains("left as the host's");
        assert!(estimated == counted || estimated < counted && tells_the_rest, "seed {seed}: {report:#}");
        certainties.extend(rows(&report).map(|row| row["certainty"].clone()));
    }
    assert!(["exact", "bounded"].iter().all(|word| certainties.contains(&json!(word))));
}

#[test]
fn clocks_saved_in_the_folder_make_a_trace_without_mtc_exact() {
    let case = Case::new(&Scenario { mtc: false, ..Scenario::default() });
    let folder = case.input.with_file_name("recorded");
    fs::create_dir(&folder).unwrap();
    fs::copy(&case.input, folder.join("data")).unwrap();
    let vms = case.simulation.vms.iter().enumerate().map(|(index, vm)| {
        let clocks = json!([{"offset": case.offset(index), "multiplier": "0x1000000000000"}]);
        let vcpus = [0, 1].map(|id| json!({"id": id, "tid": vm.pid + 1 + id, "clocks": clocks}));
        json!({"pid": vm.pid, "vcpus": vcpus})
    });
    fs::write(folder.join("vms.json"), json!({"vms": vms.collect::<Vec<_>>()}).to_string()).unwrap();
    let correlate = |flags: &[&str]| ptcorr().arg("correlate").arg(&folder).args(flags).exits(0);

    let report = correlate(&["--json", "-o", case.output.to_str().unwrap()]).json();
    assert!(fs::read(case.output.join("data")).unwrap() == case.recording.corrected);
    assert!(
        rows(&report)
            .map(|row| (&row["certainty"], &row["recorded"]))
            .eq([(&json!("given"), &json!(true)); 2])
    );
    assert!(report["next_steps"][0].as_str().unwrap().contains(&case.offset(0)), "{report:#}");

    fs::write(folder.join("vms.json"), "{").unwrap();
    let text = correlate(&[]).stdout;
    assert!(text.contains("vms.json are not used") && text.contains("bounded to"), "{text}");
}
