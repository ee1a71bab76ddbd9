//! Inputs large enough for the quick scan and for threads.

use std::fs;

use ptcorr_tests::sim::Scenario;

use super::Case;
use crate::run::ExpectStatus;

#[test]
fn threads_share_one_cpus_stream_and_change_nothing() {
    let large = Scenario {
        cpus: 1,
        bytes_per_cpu: 17 << 20,
        buffer_bytes: 3 << 20,
        psb_bytes: 16 << 10,
        ..Scenario::default()
    };
    let case = Case::new(&Scenario { pebs: 0.05, decoys: 0.1, ..large });
    let reports = ["1", "2", "5"].map(|threads| {
        let report = case.correlate().args(["--json", "--threads", threads]).exits(0).json();
        assert!(fs::read(&case.output).unwrap() == case.recording.corrected);
        report
    });
    assert!(reports[0]["verified"] == false && reports[0] == reports[1] && reports[0] == reports[2]);

    // Far from any stamp, where a search passes over it.
    let mut damaged = case.recording.bytes.clone();
    let gap = case
        .recording
        .stamps
        .windows(2)
        .find(|pair| (12_000..20_000).contains(&pair[1].offset.wrapping_sub(pair[0].offset)))
        .unwrap();
    damaged[gap[0].offset + 6000..][..12].fill(0x05);
    fs::write(&case.input, damaged).unwrap();
    assert_eq!(case.report().args(["--json", "--verify"]).exits(0).json()["damage_count"], 1);
}

#[test]
fn hundreds_of_cpus_and_a_thousand_vcpus_are_told_apart() {
    let case = Case::new(&Scenario {
        cpus: 256,
        vms: 128,
        vcpus: 8,
        bytes_per_cpu: 24 << 10,
        psb_bytes: 512,
        ..Scenario::default()
    });
    let report = case.correlate().arg("--json").exits(0).json();
    assert!(case.score().is_exact());
    assert_eq!(report["vms"].as_array().unwrap().len(), 128);
}
