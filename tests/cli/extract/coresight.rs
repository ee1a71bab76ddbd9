use std::fs;

use ptcorr_core::coresight::BARRIER;
use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{AuxBuffer, Layout, Origin, Writer, coresight_writer};
use ptcorr_tests::sink_model::{Rng, bursts, bytes_of, format, through_port};

use super::Job;
use crate::run::ExpectStatus;

const TRUNCATED: u64 = 1;
const RAW: u64 = 0x100;

fn frames_of(id: u8, bytes: &[u8]) -> Vec<u8> {
    format(&bytes.iter().map(|&byte| (id, byte)).collect::<Vec<_>>())
}

fn announce(writer: &mut Writer, cpu: u32, offset: usize, len: usize, flags: u64, time: u64) {
    let origin = Origin { id: 100 + u64::from(cpu), cpu, time, ..Origin::default() };
    writer.aux(offset as u64, len as u64, flags, &origin);
}

fn save(writer: &mut Writer, cpu: u32, offset: usize, bytes: &[u8]) {
    writer.auxtrace(
        &AuxBuffer { offset: offset as u64, queue: cpu, cpu: Some(cpu), ..AuxBuffer::default() },
        bytes,
    );
}

#[test]
fn a_dump_gives_each_source_all_its_bytes() {
    let mut rng = Rng::with_seed(1);
    let sent = bursts(&mut rng, &[0x01, 0x10, 0x7d], 3000);
    let frames = format(&sent);
    let port = through_port(&mut rng, &frames);
    for (dump, flags) in [(&frames, &["--coresight"][..]), (&port, &["--coresight", "--port"])] {
        let out = Job::new(dump).extract(flags);
        assert_eq!(out.names(), ["id-0x01.bin", "id-0x10.bin"]);
        assert_eq!(out.stretches("id-0x01.bin"), [bytes_of(&sent, 0x01)]);
        assert_eq!(out.stretches("id-0x10.bin"), [bytes_of(&sent, 0x10)]);
    }
    assert!(Job::new(&port).command(&["--coresight"]).exits(0).stdout.contains("add --port"));
}

#[test]
fn the_report_gives_gaps_sync_points_and_what_was_left_out() {
    let synced = [&b"xy"[..], &[0; 11], &[0x80]].concat();
    let dump =
        [&frames_of(0x10, b"before")[..], &BARRIER, &[2; 16], &frames_of(0x10, &synced), &[2; 5]].concat();
    assert_eq!(
        Job::new(&dump).command(&["--coresight"]).exits(0).stdout,
        "Wrote 1 file of CoreSight trace to out\n  id-0x10.bin  20 bytes, first sync at 0x8, 1 gap at 0x6\n\
         Left out 20 bytes before a first trace ID or in a cut frame\n"
    );
}

#[test]
fn a_source_is_put_together_from_the_rings_of_a_shared_sink() {
    let mut writer = coresight_writer(Layout::default(), &[0x10, 0x12], false);
    let [first, second, third, fourth] = [b"1st", b"2nd", b"3rd", b"4th"].map(|text| frames_of(0x10, text));
    announce(&mut writer, 1, 0, 16, 0, 10);
    announce(&mut writer, 0, 0, 16, 0, 20);
    announce(&mut writer, 1, 16, 16, TRUNCATED, 30);
    announce(&mut writer, 1, 32, 16, 0, 40);
    save(&mut writer, 0, 0, &second);
    save(&mut writer, 1, 0, &[first, third, fourth].concat());
    let out = Job::new(&writer.finish()).extract(&[]);
    assert_eq!(out.stretches("id-0x10.bin"), [&b"1st2nd3rd"[..], b"4th"]);
    assert_eq!(out.report["files"][0]["cpu"], 0);
}

