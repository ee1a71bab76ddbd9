//! Padding, losses and the placing of snapshots.

use ptcorr_core::recording::{NoTrace, Place};
use ptcorr_hosted::room::Arena;
use ptcorr_tests::perf_writer::{Layout, Origin, PtSetup, PtWriter};

use super::open;

const PARTIAL: u64 = 4;

/// Bytes in which no stretch occurs twice, and none is zero.
fn stream(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.u8(1..)).collect()
}

/// The one queue's runs without a gap. Each part must lie where it says.
fn runs(file: &[u8]) -> Vec<Vec<u8>> {
    let arena = Arena::default();
    let recording = open(file, &arena);
    let [queue] = recording.queues else { panic!("{} queues", recording.queues.len()) };
    let mut runs = vec![Vec::new()];
    for part in recording.parts_of(queue) {
        let Place::File { file: 0, offset } = part.place else { panic!("{:?}", part.place) };
        assert!(file[offset as usize..].starts_with(part.bytes));
        if part.gap_before {
            runs.push(Vec::new());
        }
        runs.last_mut().unwrap().extend(part.bytes);
    }
    runs
}

fn normal_mode() -> PtWriter {
    PtWriter::new(Layout::default(), &PtSetup::default())
}

#[test]
fn padding_goes_but_zeros_of_the_trace_stay() {
    let trace = [&stream(10)[..], &[0; 3], &stream(4), &[0; 2]].concat();
    let mut writer = normal_mode();
    writer.trace(0, 0, &trace[..13], 1000);
    writer.trace(0, 13, &trace[13..], 2000);
    assert_eq!(runs(&writer.finish()), [trace]);
}

#[test]
fn a_loss_splits_a_buffer_and_a_jump_in_offsets_is_a_gap() {
    let (trace, mut writer) = (stream(300), normal_mode());
    writer.aux(0, 0, 41, true, 900);
    writer.aux(0, 41, 59, false, 950);
    writer.auxtrace(0, 0, &trace[..100], 1000);
    writer.aux(0, 100, 4, true, 1500);
    writer.auxtrace(0, 100, &trace[100..104], 1600);
    writer.trace(0, 200, &trace[200..], 2000);
    assert_eq!(runs(&writer.finish()), [&trace[..41], &trace[41..104], &trace[200..]]);
}

fn snapshots(trace: &[u8], windows: &[(usize, usize)]) -> Vec<Vec<u8>> {
    let mut writer = PtWriter::new(Layout::default(), &PtSetup { snapshot: true, ..PtSetup::default() });
    for (&(start, end), tsc) in windows.iter().zip(1000..) {
        writer.trace(0, 0, &trace[start..end], tsc);
    }
    runs(&writer.finish())
}

#[test]
fn each_byte_of_overlapping_snapshots_comes_once() {
    let trace = stream(2000);
    let found = snapshots(&trace, &[(0, 403), (200, 800), (1000, 1401), (1104, 1600)]);
    assert_eq!(found, [&trace[..800], &trace[1000..1600]]);
}

#[test]
fn a_snapshot_that_reaches_further_back_takes_the_place_of_those_that_it_holds() {
    let trace = stream(2000);
    assert_eq!(snapshots(&trace, &[(600, 800), (1000, 1200), (400, 1600)]), [&trace[400..1600]]);
    assert_eq!(snapshots(&trace, &[(0, 600), (1000, 1200), (400, 1600)]), [&trace[..1600]]);
    assert_eq!(snapshots(&trace, &[(0, 200), (1000, 1200), (400, 1600)]), [&trace[..200], &trace[400..1600]]);
}

#[test]
fn the_aux_records_say_why_there_is_no_trace() {
    for (size, flags, reason) in
        [(0, 0, NoTrace::NothingTraced), (0, PARTIAL, NoTrace::OffInVmx), (64, 0, NoTrace::NotSaved)]
    {
        let mut writer = normal_mode();
        writer.writer.aux(0, size, flags, &Origin::default());
        assert_eq!(open(&writer.finish(), &Arena::default()).check_intel_pt(), Err(reason));
    }
}
