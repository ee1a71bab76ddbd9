//! Filling a ring.

use super::{Error, Loss, RingPlace, Window, copy};

/// The producer's side of a ring whose head only grows.
#[derive(Clone, Debug)]
pub struct Writer {
    head: RingPlace,
}

impl Writer {
    /// Starts writing a ring of `size` bytes from `head`, which is at `head % size`; 0 for a new ring.
    pub fn new(size: usize, head: u64) -> Result<Self, Error> {
        Ok(Self { head: RingPlace::new(size, head)? })
    }

    /// The head to publish once the bytes are in memory.
    pub const fn head(&self) -> u64 {
        self.head.count
    }

    /// How many bytes fit without overwriting any from `tail` on.
    pub fn room(&self, tail: u64) -> Result<usize, Error> {
        let unread = usize::try_from(self.head.count.wrapping_sub(tail)).ok();
        unread.and_then(|unread| self.head.size.get().checked_sub(unread)).ok_or(Error::BadTail)
    }

    /// Appends `bytes` over whatever is there. The head counts them all, even if only the newest fit.
    pub fn write(&mut self, ring: &mut [u8], bytes: &[u8]) -> Result<(), Error> {
        let excess = bytes.len().saturating_sub(self.head.size.get());
        let newest = bytes.get(excess..).unwrap_or_default();
        let window = Window::new(self.head.advanced(excess as u64), newest.len(), Loss::NONE);
        let [first, second] = window.slices_mut(ring)?;
        copy(newest, first);
        copy(newest.get(first.len()..).unwrap_or_default(), second);
        self.head = self.head.advanced(bytes.len() as u64);
        Ok(())
    }

    pub(crate) fn check(&self, ring: &[u8]) -> Result<(), Error> {
        self.head.check(ring)
    }
}
