//! Reasons, waits and the host's tasks, as Perfetto's own trace processor reads them.

use std::path::PathBuf;

use ptcorr_tests::sim::Scenario;
use ptcorr_tests::sim::kvm::{Cause, Hardware, KvmScenario, WaitKind};
use serde_json::json;

use super::{Host, assert_near, number};
use crate::activity::query;
use crate::run::ExpectStatus;

const ON_TRACKS: &str = "from slice join track on track.id = slice.track_id";

fn timeline(host: &Host) -> PathBuf {
    host.command("timeline -o out.pftrace").exits(0);
    host.folder.path().join("out.pftrace")
}

#[test]
fn exits_have_reasons_waits_have_causes_and_the_host_has_tasks() {
    let host = Host::new(&KvmScenario { migrations: 0.3, ..KvmScenario::default() });
    let serial = format!(
        "select distinct slice.name {ON_TRACKS} where extract_arg(arg_set_id, 'debug.access') like 'port 0x3f8 write%'"
    );
    let preempted = "select sum(dur), sum(extract_arg(arg_set_id, 'debug.behind') like '%backup%') from slice
        where name = 'switched out' and extract_arg(arg_set_id, 'debug.cause') = 'preempted'";
    let backup = format!(
        "select sum(dur) {ON_TRACKS} where track.name like 'Tasks on CPU%' and slice.name = 'backup'"
    );
    let links = "select count(*), sum(one.name = other.name and one.ts + one.dur < other.ts), sum(one.track_id != other.track_id)
        from flow join slice one on one.id = slice_out join slice other on other.id = slice_in";
    let Some([serial, preempted, backup, links]) =
        query(&timeline(&host), [&serial, preempted, &backup, links])
    else {
        return;
    };
    let stats = host.stats("");
    assert_eq!(serial, json!([["exit: IO_INSTRUCTION"]]));
    assert_near(
        &preempted[0][0],
        number(&stats["vms"][0]["preempted"]) + number(&stats["vms"][1]["preempted"]),
        1,
    );
    assert!(number(&preempted[0][1]) > 0);
    assert_near(&backup[0][0], number(&stats["host"]["tasks"][0]["time"]), 1);

    // Each return to a CPU has an arrow on the vCPU's track, and one between the CPUs' tracks.
    let waits = host.run.exits.iter().flat_map(|exit| &exit.waits);
    let returns =
        waits.filter(|wait| matches!(wait.kind, WaitKind::Woken | WaitKind::Preempted)).count() as u64;
    assert!(number(&links[0][0]).abs_diff(2 * returns) <= 8, "{links} for {returns}");
    assert_eq!(links[0][1], links[0][0]);
    assert!(number(&links[0][2]) > 0);
}

#[test]
fn tracepoints_alone_make_a_timeline() {
    let host = Host::new(&KvmScenario::kvm_stat(Hardware::Arm, 200));
    let halts =
        format!("select count(*) {ON_TRACKS} where slice.name = 'exit: WFx' and track.name not like 'Host%'");
    let Some([halts]) = query(&timeline(&host), [&halts]) else { return };
    let ended = host.run.exits.iter().filter(|exit| exit.cause == Cause::Halt && exit.entry_after.is_some());
    assert!(number(&halts[0][0]) >= ended.count() as u64);
}

#[test]
fn estimated_times_are_called_so() {
    let base = Scenario { mtc: false, cyc: false, psb_bytes: 128, ..KvmScenario::default().base };
    let host = Host::new(&KvmScenario { base, ..KvmScenario::default() });
    let stats = host.stats("--top 100");
    let is_marked = |exit: &serde_json::Value| {
        exit["estimated"] == true && exit["flow"].as_str().unwrap().ends_with("# the time is an estimate")
    };
    assert!(super::list(&stats["vms"][0]["longest"]).iter().any(is_marked));

    let marked =
        "select sum(name like '% (estimate)'), count(extract_arg(arg_set_id, 'debug.estimate')) from slice";
    let Some([marked]) = query(&timeline(&host), [marked]) else { return };
    assert!(number(&marked[0][0]) > 0 && marked[0][0] == marked[0][1], "{marked}");
}
