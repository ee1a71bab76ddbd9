//! Timelines, as Perfetto's own trace processor reads them.

use std::env;
use std::path::Path;
use std::process::Command;

use ptcorr_tests::outside;
use serde_json::{Value, json};

use super::Sample;
use super::pkvm::{ANDROID, MAINLINE};
use super::script::{START, two_vms};
use crate::run::ExpectStatus;

const PROBLEMS: &str = "select name from stats where value > 0 and severity in ('error', 'data_loss')
    union all select 'unclosed' from slice where dur < 0";
const NESTED: &str = " union all select 'nested' from slice where depth > 0 and dur > 0";
const HYPERVISOR_VIEW: &str = "include perfetto module pkvm.hypervisor; select cpu, ts, dur, reason from pkvm_hypervisor_events order by ts";
const SLICES: &str =
    "from slice join track on track.id = slice.track_id left join track up on up.id = track.parent_id";

/// The rows of each query, once the trace has loaded without a problem. `None` if the test must be skipped.
pub(crate) fn query<const N: usize>(trace: &Path, queries: [&str; N]) -> Option<[Value; N]> {
    query_without(&format!("{PROBLEMS}{NESTED}"), trace, queries)
}

/// As [`query`], for a trace whose slices may lie inside others.
pub(crate) fn query_nested<const N: usize>(trace: &Path, queries: [&str; N]) -> Option<[Value; N]> {
    query_without(PROBLEMS, trace, queries)
}

fn query_without<const N: usize>(problems: &str, trace: &Path, queries: [&str; N]) -> Option<[Value; N]> {
    outside::tool("node")?;
    let python = env::var_os("PTCORR_PYTHON").unwrap_or_else(|| "python3".into());
    let probe = "from importlib.metadata import version; [version(name) for name in ('perfetto', 'protobuf', 'viztracer')]";
    if !Command::new(&python).args(["-c", probe]).output().is_ok_and(|output| output.status.success()) {
        outside::skip_without_tool("tests/perfetto/requirements.txt");
        return None;
    }
    let script = outside::project_root().join("tests/perfetto/query.py");
    let tables = Command::new(python).arg(script).arg(trace).arg(problems).args(queries).exits(0).json();
    assert_eq!(tables[0], json!([]));
    Some(std::array::from_fn(|index| tables[index + 1].clone()))
}

#[test]
fn vcpus_and_cpus_have_tracks() {
    let sample = two_vms();
    let tracks = format!("select up.name, track.name, count(*) {SLICES} group by 1, 2");
    let on = |track| {
        format!("select slice.name, ts - {START}, dur {SLICES} where track.name = '{track}' order by ts")
    };
    let argument =
        "select extract_arg(arg_set_id, 'debug.guest_ip') from slice where name = 'exit (unresolved)'";
    let queries = [&tracks, &on("CPU 0/KVM"), &on("Host CPU 1"), argument];
    let Some([tracks, vcpu, cpu, argument]) = query(&sample.timeline(""), queries) else { return };
    let (first, second) = ("VM 1: qemu (pid 500)", "VM 2: fire\\u{1b}cracker (pid 600)");
    assert_eq!(
        tracks,
        json!([
            ["Host", "Host CPU 0", 10],
            ["Host", "Host CPU 1", 5],
            ["Host tasks", "Tasks on CPU 0", 2],
            ["Host tasks", "Tasks on CPU 1", 2],
            [first, "CPU 0/KVM", 9],
            [first, "CPU 1/KVM", 6],
            [second, "fc_vcpu 0", 5],
        ])
    );
    assert_eq!(
        vcpu,
        json!([
            ["switched out", 0, 50],
            ["exit", 50, 50],
            ["guest", 100, 900],
            ["exit", 1000, 200],
            ["guest", 1200, 800],
            ["exit: HLT", 2000, 300],
            ["switched out", 2300, 4700],
            ["exit: HLT", 7000, 400],
            ["guest", 7400, 1600],
        ])
    );
    assert_eq!(
        (&cpu[1], &cpu[4]),
        (&json!(["VM 2 fc_vcpu 0", 500, 5000]), &json!(["VM 1 CPU 0/KVM", 7400, 1600]))
    );
    // The exit at 4000 and the last one, each on two tracks.
    assert_eq!(argument, json!([[0x22], [0x22], [0x22], [0x22]]));
}

#[test]
fn a_timeline_holds_only_what_is_selected() {
    let sample = two_vms();
    let slices = format!("select track.name, ts - {START} {SLICES} order by 1");
    let timeline = sample.timeline("--vm 1 --cpu 1 --time 1.000008,");
    let Some([slices]) = query(&timeline, [&slices]) else { return };
    assert_eq!(slices, json!([["CPU 0/KVM", 7400], ["Host CPU 1", 7400], ["Tasks on CPU 1", 8000]]));
}

#[test]
fn pkvm_slices_have_perfettos_own_names() {
    let sample = Sample::new(ANDROID);
    let slices = format!(
        "select track.name, slice.name, dur, extract_arg(arg_set_id, 'hyp_enter_reason'),
         extract_arg(arg_set_id, 'addr') {SLICES} where ts = 10000001000 order by 1"
    );
    let Some([view, slices]) = query(&sample.timeline(""), [HYPERVISOR_VIEW, &slices]) else { return };
    assert_eq!(view.as_array().unwrap().len(), 4);
    assert_eq!(view[2], json!([0, 10_000_030_000_u64, 0, "host_hcall"]));
    assert_eq!(
        slices,
        json!([
            ["pKVM reason CPU 1", "host_mem_abort data abort, translation fault", 20_000, null, null],
            ["pkVM Hypervisor CPU 1", "hyp", 20_000, "host_mem_abort", 0x8000_1000_u32],
        ])
    );
}

#[test]
fn mainline_reasons_and_losses_are_drawn() {
    let sample = Sample::new(MAINLINE);
    let reasons = format!(
        "select slice.name, extract_arg(arg_set_id, 'debug.vcpu') {SLICES} where up.name = 'pKVM reasons' order by ts"
    );
    let Some([view, reasons]) = query(&sample.timeline(""), [HYPERVISOR_VIEW, &reasons]) else { return };
    assert_eq!(view, json!([[2, 5_000_010_000_u64, 2000, null], [2, 5_000_050_000_u64, 3000, null]]));
    assert_eq!(reasons, json!([["hvc", 812], ["guest_exit", 812], ["lost events", null]]));
}

#[test]
fn perfettos_own_test_traces_give_the_expected_rows() {
    let rows = |name: &str| {
        let sample = Sample::copy_of(&outside::shared(&format!("data/pkvm/{name}.pftrace"))?);
        query(&sample.timeline(""), [HYPERVISOR_VIEW])
    };
    let Some([good]) = rows("pkvm_hypervisor_events") else { return };
    assert_eq!(
        good,
        json!([
            [0, 84_798_810_112_835_u64, 936, "host_smc"],
            [0, 84_798_810_182_293_u64, 285, null],
            [1, 84_798_810_660_565_u64, 11_190, "host_mem_abort"],
            [1, 84_798_811_118_003_u64, 3703, "host_hcall"],
        ])
    );
    assert_eq!(
        rows("pkvm_hypervisor_bad_events"),
        Some([json!([[0, 2000, 1000, null], [0, 5000, 1000, null]])])
    );
}
