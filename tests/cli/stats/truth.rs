//! The report's figures beside the simulator's truth.

use std::collections::BTreeMap;

use ptcorr_tests::sim::Scenario;
use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario, SwitchRecords, WaitKind};
use serde_json::{Value, json};

use super::{Host, accounted, assert_near, list, number, vcpus};

#[test]
fn counts_by_reason_are_true_on_each_kind_of_hardware() {
    let without_pt = [Hardware::Vmx, Hardware::Svm, Hardware::Arm].map(|it| KvmScenario::kvm_stat(it, 300));
    for scenario in without_pt.iter().chain([&KvmScenario::default()]) {
        let (host, mut truth) = (Host::new(scenario), BTreeMap::new());
        for exit in &host.run.exits {
            *truth
                .entry((u64::from(exit.pid), u64::from(exit.cause.reason(scenario.hardware).0)))
                .or_insert(0) += 1;
        }
        let (stats, mut found) = (host.stats(""), BTreeMap::new());
        for vm in list(&stats["vms"]) {
            for reason in list(&vm["reasons"]) {
                *found.entry((number(&vm["pid"]), number(&reason["exit_reason"]))).or_insert(0) +=
                    number(&reason["exits"]);
            }
        }
        assert_eq!(found, truth, "{:?}", scenario.hardware);
        assert_eq!(host.text("").lines().next().unwrap().contains("tracepoints"), !scenario.pt);
    }
}

#[test]
fn waits_are_split_by_their_cause() {
    let host = Host::new(&KvmScenario { exits: 1500, ..KvmScenario::default() });
    for vm in list(&host.stats("")["vms"]) {
        let exits = || host.run.exits.iter().filter(|exit| vm["pid"] == exit.pid);
        for (key, kind) in
            [("preempted", WaitKind::Preempted), ("woken", WaitKind::Woken), ("halted", WaitKind::Halted)]
        {
            assert_near(&vm[key], host.nanoseconds(exits().map(|exit| exit.waited(kind)).sum()), 10);
        }
        let waited: u64 = list(&vm["waited_behind"]).iter().map(|holder| number(&holder["time"])).sum();
        assert_near(&json!(waited), number(&vm["preempted"]) + number(&vm["woken"]), 1);
    }
}

#[test]
fn the_host_shows_its_idle_time_its_recorder_and_its_other_tasks() {
    let host = Host::new(&KvmScenario { exits: 1500, ..KvmScenario::default() });
    let held = |name: &str| {
        let tid = host.run.tasks.iter().find(|task| task.name.starts_with(name)).unwrap().tid;
        let turns = host.run.turns.iter().flatten().filter(|turn| turn.tid == tid);
        host.nanoseconds(turns.map(|turn| turn.ticks.end - turn.ticks.start).sum())
    };
    let found = &host.stats("")["host"];
    assert_near(&found["idle"], held(&host.run.tasks[0].name), 10);
    assert_near(&found["recorder"], held("perf"), 10);
    assert_near(&found["tasks"][0]["time"], held("backup"), 10);
    assert_eq!(found["tasks"][0]["name"], "backup");
}

#[test]
fn the_worst_stall_is_the_true_one_and_names_who_held_the_cpu() {
    let host = Host::new(&KvmScenario::default());
    let stats = host.stats("");
    let stall = list(&stats["stalls"]).iter().find(|stall| !stall["reason"].is_null()).unwrap();
    let tsc = u64::from_str_radix(&stall["tsc"].as_str().unwrap()[2..], 16).unwrap();
    let exit =
        host.run.exits.iter().rfind(|exit| stall["tid"] == exit.tid && exit.exit.tsc <= tsc + 100).unwrap();
    let waited = |exit: &ptcorr_tests::sim::kvm::TrueExit| {
        exit.waited(WaitKind::Preempted) + exit.waited(WaitKind::Woken)
    };
    assert_near(
        &json!(number(&stall["preempted"]) + number(&stall["woken"])),
        host.nanoseconds(waited(exit)),
        1,
    );
    assert!(
        host.run
            .exits
            .iter()
            .all(|other| host.nanoseconds(waited(other)) <= number(&stats["stalls"][0]["lost"]) + 100)
    );
    assert!(!list(&stall["waited_behind"]).is_empty());
}

#[test]
fn a_flooded_port_leads_the_accesses() {
    let host = Host::new(&KvmScenario { serial_flood: 0.7, ..KvmScenario::default() });
    let access = &host.stats("")["vms"][0]["accesses"][0];
    assert_eq!(
        [&access["kind"], &access["address"], &access["write"]],
        [&json!("port"), &json!("0x3f8"), &json!(true)]
    );
    assert_eq!(access["to_user_space"], access["exits"]);
    assert!(host.text("").lines().take(40).any(|line| line.starts_with("  port 0x3f8 write (serial)")));
}

