use fastrand::Rng;
use ptcorr_core::coresight::{BARRIER, Registers, Sink, SinkError, SinkKind};
use ptcorr_core::ring::{self, Loss, Mode, Reader, Writer};
use ptcorr_tests::sink_model::{SinkRun, noise, trace};

/// A sink of random kind and size, feeding a ring that may be larger or smaller.
struct Rig {
    sink: Sink,
    capacity: usize,
    alignment: usize,
    unit: usize,
    base: u64,
    ring: Vec<u8>,
    writer: Writer,
    reader: Reader,
}

impl Rig {
    fn new(rng: &mut Rng, mode: Mode) -> Self {
        let (kind, unit, base) =
            [(SinkKind::Etb, 4, 0), (SinkKind::Etf, 1, 0), (SinkKind::Etr, 1, 0x8_8000_0000)][rng.usize(..3)];
        let alignment = if kind == SinkKind::Etb || rng.bool() { 16 } else { 32 };
        let capacity = alignment * rng.usize(1..40);
        let sink = Sink::new(kind, (capacity / unit) as u64, mode).unwrap();
        let sink = sink.with_alignment(alignment).unwrap().with_base(base);
        let size = rng.usize(1..2000);
        let head = if rng.bool() { 0 } else { 0u64.wrapping_sub(16 * rng.u64(..200)) };
        let (writer, reader) = (Writer::new(size, head).unwrap(), Reader::new(size, mode, head).unwrap());
        Self { sink, capacity, alignment, unit, base, ring: noise(rng, size), writer, reader }
    }

    fn pointer(&self, place: usize) -> u64 {
        self.base + (place / self.unit) as u64
    }
}

fn check_drains(seed: u64, mode: Mode) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..500 {
        let mut rig = Rig::new(&mut rng, mode);
        let mut tail = rig.writer.head();
        let (mut unread, mut after_gap) = (Vec::new(), false);
        for _ in 0..12 {
            let len = rig.alignment * rng.usize(..2 * rig.capacity / rig.alignment);
            let captured = trace(&mut rng, len);
            let run = SinkRun::capture(&mut rng, rig.capacity, rig.alignment, &captured);
            let registers = Registers::new(rig.pointer(run.read), rig.pointer(run.write), run.full);
            let drain = rig.sink.drain(registers, &run.memory, &mut rig.writer, &mut rig.ring, tail).unwrap();

            let mut kept = len.min(rig.capacity);
            if mode == Mode::Normal {
                kept = kept.min((rig.ring.len() - unread.len()) / rig.alignment * rig.alignment);
            }
            after_gap |= kept < len || run.full;
            let mut expected = captured[len - kept..].to_vec();
            let mut lost = len - kept;
            assert_eq!(drain.barrier, after_gap && kept > 0);
            if drain.barrier {
                expected[..16].copy_from_slice(&BARRIER);
                (lost, after_gap) = (lost + 16, false);
            }
            let overwritten = len.saturating_sub(rig.capacity);
            let counted = (lost - overwritten) as u64;
            assert_eq!(drain.lost, if run.full { Loss::AtLeast(counted) } else { Loss::Exactly(counted) });
            assert_eq!(drain.truncated, mode == Mode::Normal && lost > 0);
            assert_eq!((drain.len, drain.read_pointer), (kept, rig.pointer(drain.start)));
            assert_eq!(drain.start % rig.alignment, 0);
            unread.extend(expected);

            if rng.bool() {
                let window = rig.reader.read(rig.writer.head()).unwrap();
                let lapped = unread.len().saturating_sub(rig.ring.len());
                assert_eq!(window.slices(&rig.ring).unwrap().concat(), unread[lapped..]);
                assert_eq!(window.lost(), Loss::Exactly(lapped as u64));
                tail = window.tail();
                unread.clear();
            }
        }
    }
}

#[test]
fn normal_mode_keeps_the_newest_bytes_that_fit() {
    check_drains(1, Mode::Normal);
}

#[test]
fn snapshot_mode_takes_everything_and_is_never_truncated() {
    check_drains(2, Mode::Snapshot);
}

#[test]
fn an_etb_that_stops_inside_a_frame_loses_that_frame() {
    let mut sink = Sink::new(SinkKind::Etb, 64, Mode::Normal).unwrap();
    let torn = sink.plan(Registers::new(0, 14, false), 1000).unwrap();
    assert_eq!((torn.len, torn.barrier, torn.truncated, torn.lost), (48, true, true, Loss::Exactly(8 + 16)));
    let mut next = || sink.plan(Registers::new(0, 8, false), 1000).unwrap().barrier;
    assert_eq!([next(), next()], [true, false]);
}

#[test]
fn a_memory_error_gives_nothing_and_marks_the_gap() {
    let mut sink = Sink::new(SinkKind::Etr, 256, Mode::Snapshot).unwrap();
    let mut registers = Registers::new(0, u64::MAX, false);
    registers.memory_error = true;
    let drain = sink.plan(registers, 0).unwrap();
    assert_eq!((drain.len, drain.lost, drain.truncated), (0, Loss::AtLeast(0), false));
    assert!(sink.plan(Registers::new(0, 32, false), 0).unwrap().barrier);
}

#[test]
fn impossible_sinks_and_pointers_are_refused() {
    for size in [0, 24, u64::MAX] {
        assert_eq!(Sink::new(SinkKind::Etf, size, Mode::Normal).err(), Some(SinkError::BadGeometry));
    }
    let mut sink = Sink::new(SinkKind::Etr, 48, Mode::Normal).unwrap().with_base(0x1000);
    assert_eq!(sink.clone().with_alignment(32).err(), Some(SinkError::BadGeometry));
    for (read, write) in [(0x1000, 0xff0), (0x1000, 0x1030), (0x1000, 0x1004), (0x1004, 0x1010)] {
        assert_eq!(sink.plan(Registers::new(read, write, false), 99), Err(SinkError::BadPointer));
    }
    let mut writer = Writer::new(64, 0).unwrap();
    let mut drain = |memory: &[u8], tail| {
        sink.drain(Registers::new(0x1000, 0x1010, false), memory, &mut writer, &mut [0; 64], tail)
    };
    assert_eq!(drain(&[0; 32], 0), Err(SinkError::WrongMemory));
    assert_eq!(drain(&[0; 48], 1), Err(SinkError::Ring(ring::Error::BadTail)));
    assert_eq!(writer.head(), 0);
}

#[test]
fn sysfs_sizes_become_a_power_of_two_of_pages() {
    assert_eq!(SinkKind::Etb.pages(0x2000, 4096), Some(8));
    assert_eq!(SinkKind::Etf.pages(0x2000, 4096), Some(2));
    assert_eq!(SinkKind::Etf.pages(0x2000, 65536), Some(1));
    assert_eq!(SinkKind::Etr.pages(0x30_0000, 4096), Some(1024));
    for (size, page_size) in [(0, 4096), (4096, 0), (4096, 3000), (u64::MAX, 4096)] {
        assert_eq!(SinkKind::Etb.pages(size, page_size), None);
    }
}
