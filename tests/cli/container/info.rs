//! `ptcorr info` and `ptcorr dump --records`.

use std::fs;

use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{
    Compression, Event, Layout, Machine, Origin, PtSetup, PtWriter, Writer, coresight_writer, kind, sample,
};
use serde_json::{Value, json};

use super::trace::{OFFSET, recording, trace};
use super::{Sandbox, assert_says};
use crate::run::{ExpectStatus, ptcorr};

fn info(bytes: &[u8]) -> Value {
    Sandbox::with_input(bytes).ptcorr("info in --json").exits(0).json()
}

/// For each queue: its CPU, buffers, bytes and gaps.
fn queues(info: &Value) -> Vec<[u64; 4]> {
    let queues = info["queues"].as_array().unwrap().iter();
    queues.map(|queue| ["cpu", "buffers", "bytes", "gaps"].map(|key| queue[key].as_u64().unwrap())).collect()
}

#[test]
fn describes_a_pt_recording() {
    let setup = PtSetup { cpus: 8, cyc: true, exclude_kernel: true, ..PtSetup::default() };
    let layout =
        Layout { big_endian: true, compression: Compression::Type83, attr_size: 112, ..Layout::default() };
    let mut writer = PtWriter::new(layout, &setup);
    writer.trace(7, 0, &[2; 16], 24_000);
    writer.trace(2, 0, &[2; 24], 48_000);
    let bytes = writer.finish();

    let facts = info(&bytes);
    assert_eq!(
        [&facts["form"], &facts["byte_order"], &facts["compressed"]],
        [&json!("file"), &json!("big-endian"), &json!(true)]
    );
    assert_eq!(facts["machine"]["cpuid"], "GenuineIntel,6,158,10");
    assert_eq!(facts["machine"]["intel_model"], json!([6, 158, 10]));
    assert_eq!(facts["events"][0]["attr_version"], 5);
    assert_eq!(facts["events"][0]["sample_fields"], json!(["IP", "TID", "TIME", "CPU", "IDENTIFIER"]));
    assert_eq!(facts["trace"]["tsc_ctc_ratio"], json!([200, 2]));
    assert_eq!(facts["time"], json!({"first_ns": "0x270f", "last_ns": "0x4e1f"}));
    assert_eq!(queues(&facts), [[2, 1, 24, 0], [7, 1, 16, 0]]);

    let report = Sandbox::with_input(&bytes).ptcorr("info in").exits(0).stdout;
    for phrase in [
        "simulated, x86_64, 8 CPUs",
        "attr version 5",
        "no kernel mode",
        "cyc=1",
        "CPU 7       1 buffer, 16 B",
    ] {
        assert_says(&report, phrase);
    }
}

#[test]
fn says_whether_the_trace_holds_guest_time() {
    let guest_time = |bytes: &[u8]| info(bytes)["guest_time"].take();
    let recorded = |offset| recording(Layout::default(), &PtSetup::default(), 10, offset);
    assert_eq!(
        guest_time(&recorded(OFFSET)),
        json!({"verdict": "present", "vms": 1, "host_time_stamps": 20, "guest_time_stamps": 20, "unsolved_stamps": 0,
               "estimated_stamps": 0})
    );
    assert_eq!(guest_time(&recorded(0))["verdict"], "correlated");
    let mut untimed = PtWriter::new(Layout::default(), &PtSetup { tsc: false, ..PtSetup::default() });
    untimed.trace(0, 0, &[&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23]].concat(), 100);
    assert_eq!(guest_time(&untimed.finish())["verdict"], "untimed");
    assert_eq!(guest_time(&coresight_writer(Layout::default(), &[0x10], false).finish()), Value::Null);

    let report = Sandbox::with_input(&trace(0, 10, OFFSET)).ptcorr("info in").exits(0).stdout;
    assert_says(&report, "raw Intel PT stream");
    assert_says(&report, "Guest time  yes, in 10 of 20 timestamps");
    if let Some(path) = outside::shared("data/quipper/perf.data.intel_pt-4.14") {
        assert_eq!(guest_time(&fs::read(path).unwrap())["verdict"], "absent");
    }
}

