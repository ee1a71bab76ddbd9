//! Intel PT input, on recordings small enough to check by eye.

use std::io::Read;
use std::process::Stdio;

use ptcorr_core::packet::Packet;
use ptcorr_tests::perf_writer::PtSetup;
use serde_json::{Value, json};

use super::script::{IDLE, START, Script, VCPU_A, VCPU_B, record, record_as, setup, start, two_vms};
use super::{Sample, json_lines, pick, pick_each};
use crate::run::ExpectStatus;

const TIMES: &str = "in_guest exit_handling switched_out";
const EXITS: &str = "exits measured unresolved unfinished";

/// A vCPU that has just exited, at time 1000.
fn exited() -> Script {
    Script::default().psb(0, 0xa).enter(100).exit(1000, 0x11)
}

fn first_vcpu(sample: &Sample) -> Value {
    sample.stats("")["vms"][0]["vcpus"][0].clone()
}

#[test]
fn events_come_in_time_order() {
    let sample = two_vms();
    let events = sample.events("");
    assert!(events.is_sorted_by_key(|event| event["time_ns"].as_u64()));
    let exit = json!({
        "cpu": 0, "tid": 501, "vm": 1, "pid": 500, "kind": "vm-exit", "tsc": format!("{:#x}", START + 2000), "vmcs": "0xa", "time_ns": START + 2000,
        "guest_ip": "0x22", "guest_cr3": "0x7000", "host_ip": "0xffffffffc0000000",
        "exit_reason": 12, "exit_reason_name": "HLT",
        "duration_ns": 5400, "latency_ns": 700, "duration_ticks": 5400, "latency_ticks": 700,
    });
    assert_eq!(events[6], exit);
    let text = sample.command("events").exits(0).stdout;
    assert!(
        text.contains(
            "1.000000100  cpu 0   vm-entry  vm=1 tid=501 vmcs=0xa guest_ip=0x1000 guest_cr3=0x7000\n"
        ),
        "{text}"
    );
}

#[test]
fn vcpus_are_named_and_grouped_by_their_threads() {
    let stats = two_vms().stats("");
    assert_eq!(
        pick_each(&stats["vms"], "vm pid name"),
        json!([[1, 500, "qemu"], [2, 600, "fire\\u{1b}cracker"]])
    );
    let vcpus = pick_each(&stats["vms"][0]["vcpus"], "vmcs tid name");
    assert_eq!(vcpus, json!([["0xa", 501, "CPU 0/KVM"], ["0xb", 502, "CPU 1/KVM"]]));
}

#[test]
fn time_switched_out_is_no_part_of_a_latency() {
    let vcpu = first_vcpu(&two_vms());
    // Its thread gets a CPU at 50, and first enters the guest at 100.
    assert_eq!(pick(&vcpu, TIMES), json!([900 + 800 + 1600, 50 + 200 + 300 + 400, 50 + 4700]));
    assert_eq!(pick(&vcpu, EXITS), json!([3, 2, 0, 1]));
    assert_eq!(pick(&vcpu, "exits_per_second latency/median latency/max"), json!([300_000.0, 200, 700]));
    assert_eq!(
        pick(&vcpu["longest"][0], "latency switched_out reason perf_script"),
        json!([700, 4700, "HLT", "perf script --time 1.000001000,1.000008400 -C 0,1"])
    );
    assert_eq!(pick_each(&vcpu["reasons"], "name exits latency/max"), json!([["HLT", 1, 700]]));
}

#[test]
fn an_exit_with_no_timing_packet_before_its_entry_is_unresolved() {
    let vm = &two_vms().stats("")["vms"][0];
    assert_eq!(pick(&vm["vcpus"][1], "unresolved latency/median latency/histogram"), json!([1, null, []]));
    assert_eq!(pick(vm, EXITS), json!([5, 2, 1, 2]));
    assert_eq!(pick_each(&vm["guest_ips"], "ip exits"), json!([["0x22", 3], ["0x11", 2]]));
}

