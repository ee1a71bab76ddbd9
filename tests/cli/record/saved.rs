//! The names and clocks that are saved with a recording.

use std::fs;

use ptcorr_tests::outside::kvm_emulated;
use serde_json::{Value, json};

use super::host::{DEBUGFS, Host};
use crate::run::ExpectStatus;

const UNSCALED: &str = "0x1000000000000";

fn vcpu(id: u32, tid: impl Into<Value>, offset: &str, multiplier: &str) -> Value {
    json!({"id": id, "tid": tid.into(), "clocks": [{"offset": offset, "multiplier": multiplier}]})
}

fn with_debugfs_of(recording: &str) -> Option<Host> {
    let listing = fs::read_to_string(kvm_emulated(&format!("{recording}.debugfs"))?).unwrap();
    let host = Host::skylake();
    listing
        .lines()
        .filter_map(|line| line[1..].split_once(':'))
        .for_each(|(file, text)| host.set(file, text));
    Some(host)
}

#[test]
fn the_debugfs_of_the_kvm_recordings_gives_their_true_offsets() {
    let Some(host) = with_debugfs_of("no-mtc") else { return };
    host.add_process(369, &[374], "-name db");
    host.add_process(444, &[452, 453], "-name guest=web,debug-threads=on");
    let web = [0, 1].map(|id| vcpu(id, 452 + id, "0xffffcfb3ce74bab8", UNSCALED));
    let db = [vcpu(0, 374, "0xffffcfba8b972d30", UNSCALED)];
    let vms = json!([{"pid": 369, "name": "db", "vcpus": db}, {"pid": 444, "name": "web", "vcpus": web}]);
    assert_eq!(host.saved(""), vms);
    assert_eq!(host.saved("-p 444"), json!([vms[1]]));

    let scaled = with_debugfs_of("scaled").unwrap().saved("").to_string();
    assert!(scaled.contains(r#""multiplier":"0xc00000000000""#), "{scaled}");
}

#[test]
fn clocks_are_read_from_every_kind_of_debugfs() {
    let host = Host::skylake();
    host.add_process(40, &[41, 42, 43], "");
    let amd = [("tsc-scaling-ratio", "3221225472"), ("tsc-scaling-ratio-frac-bits", "32")];
    // A thread other than the first made the VM.
    host.add_vcpu("41-9/vcpu10", &[("pid", "43"), ("tsc-offset", "5"), amd[0], amd[1]]);
    host.add_vcpu("41-9/vcpu2", &[("pid", "42"), ("tsc-offset", "-2")]);
    host.add_vcpu("41-9/vcpu3", &[("pid", "0"), ("tsc-offset", "9")]);
    host.add_vcpu("41-9/vcpu4", &[("tsc-offset", "7")]);
    host.set(format!("{DEBUGFS}/exits"), "12");
    let vcpus = [
        vcpu(2, 42, "0xfffffffffffffffe", UNSCALED),
        vcpu(4, Value::Null, "0x7", UNSCALED),
        vcpu(10, 43, "0x5", "0xc00000000000"),
    ];
    assert_eq!(host.saved(""), json!([{"pid": 40, "name": null, "vcpus": vcpus}]));
}

#[test]
fn names_are_qemus_and_need_no_debugfs() {
    let host = Host::skylake();
    host.remove(DEBUGFS);
    let cases = [
        ("-name web", json!("web")),
        ("--name web,process=other", json!("web")),
        ("-name debug-threads=on,guest=a,,b", json!("a,b")),
        ("-name first -name second", json!("second")),
        ("-name process=other", Value::Null),
        ("-object secret,data=hunter2 -name", Value::Null),
        ("-name \u{1b}[2J", json!("\u{1b}[2J")),
    ];
    (10..).zip(&cases).for_each(|(pid, (arguments, _))| host.add_process(pid, &[], arguments));
    let said = host.record("").exits(0).stderr;
    assert!(said.contains(r"VM \u{1b}[2J, pid 16") && !said.contains('\u{1b}'), "{said}");
    let expected = (10..).zip(cases).map(|(pid, (_, name))| json!({"pid": pid, "name": name, "vcpus": []}));
    assert_eq!(host.last_saved(), expected.collect::<Value>());
}
