//! The buffers of one AUX ring, in order.

use ptcorr_core::perf_data::{Aux, AuxFlags};
use ptcorr_core::recording::{Owner, Place};

/// perf pads a payload to a multiple of 8 bytes.
const MAX_PADDING: usize = 7;

/// A stretch of trace with no gap inside.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// The trace. perf's padding is gone where the true length is known, which is never in a snapshot.
    pub bytes: &'a [u8],
    /// Where it lies.
    pub place: Place,
    /// The AUX offset of its first byte; 0 in a sample.
    pub aux_offset: u64,
    /// The host's TSC shortly after its last byte was written, or 0 if that is unknown.
    pub reference: u64,
    /// The file ends inside it.
    pub cut: bool,
    /// Trace was lost between the buffer before and this one. Never set if [`Queue::overlapping`].
    pub lost_before: bool,
}

impl Buffer<'_> {
    fn aux_end(&self) -> u64 {
        self.aux_offset.wrapping_add(self.bytes.len() as u64)
    }

    /// Drops the bytes from an AUX offset on, if they can be padding.
    fn trim_to(&mut self, aux_end: u64) {
        let excess = self.aux_end().wrapping_sub(aux_end);
        if !self.cut
            && (1..=MAX_PADDING.min(self.bytes.len()) as u64).contains(&excess)
            && let (trace, padding) = self.bytes.split_at(self.bytes.len() - excess as usize)
            && padding.iter().all(|&byte| byte == 0)
        {
            self.bytes = trace;
        }
    }

    /// Keeps the first `length` bytes and returns the rest, which follow a loss.
    fn split_off(&mut self, length: usize) -> Self {
        let (head, bytes) = self.bytes.split_at(length);
        let place = match self.place {
            Place::File { file, offset } => Place::File { file, offset: offset + length as u64 },
            Place::Compressed => Place::Compressed,
        };
        let aux_offset = self.aux_offset.wrapping_add(length as u64);
        let rest = Self { bytes, place, aux_offset, lost_before: true, ..*self };
        (self.bytes, self.cut) = (head, false);
        rest
    }
}

/// The trace of one CPU or thread.
#[derive(Debug)]
pub struct Queue<'a> {
    /// What the ring followed.
    pub owner: Owner,
    /// The buffers are snapshots or samples: each may repeat the end of the one before, or follow a gap.
    /// Otherwise each continues the one before, even inside a packet, unless it says `lost_before`.
    pub overlapping: bool,
    /// None is empty.
    pub buffers: Vec<Buffer<'a>>,
}

/// What the AUX records say about one ring.
#[derive(Default)]
pub(super) struct RingNotes {
    /// The AUX offset after the last byte.
    end: u64,
    /// The AUX offsets at which trace is missing.
    losses: Vec<u64>,
}

impl RingNotes {
    pub(super) fn note(&mut self, aux: &Aux) {
        if !aux.flags.contains(AuxFlags::OVERWRITE) {
            self.end = aux.offset.wrapping_add(aux.size);
            if aux.flags.contains(AuxFlags::TRUNCATED) && self.losses.last() != Some(&self.end) {
                self.losses.push(self.end);
            }
        }
    }
}

impl Queue<'_> {
    /// Makes the buffers of a ring in normal mode fit together: trims padding and marks losses.
    pub(super) fn join(&mut self, mut notes: RingNotes) {
        notes.losses.sort_unstable();
        notes.losses.dedup();
        // Each loss is used once, so that offsets that repeat cannot multiply the buffers.
        let mut losses = notes.losses.into_iter().peekable();
        let mut recorded = std::mem::take(&mut self.buffers).into_iter().peekable();
        self.buffers.reserve_exact(recorded.len() + losses.len());
        while let Some(mut buffer) = recorded.next() {
            if let Some(next) = recorded.peek() {
                buffer.trim_to(next.aux_offset);
            }
            if recorded.peek().is_none_or(|next| next.aux_offset != buffer.aux_end()) {
                buffer.trim_to(notes.end);
            }
            buffer.lost_before = self.buffers.last().is_some_and(|last| last.aux_end() != buffer.aux_offset);
            while let Some(loss) = losses.next_if(|&loss| loss < buffer.aux_end()) {
                if loss <= buffer.aux_offset {
                    buffer.lost_before |= !self.buffers.is_empty();
                    continue;
                }
                if recorded.peek().is_none_or(|next| next.aux_offset != buffer.aux_end()) {
                    buffer.trim_to(loss);
                }
                if loss < buffer.aux_end() {
                    let rest = buffer.split_off((loss - buffer.aux_offset) as usize);
                    self.buffers.push(std::mem::replace(&mut buffer, rest));
                }
            }
            if !buffer.bytes.is_empty() {
                self.buffers.push(buffer);
            }
        }
    }
}
