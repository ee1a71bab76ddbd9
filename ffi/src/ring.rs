//! Reading and filling AUX rings.

use core::num::NonZeroUsize;

use ptcorr_core::ring::{Error, Loss, Mode, Reader, Window, WrappingReader, Writer};

use crate::args::{Growable, Out, SizedOut, array, array_mut, check, read_sized};
use crate::state::{self, Storage};
use crate::status::{PTCORR_E_RANGE, PTCORR_E_SIZE, PTCORR_E_STATE, ptcorr_status, status_of};

/// The producer keeps unread data, and the head counts every byte.
pub const PTCORR_RING_NORMAL: u32 = 0;
/// The producer overwrites old data, and the head counts every byte: CoreSight snapshots.
pub const PTCORR_RING_SNAPSHOT: u32 = 1;
/// The producer overwrites old data, and the head is only a place in the ring: Intel PT snapshots.
pub const PTCORR_RING_SNAPSHOT_WRAPPING: u32 = 2;

/// Trace is or may be missing before the window, so a decoder has to find its place again.
pub const PTCORR_WINDOW_GAP: u32 = 1;
/// `lost` is only a lower bound.
pub const PTCORR_WINDOW_LOST_AT_LEAST: u32 = 2;

/// How to read a ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_ring_config {
    /// The size of this struct.
    pub size: u32,
    /// A `PTCORR_RING_` constant.
    pub mode: u32,
    /// The ring's size in bytes. It need not be a power of two.
    pub ring_size: u64,
    /// The head to read from, which is at `head % ring_size`. It must be 0 for a wrapping head.
    pub head: u64,
    /// The most bytes that one read gives, or 0 for no limit. Normal mode leaves the excess for the
    /// next read; a snapshot keeps the newest bytes and counts the rest as lost.
    pub limit: u64,
}

// SAFETY: integers with no padding.
unsafe impl Growable for ptcorr_ring_config {
    const FIRST_SIZE: usize = 32;
}

/// New data: `first_len` bytes at `ring + start`, then `second_len` bytes at `ring`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_ring_window {
    /// The stream offset of the first byte. It includes the losses that were counted.
    pub offset: u64,
    /// The stream offset after the last byte. In normal mode, store it as the tail when done.
    pub tail: u64,
    /// The bytes lost since the previous window.
    pub lost: u64,
    /// `PTCORR_WINDOW_` bits.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
    /// Where the oldest byte is in the ring.
    pub start: usize,
    /// The bytes before the seam.
    pub first_len: usize,
    /// The bytes after the seam.
    pub second_len: usize,
    /// `first_len + second_len`.
    pub len: usize,
}

// SAFETY: integers with no padding, whether `usize` has 4 bytes or 8.
unsafe impl Growable for ptcorr_ring_window {
    const FIRST_SIZE: usize = 32 + 4 * size_of::<usize>();
}

impl From<Window> for ptcorr_ring_window {
    fn from(window: Window) -> Self {
        let [first, second] = window.ranges();
        Self {
            offset: window.offset(),
            tail: window.tail(),
            lost: window.lost().bytes(),
            flags: match window.lost() {
                Loss::NONE => 0,
                Loss::Exactly(_) => PTCORR_WINDOW_GAP,
                Loss::AtLeast(_) => PTCORR_WINDOW_GAP | PTCORR_WINDOW_LOST_AT_LEAST,
            },
            reserved: 0,
            start: first.start,
            first_len: first.len(),
            second_len: second.len(),
            len: window.len(),
        }
    }
}

/// The reader of one ring. It borrows nothing, so it may be moved or copied.
#[repr(C)]
pub struct ptcorr_ring_reader {
    opaque: [u64; 64],
}

enum AnyReader {
    Growing(Reader),
    Wrapping(WrappingReader),
}

pub(crate) struct RingReading {
    reader: AnyReader,
    last: Option<Window>,
}

impl Storage for ptcorr_ring_reader {
    type Value = RingReading;
    const TAG: [u8; 4] = *b"RgRd";
}

/// The writer of one ring. It borrows nothing, so it may be moved or copied.
#[repr(C)]
pub struct ptcorr_ring_writer {
    opaque: [u64; 12],
}

impl Storage for ptcorr_ring_writer {
    type Value = Writer;
    const TAG: [u8; 4] = *b"RgWr";
}

pub(crate) fn ring_status(error: Error) -> ptcorr_status {
    if error == Error::WrongMemory { PTCORR_E_SIZE } else { PTCORR_E_RANGE }
}

/// Converts a mode whose head only grows.
pub(crate) fn growing_mode(mode: u32) -> Result<Mode, ptcorr_status> {
    match mode {
        PTCORR_RING_NORMAL => Ok(Mode::Normal),
        PTCORR_RING_SNAPSHOT => Ok(Mode::Snapshot),
        _ => Err(PTCORR_E_RANGE),
    }
}

