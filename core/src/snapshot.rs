//! Overlap between consecutive snapshots of one queue.
//!
//! Each snapshot is a window on one stream, followed by up to 7 zeros that the recorder added.
//! Intel PT's head wraps with the ring, so only the bytes can place one window against the next:
//! use [`overlap`]. CoreSight's head counts every byte, so offsets do it: use [`overlap_at`].

mod search;

use core::ops::Range;

/// The most zeros that a recorder adds to a snapshot.
pub const MAX_PADDING: usize = 7;

/// A corrected snapshot may begin inside a timestamp, which then differs from its first copy.
const UNMATCHED_HEAD: usize = 8;

/// How many different pairs of neighbouring bytes make a match more than chance. A PSB has two.
const CONVINCING_PAIRS: u32 = 16;

/// How a snapshot relates to the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Overlap {
    /// Nothing shows that the later snapshot continues the earlier: assume a gap.
    None,
    /// The stream is the earlier snapshot to the end of the repeat, then the later one from there.
    Repeat(Repeat),
}

impl Overlap {
    /// The repeat, if the stream continues.
    pub const fn repeat(self) -> Option<Repeat> {
        match self {
            Self::None => None,
            Self::Repeat(repeat) => Some(repeat),
        }
    }
}

/// The bytes that two snapshots share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Repeat {
    earlier_start: usize,
    later_start: usize,
    len: usize,
}

impl Repeat {
    /// Where they are in the earlier snapshot. Only zeros follow, which are padding or come again.
    pub const fn in_earlier(&self) -> Range<usize> {
        self.earlier_start..self.earlier_start + self.len
    }

    /// Where they are in the later snapshot, whose new bytes follow.
    ///
    /// The range starts at 0 unless the later snapshot reaches further back than the earlier one.
    pub const fn in_later(&self) -> Range<usize> {
        self.later_start..self.later_start + self.len
    }
}

/// The earlier snapshot's true end, as an offset in it and in the later one, if that continues it.
///
/// It tries each way in turn, and copes with corrected trace. Only the AUX `offsets` of the two can
/// join snapshots that merely touch, but Intel PT's fail once its ring wraps.
pub(crate) fn meeting_point(
    earlier: &[u8],
    later: &[u8],
    offsets: Option<(u64, u64)>,
) -> Option<(usize, usize)> {
    let ends = |repeat: Repeat, skipped| (repeat.in_earlier().end, skipped + repeat.in_later().end);
    match offsets.and_then(|(first, second)| overlap_at(earlier, first, later, second).repeat()) {
        Some(repeat) => Some(ends(repeat, 0)),
        None => Some(ends(overlap(earlier, later.get(UNMATCHED_HEAD..)?).repeat()?, UNMATCHED_HEAD)),
    }
}

/// Finds where `later` continues `earlier`, from their bytes alone and in linear time.
///
/// A false continuation is worse than a missed one. So a match counts only if its bytes are varied,
/// are not periodic and occur nowhere else in either snapshot. It needs no PSB and no TSC.
pub fn overlap(earlier: &[u8], later: &[u8]) -> Overlap {
    let certain = without_padding(earlier);
    match longest_match(certain, later) {
        Some(mut repeat) if is_convincing(repeat, certain, later) == Some(true) => {
            // Zeros that the later snapshot has too are trace, unless they may be its own padding.
            let next = without_padding(later).iter().skip(repeat.in_later().end);
            repeat.len += next.take(earlier.len() - certain.len()).take_while(|&&byte| byte == 0).count();
            Overlap::Repeat(repeat)
        }
        _ => Overlap::None,
    }
}

/// Finds where `later` continues `earlier`, given the stream offset of each one's first byte.
///
/// Offsets may overflow 64 bits. Snapshots that only touch give an empty repeat. If the bytes
/// disagree with the offsets there is no overlap, so a head that started again cannot drop trace.
pub fn overlap_at(earlier: &[u8], earlier_offset: u64, later: &[u8], later_offset: u64) -> Overlap {
    let place = |earlier_start: u64, later_start: u64| {
        let earlier_start = usize::try_from(earlier_start).ok()?;
        let later_start = usize::try_from(later_start).ok()?;
        let (old, new) = (earlier.get(earlier_start..)?, later.get(later_start..)?);
        let mut len = search::common_prefix(old, new);
        let certain = without_padding(earlier).len().saturating_sub(earlier_start);
        if len < certain {
            return None;
        }
        len = len.min(without_padding(later).len().saturating_sub(later_start)).max(certain);
        Some(Repeat { earlier_start, later_start, len })
    };
    place(later_offset.wrapping_sub(earlier_offset), 0)
        .or_else(|| place(0, earlier_offset.wrapping_sub(later_offset)))
        .map_or(Overlap::None, Overlap::Repeat)
}

/// The part of a snapshot that cannot be padding.
fn without_padding(snapshot: &[u8]) -> &[u8] {
    let zeros = snapshot.iter().rev().take(MAX_PADDING).take_while(|&&byte| byte == 0).count();
    snapshot.get(..snapshot.len() - zeros).unwrap_or_default()
}

fn longest_match(earlier: &[u8], later: &[u8]) -> Option<Repeat> {
    if let Some(later_start) = search::find(later, earlier) {
        return Some(Repeat { earlier_start: 0, later_start, len: earlier.len() });
    }
    let earlier_start = search::first_agreement(earlier, later, earlier.len())?;
    let len = earlier.len().checked_sub(earlier_start)?;
    (len <= later.len()).then_some(Repeat { earlier_start, later_start: 0, len })
}

/// Bytes that recur within a snapshot, as a loop's do, may as well recur after a gap.
fn is_convincing(repeat: Repeat, earlier: &[u8], later: &[u8]) -> Option<bool> {
    let shared = earlier.get(repeat.in_earlier())?;
    Some(
        is_varied(shared)
            && search::first_agreement(shared.get(1..)?, shared, shared.len() / 2).is_none()
            && search::find(earlier.split_last()?.1, shared).is_none()
            && search::find(later.get(repeat.later_start + 1..)?, shared).is_none(),
    )
}

/// Whether two stretches of trace are unlikely to both be `bytes` by chance.
pub(crate) fn is_varied(bytes: &[u8]) -> bool {
    // Pairs are hashed to one bit each; a collision only asks for more evidence.
    let mut seen = 0u128;
    bytes.iter().zip(bytes.iter().skip(1)).any(|(&first, &second)| {
        seen |= 1 << (u16::from_le_bytes([first, second]).wrapping_mul(0x9e37) >> 9);
        seen.count_ones() >= CONVINCING_PAIRS
    })
}
