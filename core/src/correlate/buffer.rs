//! The buffers of a recording, laid out along one line of positions.
//!
//! Bytes that a snapshot repeats get the position of their first copy. So they are scanned once,
//! and both copies take the same patches.

use core::ops::Range;

use bitflags::bitflags;

use crate::snapshot;
use crate::stream::starts_with_time;

bitflags! {
    /// How a buffer relates to the one before it in its queue. By default it continues that one.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct BufferFlags: u32 {
        /// Data was lost between them.
        const LOST_BEFORE = 1;
        /// It is a snapshot: it may repeat the end of the last one, or follow it after a gap.
        const SNAPSHOT = 1 << 1;
        /// Its queue follows a thread from CPU to CPU.
        const PER_THREAD = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Joint {
    NewQueue,
    Continues,
    Gap,
    /// A snapshot that reaches further back than those before it, and so starts afresh.
    Rewind,
}

/// Some trace from one CPU or thread.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    bytes: &'a [u8],
    queue: u32,
    pub(super) flags: BufferFlags,
    reference: Option<u64>,
    aux_offset: Option<u64>,
    pub(super) joint: Joint,
    /// The position of `bytes[0]`.
    start: u64,
    /// The bytes before this repeat earlier buffers.
    fresh_start: usize,
    /// The bytes from here on are padding.
    fresh_end: usize,
}

impl<'a> Buffer<'a> {
    /// A buffer of the queue with this number. Keep each queue's buffers together and in order.
    pub const fn new(bytes: &'a [u8], queue: u32) -> Self {
        let (flags, joint) = (BufferFlags::empty(), Joint::NewQueue);
        Self {
            bytes,
            queue,
            flags,
            reference: None,
            aux_offset: None,
            joint,
            start: 0,
            fresh_start: 0,
            fresh_end: bytes.len(),
        }
    }

    /// Sets its flags.
    #[must_use]
    pub const fn with_flags(self, flags: BufferFlags) -> Self {
        Self { flags, ..self }
    }

    /// Sets the host TSC at which it was copied, which none of its stamps exceeds.
    #[must_use]
    pub const fn with_reference(self, reference: Option<u64>) -> Self {
        Self { reference, ..self }
    }

    /// Sets the AUX offset of its first byte, which joins snapshots that touch but do not overlap.
    #[must_use]
    pub const fn with_aux_offset(self, aux_offset: Option<u64>) -> Self {
        Self { aux_offset, ..self }
    }

    /// All of its bytes.
    pub const fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The host TSC at which it was copied.
    pub const fn reference(&self) -> Option<u64> {
        self.reference
    }

    /// After [`arrange`]: the offsets of the bytes that no earlier buffer holds.
    pub const fn fresh(&self) -> Range<usize> {
        self.fresh_start..self.fresh_end
    }

    /// After [`arrange`]: whether its fresh bytes carry straight on from the buffer before it.
    pub fn continues(&self) -> bool {
        self.joint == Joint::Continues
    }

    /// Whether decoding can start at its first byte with no PSB, as when a full ring has been emptied.
    pub(crate) fn starts_with_packet(&self) -> bool {
        !self.flags.contains(BufferFlags::SNAPSHOT) && starts_with_time(self.bytes)
    }

    /// After [`arrange`]: the position of its first byte.
    pub const fn position(&self) -> u64 {
        self.start
    }

    /// The index of the arranged buffer that first holds a position, and the offset in it.
    pub fn locate(buffers: &[Self], position: u64) -> Option<(usize, usize)> {
        let index = buffers.partition_point(|buffer| buffer.fresh_positions().end <= position);
        let offset = position.checked_sub(buffers.get(index)?.start)?;
        Some((index, usize::try_from(offset).ok()?))
    }

    /// After [`arrange`]: the positions of its [`fresh`](Self::fresh) bytes.
    pub fn fresh_positions(&self) -> Range<u64> {
        self.start + self.fresh_start as u64..self.start + self.fresh_end as u64
    }

    /// Its fresh bytes among these positions, and the position of the first.
    pub(super) fn fresh_within(&self, positions: &Range<u64>) -> (u64, &'a [u8]) {
        let fresh = self.fresh_positions();
        let offset = |position: u64| (position.max(fresh.start).min(fresh.end) - self.start) as usize;
        let (from, to) = (offset(positions.start), offset(positions.end));
        (self.start + from as u64, self.bytes.get(from..to).unwrap_or_default())
    }

    /// Places it after `earlier`, in an unbroken stream that began at `stream_start`.
    fn follow(&mut self, earlier: &mut Self, stream_start: u64) -> Joint {
        if self.queue != earlier.queue {
            return Joint::NewQueue;
        }
        if !self.flags.contains(BufferFlags::SNAPSHOT) {
            self.start = earlier.fresh_positions().end;
            return if self.flags.contains(BufferFlags::LOST_BEFORE) { Joint::Gap } else { Joint::Continues };
        }
        let offsets = earlier.aux_offset.zip(self.aux_offset);
        let Some((earlier_end, repeated)) = snapshot::meeting_point(earlier.bytes, self.bytes, offsets)
        else {
            return Joint::Gap;
        };
        match (earlier.start + earlier_end as u64).checked_sub(repeated as u64) {
            Some(start) if start >= stream_start => {
                earlier.fresh_end = earlier_end.max(earlier.fresh_start);
                self.start = start;
                self.fresh_start = ((earlier.fresh_positions().end - start) as usize).min(self.fresh_end);
                Joint::Continues
            }
            _ => Joint::Rewind,
        }
    }
}

/// Gives each byte a position, finding where snapshots overlap. Returns the end of the positions.
pub fn arrange(buffers: &mut [Buffer<'_>]) -> u64 {
    let mut earlier: Option<&mut Buffer<'_>> = None;
    let (mut stream_start, mut end) = (0, 0);
    for buffer in buffers {
        (buffer.fresh_start, buffer.fresh_end) = (0, buffer.bytes.len());
        buffer.joint = earlier.map_or(Joint::NewQueue, |earlier| buffer.follow(earlier, stream_start));
        if !buffer.continues() {
            (buffer.start, stream_start) = (end, end);
        }
        // The spare position keeps even an empty stream apart from the next.
        end = end.max(buffer.fresh_positions().end + 1);
        earlier = Some(buffer);
    }
    end
}
