//! `timeline --calls` and `stats --calls`, against a simulated guest's true calls.

use std::process::Command;

use ptcorr_tests::images::SerialWriter;
use serde_json::json;
use tempfile::TempDir;

use crate::activity::query_nested;
use crate::run::{ExpectStatus, ptcorr};

const ROUNDS: usize = 60;

fn saved() -> (SerialWriter, TempDir) {
    let (run, folder) = (SerialWriter::run(ROUNDS), TempDir::new().unwrap());
    run.save(folder.path()).unwrap();
    (run, folder)
}

fn command(folder: &TempDir, words: &str) -> Command {
    let mut command = ptcorr();
    command.current_dir(folder).args(words.split(' ')).arg("perf.data");
    command
}

#[test]
fn each_call_is_a_slice_with_its_true_times() {
    let (run, folder) = saved();
    command(&folder, "timeline --calls --guest-kernel guest -o out").exits(0);
    // The script does not list these.
    let calls = "select name, ts, ts + dur from slice where name regexp '^[a-z_0-9]+$'
        and name not in ('do_syscall_64', 'vcpu_run', 'vmx_vcpu_run', '__switch_to', 'qemu', 'guest', 'exit')
        and not (name = 'schedule' and depth = 0) order by 3";
    let above_handler = "select distinct (select group_concat(name, ';') from
        (select name from ancestor_slice(own.id) order by depth)) from slice own where name = 'vmx_handle_exit'";
    let tracks = "select distinct slice.name, track.name from slice join track on track.id = track_id
        where slice.name in ('handle_io', 'wb_workfn', 'vfs_write') order by 1";
    let Some([calls, above_handler, tracks]) =
        query_nested(&folder.path().join("out"), [calls, above_handler, tracks])
    else {
        return;
    };
    let expected = run.calls.iter().map(|call| json!([call.name, call.start_ns, call.end_ns]));
    assert_eq!(*calls.as_array().unwrap(), expected.collect::<Vec<_>>());
    let stack = "do_syscall_64;vfs_write;n_tty_write;uart_write;serial8250_tx_chars;io_serial_out;exit: IO_INSTRUCTION;vcpu_run";
    assert_eq!(above_handler, json!([[stack]]));
    assert_eq!(
        tracks,
        json!([["handle_io", "CPU 0/KVM"], ["vfs_write", "CPU 0/KVM"], ["wb_workfn", "kworker/0:1 9"]])
    );
}

#[test]
fn stats_names_the_hosts_functions_for_each_reason_with_no_guest_image() {
    let (_, folder) = saved();
    let report = command(&folder, "stats --calls --json").exits(0).json();
    let reasons = report["host_functions"].as_array().unwrap();
    let functions_of = |reason| &reasons.iter().find(|it| it["reason"] == reason).unwrap()["functions"];
    assert_eq!(
        functions_of("IO_INSTRUCTION")[0],
        json!({"function": "kvm_io_bus_write", "time": 2200 * ROUNDS, "instructions": 2 * ROUNDS})
    );
    // That ran while the vCPU was switched out.
    assert!(!functions_of("HLT").to_string().contains("wb_workfn"));
    assert!(command(&folder, "stats --calls").exits(0).stdout.contains("kvm_vcpu_block"));
}

#[test]
fn the_command_that_stats_prints_shows_the_exit() {
    let (_, folder) = saved();
    let report = command(&folder, "stats --json --guest-kernel guest").exits(0).json();
    let words = report["vms"][0]["longest"][0]["flow"].as_str().unwrap().split(' ').skip(1);
    let listing = ptcorr().current_dir(&folder).args(words).exits(0).stdout;
    for name in ["do_syscall_64", "io_serial_out", "exit: IO_INSTRUCTION", "kvm_io_bus_write"] {
        assert_eq!(listing.lines().filter(|line| line.ends_with(name)).count(), 1, "{name}\n{listing}");
    }
}