#[test]
fn what_cannot_be_seen_is_not_shown_as_nothing() {
    let waits = |stats: &Value| ["halted", "preempted", "woken"].map(|key| stats["vms"][0][key].is_null());
    let host = Host::new(&KvmScenario::kvm_stat(Hardware::Svm, 200));
    assert_eq!((waits(&host.stats("")), &host.stats("")["host"]), ([true; 3], &Value::Null));
    assert!(!host.text("").contains(" 0 ns"), "{}", host.text(""));

    let base = KvmScenario { wakeups: false, switches: SwitchRecords::PerTask, ..KvmScenario::default() };
    let stats = Host::new(&base).stats("");
    assert_eq!((waits(&stats), &stats["host"]), ([false, false, true], &Value::Null));
    assert_eq!(stats["vms"][0]["waited_behind"], json!([]));
}

#[test]
fn a_missing_field_is_named_and_the_rest_is_reported() {
    let mut run = KvmRun::of(&KvmScenario::kvm_stat(Hardware::Vmx, 200));
    run.formats.iter_mut().for_each(|format| *format = format.clone().without("exit_reason"));
    let stats = Host::of(run).stats("");
    assert!(
        stats["notes"].to_string().contains("kvm:kvm_exit no usable field `exit_reason`"),
        "{}",
        stats["notes"]
    );
    assert_eq!(vcpus(&stats).map(|vcpu| number(&vcpu["exits"])).sum::<u64>(), 200);
    assert_eq!(stats["reasons"], json!([]));
}

/// `PTCORR_MIXES` runs more.
#[test]
fn every_report_adds_up() {
    let mixes = std::env::var("PTCORR_MIXES").map_or(25, |count| count.parse().unwrap());
    let mut checked = 0;
    for seed in 0..mixes {
        let host = Host::new(&KvmScenario::mix(seed));
        let options = ["", "--time 20%-70%", "--cpu 0"][seed as usize % 3];
        let output = host.command(&format!("stats --json {options}")).output().unwrap();
        if output.status.code() == Some(1) {
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(message.contains("the trace has no times"), "seed {seed}: {message}");
            continue;
        }
        let stats: Value = serde_json::from_slice(&output.stdout).unwrap();
        for vcpu in vcpus(&stats) {
            let fates = ["measured", "unresolved", "unfinished"].map(|key| number(&vcpu[key]));
            assert_eq!(
                (accounted(vcpu), fates.iter().sum()),
                (number(&stats["traced"]), number(&vcpu["exits"])),
                "seed {seed}"
            );
            checked += 1;
        }
    }
    assert!(checked > mixes);
}

#[test]
fn the_report_is_the_same_on_any_number_of_threads() {
    let base = Scenario { cpus: 3, vms: 3, ..KvmScenario::default().base };
    let host = Host::new(&KvmScenario { base, migrations: 0.3, ..KvmScenario::default() });
    assert_eq!(host.stats("--threads 1"), host.stats("--threads 3"));
}

#[test]
fn halts_are_neither_lost_nor_the_longest_exits_where_their_sleep_cannot_be_seen() {
    let host = Host::new(&KvmScenario { details: false, ..KvmScenario::kvm_stat(Hardware::Vmx, 400) });
    let vm = &host.stats("--top 100")["vms"][0];
    assert!(
        number(&vm["halting"]) > 0 && list(&vm["longest"]).iter().all(|exit| exit["reason"] != "HLT"),
        "{vm}"
    );
    assert_eq!(number(&vm["lost"]), number(&vm["exit_handling"]) - number(&vm["halting"]));
    assert!(host.text("").contains("handling may include time off a CPU"));
}

#[test]
fn no_time_is_called_lost_by_a_clock_that_misses_most_exits() {
    let base = Scenario { mtc: false, cyc: false, ..KvmScenario::default().base };
    let host = Host::new(&KvmScenario { base, ..KvmScenario::default() });
    let text = host.text("");
    assert!(text.lines().nth(1).unwrap().starts_with("Times are rough estimates"), "{text}");
    assert!(!text.contains("VMs by time lost") && !text.contains("Worst stalls"), "{text}");
    assert_eq!(
        [&host.stats("")["estimated"], &Host::new(&KvmScenario::default()).stats("")["estimated"]],
        [true, false]
    );
}