#[test]
fn the_report_reads_as_tables() {
    let text = two_vms().command("stats --vm 1 --top 1").exits(0).stdout;
    assert_eq!(text, include_str!("two_vms.txt"));
}

#[test]
fn guests_cpus_and_times_are_selected() {
    let sample = two_vms();
    for (options, exits) in
        [("--vm 1", 5), ("--vm 600", 1), ("--vm 502,2", 3), ("--vm 0xa", 3), ("--vm 0xa -C 1", 1)]
    {
        let listed = sample.events(options).iter().filter(|event| event["kind"] == "vm-exit").count();
        let counted: u64 =
            sample.stats(options)["vms"].as_array().unwrap().iter().flat_map(|vm| vm["exits"].as_u64()).sum();
        assert_eq!((listed, counted as usize), (exits, exits), "{options}");
    }
    let by_tsc = format!("--time {:#x},{:#x}", START + 1000, START + 1500);
    for options in ["--time 1.000001,1.0000015", &by_tsc] {
        assert_eq!(sample.events(options).len(), 2);
        let stats = sample.stats(options);
        assert_eq!(
            pick(&stats, "traced vms/0/in_guest vms/0/exits vms/1/in_guest"),
            json!([500, 300, 1, 500])
        );
    }
    assert!(sample.command("stats --vm 9").exits(1).stderr.contains("--vm 9 matches no VM or vCPU"));
    assert!(sample.command("events --time 5,6").exits(0).stderr.contains("from 1.000000100 to 1.000010000"));
}

#[test]
fn no_latency_spans_a_gap() {
    let overflow = exited().at(1100, &[Packet::Ovf]).psb(50_000, 0xa);
    let mut damage = exited().at(1100, &[]);
    damage.bytes.extend(b"\x02\xff");
    let damage = damage.psb(50_000, 0xa);
    for (script, gap) in
        [(overflow, "overflows"), (damage, "losses"), (exited().pause(1100, 50_000), "trace_offs")]
    {
        let stats = record(&[script.enter(50_100).exit(50_300, 0x11).enter(50_400)], &[]).stats("");
        assert_eq!(pick(&stats["vms"][0], TIMES), json!([1100, 100, 0]), "{gap}");
        assert_eq!(pick(&stats["vms"][0], EXITS), json!([2, 1, 0, 1]), "{gap}");
        assert_eq!(stats["gaps"][gap], 1);
    }
}

#[test]
fn a_stay_ends_where_data_is_lost() {
    let before = Script::default().psb(0, 0xa).enter(100).at(400, &[]).bytes;
    let after = Script::default().psb(90_000, 0xa).enter(90_100).exit(90_200, 0x11).bytes;
    let mut writer = start(&setup(1));
    writer.trace(0, 0, &before, START + 1000);
    writer.trace(0, 4096, &after, START + 100_000);
    assert_eq!(
        pick(&Sample::new(writer.finish()).stats(""), "traced vms/0/in_guest gaps/losses"),
        json!([600, 400, 1])
    );
}

#[test]
fn tracing_that_stops_with_the_thread_hides_nothing() {
    let switches = [(0, 50, IDLE, VCPU_A), (0, 1300, VCPU_A, IDLE), (0, 900_100, IDLE, VCPU_A)];
    let vcpu = first_vcpu(&record(&[exited().pause(1250, 900_000).enter(900_500)], &switches));
    assert_eq!(pick(&vcpu, "latency/max switched_out"), json!([700, 50 + 898_800]));

    // Here the thread ran on, unseen, long after tracing stopped.
    let switches = [(0, 50, IDLE, VCPU_A), (0, 800_000, VCPU_A, IDLE), (0, 900_100, IDLE, VCPU_A)];
    let vcpu = first_vcpu(&record(&[exited().pause(1250, 900_000).enter(900_500)], &switches));
    assert_eq!(pick(&vcpu, EXITS), json!([1, 0, 0, 1]));
}

