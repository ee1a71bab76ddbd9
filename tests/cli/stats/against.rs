//! `--against`.

use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario, SwitchRecords};
use serde_json::{Value, json};

use super::{Host, list, paragraphs};
use crate::run::ExpectStatus;

fn calm() -> KvmScenario {
    KvmScenario { exits: 1000, jobs: 0, ..KvmScenario::default() }
}

/// A host, with a recording called `before` beside its own.
fn pair(before: &KvmScenario, after: &KvmScenario) -> Host {
    let host = Host::new(after);
    host.save("before", &KvmRun::of(before));
    host
}

fn changes(host: &Host) -> Vec<Value> {
    list(&host.stats("--against before --top 20")["against"]["changes"]).to_vec()
}

#[test]
fn a_flood_and_a_new_job_are_told_first() {
    let host = pair(&calm(), &KvmScenario { serial_flood: 0.7, jobs: 1, ..calm() });
    let text = host.text("--against before");
    let lead = paragraphs(text.split("\n\n").nth(1).unwrap());
    let says = |words: [&str; 2]| lead.iter().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(says(["VM 1", "port 0x3f8 write (serial)"]) && says(["0x3f8", "times as often"]), "{text}");
    assert!(says(["host", "backup is new"]), "{text}");
}

#[test]
fn a_recording_does_not_differ_from_itself() {
    let host = pair(&calm(), &calm());
    assert_eq!(changes(&host), [] as [Value; 0]);
    assert!(host.text("--against before").contains("Little changed since before"));
}

#[test]
fn what_the_baseline_did_not_record_is_not_new() {
    let host = pair(&KvmScenario { details: false, wakeups: false, ..calm() }, &calm());
    assert_eq!(changes(&host), [] as [Value; 0]);
}

#[test]
fn a_vm_that_came_or_went_is_said_to() {
    let with_vms = |vms| {
        let mut scenario = KvmScenario::kvm_stat(Hardware::Svm, 600);
        scenario.base.vms = vms;
        scenario
    };
    for (before, after, kind, vm) in [(1, 2, "new-vm", json!(2)), (2, 1, "gone-vm", Value::Null)] {
        let found = changes(&pair(&with_vms(before), &with_vms(after)));
        assert_eq!(
            found.iter().filter(|change| change["kind"] == kind && change["vm"] == vm).count(),
            1,
            "{found:?}"
        );
    }
}

#[test]
fn a_baseline_that_cannot_be_read_is_named() {
    assert!(Host::new(&calm()).command("stats --against nowhere").exits(1).stderr.contains("nowhere"));
}

#[test]
fn recordings_that_time_exits_otherwise_are_compared_by_rates() {
    let without_pt = KvmScenario { pt: false, switches: SwitchRecords::None, ..calm() };
    assert_eq!(changes(&pair(&without_pt, &calm())), [] as [Value; 0]);
    let text = pair(&without_pt, &KvmScenario { serial_flood: 0.7, ..calm() }).text("--against before");
    assert!(
        text.contains("IO_INSTRUCTION exits: ") && text.contains("only the rates of exits are compared"),
        "{text}"
    );
}

#[test]
fn a_selected_vm_or_vcpu_is_compared_with_itself() {
    let host = pair(&calm(), &calm());
    for selection in [2, host.run.exits[0].tid] {
        assert_eq!(
            host.stats(&format!("--against before --vm {selection}"))["against"]["changes"],
            json!([])
        );
    }
}
