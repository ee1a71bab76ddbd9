//! Reading a ring whose head wraps with it.

use core::num::NonZeroUsize;

use super::{Error, Loss, RingPlace, Window};
use crate::snapshot::is_varied;

/// Stretch `n` ends 2^n bytes behind the head, so together they reach back 256 KiB.
const STRETCHES: usize = 19;

/// No lap leaves this many bytes as they were, however dull they are.
const CONVINCING_LEN: usize = 512;

/// Reads snapshots of a ring whose head is only a place in it, as Intel PT's is.
///
/// Such a head cannot show a lap. So each read keeps hashes of the bytes behind the head, and the
/// next read checks those that the head's advance does not account for: a lap has changed them.
/// The producer must be paused during a read, and nothing else may write to the ring.
#[derive(Clone, Debug)]
pub struct WrappingReader {
    head: RingPlace,
    limit: usize,
    hashes: [u64; STRETCHES],
}

impl WrappingReader {
    /// Starts on a ring of `size` bytes that was zeroed, with its head at 0, before tracing began.
    ///
    /// For any other ring, read once before tracing begins and discard the result.
    pub fn new(size: usize) -> Result<Self, Error> {
        Ok(Self { head: RingPlace::new(size, 0)?, limit: size, hashes: [0; STRETCHES] })
    }

    /// Bounds each window, keeping the newest bytes.
    #[must_use]
    pub fn with_limit(self, limit: NonZeroUsize) -> Self {
        Self { limit: limit.min(self.head.size).get(), ..self }
    }

    /// Takes what was written since the last read. `head` is at most the ring's size.
    ///
    /// The loss is a lower bound after a lap, as laps cannot be counted, and also when too little
    /// was left in place to rule one out.
    pub fn read(&mut self, ring: &[u8], head: u64) -> Result<Window, Error> {
        self.head.check(ring)?;
        let size = self.head.size;
        let head = usize::try_from(head).ok().filter(|&head| head <= size.get()).ok_or(Error::BadHead)?;
        let advance = (head + (size.get() - self.head.place)) % size;
        let (written, exact) = match self.was_lapped(ring, size.get() - advance)? {
            Some(true) => (advance + size.get(), false),
            Some(false) => (advance, true),
            None => (advance, false),
        };
        let len = written.min(self.limit);
        let lost = (written - len) as u64;
        let start = self.head.advanced(lost);
        self.head = start.advanced(len as u64);
        for (index, stored) in self.hashes.iter_mut().enumerate() {
            *stored = hash(stretch(self.head, index).slices(ring)?);
        }
        Ok(Window::new(start, len, Loss::new(lost, exact)))
    }

    /// Checks the `untouched` bytes behind the old head. `None` if they are unchanged but prove nothing.
    fn was_lapped(&self, ring: &[u8], untouched: usize) -> Result<Option<bool>, Error> {
        let mut convincing = false;
        for (index, &stored) in self.hashes.iter().enumerate() {
            let reach = reach(self.head, index);
            if reach > untouched {
                break;
            }
            let slices = stretch(self.head, index).slices(ring)?;
            if hash(slices) != stored {
                return Ok(Some(true));
            }
            convincing = convincing || reach >= CONVINCING_LEN || slices.into_iter().any(is_varied);
        }
        Ok(convincing.then_some(false))
    }
}

/// How far behind the head a stretch ends.
fn reach(head: RingPlace, index: usize) -> usize {
    head.size.get().min(1 << index)
}

fn stretch(head: RingPlace, index: usize) -> Window {
    let far = reach(head, index);
    let near = index.checked_sub(1).map_or(0, |nearer| reach(head, nearer));
    Window::new(head.advanced((head.size.get() - far) as u64), far - near, Loss::NONE)
}

/// Zeros hash to 0, so a new reader needs no look at its ring.
fn hash(slices: [&[u8]; 2]) -> u64 {
    let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    slices.into_iter().fold(0, |hash, slice| {
        let (words, rest) = slice.as_chunks();
        let words = words.iter().copied().map(u64::from_le_bytes);
        words.chain(rest.iter().copied().map(u64::from)).fold(hash, mix)
    })
}
