//! pKVM text from a pipe that stays open.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::run::{ExpectStatus, ptcorr};

const SLICE: &str = "[001]\t  7.000010: hyp_enter reason=hvc\n[001]\t  7.000013: hyp_exit reason=eret_host\n";

/// `timeout` turns a hang into a failure, and passes signals on.
fn start(arguments: &str, folder: &Path) -> Child {
    let mut command = Command::new("timeout");
    command
        .args(["-s", "KILL", "60"])
        .arg(ptcorr().get_program())
        .args(arguments.split(' '))
        .current_dir(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Sends one slice and then the signal, and keeps the pipe open.
fn stopped_by(signal: Signal, arguments: &str, folder: &Path) -> Output {
    let mut child = start(arguments, folder);
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(SLICE.as_bytes()).unwrap();
    // More than a pipe holds, so the command is reading by the time this returns.
    pipe.write_all("# a comment\n".repeat(20_000).as_bytes()).unwrap();
    pipe.write_all(SLICE.replace("7.", "8.").as_bytes()).unwrap();
    kill_process(Pid::from_child(&child), signal).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output
}

#[test]
fn events_are_printed_as_their_lines_arrive() {
    let mut child = start("events --json -", ".".as_ref());
    let mut pipe = child.stdin.take().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
    for (second, end) in [(1, "\n"), (2, "\r\n"), (3, "\r"), (4, "\n")] {
        write!(pipe, "[001]\t {second}.000000: hyp_enter{end}").unwrap();
        let event: Value = serde_json::from_str(&printed.next().unwrap().unwrap()).unwrap();
        assert_eq!(event["time_ns"], second * 1_000_000_000_u64);
    }
    drop(pipe);
    assert!(child.wait().unwrap().success());
}

#[test]
fn stats_report_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let output = stopped_by(signal, "stats --json -", ".".as_ref());
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["in_hypervisor"], 6000);
    }
}

#[test]
fn a_timeline_is_kept_on_a_signal() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("out"), "earlier").unwrap();
    stopped_by(Signal::INT, "timeline - -o out --overwrite", folder.path());
    assert_eq!(ptcorr().args(["stats", "--json", "out"]).current_dir(&folder).exits(0).json()["slices"], 2);
}

#[test]
fn other_commands_refuse_without_waiting_for_the_end() {
    let mut child = start("correlate -", ".".as_ref());
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(SLICE.as_bytes()).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
