use std::fs;

use ptcorr_core::coresight::BARRIER;
use ptcorr_core::packet::PSB;
use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{AuxBuffer, Layout, Origin, Writer, coresight_writer};
use ptcorr_tests::sink_model::{Rng, bursts, bytes_of, format, noise, through_port};

use super::Job;
use crate::run::ExpectStatus;

const TRUNCATED: u64 = 1;
const OVERWRITE: u64 = 2;
const COLLISION: u64 = 8;
const RAW: u64 = 0x100;

fn frames_of(id: u8, bytes: &[u8]) -> Vec<u8> {
    format(&bytes.iter().map(|&byte| (id, byte)).collect::<Vec<_>>())
}

fn announce(writer: &mut Writer, cpu: u32, offset: usize, len: usize, flags: u64, time: u64) {
    let origin = Origin { id: 100 + u64::from(cpu), cpu, time, ..Origin::default() };
    writer.aux(offset as u64, len as u64, flags, &origin);
}

/// An AUX_OUTPUT_HW_ID record, as from Linux 6.12.
fn assign(writer: &mut Writer, cpu: u32, sink: u64, id: u64) {
    let (origin, body) = (Origin { id: 100 + u64::from(cpu), cpu, ..Origin::default() }, writer.fields());
    writer.kernel_record(21, 0, body.words(&[1 << 56 | sink << 8 | id]), &origin);
}

/// Like ETM trace: an A-sync, and then packets of all kinds.
fn unframed(rng: &mut Rng, len: usize) -> Vec<u8> {
    [&[0; 11][..], &[0x80], &noise(rng, len - 12)].concat()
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
    let trailer = |block: usize| [0, 0, 0, 0, 0x7e, (block << 4) as u8, 0xfe - block as u8, 0x0f];
    let dstream: Vec<_> = port
        .chunks(504)
        .enumerate()
        .flat_map(|(n, it)| [it, &trailer(n)[..it.len() / 504 * 8]].concat())
        .collect();
    let (memory, from_port) = (&["--coresight"][..], &["--coresight", "--port"][..]);
    for (dump, flags) in
        [(&frames, memory), (&port, from_port), (&port, memory), (&dstream, from_port), (&dstream, memory)]
    {
        let out = Job::new(dump).extract(flags);
        assert_eq!(out.names(), ["id-0x01.bin", "id-0x10.bin"]);
        assert_eq!(out.stretches("id-0x01.bin"), [bytes_of(&sent, 0x01)]);
        assert_eq!(out.stretches("id-0x10.bin"), [bytes_of(&sent, 0x10)]);
    }
    assert!(Job::new(&port).command(&["--coresight"]).exits(0).stdout.contains("add --port"));
}

#[test]
fn bytes_that_are_no_frames_give_no_source() {
    let mut rng = Rng::with_seed(2);
    let text = fs::read(outside::project_root().join("LICENSE-APACHE")).unwrap();
    let atoms = [&[0; 11][..], &[0x80], &[0xf7; 49], &[0x9d, 1, 2]].concat();
    let mut dumps = vec![text, atoms];
    for len in [64, 256, 1000, 4096, 100_000] {
        dumps.extend([unframed(&mut rng, len), noise(&mut rng, 4 * len), noise(&mut rng, len)]);
    }
    // A few byte values again and again, as in most trace and code, name no reserved ID.
    let mut skewed =
        || if rng.u8(..16) == 0 { rng.u8(..0xe0) } else { [0x2d, 0x40, 0xfe, 0x06][rng.usize(..4)] };
    dumps.extend([1024, 4096].map(|len| (0..len).map(|_| skewed()).collect()));
    for dump in dumps {
        Job::new(&dump).fails(&["--coresight"], "not the formatter's frames");
    }
}

#[test]
fn a_file_of_another_kind_is_named_and_not_read_as_frames() {
    let mut rng = Rng::with_seed(2);
    for (head, words) in [(&b"\x1f\x8b\x08"[..], "compressed with gzip"), (&PSB, "raw Intel PT")] {
        Job::new(&[head, &noise(&mut rng, 150)].concat()).fails(&["--coresight"], words);
    }
}

#[test]
fn memory_that_the_sink_never_wrote_gives_no_source() {
    let mut rng = Rng::with_seed(3);
    for stale in [500, 3000, 50_000] {
        let sent = bursts(&mut rng, &[0x10, 0x11], 2000);
        let out = Job::new(&[format(&sent), noise(&mut rng, stale)].concat()).extract(&["--coresight"]);
        assert_eq!(out.names(), ["id-0x10.bin", "id-0x11.bin"]);
        for (name, id) in [("id-0x10.bin", 0x10), ("id-0x11.bin", 0x11)] {
            let true_bytes = bytes_of(&sent, id);
            assert!(
                out.files[name].starts_with(&true_bytes) && out.files[name].len() < true_bytes.len() + 16
            );
        }
    }
}

