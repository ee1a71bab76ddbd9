//! Overlap between consecutive snapshots.

use ptcorr_core::snapshot::{self, Overlap};

use crate::args::{Growable, SizedOut, array};
use crate::status::{PTCORR_ABSENT, ptcorr_status, status_of};

/// The bytes that two snapshots share.
///
/// The stream is the earlier snapshot up to `earlier_start + len`, then the later one from
/// `later_start + len`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_snapshot_repeat {
    /// Where they start in the earlier snapshot. At most 7 zeros of padding follow them there.
    pub earlier_start: usize,
    /// Where they start in the later snapshot: 0 unless it reaches further back than the earlier.
    pub later_start: usize,
    /// How many there are.
    pub len: usize,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_snapshot_repeat {
    const FIRST_SIZE: usize = 3 * size_of::<usize>();
}

fn report(overlap: Overlap, out: &SizedOut<ptcorr_snapshot_repeat>) -> Result<(), ptcorr_status> {
    let repeat = overlap.repeat().ok_or(PTCORR_ABSENT)?;
    out.set(ptcorr_snapshot_repeat {
        earlier_start: repeat.in_earlier().start,
        later_start: repeat.in_later().start,
        len: repeat.in_later().len(),
    });
    Ok(())
}

/// Finds where a snapshot continues the one before, from their bytes alone, as Intel PT needs.
///
/// Returns `PTCORR_ABSENT` if nothing proves a continuation: assume a gap. Takes linear time.
/// Borrows nothing after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_snapshot_overlap(
    earlier: *const u8,
    earlier_len: usize,
    later: *const u8,
    later_len: usize,
    repeat: *mut ptcorr_snapshot_repeat,
    repeat_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (earlier, later, out) = unsafe {
            (array(earlier, earlier_len)?, array(later, later_len)?, SizedOut::one(repeat, repeat_size)?)
        };
        report(snapshot::overlap(earlier, later), &out)
    })
}

/// Finds where a snapshot continues the one before, from the stream offset of each one's first byte.
///
/// Use it where the head only grows, as CoreSight's does. Snapshots that only touch give a repeat of
/// length 0. Returns `PTCORR_ABSENT` for a gap, or if the bytes disagree with the offsets.
/// Borrows nothing after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_snapshot_overlap_at(
    earlier: *const u8,
    earlier_len: usize,
    earlier_offset: u64,
    later: *const u8,
    later_len: usize,
    later_offset: u64,
    repeat: *mut ptcorr_snapshot_repeat,
    repeat_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (earlier, later, out) = unsafe {
            (array(earlier, earlier_len)?, array(later, later_len)?, SizedOut::one(repeat, repeat_size)?)
        };
        report(snapshot::overlap_at(earlier, earlier_offset, later, later_offset), &out)
    })
}
