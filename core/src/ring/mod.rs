//! AUX ring buffers: which bytes are new, and how many were lost.
//!
//! Use [`Reader`] where the head counts every byte written: all normal-mode rings, and CoreSight
//! snapshots. Use [`WrappingReader`] where it is only a place in the ring: Intel PT snapshots.
//! Loading the head and storing the tail, with their memory barriers, are the caller's job.

mod reader;
mod window;
mod wrapping;
mod writer;

use core::fmt;
use core::num::NonZeroUsize;

pub use reader::Reader;
pub use window::Window;
pub use wrapping::WrappingReader;
pub use writer::Writer;

/// What the producer does when the ring is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Mode {
    /// It keeps unread data, up to the tail that the reader publishes.
    Normal,
    /// It overwrites the oldest data.
    Snapshot,
}

/// Trace that went missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Loss {
    /// This many bytes.
    Exactly(u64),
    /// This many bytes, and perhaps more that nothing counted.
    AtLeast(u64),
}

impl Loss {
    /// The stream certainly continues.
    pub const NONE: Self = Self::Exactly(0);

    /// The bytes that are known to be lost.
    pub const fn bytes(self) -> u64 {
        match self {
            Self::Exactly(bytes) | Self::AtLeast(bytes) => bytes,
        }
    }

    /// Whether a decoder has to find its place again.
    pub const fn is_gap(self) -> bool {
        !matches!(self, Self::Exactly(0))
    }

    pub(crate) const fn new(bytes: u64, exact: bool) -> Self {
        if exact { Self::Exactly(bytes) } else { Self::AtLeast(bytes) }
    }
}

/// Why a ring cannot be read or written. The call changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// The ring's size is zero, or more than memory can hold.
    BadSize,
    /// The memory given is not of the ring's size, or the output is too short.
    WrongMemory,
    /// A growing head went back, or a wrapping one is outside the ring.
    BadHead,
    /// The tail is ahead of the head, or more than a ring behind it.
    BadTail,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BadSize => "the ring's size is zero or too large",
            Self::WrongMemory => "the memory given has the wrong size",
            Self::BadHead => "the head went back or left the ring",
            Self::BadTail => "the tail is not within one ring behind the head",
        })
    }
}

impl core::error::Error for Error {}

/// A count of bytes and the place in the ring that it has reached.
///
/// The place is kept apart because `count % size` jumps when the count overflows, unless the size
/// is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RingPlace {
    size: NonZeroUsize,
    count: u64,
    place: usize,
}

impl RingPlace {
    fn new(size: usize, count: u64) -> Result<Self, Error> {
        let size = NonZeroUsize::new(size).filter(|_| isize::try_from(size).is_ok()).ok_or(Error::BadSize)?;
        Ok(Self { size, count: 0, place: 0 }.advanced(count))
    }

    fn advanced(self, bytes: u64) -> Self {
        let step = bytes.checked_rem(self.size.get() as u64).unwrap_or(0) as usize;
        Self { count: self.count.wrapping_add(bytes), place: (self.place + step) % self.size, ..self }
    }

    fn check(self, ring: &[u8]) -> Result<(), Error> {
        if ring.len() == self.size.get() { Ok(()) } else { Err(Error::WrongMemory) }
    }
}

/// Copies as much as fits.
fn copy(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}
