//! The result of one read.

use core::ops::Range;

use super::{Error, Loss, RingPlace};

/// A stretch of a ring, in one piece or, if it crosses the seam, two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    start: RingPlace,
    len: usize,
    lost: Loss,
}

impl Window {
    /// `len` is at most the ring's size.
    pub(super) const fn new(start: RingPlace, len: usize, lost: Loss) -> Self {
        Self { start, len, lost }
    }

    /// How many bytes it holds.
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing is new.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What went missing between the previous window and this one.
    pub const fn lost(&self) -> Loss {
        self.lost
    }

    /// The stream offset of the first byte, modulo 2^64. It includes the losses that were counted.
    pub const fn offset(&self) -> u64 {
        self.start.count
    }

    /// The stream offset after the last byte. In normal mode, store it as the tail when done.
    pub const fn tail(&self) -> u64 {
        self.start.count.wrapping_add(self.len as u64)
    }

    /// Where the bytes are in the ring, oldest first. The second range starts at 0.
    pub fn ranges(&self) -> [Range<usize>; 2] {
        let first = self.len.min(self.start.size.get() - self.start.place);
        [self.start.place..self.start.place + first, 0..self.len - first]
    }

    /// Borrows the bytes, oldest first.
    pub fn slices<'a>(&self, ring: &'a [u8]) -> Result<[&'a [u8]; 2], Error> {
        self.start.check(ring)?;
        let [first, second] = self.ranges();
        ring.get(first).zip(ring.get(second)).map(Into::into).ok_or(Error::WrongMemory)
    }

    /// Borrows the bytes, oldest first, to fill them.
    pub(super) fn slices_mut<'a>(&self, ring: &'a mut [u8]) -> Result<[&'a mut [u8]; 2], Error> {
        self.start.check(ring)?;
        let [first, second] = self.ranges();
        let (low, high) = ring.split_at_mut_checked(first.start).ok_or(Error::WrongMemory)?;
        high.get_mut(..first.len()).zip(low.get_mut(second)).map(Into::into).ok_or(Error::WrongMemory)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Window {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{} bytes at {:#x}, lost {}", self.len, self.offset(), self.lost);
    }
}
