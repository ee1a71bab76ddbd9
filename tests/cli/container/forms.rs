//! Each form of recording comes out of `correlate` as if it had been recorded in host time.

use std::fs;

use ptcorr_tests::perf_writer::{Compression, Layout, PtSetup, PtWriter};

use super::trace::{GUEST_TSC_AT, OFFSET, PERIOD, recording, start, trace, tsc_after};
use super::{Sandbox, assert_says};
use crate::run::ExpectStatus;

/// Checks `-o`, `--in-place` and `undo` on what `record` makes with a guest's offset. Returns the report.
#[track_caller]
fn assert_corrected(record: impl Fn(u64) -> Vec<u8>) -> String {
    let (original, corrected) = (record(OFFSET), record(0));
    assert!(original != corrected);
    let sandbox = Sandbox::with_input(&original);
    let report = sandbox.ptcorr("correlate in -o out").exits(0).stdout;
    sandbox.assert_holds("out", &corrected);
    sandbox.assert_holds("in", &original);
    sandbox.ptcorr("correlate in --in-place").exits(0);
    sandbox.assert_holds("in", &corrected);
    sandbox.ptcorr("undo in").exits(0);
    sandbox.assert_holds("in", &original);
    assert_eq!(sandbox.names(), "in out");
    report
}

#[test]
fn any_mix_of_container_forms() {
    for mix in 0..48 {
        let [big_endian, narrow, pipe, per_thread] = [1, 2, 4, 8].map(|bit| mix & bit != 0);
        let compression = [Compression::None, Compression::Type81, Compression::Type83][mix / 16];
        let attr_size = [0, 72, 112, 144, 256][mix % 5];
        let layout = Layout { big_endian, narrow, pipe, compression, attr_size, ..Layout::default() };
        let time_zero = [0, 1 << 36, (-1i64 << 36).cast_unsigned()][mix % 3];
        let setup = PtSetup { per_thread, time_zero, ..PtSetup::default() };
        println!("{layout:?} {setup:?}");
        assert_corrected(|offset| recording(layout, &setup, 45, offset));
    }
}

#[test]
fn standard_input_and_other_streams() {
    let layout = Layout { pipe: true, ..Layout::default() };
    let sandbox = Sandbox::with_input(&recording(layout, &PtSetup::default(), 100, OFFSET));
    for script in
        ["cat in | $PTCORR correlate -", "<in $PTCORR correlate -", "cat in | $PTCORR correlate /dev/stdin"]
    {
        sandbox.shell(&format!("rm -f out; export TMPDIR=.; {script} -o out")).exits(0);
        sandbox.assert_holds("out", &recording(layout, &PtSetup::default(), 100, 0));
        assert_eq!(sandbox.names(), "in out");
    }
}

/// The files of a folder as `--threads --kcore` lays it out.
pub(super) fn folder(offset: u64) -> Vec<(&'static str, Vec<u8>)> {
    let layout = Layout { folder_version: Some(1), compression: Compression::Type81, ..Layout::default() };
    let with_trace = |mut writer: PtWriter, cpu| {
        writer.trace(cpu, 0, &trace(cpu, 20, offset), tsc_after(20 * PERIOD));
        writer.finish()
    };
    let bare = || PtWriter::bare(layout, &PtSetup { cpus: 3, ..PtSetup::default() });
    vec![
        ("data", with_trace(start(layout, &PtSetup::default(), &[0, 1, 2]), 0)),
        ("data.0", with_trace(bare(), 1)),
        ("data.1", Vec::new()),
        ("data.10", with_trace(bare(), 2)),
        ("kcore_dir/kallsyms", b"ffffffff81000000 T _text\n".to_vec()),
    ]
}

impl Sandbox {
    pub(super) fn with_folder() -> Self {
        let sandbox = Self::new();
        folder(OFFSET).iter().for_each(|(name, bytes)| sandbox.write(&format!("in/{name}"), bytes));
        sandbox
    }

    #[track_caller]
    pub(super) fn assert_holds_folder(&self, root: &str, offset: u64) {
        folder(offset).iter().for_each(|(name, bytes)| self.assert_holds(&format!("{root}/{name}"), bytes));
        assert_eq!(fs::read_dir(self.path(root)).unwrap().count(), folder(offset).len());
    }
}

#[test]
fn a_folder_is_reproduced_or_changed_as_a_whole() {
    let sandbox = Sandbox::with_folder();
    sandbox.ptcorr("correlate in/ -o out").exits(0);
    sandbox.assert_holds_folder("out", 0);
    assert_says(&sandbox.ptcorr("correlate in/data --in-place").exits(1).stderr, "name its folder");
    sandbox.ptcorr("correlate in/ --in-place").exits(0);
    sandbox.assert_holds_folder("in", 0);
    assert_eq!(sandbox.names(), "in in.ptcorr-undo out");
    sandbox.ptcorr("undo in").exits(0);
    sandbox.assert_holds_folder("in", OFFSET);
}

