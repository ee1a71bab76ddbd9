use std::fs;
use std::ops::Range;

use ptcorr_core::packet::{PSB, Packet};
use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};
use ptcorr_tests::sink_model::Rng;

use super::{Job, libipt};
use crate::run::{ExpectStatus, ptcorr};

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

const HOST: u64 = 0x0001_2345_6789_abcd;
const OFFSET: u64 = 0x0011_1111_1111_1111;

/// As `untimed`, but each period has a TSC in its PSB+ and one half way. Odd periods are in a guest.
fn with_guest(periods: usize, offset: u64) -> Vec<u8> {
    let mut trace = untimed(periods);
    for (index, period) in (0..).zip(trace.chunks_mut(PERIOD)) {
        let non_root = index % 2 == 1;
        let tsc = HOST + 1000 * index + if non_root { offset } else { 0 };
        let pip = Packet::Pip { cr3: 0x1000, non_root };
        let header = [Packet::Tsc(tsc), Packet::Vmcs(0x1234), pip, Packet::PsbEnd];
        for (at, packets) in [(16, &header[..]), (101, &[Packet::Tsc(tsc + 500), Packet::Pad])] {
            let bytes: Vec<_> = packets.iter().flat_map(|packet| packet.encode().to_vec()).collect();
            period[at..at + bytes.len()].copy_from_slice(&bytes);
        }
    }
    trace
}

fn timed_snapshots(trace: &[u8], windows: &[Range<usize>]) -> Job {
    let setup = PtSetup { snapshot: true, mtc: false, ..PtSetup::default() };
    let mut writer = PtWriter::new(Layout::default(), &setup);
    for window in windows {
        let copied_at = HOST + 1000 * window.end.div_ceil(PERIOD) as u64;
        writer.trace(0, (window.start % RING) as u64, &trace[window.clone()], copied_at);
    }
    Job::new(&writer.finish())
}

#[test]
fn snapshots_come_out_in_host_time() {
    // The second snapshot begins inside a guest's TSC.
    let job = timed_snapshots(&with_guest(11, OFFSET), &[0..1000, 620..1600, 1200..2200]);
    let offset = OFFSET.to_string();
    let out = job.extract(&["--offsets", &offset]);
    assert_eq!(out.stretches("cpu0.pt"), [with_guest(11, 0)]);
    assert_eq!(out.report["guest_stamps"]["rewritten"], 10);
    if let Some(tscs) = libipt::tscs(&job.out().join("cpu0.pt")) {
        assert_eq!(tscs, (0..22).map(|step| HOST + 500 * step).collect::<Vec<_>>());
    }

    let mut correlate = ptcorr();
    correlate.current_dir(&job.0).args(["correlate", "in", "--in-place", "--offsets", &offset]).exits(0);
    assert_eq!(job.extract(&["--overwrite"]).files, out.files);
}

#[test]
fn no_guest_time_slips_through_where_snapshots_only_touch() {
    let out = timed_snapshots(&with_guest(5, OFFSET), &[0..280, 280..1000])
        .extract(&["--offsets", &OFFSET.to_string()]);
    let (truth, written) = (with_guest(5, 0), out.stretches("cpu0.pt"));
    assert!(written == [&truth] || written == [&truth[..280], &truth[400..]]);
}

#[test]
fn unsolved_stamps_are_written_as_they_are_with_status_3() {
    let in_guest = &with_guest(2, OFFSET)[PERIOD..][..80];
    let mut writer = PtWriter::new(Layout::default(), &PtSetup { mtc: false, ..PtSetup::default() });
    writer.auxtrace(0, 0, in_guest, 0);
    let out = Job::new(&writer.finish()).extract_with_status(&[], 3);
    assert_eq!(out.stretches("cpu0.pt"), [in_guest]);
    assert_eq!(out.report["guest_stamps"]["unsolved"], 1);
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
