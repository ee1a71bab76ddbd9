//! The C entry points, called as C would.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every pointer is to a local of the stated size")]

use std::mem::zeroed;
use std::ptr::{null, null_mut};

use fastrand::Rng;
use ptcorr_ffi::coresight::*;
use ptcorr_ffi::ring::*;
use ptcorr_ffi::snapshot::*;
use ptcorr_ffi::status::*;
use ptcorr_tests::sink_model::{SinkRun, noise};

use super::frames::VECTOR;

const WINDOW: usize = size_of::<ptcorr_ring_window>();
const DRAIN: usize = size_of::<ptcorr_drain>();
const EVENT: usize = size_of::<ptcorr_frame_event>();

fn reader(mode: u32, ring_size: u64) -> Result<ptcorr_ring_reader, ptcorr_status> {
    let size = size_of::<ptcorr_ring_config>() as u32;
    let config = ptcorr_ring_config { size, mode, ring_size, ..Default::default() };
    let mut reader = unsafe { zeroed() };
    match unsafe { ptcorr_ring_reader_init(&mut reader, size_of::<ptcorr_ring_reader>(), &config) } {
        PTCORR_OK => Ok(reader),
        status => Err(status),
    }
}

fn etb(mode: u32, words: u64) -> ptcorr_sink {
    let size = size_of::<ptcorr_sink_config>() as u32;
    let config =
        ptcorr_sink_config { size, kind: PTCORR_SINK_ETB, mode, capacity: words, ..Default::default() };
    let mut sink = unsafe { zeroed() };
    assert_eq!(unsafe { ptcorr_sink_init(&mut sink, size_of::<ptcorr_sink>(), &config) }, PTCORR_OK);
    sink
}

fn registers(flags: u32, read: usize, write: usize) -> ptcorr_sink_registers {
    let size = size_of::<ptcorr_sink_registers>() as u32;
    ptcorr_sink_registers { size, flags, read: read as u64 / 4, write: write as u64 / 4 }
}

fn writer(ring_size: usize) -> ptcorr_ring_writer {
    let mut writer = unsafe { zeroed() };
    let status =
        unsafe { ptcorr_ring_writer_init(&mut writer, size_of::<ptcorr_ring_writer>(), ring_size, 0) };
    assert_eq!(status, PTCORR_OK);
    writer
}

/// Deformats through an array of two events, so that `PTCORR_AGAIN` is met.
fn deformat_from(offset: u64, mut bytes: &[u8]) -> Vec<ptcorr_frame_event> {
    let mut found = Vec::new();
    unsafe {
        let mut state: ptcorr_deformatter = zeroed();
        assert_eq!(
            ptcorr_deformatter_init(&mut state, size_of_val(&state), PTCORR_FRAMING_MEMORY),
            PTCORR_OK
        );
        assert_eq!(ptcorr_deformatter_restart(&mut state, offset), PTCORR_OK);
        let mut status = PTCORR_AGAIN;
        while status == PTCORR_AGAIN {
            let (mut events, mut count, mut used) = ([ptcorr_frame_event::default(); 2], 0, 0);
            let (input, out) = (bytes.as_ptr(), events.as_mut_ptr());
            status =
                ptcorr_deformatter_feed(&mut state, input, bytes.len(), out, EVENT, 2, &mut count, &mut used);
            found.extend(&events[..count]);
            bytes = &bytes[used..];
        }
        let mut pending = 9;
        assert_eq!(ptcorr_deformatter_pending(&state, &mut pending), PTCORR_OK);
        assert_eq!((status, bytes.len(), pending), (PTCORR_OK, 0, 0));
    }
    found
}

