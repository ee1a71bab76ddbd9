//! Deformatting, and the search for sync points.

use ptcorr_core::coresight::{Deformatter, Event, Framing, SyncFinder};

use crate::args::{Growable, Out, SizedOut, array};
use crate::state::{self, Storage};
use crate::status::{
    PTCORR_AGAIN, PTCORR_E_RANGE, PTCORR_E_SIZE, PTCORR_NEED_MORE, ptcorr_status, status_of,
};

/// Frames from an ETB, ETF or ETR: back to back, with barriers where trace was lost.
pub const PTCORR_FRAMING_MEMORY: u32 = 0;
/// Frames from a trace port, with frame syncs and half syncs.
pub const PTCORR_FRAMING_PORT: u32 = 1;

/// Bytes of the source `id`.
pub const PTCORR_FRAME_DATA: u32 = 1;
/// Bytes that came before any ID, at the start or after a gap. Their source is unknown.
pub const PTCORR_FRAME_UNOWNED: u32 = 2;
/// Bytes of an `id` that names no source: 0 is padding, and those from 0x70 are reserved.
pub const PTCORR_FRAME_RESERVED: u32 = 3;
/// Trace was lost here, so every source's decoder has to start again.
pub const PTCORR_FRAME_BARRIER: u32 = 4;
/// A port's bytes were lost or damaged. As a barrier; data resumes at the next frame sync.
pub const PTCORR_FRAME_SYNC_LOST: u32 = 5;

/// One thing that the deformatter found.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_frame_event {
    /// The stream offset just after the frame that it came from.
    pub offset: u64,
    /// A `PTCORR_FRAME_` constant. Skip kinds that you do not know.
    pub kind: u32,
    /// The trace ID.
    pub id: u16,
    /// How many of `bytes` are data: at most 15.
    pub len: u16,
    /// The data.
    pub bytes: [u8; 16],
}

// SAFETY: integers with no padding.
unsafe impl Growable for ptcorr_frame_event {
    const FIRST_SIZE: usize = 32;
}

fn frame_event(event: Event, offset: u64) -> ptcorr_frame_event {
    let mut out = ptcorr_frame_event { offset, ..Default::default() };
    out.kind = match event {
        Event::Data(run) => {
            out.id = run.id().unwrap_or(0).into();
            out.len = run.bytes().len() as u16;
            out.bytes.iter_mut().zip(run.bytes()).for_each(|(to, from)| *to = *from);
            match (run.source(), run.id()) {
                (Some(_), _) => PTCORR_FRAME_DATA,
                (None, Some(_)) => PTCORR_FRAME_RESERVED,
                (None, None) => PTCORR_FRAME_UNOWNED,
            }
        }
        Event::Barrier => PTCORR_FRAME_BARRIER,
        Event::SyncLost => PTCORR_FRAME_SYNC_LOST,
        _ => 0,
    };
    out
}

/// Splits formatter frames by source. It borrows nothing, so it may be moved or copied.
#[repr(C)]
pub struct ptcorr_deformatter {
    opaque: [u64; 24],
}

impl Storage for ptcorr_deformatter {
    type Value = Deformatter;
    const TAG: [u8; 4] = *b"Dfmt";
}

/// Finds the first ETMv4 or ETE A-sync of one source. It borrows nothing, so it may be moved or copied.
#[repr(C)]
pub struct ptcorr_sync_finder {
    opaque: [u64; 8],
}

impl Storage for ptcorr_sync_finder {
    type Value = SyncFinder;
    const TAG: [u8; 4] = *b"ASyn";
}

/// Sets up a deformatter at offset 0, for a `PTCORR_FRAMING_` constant. One thread at a time may use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_deformatter_init(
    deformatter: *mut ptcorr_deformatter,
    deformatter_size: usize,
    framing: u32,
) -> ptcorr_status {
    let framing = match framing {
        PTCORR_FRAMING_MEMORY => Framing::Memory,
        PTCORR_FRAMING_PORT => Framing::Port,
        _ => return PTCORR_E_RANGE,
    };
    // SAFETY: the caller vouches for the storage.
    status_of(|| unsafe { state::init(deformatter, deformatter_size, Deformatter::new(framing)) })
}

/// Starts again after a gap, at this stream offset: that of a window with `PTCORR_WINDOW_GAP`.
///
/// Memory frames lie at multiples of 16, so the rest of a frame that the gap cut is skipped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_deformatter_restart(
    deformatter: *mut ptcorr_deformatter,
    offset: u64,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointer.
    status_of(|| unsafe { state::get_mut(deformatter) }.map(|deformatter| deformatter.restart_at(offset)))
}

/// Turns the next bytes, cut anywhere, into at most `capacity` events of `event_size` bytes each.
///
/// Sets `count` to the events written and `used` to the bytes taken. Returns `PTCORR_OK` when the input
/// is finished, or `PTCORR_AGAIN` when the array is full: call again with the bytes after `used`, even
/// if there are none. Nothing stays borrowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_deformatter_feed(
    deformatter: *mut ptcorr_deformatter,
    bytes: *const u8,
    len: usize,
    events: *mut ptcorr_frame_event,
    event_size: usize,
    capacity: usize,
    count: *mut usize,
    used: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (deformatter, mut input, events, count, used) = unsafe {
            let events = SizedOut::array(events, event_size, capacity)?;
            (state::get_mut(deformatter)?, array(bytes, len)?, events, Out::new(count)?, Out::new(used)?)
        };
        if capacity == 0 {
            return Err(PTCORR_E_SIZE);
        }
        let mut written = 0;
        while written < capacity
            && let Some(event) = deformatter.next(&mut input)
        {
            events.set_at(written, frame_event(event, deformatter.offset()));
            written += 1;
        }
        count.set(written);
        used.set(len - input.len());
        if written == capacity { Err(PTCORR_AGAIN) } else { Ok(()) }
    })
}

/// Gives the bytes that wait for the rest of their frame. At the end of the input they are undecodable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_deformatter_pending(
    deformatter: *const ptcorr_deformatter,
    pending: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (deformatter, out) = unsafe { (state::get(deformatter)?, Out::new(pending)?) };
        out.set(deformatter.pending());
        Ok(())
    })
}

/// Sets up a search at offset 0; do so again after a gap. One thread at a time may use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_sync_finder_init(
    finder: *mut ptcorr_sync_finder,
    finder_size: usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the storage.
    status_of(|| unsafe { state::init(finder, finder_size, SyncFinder::new()) })
}

/// Takes a source's next bytes, and gives the offset of the first A-sync in all that were fed.
///
/// Returns `PTCORR_NEED_MORE` while there has been none. Nothing stays borrowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_sync_finder_feed(
    finder: *mut ptcorr_sync_finder,
    bytes: *const u8,
    len: usize,
    offset: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (finder, bytes, out) =
            unsafe { (state::get_mut(finder)?, array(bytes, len)?, Out::new(offset)?) };
        out.set(finder.feed(bytes).ok_or(PTCORR_NEED_MORE)?);
        Ok(())
    })
}
