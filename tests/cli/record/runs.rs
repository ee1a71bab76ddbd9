//! What becomes of the recording, however perf ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use super::host::Host;
use crate::run::{ExpectStatus, ptcorr};

fn wait_until(recorder: &mut Child, holds: impl Fn() -> bool) {
    for _ in 0..12_000 {
        assert_eq!(recorder.try_wait().unwrap(), None);
        if holds() {
            return;
        }
        sleep(Duration::from_millis(10));
    }
    kill_process_group(Pid::from_child(recorder), Signal::KILL).unwrap();
    panic!("it did not come about in two minutes");
}

/// Records until a signal comes, in a process group of its own.
fn start(host: &Host, arguments: &str) -> Child {
    let mut command = host.record(arguments);
    command.env("AWAITED", host.path("awaited")).stderr(Stdio::null()).process_group(0);
    let mut recorder = command.spawn().unwrap();
    wait_until(&mut recorder, || host.path("awaited").exists());
    recorder
}

#[track_caller]
fn assert_kept(host: &Host) {
    assert_eq!(host.list("work"), ["perf.data"]);
    assert!(fs::read(host.path("work/perf.data/data")).unwrap() == fs::read(host.path("recording")).unwrap());
}

#[test]
fn the_result_is_a_folder_that_the_other_commands_read() {
    for (arguments, files) in
        [("", &["data", "kcore_dir", "vms.json"][..]), ("--no-pt", &["data", "vms.json"])]
    {
        let host = Host::skylake();
        let said = host.record(arguments).exits(0).stderr;
        assert!(said.ends_with("wrote perf.data. Next: ptcorr stats perf.data\n"), "{said}");
        assert_kept(&host);
        assert_eq!(host.list("work/perf.data"), files);
        ptcorr().arg("stats").arg(host.path("work/perf.data")).exits(0);
    }
}

#[test]
fn a_signal_ends_the_recording_and_keeps_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let host = Host::skylake();
        let mut recorder = start(&host, "");
        // A terminal signals the whole group, and `kill` one process.
        let send = if signal == Signal::TERM { kill_process } else { kill_process_group };
        send(Pid::from_child(&recorder), signal).unwrap();
        // Under `nohup`, a hang-up is to change nothing.
        let _ = (signal == Signal::HUP).then(|| kill_process(Pid::from_child(&recorder), Signal::INT));
        assert!(recorder.wait().unwrap().success(), "{signal:?}");
        assert_kept(&host);
    }
}

#[test]
fn sigusr2_takes_a_snapshot_and_a_vm_that_starts_late_is_saved() {
    let host = Host::skylake();
    let mut recorder = start(&host, "--snapshot");
    kill_process(Pid::from_child(&recorder), Signal::USR2).unwrap();
    wait_until(&mut recorder, || fs::read(host.path("awaited")).unwrap() == b"snapshot\n");
    host.add_process(50, &[], "-name late");
    fs::create_dir(host.path("sys/kernel/debug/kvm/50-9")).unwrap();
    kill_process(Pid::from_child(&recorder), Signal::INT).unwrap();
    assert!(recorder.wait().unwrap().success());
    assert_eq!(host.last_saved(), json!([{"pid": 50, "name": "late", "vcpus": []}]));
}

#[test]
fn a_failing_command_does_not_cost_the_recording() {
    let host = Host::skylake();
    assert!(host.record("-- false").env("STATUS", "7").exits(0).stderr.contains("ended with status 7"));
    assert_kept(&host);
}

#[test]
fn a_perf_that_records_nothing_leaves_nothing() {
    let host = Host::skylake();
    let said = host.record("").env("STATUS", "255").env_remove("RECORDING").exits(1).stderr;
    assert!(
        said.contains("perf recorded nothing (exit status: 255); if it refused PT, try --no-pt"),
        "{said}"
    );
    assert!(host.list("work").is_empty());
}

#[test]
fn a_cut_recording_is_kept_under_another_name() {
    let host = Host::skylake();
    host.record("").exits(0);
    let whole = fs::read(host.path("recording")).unwrap();
    let cut = &whole[..whole.len() / 2];
    fs::write(host.path("recording"), cut).unwrap();
    let said = host.record("--overwrite").exits(1).stderr;
    let [aside, _] = &host.list("work")[..] else { panic!("{said}") };
    assert!(said.contains("perf did not finish") && said.contains(aside), "{said}");
    assert!(fs::read(host.path(format!("work/{aside}/data"))).unwrap() == cut);
    assert!(fs::read(host.path("work/perf.data/data")).unwrap() == whole);
}

#[test]
fn only_an_earlier_recording_is_replaced_and_only_when_asked() {
    let host = Host::skylake();
    host.record("").exits(0);
    assert!(host.record("").exits(1).stderr.contains("--overwrite"));
    assert!(host.plan("").1.contains("perf itself would rename it"));
    host.record("--overwrite").exits(0);
    assert_kept(&host);
    host.set("work/perf.data/notes.txt", "mine");
    assert!(host.record("--overwrite").exits(1).stderr.contains("notes.txt"));
    assert_eq!(host.list("work/perf.data"), ["data", "kcore_dir", "notes.txt", "vms.json"]);
}