fn sampled(layout: Layout, per_thread: bool, offset: u64) -> Vec<u8> {
    let mut writer = start(layout, &PtSetup { aux_sample: true, per_thread, ..PtSetup::default() }, &[0, 2]);
    // The second sample repeats the end of the first; the third follows a gap.
    for periods in [0..8, 5..13, 20..28] {
        for cpu in [0, 2] {
            let range = periods.start * PERIOD..periods.end * PERIOD;
            writer.aux_sample(cpu, &trace(cpu, 28, offset)[range.clone()], tsc_after(range.end));
        }
    }
    writer.finish()
}

#[test]
fn trace_in_samples() {
    assert_corrected(|offset| sampled(Layout::default(), false, offset));
    assert_corrected(|offset| {
        sampled(Layout { big_endian: true, pipe: true, ..Layout::default() }, true, offset)
    });
}

#[test]
fn trace_in_compressed_records_is_read_but_not_rewritten() {
    let layout = Layout { compression: Compression::Type81, ..Layout::default() };
    let everything = Layout { compress_everything: true, ..layout };
    for (compressed, plain) in [
        (sampled(layout, false, OFFSET), sampled(Layout::default(), false, OFFSET)),
        (
            recording(everything, &PtSetup::default(), 400, OFFSET),
            recording(layout, &PtSetup::default(), 400, OFFSET),
        ),
    ] {
        let sandbox = Sandbox::with_input(&compressed);
        assert_says(&sandbox.ptcorr("correlate in").exits(0).stdout, &format!("{OFFSET:x}"));
        for arguments in ["correlate in -o out", "correlate in --in-place"] {
            assert_says(&sandbox.ptcorr(arguments).exits(1).stderr, "inside compressed records");
        }
        assert_eq!(sandbox.names(), "in");
        sandbox.write("plain", &plain);
        sandbox.shell("$PTCORR extract in -o a && $PTCORR extract plain -o b && diff -r a b").exits(0);
    }
}

#[test]
fn no_packet_is_joined_across_lost_trace() {
    for is_flagged in [false, true] {
        assert_corrected(|offset| {
            let mut writer = start(Layout::default(), &PtSetup::default(), &[0]);
            // The first buffer ends with the first byte of a TSC packet, which the next must not complete.
            let (trace, end, resumed) = (trace(0, 30, offset), 10 * PERIOD + GUEST_TSC_AT + 1, 20 * PERIOD);
            writer.aux(0, 0, end as u64, is_flagged, tsc_after(end));
            writer.auxtrace(0, 0, &trace[..end], tsc_after(end));
            let aux_offset = if is_flagged { end } else { resumed };
            writer.trace(0, aux_offset as u64, &trace[resumed..], tsc_after(trace.len()));
            writer.finish()
        });
    }
}

#[test]
fn a_killed_recorder() {
    let layout = Layout { unfinished: true, ..Layout::default() };
    for zeros in [0, 5000] {
        let record = |offset| [recording(layout, &PtSetup::default(), 45, offset), vec![0; zeros]].concat();
        let sandbox = Sandbox::with_input(&record(OFFSET));
        assert_says(&sandbox.ptcorr("correlate in -o out").exits(0).stdout, "the recorder did not finish");
        sandbox.assert_holds("out", &record(0));
        // It looks the same as one that is still being written.
        assert_says(&sandbox.ptcorr("correlate in --in-place").exits(1).stderr, "write a copy with -o");
        sandbox.assert_holds("in", &record(OFFSET));
    }
}

#[test]
fn a_cut_file_is_corrected_up_to_its_last_whole_packet() {
    for pipe in [false, true] {
        let cut_after = |length: usize, offset| {
            let mut writer = start(Layout { pipe, ..Layout::default() }, &PtSetup::default(), &[0]);
            let at = writer.trace(0, 0, &trace(0, 20, offset), tsc_after(20 * PERIOD)).unwrap();
            writer.finish()[..at + length].to_vec()
        };
        let report = assert_corrected(|offset| cut_after(10 * PERIOD + GUEST_TSC_AT + 100, offset));
        assert_says(&report, "lacks 9398 bytes");
        // Part of a TSC packet stays as it is.
        let (whole, length) = (10 * PERIOD + GUEST_TSC_AT, 10 * PERIOD + GUEST_TSC_AT + 5);
        let stump = cut_after(length, OFFSET).split_off(cut_after(whole, OFFSET).len());
        assert_corrected(|offset| [cut_after(whole, offset), stump.clone()].concat());
    }
}
