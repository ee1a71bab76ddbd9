//! Reading a ring whose head only grows.

use core::num::NonZeroUsize;

use super::{Error, Loss, Mode, RingPlace, Window};

/// Reads a ring whose head counts every byte written.
///
/// It never looks at the ring's contents, so zeros and stale bytes cannot mislead it.
///
/// ```
/// use ptcorr_core::ring::{Loss, Mode, Reader};
///
/// let ring = *b"fgcde"; // After "abcdefg" was written.
/// let window = Reader::new(ring.len(), Mode::Snapshot, 0)?.read(7)?;
/// assert_eq!(window.slices(&ring)?, [&b"cde"[..], b"fg"]);
/// assert_eq!(window.lost(), Loss::Exactly(2));
/// # Ok::<(), ptcorr_core::ring::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reader {
    unread: RingPlace,
    mode: Mode,
    limit: usize,
}

impl Reader {
    /// Starts reading a ring of `size` bytes from `head`, which is at `head % size`; 0 for a new ring.
    pub fn new(size: usize, mode: Mode, head: u64) -> Result<Self, Error> {
        Ok(Self { unread: RingPlace::new(size, head)?, mode, limit: size })
    }

    /// Bounds each window. Normal mode leaves the excess for the next read; a snapshot keeps the newest.
    #[must_use]
    pub fn with_limit(self, limit: NonZeroUsize) -> Self {
        Self { limit: limit.min(self.unread.size).get(), ..self }
    }

    /// Takes what was written up to `head`, which may have overflowed or lapped the reader.
    pub fn read(&mut self, head: u64) -> Result<Window, Error> {
        let written = head.wrapping_sub(self.unread.count);
        if head < self.unread.count && written > u64::MAX / 2 {
            return Err(Error::BadHead);
        }
        let kept = match self.mode {
            Mode::Normal => self.unread.size.get(),
            Mode::Snapshot => self.limit,
        };
        let lost = written.saturating_sub(kept as u64);
        let len = written.min(self.limit as u64);
        let start = self.unread.advanced(lost);
        self.unread = start.advanced(len);
        Ok(Window::new(start, len as usize, Loss::Exactly(lost)))
    }
}
