use std::fs;
use std::ops::Range;

use ptcorr_core::packet::PSB;
use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};
use ptcorr_tests::sink_model::Rng;

use super::{Job, libipt};

const PERIOD: usize = 200;
const RING: usize = 1000;

/// Trace with no timing: a PSB+ every `PERIOD` bytes, then TIPs of three bytes to random places.
fn untimed(periods: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(1);
    let mut bytes = Vec::new();
    for _ in 0..periods {
        bytes.extend(PSB);
        bytes.extend([0x02, 0x23, 0, 0]);
        bytes.extend((0..60).flat_map(|_| [0x2d, rng.u8(4..), rng.u8(4..)]));
    }
    bytes
}

fn untimed_writer(setup: PtSetup) -> PtWriter {
    PtWriter::new(Layout::default(), &PtSetup { tsc: false, mtc: false, ..setup })
}

/// Snapshots as perf saves them, with offsets that are only places in the ring.
fn snapshots(trace: &[u8], windows: &[Range<usize>]) -> Job {
    let mut writer = untimed_writer(PtSetup { snapshot: true, ..PtSetup::default() });
    for (tsc, window) in (1..).zip(windows) {
        writer.trace(0, (window.start % RING) as u64, &trace[window.clone()], tsc);
    }
    Job::new(&writer.finish())
}

#[test]
fn snapshots_lose_their_repeats_and_gaps_start_at_a_psb() {
    let trace = untimed(30);
    let job = snapshots(
        &trace,
        &[0..301, 301..702, 200..1200, 923..1923, 923..1923, 1400..2400, 4050..5050, 4600..5600],
    );
    let out = job.extract(&[]);
    assert_eq!(out.stretches("cpu0.pt"), [&trace[..2400], &trace[4200..5600]]);
    assert_eq!(out.report["undecodable_bytes"], 150);
    assert!(libipt::tscs(&job.out().join("cpu0.pt")).is_none_or(|tscs| tscs.is_empty()));
}

#[test]
fn any_chain_of_overlapping_snapshots_gives_the_stream_back() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..20 {
        // The zeros at the snapshots' ends look like perf's padding.
        let (mut trace, mut windows) = (untimed(1), vec![0..PERIOD; 2]);
        for _ in 0..12 {
            for _ in 0..[0, 1, 100][rng.usize(..3)] {
                trace.extend([0x2d, rng.u8(4..), rng.u8(4..)]);
            }
            trace.extend(vec![0; rng.usize(..6)]);
            windows.push(trace.len().saturating_sub(rng.usize(500..RING))..trace.len());
            trace.extend([0x2d, rng.u8(4..), 0]);
        }
        let out = snapshots(&trace, &windows).extract(&[]);
        let [stretch] = out.stretches("cpu0.pt")[..] else { panic!("a gap in {windows:?}") };
        let (kept, padding) = stretch.split_at(windows[13].end);
        assert_eq!(kept, &trace[..kept.len()]);
        assert!(padding.len() < 8 && padding.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_snapshot_that_reaches_further_back_fills_a_gap() {
    let trace = untimed(20);
    let out = snapshots(&trace, &[1000..1600, 1800..2000, 1400..2400]).extract(&[]);
    assert_eq!(out.stretches("cpu0.pt"), [&trace[1000..2400]]);
}

#[test]
fn buffers_are_joined_and_a_packet_cut_by_a_loss_is_left_out() {
    let trace = untimed(10);
    let mut writer = untimed_writer(PtSetup { cpus: 2, per_thread: true, ..PtSetup::default() });
    writer.trace(0, 0, &trace[..PERIOD + 5], 1);
    writer.aux(0, 205, 420, true, 2);
    writer.auxtrace(0, 205, &trace[PERIOD + 5..625], 2);
    writer.trace(0, 625, &trace[1200..], 3);
    writer.trace(1, 0, &trace[..PERIOD], 4);
    let out = Job::new(&writer.finish()).extract(&[]);
    assert_eq!(out.stretches("thread7000.pt"), [&trace[..623], &trace[1200..]]);
    assert_eq!(out.stretches("thread7001.pt"), [&trace[..PERIOD]]);
}

#[test]
fn trace_without_a_psb_is_refused() {
    snapshots(&untimed(1), &[20..100, 140..PERIOD]).fails(&[], "no PSB");
}

#[test]
fn libipt_decodes_a_real_recording() {
    let Some(folder) = outside::shared("data/quipper") else { return };
    let job = Job::new(&fs::read(folder.join("perf.data.intel_pt-4.14")).unwrap());
    let mut count = 0;
    for name in job.extract(&[]).names() {
        let Some(tscs) = libipt::tscs(&job.out().join(name)) else { return };
        assert!(tscs.is_sorted());
        count += tscs.len();
    }
    assert_eq!(count, 24, "as many as `perf report -D` shows");
}