#[test]
fn cpus_that_share_a_trace_id_are_kept_apart() {
    let mut writer = coresight_writer(Layout::default(), &[0x10, 0x10], false);
    save(&mut writer, 0, 0, &frames_of(0x10, b"zero"));
    save(&mut writer, 1, 0, &frames_of(0x10, b"one"));
    let out = Job::new(&writer.finish()).extract(&[]);
    assert_eq!(out.stretches("cpu0-id-0x10.bin"), [b"zero"]);
    assert_eq!(out.stretches("cpu1-id-0x10.bin"), [b"one"]);
}

#[test]
fn snapshots_are_stitched_by_their_offsets() {
    // Every frame is the same, so only the offsets can tell a repeat from new trace.
    let frames = frames_of(0x10, b"fourteen bytes").repeat(30);
    let mut writer = coresight_writer(Layout::default(), &[0x10], true);
    for window in [0..64, 32..128, 32..128, 128..160, 328..400] {
        save(&mut writer, 0, window.start, &frames[window]);
    }
    let out = Job::new(&writer.finish()).extract(&[]);
    assert_eq!(out.stretches("id-0x10.bin"), [10, 4].map(|count| b"fourteen bytes".repeat(count)));
    assert_eq!(out.report["repeated_bytes"], 32 + 96);
}

#[test]
fn unframed_trace_is_copied_without_its_padding() {
    let mut writer = coresight_writer(Layout::default(), &[0x10], false);
    announce(&mut writer, 0, 0, 5, RAW, 10);
    save(&mut writer, 0, 0, b"trbe\0");
    assert_eq!(Job::new(&writer.finish()).extract(&[]).stretches("cpu0.bin"), [b"trbe\0"]);
}

#[test]
fn input_with_nothing_to_extract_says_why() {
    let empty = |snapshot| coresight_writer(Layout::default(), &[0x10], snapshot);
    Job::new(&empty(false).finish()).fails(&[], "nothing was traced");
    Job::new(&empty(true).finish()).fails(&[], "no snapshot was taken");
    Job::new(&empty(false).finish()).fails(&["--coresight"], "leave out --coresight");
    let mut unsaved = empty(false);
    announce(&mut unsaved, 0, 0, 48, 0, 10);
    Job::new(&unsaved.finish()).fails(&[], "announce 48 bytes");
    let dump = Job::new(&frames_of(0x10, b"trace"));
    dump.fails(&[], "add --coresight");
    dump.fails(&["--coresight", "--port"], "leave out --port");
    Job::new(&[0; 64]).fails(&["--coresight"], "no frames with bytes of a source");
}

#[test]
fn overwrite_replaces_only_an_earlier_extraction() {
    let job = Job::new(&frames_of(0x10, b"trace"));
    job.extract(&["--coresight"]);
    job.command(&["--coresight"]).exits(1);
    fs::write(job.out().join("id-0x11.bin"), "stale").unwrap();
    assert_eq!(job.extract(&["--coresight", "--overwrite"]).names(), ["id-0x10.bin"]);
    for own in
        ["cpuinfo.bin", "cpu0-before-fix.pt", "cpu0-2024.pt", "cpu01.pt", "id-0x10-old.bin", "cpu1.pt/notes"]
    {
        let path = job.out().join(own);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "precious").unwrap();
        job.command(&["--coresight", "--overwrite"]).exits(1);
        fs::remove_file(path).unwrap();
    }
}

#[test]
fn simpleperf_recordings_extract_or_say_why_not() {
    let Some(folder) = outside::shared("data/aosp-simpleperf") else { return };
    let job = |name: &str| Job::new(&fs::read(folder.join(name)).unwrap());
    for name in [
        "perf_etm.data",
        "perf_for_small_binary.data",
        "perf_kernel.data",
        "perf_with_unformatted_trace.data",
    ] {
        let out = job(name).extract(&[]);
        for file in out.report["files"].as_array().unwrap() {
            assert!(file["cpu"].is_u64() && file["stretches"][0]["sync"].is_string(), "{name}: {file}");
        }
    }
    job("perf_with_missing_aux_data.data").fails(&[], "the recorder did not save them");
}