#[test]
fn a_full_sink_reaches_its_sources_through_a_smaller_ring() {
    let run = SinkRun::capture(&mut Rng::with_seed(1), 128, 16, &VECTOR.repeat(11));
    let (mut ring, mut copy) = ([0; 40], [0; 40]);
    let (mut sink, mut writer) = (etb(PTCORR_RING_SNAPSHOT, 32), writer(40));
    let mut reader = reader(PTCORR_RING_SNAPSHOT, 40).unwrap();
    let (mut drain, mut head, mut window) = Default::default();
    let registers = registers(PTCORR_SINK_FULL, run.read, run.write);
    let (memory, ring) = (run.memory.as_ptr(), ring.as_mut_ptr());
    let statuses = unsafe {
        [
            ptcorr_sink_drain(
                &mut sink,
                &mut writer,
                &registers,
                memory,
                128,
                0,
                ring,
                40,
                &mut drain,
                DRAIN,
            ),
            ptcorr_ring_writer_head(&writer, &mut head),
            ptcorr_ring_reader_read(&mut reader, null(), 0, head, &mut window, WINDOW),
            ptcorr_ring_reader_copy(&reader, ring, 40, copy.as_mut_ptr(), 40),
        ]
    };
    assert_eq!(statuses, [PTCORR_OK; 4]);
    assert_eq!((drain.len, drain.flags), (128, PTCORR_DRAIN_BARRIER | PTCORR_DRAIN_LOST_AT_LEAST));
    assert_eq!((window.offset, window.lost, window.tail, window.flags), (88, 88, 128, PTCORR_WINDOW_GAP));
    assert_eq!((window.start, window.first_len, window.second_len), (8, 32, 8));
    let events = deformat_from(window.offset, &copy);
    let summary: Vec<_> = events.iter().map(|event| (event.offset, event.id, event.len)).collect();
    assert_eq!(summary, [112, 128].map(|end| [(end, 0x10, 4), (end, 0x11, 2), (end, 0x10, 5)]).concat());
    assert_eq!((events[1].kind, &events[1].bytes[..2]), (PTCORR_FRAME_DATA, &[0x42, 0xdd][..]));
}

#[test]
fn a_planned_drain_is_clipped_to_the_room() {
    let (mut sink, mut writer, mut ring) = (etb(PTCORR_RING_NORMAL, 32), writer(64), [0; 64]);
    let (mut room, mut drain, mut pages) = Default::default();
    let statuses = unsafe {
        [
            ptcorr_ring_writer_write(&mut writer, VECTOR.as_ptr(), 10, ring.as_mut_ptr(), 64),
            ptcorr_ring_writer_room(&writer, 0, &mut room),
            ptcorr_sink_plan(&mut sink, &registers(0, 0, 96), room, &mut drain, DRAIN),
            ptcorr_sink_pages(PTCORR_SINK_ETB, 0x2000, 4096, &mut pages),
        ]
    };
    assert_eq!(statuses, [PTCORR_OK; 4]);
    assert_eq!((&ring[..10], room, pages), (&VECTOR[..10], 54, 8));
    assert_eq!((drain.read_pointer, drain.len, drain.lost), (12, 48, 64));
    assert_eq!(drain.flags, PTCORR_DRAIN_BARRIER | PTCORR_DRAIN_TRUNCATED);
}

#[test]
fn bytes_without_a_source_are_told_apart() {
    let barrier = PTCORR_BARRIER_WORD.to_le_bytes().repeat(4);
    let kinds: Vec<_> = deformat_from(0, &[VECTOR, &[0; 16], &barrier, &[0; 16]].concat())
        .iter()
        .map(|event| event.kind)
        .collect();
    assert_eq!(kinds[3..], [PTCORR_FRAME_RESERVED, PTCORR_FRAME_BARRIER, PTCORR_FRAME_UNOWNED]);
}

