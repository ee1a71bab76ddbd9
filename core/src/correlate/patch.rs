//! The only changes that are ever made to trace.

use core::ops::Range;

use super::crystal::Tma;
use super::evidence::{Evidence, Seen};
use crate::packet::Encoded;

/// Up to 8 bytes that replace as many in the trace.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Patch {
    offset: u64,
    bytes: [u8; 8],
    len: u8,
}

impl Patch {
    /// Where its first byte goes.
    pub const fn offset(&self) -> u64 {
        self.offset
    }

    /// The new bytes.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }

    /// Writes whatever part of it falls in `trace`, whose first byte is at offset `start`.
    pub fn apply(&self, trace: &mut [u8], start: u64) {
        for (index, byte) in (0..).zip(self.bytes()) {
            let at = usize::try_from(self.offset.wrapping_add(index).wrapping_sub(start));
            if let Some(slot) = at.ok().and_then(|at| trace.get_mut(at)) {
                *slot = *byte;
            }
        }
    }

    /// Gives a stamp its host time; `None` if it has that already.
    pub(super) fn timestamp(stamp: &Evidence, host_tsc: u64) -> Option<Self> {
        let len = if stamp.saw(Seen::PEBS) { 8 } else { 7 };
        let differs = (host_tsc ^ stamp.value) << (64 - 8 * len) != 0;
        differs.then_some(Self { offset: stamp.position, bytes: host_tsc.to_le_bytes(), len })
    }

    /// Replaces a spoiled TMA and its stray byte with the true TMA and a PAD, or else with PADs.
    pub(super) fn mended_tma(stamp: &Evidence, true_tma: Option<Tma>) -> Self {
        let mut bytes = [0; 8];
        if let Some(Tma { ctc, fast_counter }) = true_tma {
            let packet = Encoded::tma(ctc, fast_counter);
            bytes.iter_mut().zip(packet.iter()).for_each(|(slot, byte)| *slot = *byte);
        }
        Self { offset: stamp.position.wrapping_add(stamp.tma_distance.into()), bytes, len: 8 }
    }

    /// The part that lies in `range`, with its offset counted from the start of that.
    pub(super) fn within(self, range: &Range<u64>) -> Option<Self> {
        let start = self.offset.max(range.start);
        let end = self.offset.saturating_add(self.len.into()).min(range.end);
        (start < end).then(|| Self {
            offset: start - range.start,
            bytes: (u64::from_le_bytes(self.bytes) >> (8 * (start - self.offset))).to_le_bytes(),
            len: (end - start) as u8,
        })
    }
}
