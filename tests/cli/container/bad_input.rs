//! What is no usable recording exits 1 with the cause, and nothing is written.

use ptcorr_tests::perf_writer::{Compression, Layout, PtSetup, PtWriter, coresight_writer, kind};

use super::{Sandbox, assert_says};
use crate::run::ExpectStatus;

/// A recording of 16 bytes of padding, and where they lie.
fn tiny(layout: Layout, setup: &PtSetup) -> (Vec<u8>, Option<usize>) {
    let mut writer = PtWriter::new(layout, setup);
    let offset = writer.trace(0, 0, &[0; 16], 1000);
    writer.trace(0, 16, &[0; 16], 2000);
    (writer.finish(), offset)
}

#[track_caller]
fn assert_refused(bytes: &[u8], phrase: &str) {
    let sandbox = Sandbox::with_input(bytes);
    for arguments in ["correlate in -o out", "correlate in --in-place"] {
        assert_says(&sandbox.ptcorr(arguments).exits(1).stderr, phrase);
        assert_eq!(sandbox.names(), "in");
        sandbox.assert_holds("in", bytes);
    }
}

#[test]
fn recordings_without_timed_pt_trace_are_refused() {
    let (layout, setup) = (Layout::default(), PtSetup::default());
    assert_refused(b"", "in is empty");
    assert_refused(b"PERFFILE and more", "obsolete");
    assert_refused(&tiny(layout, &PtSetup { tsc: false, ..setup.clone() }).0, "recorded with tsc=0");
    assert_refused(&PtWriter::new(layout, &setup).finish(), "holds no Intel PT data");
    assert_refused(&coresight_writer(layout, &[0x10], false).finish(), "CoreSight");
    assert_refused(b"some text\n", "not a trace");
}

#[test]
fn damage_is_placed() {
    let (sound, offset) = tiny(Layout::default(), &PtSetup::default());
    let record = offset.unwrap() - 48;
    assert_refused(&sound[..50], "a header that is cut short at offset 0x32");
    for (field, new, phrase) in [
        (6, &[0, 0][..], "a record of impossible type or size"),
        (6, &[0xf8, 0xff], "a record that runs past the end of the data"),
        (8, &[0xff; 8], "an oversized payload"),
    ] {
        let mut bytes = sound.clone();
        bytes[record + field..][..new.len()].copy_from_slice(new);
        assert_refused(&bytes, &format!("{phrase} at offset {record:#x}"));
    }
}

#[test]
fn what_cannot_be_opened_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("folder/notes", b"text");
    for (input, phrase) in
        [("absent", "cannot read absent"), ("folder", "without the file `data`"), ("/dev/zero", "a device")]
    {
        assert_says(&sandbox.ptcorr(&format!("correlate {input} -o out")).exits(1).stderr, phrase);
    }
    assert_says(&sandbox.shell(": | $PTCORR info -").exits(1).stderr, "standard input is empty");
    assert_says(&sandbox.shell(": | $PTCORR correlate - --in-place").exits(1).stderr, "it is a stream");
    assert_eq!(sandbox.names(), "folder");
}

#[test]
fn compressed_records_are_held_to_their_limits() {
    let layout = Layout { compression: Compression::Type81, compress_everything: true, ..Layout::default() };
    let mut bomb = PtWriter::new(layout, &PtSetup::default());
    let zeros = vec![0; 15 << 20];
    for _ in 0..24 {
        let body = bomb.writer.fields().u32(zeros.len() as u32).u32(0);
        bomb.writer.record_with_payload(kind::HEADER_TRACING_DATA, 0, body, &zeros);
    }
    assert_says(
        &Sandbox::with_input(&bomb.finish()).ptcorr("info in").exits(1).stderr,
        "expands over 1024 times",
    );

    let mut garbage = PtWriter::new(Layout::default(), &PtSetup::default());
    garbage.writer.record(kind::COMPRESSED, 0, garbage.writer.fields().raw(b"this is not zstd"));
    assert_refused(&garbage.finish(), "cannot expand the record at offset");
}