#[test]
fn padding_is_trimmed_and_losses_are_placed() {
    let mut writer = PtWriter::new(Layout::default(), &PtSetup { cpus: 5, ..PtSetup::default() });
    // The next buffer shows the first one's length, and an AUX record that of the last.
    writer.auxtrace(0, 0, &[2; 13], 100);
    writer.trace(0, 13, &[2; 5], 200);
    // A jump in the offsets.
    writer.trace(1, 0, &[2; 16], 100);
    writer.trace(1, 4096, &[2; 16], 200);
    // A flagged loss between two buffers, and one inside a buffer.
    writer.aux(2, 0, 11, true, 100);
    writer.auxtrace(2, 0, &[2; 11], 100);
    writer.trace(2, 11, &[2; 8], 200);
    writer.aux(3, 0, 11, true, 100);
    writer.aux(3, 11, 13, false, 150);
    writer.auxtrace(3, 0, &[2; 24], 200);
    // Bytes that are not zero are no padding, whatever the offsets say.
    writer.auxtrace(4, 0, &[2; 16], 100);
    writer.auxtrace(4, 13, &[2; 8], 200);
    let facts = info(&writer.finish());
    assert_eq!(queues(&facts), [[0, 2, 18, 0], [1, 2, 32, 1], [2, 2, 19, 1], [3, 2, 24, 1], [4, 2, 24, 1]]);
    assert_eq!(facts["trace_losses"], 2);
}

#[test]
fn a_hardware_id_overrides_the_configured_trace_id() {
    let mut writer = coresight_writer(Layout::default(), &[0x10, 0x12], false);
    let origin = Origin { cpu: 1, id: 101, ..Origin::default() };
    writer.kernel_record(kind::AUX_OUTPUT_HW_ID, 0, writer.fields().u64(3), &origin);
    assert_eq!(
        info(&writer.finish())["trace"]["sources"],
        json!([{"cpu": 0, "kind": "ETMv4", "trace_id": 16}, {"cpu": 1, "kind": "ETMv4", "trace_id": 3}])
    );
}

#[test]
fn names_cannot_control_the_terminal() {
    let name = "a\x1b]0;x\x07\u{9b}\u{202e}\nb";
    let machine = Machine { hostname: name.into(), arch: name.to_owned(), ..Machine::default() };
    let mut writer = Writer::new(Layout::default(), &machine, vec![Event::beside_trace(name, 1, 1, 1)]);
    writer.comm(1, 1, &[name.as_bytes(), b"\xff"].concat(), &Origin::default());
    let sandbox = Sandbox::with_input(&writer.finish());
    for arguments in ["info in", "info in --json", "dump --records in"] {
        let text = sandbox.ptcorr(arguments).exits(0).stdout;
        assert!(text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)), "{text:?}");
        assert_says(&text, "u{1b}]0;x");
    }
}

#[test]
fn records_are_listed_with_named_arm64_registers() {
    let mut event = Event {
        sample_regs_user: 1 << 30,
        sample_regs_intr: 1 | 3 << 31,
        ..Event::beside_trace("cycles", 0, 1, 1)
    };
    event.sample_type |= sample::PERIOD | sample::CALLCHAIN | sample::REGS_USER | sample::REGS_INTR;
    let machine = Machine { arch: "aarch64".to_owned(), ..Machine::default() };
    let mut writer = Writer::new(Layout { pipe: true, ..Layout::default() }, &machine, vec![event]);
    let origin = Origin { id: 1, pid: 20, tid: 21, time: 1_500_000_000, cpu: 3, ..Origin::default() };
    writer.comm(20, 21, b"worker", &origin);
    writer.sample(
        &origin,
        0xabc,
        0,
        &writer.fields().words(&[4000, 2, 0xc1, 0xc2, 2, 0x30, 2, 0xa, 0xb, 0xc]),
    );
    let listing = Sandbox::with_input(&writer.finish()).ptcorr("dump --records in").exits(0).stdout;
    let listing = listing.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(&listing, "3 1.500000000 20/21 COMM task=20/21 worker");
    assert_says(
        &listing,
        "3 1.500000000 20/21 SAMPLE event=0 ip=0xabc id=1 period=4000 callchain: 0xc1 0xc2 \
         regs_user: ABI:2 lr:0x30 regs_intr: ABI:2 x0:0xa sp:0xb pc:0xc",
    );
}

#[test]
fn every_public_recording_is_understood() {
    let Some(data) = outside::shared("data") else { return };
    let files = fs::read_dir(data).unwrap().flat_map(|it| fs::read_dir(it.unwrap().path())).flatten();
    let mut count = 0;
    for path in files
        .map(|it| it.unwrap().path())
        .filter(|it| fs::read(it).is_ok_and(|it| it.starts_with(b"PERFILE2")))
    {
        let facts = ptcorr().args(["info", "--json"]).arg(&path).exits(0).json();
        assert_ne!(facts["events"], json!([]), "{path:?}");
        let listing = ptcorr().args(["dump", "--records"]).arg(&path).exits(0).stdout;
        assert!(!listing.contains("too short") && !listing.contains("unknown event"), "{path:?}");
        count += 1;
    }
    assert!(count >= 22, "only {count} recordings");
}
