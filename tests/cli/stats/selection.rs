//! `--time` from the start, and `--interval`.

use ptcorr_tests::sim::kvm::{Hardware, KvmScenario, WaitKind};

use super::{Host, accounted, assert_near, list, number, vcpus};
use crate::run::ExpectStatus;

#[test]
fn times_count_from_the_start_or_in_shares() {
    for scenario in [KvmScenario::default(), KvmScenario::kvm_stat(Hardware::Arm, 400)] {
        let host = Host::new(&scenario);
        let whole = number(&host.stats("")["traced"]);
        assert_near(&host.stats("--time 10us,60us")["traced"], 50_000, 0);
        assert_near(&host.stats("--time 25%/2")["traced"], whole / 4, 0);
        let exits = |time| vcpus(&host.stats(time)).map(|vcpu| number(&vcpu["exits"])).sum::<u64>();
        assert_eq!(exits("--time 0%-50%") + exits("--time 50%-100%"), exits(""));
    }
}

#[test]
fn a_vcpu_that_is_stalled_throughout_the_window_is_reported() {
    let host = Host::new(&KvmScenario::default());
    let waits = host.run.exits.iter().flat_map(|exit| exit.waits.iter().map(move |wait| (exit.tid, wait)));
    let preemptions = waits.filter(|(_, wait)| wait.kind == WaitKind::Preempted);
    let (tid, wait) = preemptions.max_by_key(|(_, wait)| wait.ticks.end - wait.ticks.start).unwrap();
    let stats = host.stats(&format!("--time {:#x},{:#x}", wait.ticks.start + 100, wait.ticks.end - 100));
    let vcpu = vcpus(&stats).find(|vcpu| vcpu["tid"] == tid).unwrap();
    assert_eq!([&vcpu["preempted"], &vcpu["stalls"][0]["lost"]], [&stats["traced"]; 2]);
    assert_eq!(vcpu["exits"], 0);
}

#[test]
fn intervals_add_up_to_the_whole() {
    let host = Host::new(&KvmScenario::default());
    let stats = host.stats("--interval 100us");
    let intervals = list(&stats["intervals"]);
    assert_eq!(intervals.len() as u64, number(&stats["traced"]).div_ceil(100_000));
    assert_eq!(intervals[2]["from_start"], 200_000);
    for (index, vm) in list(&stats["vms"]).iter().enumerate() {
        let total = |key| intervals.iter().map(|interval| number(&interval["vms"][index][key])).sum::<u64>();
        assert_eq!(total("exits"), number(&vm["exits"]));
        ["in_guest", "preempted", "lost"].into_iter().for_each(|key| assert_near(&vm[key], total(key), 0));
        for interval in intervals {
            let whole = number(&interval["traced"]) * list(&vm["vcpus"]).len() as u64;
            assert!(accounted(&interval["vms"][index]).abs_diff(whole) <= 2, "{interval}");
        }
    }
    assert!(host.text("--interval 100us").contains("\n  +0.0002 "));
}

#[test]
fn too_many_intervals_are_refused() {
    let host = Host::new(&KvmScenario::default());
    assert!(host.command("stats --interval 1ns").exits(1).stderr.contains("the limit is 100000 "));
    assert!(host.command("stats --interval 0ms").exits(2).stderr.contains("above 0"));
}

#[test]
fn selecting_everything_changes_no_figure() {
    for scenario in [KvmScenario::default(), KvmScenario::kvm_stat(Hardware::Svm, 3000)] {
        let host = Host::new(&scenario);
        let whole = host.stats("");
        for options in ["--cpu 0-63", "--time 0%-100%", "--threads 1"] {
            let selected = host.stats(options);
            // The switch records reach beyond the trace, so a selection of time does cut those.
            for part in ["traced", "vms", "reasons", "stalls", "host", "gaps"] {
                assert_eq!(selected[part], whole[part], "{part} with {options}");
            }
        }
    }
}
