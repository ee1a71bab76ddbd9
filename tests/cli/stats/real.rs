//! Recordings of real KVM and perf, on an emulated CPU.

use std::collections::BTreeMap;
use std::process::Command;

use ptcorr_tests::outside;

use super::{accounted, list, number, paragraphs, vcpus};
use crate::run::{ExpectStatus, Finished, ptcorr};

/// Runs `stats` in the folder of the recordings.
fn stats(words: &str) -> Option<Finished> {
    let folder = outside::kvm_emulated("calm")?.join("..");
    Some(ptcorr().current_dir(folder).arg("stats").args(words.split(' ')).exits(0))
}

#[test]
fn the_first_screen_says_why_db_got_slow() {
    let Some(report) = stats("troubled --against calm --guest-kernel 444=guests/web") else { return };
    let screen = report.stdout.lines().take(40).collect::<Vec<_>>().join("\n");
    let says = |words: &[&str]| {
        assert!(
            paragraphs(&screen).iter().any(|it| words.iter().all(|word| it.contains(word))),
            "{words:?}\n{screen}"
        );
    };
    says(&["pid 444", "port 0x3f8 write (serial) from io_serial_out+0x1a: 4.6 times as often"]);
    says(&["idle time fell from 26.", "to 4."]);
    says(&["pid 369", "preempted for 5.5", "instead of 1.1", "pid 444", "perf", "backup"]);
}

#[test]
fn counts_by_reason_are_those_of_perf_script() {
    let Some((path, perf)) = outside::kvm_emulated("kvm-stat").zip(outside::tool("perf")) else { return };
    let lines =
        Command::new(perf).args(["script", "-f", "-F", "event,trace", "-i"]).arg(path).exits(0).stdout;
    let mut expected = BTreeMap::new();
    for line in lines.lines().filter(|line| line.contains("kvm:kvm_exit:")) {
        let reason = line.split_whitespace().skip_while(|word| *word != "reason").nth(1).unwrap();
        *expected.entry(reason).or_insert(0) += 1;
    }
    let report = stats("kvm-stat --json").unwrap().json();
    let found =
        list(&report["reasons"]).iter().map(|it| (it["name"].as_str().unwrap(), number(&it["exits"])));
    assert!(expected.len() > 5);
    assert_eq!(found.collect::<BTreeMap<_, _>>(), expected);
}

#[test]
fn each_vcpu_accounts_for_all_the_time_traced() {
    for name in ["default", "snapshot", "small-ring", "per-thread", "short-lived", "nested", "kvm-stat"] {
        let Some(report) = stats(&format!("{name} --json")).map(|report| report.json()) else { return };
        assert!(vcpus(&report).count() > 0, "{name}");
        vcpus(&report).for_each(|vcpu| assert_eq!(accounted(vcpu), number(&report["traced"]), "{name}"));
    }
}

#[test]
fn rates_are_over_the_time_that_snapshots_kept() {
    let Some(report) = stats("snapshot --json").map(|report| report.json()) else { return };
    assert!((17_500_000..19_000_000).contains(&number(&report["traced"])), "{}", report["traced"]);
}

#[test]
fn a_trace_of_threads_claims_no_wait_of_zero() {
    let Some(report) = stats("per-thread") else { return };
    assert!(!report.stdout.contains(" 0 ns"), "{}", report.stdout);
}

#[test]
fn a_trace_with_no_times_counts_its_exits_and_claims_no_time() {
    let Some(report) = stats("timeless") else { return };
    assert!(
        report.stdout.starts_with("timeless: 470 VM exits of 2 vCPUs in 1 VM, with no times\n"),
        "{}",
        report.stdout
    );
    assert!(!report.stdout.contains("0 ns") && !report.stdout.contains("lost"), "{}", report.stdout);
}
