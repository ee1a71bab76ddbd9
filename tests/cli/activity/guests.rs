//! Whose vCPU it is and what it did, on recordings that lack some of the usual evidence.

use std::collections::BTreeMap;

use ptcorr_core::packet::{Ip, Packet};
use ptcorr_tests::ip::SUPPRESSED;
use ptcorr_tests::perf_writer::{Layout, Origin, PtSetup, PtWriter, kind};
use ptcorr_tests::sim::{Rings, Scenario, Simulation};
use serde_json::{Value, json};

use super::script::{IDLE, START, Script, VCPU_A, VCPU_C, record, record_as, setup, start};
use super::{Sample, json_lines, pick, pick_each};
use crate::run::ExpectStatus;

const RECORD_LOST: u32 = 2;
const GUEST_KERNEL: u16 = 4;
const SWITCH_OUT: u16 = 1 << 13;

/// Three stays of 900 ns, 100 ns apart.
fn busy() -> Script {
    (0..3).fold(Script::default().psb(0, 0xa), |script, at| {
        script.enter(at * 1000 + 100).exit(at * 1000 + 1000, 0x11)
    })
}

/// Of a record of the sideband's event on CPU 0.
fn origin((pid, tid): (u32, u32), time: u64) -> Origin {
    Origin { event: 1, id: setup(1).events()[1].ids[0], pid, tid, time: START + time, cpu: 0 }
}

fn with_trace(mut writer: PtWriter, script: &Script) -> Sample {
    writer.trace(0, 0, &script.bytes, START + 100_000_000);
    Sample::new(writer.finish())
}

fn exits(sample: &Sample, pointers: &str) -> Value {
    pick_each(&sample.events("").into_iter().filter(|event| event["kind"] == "vm-exit").collect(), pointers)
}

/// Whatever the exit status.
fn json_of(sample: &Sample, words: &str) -> Vec<Value> {
    let output = sample.command(words).output().unwrap().stdout;
    serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap).collect()
}

#[test]
fn on_a_cpu_with_no_switch_the_start_of_tracing_names_the_thread() {
    let mut writer = PtWriter::new(Layout::default(), &setup(1));
    writer.comm(500, 500, "qemu");
    let (body, origin) =
        (writer.writer.fields().u32(500).u32(501), Origin { time: START - 500, ..origin(VCPU_A, 0) });
    writer.writer.kernel_record(kind::ITRACE_START, 0, body, &origin);
    let stats = with_trace(writer, &busy()).stats("--vm 500");
    assert_eq!(pick(&stats["vms"][0], "name vcpus/0/tid exits"), json!(["qemu", 501, 3]));
}

#[test]
fn coarse_times_name_the_one_thread_that_ran_around_every_exit() {
    const OTHER: (u32, u32) = (700, 700);
    let script =
        Script::default().psb(0, 0xa).enter(0).exit(0, 0x11).psb(1000, 0xa).enter(1000).exit(1000, 0x11);
    let script = script.psb(2000, 0xa).load(2000, 0xb);
    let switches = [(0, 100, IDLE, OTHER), (0, 500, OTHER, VCPU_A), (0, 1500, VCPU_A, VCPU_C)];
    assert_eq!(exits(&record(std::slice::from_ref(&script), &switches), "tid"), json!([[501], [501]]));

    let switches = [(0, 100, IDLE, VCPU_C), (0, 500, VCPU_C, VCPU_A), (0, 1500, VCPU_A, VCPU_C)];
    assert_eq!(exits(&record(&[script], &switches), "tid latency_ns"), json!([[null, null], [null, null]]));
}

#[test]
fn a_thread_that_perf_follows_has_its_process_in_every_command() {
    let mut writer = PtWriter::new(Layout::default(), &PtSetup { per_thread: true, ..setup(1) });
    writer.comm(500, PtSetup::FIRST_TID, "CPU 0/KVM");
    let state =
        [Packet::Pip { cr3: 0x7000, non_root: true }, Packet::Vmcs(0xa), Packet::Tsc(5000), Packet::PsbEnd];
    let script = Script::default().psb(0, 0xa).enter(100).packets(&[Packet::Psb]).packets(&state);
    let sample = with_trace(writer, &script.exit(1000, 0x11).psb(9000, 0xa));
    for words in ["correlate --dry-run --json", "stats --json"] {
        assert_eq!(pick(&sample.command(words).exits(0).json(), "vms/0/vm vms/0/pid"), json!([1, 500]));
    }
}

