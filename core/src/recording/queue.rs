//! The trace of one CPU or thread, and where it lies.

use core::fmt;
use core::ops::Range;

/// What a ring followed.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Owner {
    /// The CPU with this number.
    Cpu(u32),
    /// The thread with this ID.
    Thread(u32),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(cpu) => write!(f, "CPU {cpu}"),
            Self::Thread(tid) => write!(f, "thread {}", tid.cast_signed()),
        }
    }
}

/// Where a byte of trace lies.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Place {
    /// In a file of the recording.
    File {
        /// Its [`Section::file`](super::Section::file).
        file: u32,
        /// The offset in it.
        offset: u64,
    },
    /// Inside compressed records, where it cannot be rewritten.
    Compressed,
}

impl Place {
    /// The place so many bytes further on.
    #[must_use]
    pub const fn after(self, bytes: u64) -> Self {
        match self {
            Self::File { file, offset } => Self::File { file, offset: offset.wrapping_add(bytes) },
            Self::Compressed => Self::Compressed,
        }
    }
}

/// The trace of one CPU or thread.
#[derive(Clone, Debug)]
pub struct Queue {
    /// `None` for a raw stream.
    pub owner: Option<Owner>,
    /// Its buffers are snapshots or samples: each may repeat the end of the one before, or follow a gap.
    pub overlapping: bool,
    /// Indices into [`Recording::buffers`](super::Recording::buffers) and `parts`. It is never empty.
    pub buffers: Range<usize>,
}

/// What one buffer adds to its queue: its bytes without perf's padding and without what other snapshots hold.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Part<'a> {
    /// The trace as it was recorded. It may start or end inside a packet.
    pub bytes: &'a [u8],
    /// The index of its buffer.
    pub buffer: usize,
    /// Where it starts in that buffer.
    pub start: usize,
    /// The [position](crate::correlate::Buffer::position) of its first byte.
    pub position: u64,
    /// Where its first byte lies.
    pub place: Place,
    /// The AUX offset of its first byte; in a sample, the offset within that.
    pub aux_offset: u64,
    /// A host TSC from shortly after its last byte was written, if the recording has one.
    pub reference: Option<u64>,
    /// Trace is missing between the part before and this one. False for a queue's first.
    pub gap_before: bool,
    /// The file ends inside it.
    pub cut: bool,
}

impl Part<'_> {
    /// The bytes in this range, as a part of their own.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let end = range.end.min(self.bytes.len());
        let skipped = range.start.min(end);
        Self {
            bytes: self.bytes.get(skipped..end).unwrap_or_default(),
            start: self.start + skipped,
            position: self.position + skipped as u64,
            place: self.place.after(skipped as u64),
            aux_offset: self.aux_offset.wrapping_add(skipped as u64),
            gap_before: self.gap_before && skipped == 0,
            cut: self.cut && end == self.bytes.len(),
            ..*self
        }
    }

    /// The positions of its bytes.
    pub const fn positions(&self) -> Range<u64> {
        self.position..self.position + self.bytes.len() as u64
    }

    pub(super) const fn aux_end(&self) -> u64 {
        self.aux_offset.wrapping_add(self.bytes.len() as u64)
    }
}

impl<'a> Part<'a> {
    /// A whole buffer, before it has its place in a queue.
    pub(super) const fn new(bytes: &'a [u8], place: Place) -> Self {
        Self {
            bytes,
            buffer: 0,
            start: 0,
            position: 0,
            place,
            aux_offset: 0,
            reference: None,
            gap_before: false,
            cut: false,
        }
    }
}
