//! A queue's trace in host time, without writing a file.

use ptcorr_core::correlate::Buffer;

use super::{Correlation, SourceQueue};

/// Small, since a reader may hold one piece of every CPU at once.
const PIECE_BYTES: usize = 64 << 10;

/// Some of a queue's trace, patched. It may start or end inside a packet.
pub struct Piece<'c> {
    /// The trace.
    pub bytes: Vec<u8>,
    /// The position of its first byte. Positions run on from piece to piece, except across a gap.
    pub position: u64,
    /// It does not continue the piece before. False for a queue's first.
    pub gap_before: bool,
    /// A full host TSC from shortly after it, if the recording has one.
    pub reference: Option<u64>,
    /// The positions in it at which the payload of an unsolved TSC starts, one byte into its packet.
    pub unsolved_tscs: &'c [u64],
}

impl Correlation<'_> {
    /// The queue's trace in order, without what snapshots repeat.
    pub fn pieces(&self, queue: &SourceQueue) -> impl Iterator<Item = Piece<'_>> + use<'_> {
        let first = queue.buffers.start;
        queue.buffers.clone().flat_map(move |index| {
            let buffer: &Buffer<'_> = &self.source.buffers[index];
            buffer.fresh().step_by(PIECE_BYTES).map(move |start| {
                let end = buffer.fresh().end.min(start + PIECE_BYTES);
                let mut bytes = buffer.bytes()[start..end].to_vec();
                let patches = &self.patches[index];
                let from = patches.partition_point(|patch| patch.offset() + 8 <= start as u64);
                for patch in patches[from..].iter().take_while(|patch| patch.offset() < end as u64) {
                    patch.apply(&mut bytes, start as u64);
                }
                let [from, to] = [start, end].map(|offset| {
                    self.unsolved_tscs.partition_point(|at| *at < buffer.position() + offset as u64)
                });
                Piece {
                    bytes,
                    position: buffer.position() + start as u64,
                    gap_before: start == buffer.fresh().start && index > first && !buffer.continues(),
                    reference: buffer.reference(),
                    unsolved_tscs: &self.unsolved_tscs[from..to],
                }
            })
        })
    }
}