#[test]
fn a_vm_has_its_true_process_and_one_number_in_every_command() {
    let rough =
        Scenario { vms: 3, cyc: true, overflows: 0.2, pauses: 0.02, sleeps: 0.02, ..Scenario::default() };
    for seed in 1..=4 {
        let simulation = Simulation::run(&Scenario { seed, scaled: seed % 2 == 0, ..rough.clone() });
        let (sample, mut numbers) = (Sample::new(simulation.perf_data().bytes), BTreeMap::new());
        let vms_of = |words| json_of(&sample, words)[0]["vms"].as_array().unwrap().clone();
        let (stats, events) = (vms_of("stats --json"), json_of(&sample, "events --json"));
        for vm in vms_of("correlate --dry-run --json").iter().chain(&stats).chain(&events) {
            if let Some(pid) = vm["pid"].as_u64() {
                assert_eq!(*numbers.entry(pid).or_insert_with(|| vm["vm"].clone()), vm["vm"], "seed {seed}");
            }
        }
        assert_eq!(numbers.len(), 3);
        for truth in &simulation.vms {
            let vcpus = stats.iter().find(|vm| vm["pid"] == truth.pid).unwrap()["vcpus"].as_array().unwrap();
            let is_own = |vmcs: &Value| vmcs.is_null() || truth.vcpus.contains(&super::hex(vmcs));
            assert!(vcpus.iter().all(|vcpu| is_own(&vcpu["vmcs"])), "seed {seed}");
        }
    }
}

#[test]
fn a_user_only_trace_lists_each_vcpu_under_one_vm() {
    for seed in 1..=4 {
        let base = Scenario { seed, vms: 3, rings: Rings::User, guest_ticks: 1000, ..Scenario::default() };
        let simulation = Simulation::run(&Scenario { retimes: 0.2, sleeps: 0.02, ..base });
        let report = &json_of(&Sample::new(simulation.perf_data().bytes), "correlate --dry-run --json")[0];
        assert_eq!(report["vms"].as_array().unwrap().len(), 3, "seed {seed}: {report}");
        for (vm, truth) in report["vms"].as_array().unwrap().iter().zip(&simulation.vms) {
            let mut vcpus = vm["vcpus"].as_array().unwrap().iter().map(super::hex);
            assert!(
                vm["pid"] == truth.pid && vcpus.all(|vmcs| truth.vcpus.contains(&vmcs)),
                "seed {seed}: {vm}"
            );
        }
    }
}

#[test]
fn loading_a_shadow_vmcs_is_part_of_handling_an_exit() {
    for switches in [&[(0, 50, IDLE, VCPU_A)][..], &[]] {
        let script =
            Script::default().psb(0, 0xa).enter(100).exit(1000, 0x11).load(2000, 0xb).load(5000, 0xa);
        let stats = record(&[script.enter(6000)], switches).stats("");
        assert_eq!(pick(&stats["vms"][0], "latency/max vcpus/1"), json!([5000, null]));
    }
}

#[test]
fn a_nested_guest_is_part_of_the_vcpu_whose_thread_runs_it() {
    const VMRESUME: u64 = 24;
    let script = Script::default().psb(0, 0xa).enter(100).because(VMRESUME).exit(1000, 0x11);
    let script =
        script.load(1100, 0xb).enter(1200).exit(2000, 0x22).load(2100, 0xa).enter(2300).exit(3000, 0x11);
    assert_eq!(
        exits(&record(&[script], &[(0, 50, IDLE, VCPU_A)]), "tid vmcs nested latency_ns"),
        json!([[501, "0xa", null, 200], [501, "0xb", true, 300], [501, "0xa", null, null]])
    );
}

#[test]
fn an_entry_to_user_mode_needs_no_pip() {
    let script =
        Script::default().psb(0, 0xa).enter(100).exit(1000, 0x11).at(1200, &[Packet::TipPgd(SUPPRESSED)]);
    let script = script.at(9000, &[Packet::TipPge(Ip::full(0x1000))]).exit(9500, 0x22).enter(9800);
    let sample = record_as(&PtSetup { exclude_user: true, ..setup(1) }, &[script], &[(0, 50, IDLE, VCPU_A)]);
    assert_eq!(exits(&sample, "guest_ip latency_ns"), json!([["0x11", 200], ["0x22", 300]]));
}