fn new_reader(config: ptcorr_ring_config) -> Result<AnyReader, ptcorr_status> {
    let size = usize::try_from(config.ring_size).map_err(|_| PTCORR_E_RANGE)?;
    let limit = usize::try_from(config.limit).ok().and_then(NonZeroUsize::new).unwrap_or(NonZeroUsize::MAX);
    Ok(if config.mode == PTCORR_RING_SNAPSHOT_WRAPPING && config.head == 0 {
        AnyReader::Wrapping(WrappingReader::new(size).map_err(ring_status)?.with_limit(limit))
    } else {
        let reader = Reader::new(size, growing_mode(config.mode)?, config.head);
        AnyReader::Growing(reader.map_err(ring_status)?.with_limit(limit))
    })
}

/// Sets up a reader. One thread at a time may use it.
///
/// With a wrapping head the ring must have been zeroed before tracing began, as perf's is; otherwise
/// read once before tracing begins and discard the result.
/// Returns `PTCORR_E_RANGE` for an unknown mode or an empty ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_reader_init(
    reader: *mut ptcorr_ring_reader,
    reader_size: usize,
    config: *const ptcorr_ring_config,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        unsafe {
            let reading = RingReading { reader: new_reader(read_sized(config)?)?, last: None };
            state::init(reader, reader_size, reading)
        }
    })
}

/// Says which bytes of the ring are new, up to `head`, and how many were lost. Nothing is copied.
///
/// Load the head before the call, with acquire ordering. An empty window is a success.
/// Only a wrapping head needs `ring`, to tell whether it was lapped: the producer must be paused, and
/// nothing else may ever write to that ring. In the other modes `ring` is ignored and may be null.
/// Returns `PTCORR_E_RANGE` if the head went back or left the ring, and `PTCORR_E_SIZE` if `ring_size`
/// is not the one configured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_reader_read(
    reader: *mut ptcorr_ring_reader,
    ring: *const u8,
    ring_size: usize,
    head: u64,
    window: *mut ptcorr_ring_window,
    window_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (reading, out) = unsafe { (state::get_mut(reader)?, SizedOut::one(window, window_size)?) };
        let window = match &mut reading.reader {
            AnyReader::Growing(reader) => reader.read(head),
            // SAFETY: the caller vouches for the ring, and that its producer is paused.
            AnyReader::Wrapping(reader) => reader.read(unsafe { array(ring, ring_size)? }, head),
        };
        let window = window.map_err(ring_status)?;
        reading.last = Some(window);
        out.set(window.into());
        Ok(())
    })
}

/// Copies the window that was read last to `out`, in one piece. The two must not overlap.
///
/// Returns `PTCORR_E_STATE` before the first read, and `PTCORR_E_SIZE` if `out` or the ring is too short.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_reader_copy(
    reader: *const ptcorr_ring_reader,
    ring: *const u8,
    ring_size: usize,
    out: *mut u8,
    out_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the reader.
        let window = unsafe { state::get(reader)? }.last.ok_or(PTCORR_E_STATE)?;
        let [first, second] = window.ranges();
        if first.end > ring_size || window.len() > out_size {
            return Err(PTCORR_E_SIZE);
        }
        if !window.is_empty() {
            check(ring)?;
            check(out)?;
            // SAFETY: the bounds are checked above. No slice is made: the producer may be writing to
            // the rest of the ring, and `out` may be uninitialised.
            unsafe {
                out.copy_from_nonoverlapping(ring.add(first.start), first.len());
                out.add(first.len()).copy_from_nonoverlapping(ring, second.len());
            }
        }
        Ok(())
    })
}

/// Sets up a writer whose head is at `head % ring_size`; 0 for a new ring. One thread at a time may use it.
///
/// Returns `PTCORR_E_RANGE` for an empty ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_writer_init(
    writer: *mut ptcorr_ring_writer,
    writer_size: usize,
    ring_size: usize,
    head: u64,
) -> ptcorr_status {
    status_of(|| {
        let value = Writer::new(ring_size, head).map_err(ring_status)?;
        // SAFETY: the caller vouches for the storage.
        unsafe { state::init(writer, writer_size, value) }
    })
}

/// Gives the bytes that fit without overwriting any from `tail` on.
///
/// Returns `PTCORR_E_RANGE` if the tail is not within one ring behind the head.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_writer_room(
    writer: *const ptcorr_ring_writer,
    tail: u64,
    room: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (writer, out) = unsafe { (state::get(writer)?, Out::new(room)?) };
        out.set(writer.room(tail).map_err(ring_status)?);
        Ok(())
    })
}

/// Appends bytes over whatever is in the ring. The head counts them all, even if only the newest fit.
///
/// No other thread may use the ring during the call, and `bytes` must lie outside it.
/// Returns `PTCORR_E_SIZE` if `ring_size` is not the writer's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_writer_write(
    writer: *mut ptcorr_ring_writer,
    bytes: *const u8,
    len: usize,
    ring: *mut u8,
    ring_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (writer, bytes, ring) =
            unsafe { (state::get_mut(writer)?, array(bytes, len)?, array_mut(ring, ring_size)?) };
        writer.write(ring, bytes).map_err(ring_status)
    })
}

/// Gives the head, to publish with release ordering after a write or a drain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_ring_writer_head(
    writer: *const ptcorr_ring_writer,
    head: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (writer, out) = unsafe { (state::get(writer)?, Out::new(head)?) };
        out.set(writer.head());
        Ok(())
    })
}
