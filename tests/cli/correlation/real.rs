//! Recordings from real hardware.

use std::fs;

use ptcorr_core::packet::{Decoder, Packet};
use ptcorr_tests::outside::shared;

use super::beside_perf::dumps_agree;
use crate::run::{ExpectStatus, ptcorr};

#[test]
fn a_host_without_guests_dumps_as_in_perf_and_keeps_every_byte() {
    let Some(input) = shared("data/quipper/perf.data.intel_pt-4.14") else { return };
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out");
    let report = ptcorr().arg("correlate").arg(&input).arg("-o").arg(&output).arg("--json").exits(0).json();
    assert!(report["stamps"]["host"] == 24 && fs::read(&input).unwrap() == fs::read(&output).unwrap());
    assert!(dumps_agree(&input).is_none_or(|packets| packets > 50_000));
}

#[test]
fn a_snapshot_of_real_guests_comes_out_in_order() {
    let Some(input) = shared("data/vmpt/snapshot.pt") else { return };
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out");
    let report = ptcorr().arg("correlate").arg(&input).arg("-o").arg(&output).arg("--json").exits(0).json();

    let packets = |path| {
        Decoder::new().packets(&fs::read(path).unwrap()).map(|it| it.unwrap().packet).collect::<Vec<_>>()
    };
    let (before, after) = (packets(&input), packets(&output));
    let times: Vec<u64> = after
        .iter()
        .filter_map(|packet| if let Packet::Tsc(tsc) = packet { Some(*tsc) } else { None })
        .collect();
    assert!(times.len() == 1077 && times.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(before.iter().zip(&after).filter(|(old, new)| old != new).count(), 29);

    let stretches =
        report["vms"].as_array().unwrap().iter().flat_map(|vm| vm["stretches"].as_array().unwrap());
    let stretch = stretches.into_iter().find(|stretch| stretch["vcpus"][0] == "0x3f9f98").unwrap();
    let offsets = [&stretch["interval"][0], &stretch["offset"], &stretch["interval"][1]]
        .map(|value| value.as_str().unwrap());
    assert!(
        stretch["certainty"] == "bounded"
            && ["0xfffff5ef5fc581a4", offsets[0], offsets[1], offsets[2], "0xfffff5ef5fd47844"].is_sorted()
    );
}

#[test]
fn raw_streams_of_hosts_need_no_change() {
    for name in [
        "dynamorio/pt.bin",
        "dynamorio/pt.old-926b15750.bin",
        "llvm-lldb/intelpt-multi-core-trace/cores/51.intelpt_trace",
    ] {
        let Some(input) = shared(&format!("data/{name}")) else { return };
        assert!(
            ptcorr().arg("correlate").arg(input).exits(0).stdout.contains("holds no guest time"),
            "{name}"
        );
    }
    let Some(untimed) = shared("data/llvm-lldb/intelpt-trace-multi-file/multi-file.trace") else { return };
    assert!(ptcorr().arg("correlate").arg(untimed).exits(1).stderr.contains("no TSC packets"));
}