#[test]
fn event_trace_marks_transitions_with_no_pip() {
    let state = [Packet::Psb, Packet::Vmcs(0xa), Packet::Tsc(START), Packet::Cbr(10), Packet::PsbEnd];
    let exit = [Packet::Fup(Ip::full(0x40_1000)), Packet::TipPgd(SUPPRESSED)];
    let entry = [Packet::Cfe { kind: 7, vector: 0, fup: false }, Packet::TipPge(Ip::full(0x40_1002))];
    let script = Script::default().packets(&state).at(900, &[]).because(10).packets(&exit).at(1000, &entry);
    let sample = record_as(&PtSetup { exclude_kernel: true, event_trace: true, ..setup(1) }, &[script], &[]);
    assert_eq!(exits(&sample, "time_ns exit_reason_name latency_ns"), json!([[START + 900, "CPUID", 100]]));
}

#[test]
fn a_trace_with_no_time_lists_its_exits() {
    let state =
        [Packet::Psb, Packet::Pip { cr3: 0x7000, non_root: false }, Packet::Vmcs(0xa), Packet::PsbEnd];
    let script = Script::default().packets(&state).enter(100).exit(1000, 0x11).enter(1100).exit(2000, 0x22);
    let sample = record_as(&PtSetup { tsc: false, ..setup(1) }, &[script], &[]);
    assert_eq!(exits(&sample, "tsc guest_ip"), json!([[null, "0x11"], [null, "0x22"]]));
    assert!(sample.command("events").exits(0).stderr.contains("recorded with tsc=0"));
}

#[test]
fn estimated_times_say_so_and_never_run_back() {
    let scenario = Scenario {
        cpus: 1,
        mtc: false,
        cyc: true,
        guest_ticks: 20_000,
        psb_bytes: 1024,
        ..Scenario::default()
    };
    let sample = Sample::new(Simulation::run(&scenario).perf_data().bytes);
    let events = json_lines(&sample.command("events --json").exits(0).stdout);
    assert!(events.iter().filter_map(|event| event["time_ns"].as_u64()).is_sorted());
    let estimated =
        events.iter().filter(|event| event["tsc_is_estimate"] == true && event["duration_ns"].is_u64());
    assert!(
        estimated.clone().count() > 0
            && estimated.into_iter().all(|exit| exit["duration_is_estimate"] == true)
    );
    let text = sample.command("events").exits(0).stdout;
    assert!(text.lines().any(|line| line.contains("(took an estimated ") && line.ends_with("(estimate)")));
}

#[test]
fn a_guests_own_switches_and_names_are_not_the_hosts() {
    let mut writer = start(&setup(1));
    writer.switch(0, START + 50, IDLE, VCPU_A);
    let fields = writer.writer.fields();
    writer.writer.kernel_record(
        kind::COMM,
        GUEST_KERNEL,
        fields.clone().u32(500).u32(500).name(b"uname"),
        &origin(IDLE, 150),
    );
    for (misc, task) in [(SWITCH_OUT, IDLE), (0, (3404, 3404))] {
        writer.writer.kernel_record(
            kind::SWITCH_CPU_WIDE,
            misc | GUEST_KERNEL,
            fields.clone().u64(0),
            &origin(task, 200),
        );
    }
    let stats = with_trace(writer, &busy()).stats("");
    assert_eq!(pick_each(&stats["vms"], "pid name exits exit_handling"), json!([[500, "qemu", 3, 250]]));
}

#[test]
fn time_in_which_switches_were_lost_is_no_latency() {
    let mut writer = start(&setup(1));
    writer.switch(0, START + 50, IDLE, VCPU_A);
    let body = writer.writer.fields().words(&[origin(VCPU_A, 0).id, 4]);
    writer.writer.kernel_record(RECORD_LOST, 0, body, &origin(VCPU_A, 5_000_000));
    let script = Script::default().psb(0, 0xa).enter(100).exit(1000, 0x11).enter(5_000_100);
    let sample = with_trace(writer, &script.exit(5_001_000, 0x22).enter(5_001_300));
    assert_eq!(exits(&sample, "latency_ns"), json!([[null], [300]]));
    assert!(sample.stats("")["notes"].to_string().contains("the kernel dropped 4 records"));
}