#[test]
fn real_dumps_give_the_sources_that_their_boards_have() {
    let Some(folder) = outside::shared("data/opencsd") else { return };
    for (dump, ids) in [
        ("TC2/cstrace.bin", &[0x10, 0x11, 0x12, 0x13][..]),
        ("juno_r1_1/cstrace.bin", &[0x10, 0x11, 0x12, 0x13, 0x15]),
        ("juno_r1_1/cstraceitm.bin", &[0x20]),
    ] {
        let out = Job::new(&fs::read(folder.join(dump)).unwrap()).extract(&["--coresight"]);
        assert_eq!(out.names(), ids.iter().map(|id| format!("id-{id:#x}.bin")).collect::<Vec<_>>());
        for source in out.files.values() {
            Job::new(source).fails(&["--coresight"], "no frames");
        }
    }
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
fn a_trace_id_counts_within_its_sink() {
    // CPU 3 never traced, so its ID in the header is not in use.
    let mut writer = coresight_writer(Layout::default(), &[0x10, 0x12, 0x14, 2], false);
    for (cpu, sink, id) in [(0, 0xa, 1), (1, 0xa, 2), (2, 0xb, 1)] {
        assign(&mut writer, cpu, sink, id);
    }
    let drains = [
        (0, frames_of(1, b"1st")),
        (2, [frames_of(1, b"other"), frames_of(2, b"no CPU's")].concat()),
        (1, [frames_of(1, b"2nd"), BARRIER.to_vec(), frames_of(2, b"second CPU")].concat()),
        (0, frames_of(1, b"3rd")),
    ];
    for (time, (cpu, frames)) in (1..).zip(drains) {
        let offset = if time == 4 { 16 } else { 0 };
        announce(&mut writer, cpu, offset, frames.len(), 0, time);
        save(&mut writer, cpu, offset, &frames);
    }
    let out = Job::new(&writer.finish()).extract(&[]);
    assert_eq!(out.names(), ["cpu0-id-0x01.bin", "cpu2-id-0x01.bin", "cpu2-id-0x02.bin", "id-0x02.bin"]);
    assert_eq!(out.stretches("cpu0-id-0x01.bin"), [&b"1st2nd"[..], b"3rd"]);
    assert_eq!(out.stretches("cpu2-id-0x01.bin"), [b"other"]);
    let cpus: Vec<_> =
        out.report["files"].as_array().unwrap().iter().map(|file| file["cpu"].as_u64()).collect();
    assert_eq!(cpus, [Some(0), Some(2), None, Some(1)]);
}

#[test]
fn a_wrap_of_a_trbe_is_a_gap() {
    let trace = unframed(&mut Rng::with_seed(4), 128);
    for (snapshot, mode, ahead) in [(false, 0, 0), (true, OVERWRITE, 64)] {
        let mut writer = coresight_writer(Layout::default(), &[0x10], snapshot);
        announce(&mut writer, 0, ahead, 64, RAW | mode | COLLISION, 10);
        announce(&mut writer, 0, ahead + 64, 64, RAW | mode, 20);
        save(&mut writer, 0, 0, &trace);
        let out = Job::new(&writer.finish()).extract(&[]);
        assert_eq!(out.stretches("cpu0.bin"), [&trace[..64], &trace[64..]]);
        assert!(out.report["notes"][0].as_str().unwrap().contains("wrapped 1 time"));
    }
}

#[test]
fn the_format_of_trace_is_never_guessed_wrong() {
    let trace = unframed(&mut Rng::with_seed(5), 4096);
    let recording = |flags: Option<u64>| {
        let mut writer = coresight_writer(Layout::default(), &[0x10], false);
        flags.into_iter().for_each(|flags| announce(&mut writer, 0, 0, trace.len(), flags, 10));
        save(&mut writer, 0, 0, &trace);
        Job::new(&writer.finish())
    };
    assert_eq!(recording(None).extract(&[]).stretches("cpu0.bin"), [&trace]);
    recording(Some(0x200)).fails(&[], "trace format 0x200");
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
    fs::copy(job.out().join("id-0x10.bin"), job.out().join("id-0x11.bin")).unwrap();
    assert_eq!(job.extract(&["--coresight", "--overwrite"]).names(), ["id-0x10.bin"]);
    for own in [
        "cpu0.pt",
        "cpuinfo.bin",
        "cpu0-before-fix.pt",
        "cpu0-2024.pt",
        "cpu01.pt",
        "id-0x10-old.bin",
        "cpu1.pt/notes",
    ] {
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