#[test]
fn a_wrapping_head_reports_a_lap_as_a_lower_bound() {
    let ring = noise(&mut Rng::with_seed(2), 1000);
    let mut reader = reader(PTCORR_RING_SNAPSHOT_WRAPPING, 1000).unwrap();
    let mut window = ptcorr_ring_window::default();
    assert_eq!(
        unsafe { ptcorr_ring_reader_read(&mut reader, ring.as_ptr(), 1000, 30, &mut window, WINDOW) },
        PTCORR_OK
    );
    assert_eq!((window.start, window.len, window.lost), (30, 1000, 30));
    assert_eq!(window.flags, PTCORR_WINDOW_GAP | PTCORR_WINDOW_LOST_AT_LEAST);
}

#[test]
fn sync_points_and_overlaps_are_found() {
    let bytes = noise(&mut Rng::with_seed(3), 300);
    let (earlier, later) = (bytes.as_ptr(), bytes[120..].as_ptr());
    let mut repeat = ptcorr_snapshot_repeat::default();
    let size = size_of_val(&repeat);
    unsafe {
        assert_eq!(ptcorr_snapshot_overlap(earlier, 100, later, 180, &mut repeat, size), PTCORR_ABSENT);
        assert_eq!(ptcorr_snapshot_overlap(earlier, 200, later, 180, &mut repeat, size), PTCORR_OK);
        assert_eq!((repeat.earlier_start, repeat.later_start, repeat.len), (120, 0, 80));
        assert_eq!(
            ptcorr_snapshot_overlap_at(earlier, 121, 0, later, 180, 120, &mut repeat, size),
            PTCORR_OK
        );
        assert_eq!((repeat.earlier_start, repeat.len), (120, 1));

        let (mut finder, mut offset): (ptcorr_sync_finder, u64) = zeroed();
        assert_eq!(ptcorr_sync_finder_init(&mut finder, size_of_val(&finder)), PTCORR_OK);
        assert_eq!(ptcorr_sync_finder_feed(&mut finder, [0; 14].as_ptr(), 14, &mut offset), PTCORR_NEED_MORE);
        assert_eq!(ptcorr_sync_finder_feed(&mut finder, &0x80, 1, &mut offset), PTCORR_OK);
        assert_eq!(offset, 3);
    }
}

#[test]
fn misuse_gets_a_status() {
    assert_eq!([reader(9, 64).err(), reader(PTCORR_RING_NORMAL, 0).err()], [Some(PTCORR_E_RANGE); 2]);
    let mut reader = reader(PTCORR_RING_NORMAL, 64).unwrap();
    let (mut window, mut drain, mut bytes) =
        (ptcorr_ring_window::default(), ptcorr_drain::default(), [0; 64]);
    let bytes = bytes.as_mut_ptr();
    unsafe {
        assert_eq!(ptcorr_ring_reader_read(&mut zeroed(), null(), 0, 8, &mut window, WINDOW), PTCORR_E_STATE);
        assert_eq!(ptcorr_ring_reader_read(&mut reader, null(), 0, 8, null_mut(), WINDOW), PTCORR_E_NULL);
        assert_eq!(ptcorr_ring_reader_read(&mut reader, null(), 0, 8, &mut window, 8), PTCORR_E_SIZE);
        assert_eq!(ptcorr_ring_reader_copy(&reader, bytes, 64, bytes, 64), PTCORR_E_STATE);
        assert_eq!(ptcorr_ring_reader_read(&mut reader, null(), 0, 8, &mut window, WINDOW), PTCORR_OK);
        assert_eq!(window.len, 8, "a refused call must not consume the data");
        assert_eq!(ptcorr_ring_reader_copy(&reader, bytes, 64, bytes, 7), PTCORR_E_SIZE);
        assert_eq!(ptcorr_ring_reader_read(&mut reader, null(), 0, 7, &mut window, WINDOW), PTCORR_E_RANGE);
        let mut sink = etb(PTCORR_RING_NORMAL, 32);
        for bad in [registers(4, 0, 16), registers(0, 0, 128)] {
            assert_eq!(ptcorr_sink_plan(&mut sink, &bad, 64, &mut drain, DRAIN), PTCORR_E_RANGE);
        }
    }
}