#[test]
fn without_switch_records_another_vmcs_means_switched_out() {
    let script = exited().load(1200, 0xb).enter(1300).exit(5000, 0x22).load(6000, 0xa).enter(6100);
    let vcpu = first_vcpu(&record(&[script], &[]));
    assert_eq!(pick(&vcpu, "vmcs name latency/max switched_out"), json!(["0xa", null, 300, 4800]));
}

#[test]
fn an_entry_that_seems_to_precede_its_exit_is_unresolved() {
    let second = Script::default().psb(0, 0xb).load(900, 0xa).enter(950).exit(2000, 0x11);
    let vcpu = first_vcpu(&record(&[exited(), second], &[]));
    assert_eq!(pick(&vcpu, "in_guest exits unresolved"), json!([1900, 2, 1]));
}

#[test]
fn trace_that_follows_a_thread_is_listed_by_thread() {
    let sample = record_as(&PtSetup { per_thread: true, ..setup(1) }, &[exited().enter(1500)], &[]);
    assert_eq!(pick(&sample.events("")[1], "kind cpu tid"), json!(["vm-entry", null, PtSetup::FIRST_TID]));
    let command = first_vcpu(&sample)["longest"][0]["perf_script"].clone();
    assert_eq!(command, format!("perf script --time 1.000000000,1.000002500 --tid {}", PtSetup::FIRST_TID));
}

#[test]
fn a_user_only_trace_says_how_to_record() {
    let script = Script::default().packets(&[Packet::Psb, Packet::Tsc(START), Packet::PsbEnd]);
    let sample = record_as(&PtSetup { exclude_kernel: true, ..setup(1) }, &[script], &[]);
    assert!(sample.command("stats").exits(0).stdout.contains("the kernel was not traced"));
}

#[test]
fn an_unsolved_stamp_is_never_a_time() {
    // Nothing before the first stamp bounds it.
    let in_guest = [
        Packet::Psb,
        Packet::Pip { cr3: 0, non_root: true },
        Packet::Vmcs(0xa),
        Packet::Tsc(77),
        Packet::PsbEnd,
    ];
    let script = Script::default().packets(&in_guest).exit(10, 0x11).psb(100, 0xa).enter(200).exit(500, 0x11);
    let sample = Sample::new(script.bytes);
    let events = sample.command("events --json --max-non-turbo-ratio 10").exits(3);
    let times = pick_each(&json_lines(&events.stdout).into(), "kind tsc");
    let tsc = |time| format!("{:#x}", START + time);
    assert_eq!(
        times,
        json!([["vm-exit", null], ["in-host", tsc(100)], ["vm-entry", tsc(200)], ["vm-exit", tsc(500)]])
    );
    assert!(events.stderr.contains("the time of 1 transition is not known"), "{}", events.stderr);
    let stats = sample.command("stats --json --max-non-turbo-ratio 10").exits(3).json();
    assert_eq!(pick(&stats["vms"][0], "in_guest exits unfinished"), json!([300, 2, 2]));
}

/// More events than a pipe holds. The trace ends before the last two switches.
fn long_recording() -> Sample {
    let (mut script, mut switches) = (Script::default().psb(0, 0xa), vec![(0, 1, IDLE, VCPU_A)]);
    for time in (1000..2_001_000).step_by(1000) {
        script = script.enter(time).exit(time + 100, 0x11);
        switches.extend([(0, time + 200, VCPU_A, VCPU_B), (0, time + 900, VCPU_B, VCPU_A)]);
    }
    record(&[script], &switches)
}

#[test]
fn every_switch_of_a_long_recording_counts() {
    assert_eq!(
        pick(&first_vcpu(&long_recording()), "measured latency/max switched_out"),
        json!([1999, 200, 1 + 1999 * 700])
    );
}

#[test]
fn a_closed_pipe_ends_the_list_quietly() {
    let sample = long_recording();
    for words in ["events", "events --json"] {
        let mut child = sample.command(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
}
