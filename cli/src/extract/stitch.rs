//! Joining a queue's buffers into stretches with no gap and no repeat.

use std::ops::Range;

use ptcorr_core::snapshot::meeting_point;
use ptcorr_hosted::input::{Buffer, Queue};

/// Bytes of a buffer that no piece before has.
pub(super) struct Piece {
    /// The buffer's index in its queue.
    pub(super) buffer: usize,
    pub(super) range: Range<usize>,
}

pub(super) struct Stitched {
    /// Gaps lie between them. None is empty.
    pub(super) stretches: Vec<Vec<Piece>>,
    /// The bytes left out as repeats, or as the padding before one.
    pub(super) repeated: u64,
}

/// Where a buffer lies in its stretch. `end` leaves out padding once the next buffer has shown it.
struct Placed {
    buffer: usize,
    start: usize,
    end: usize,
}

pub(super) fn stitch(queue: &Queue<'_>) -> Stitched {
    let mut stretches: Vec<Vec<Placed>> = Vec::new();
    for (index, buffer) in queue.buffers.iter().enumerate() {
        let start = if queue.overlapping {
            place_snapshot(&mut stretches, queue, buffer)
        } else {
            stretches
                .last()
                .and_then(|stretch| stretch.last())
                .filter(|_| !buffer.lost_before)
                .map(|it| it.end)
        };
        let placed = |start| Placed { buffer: index, start, end: start + buffer.bytes.len() };
        match start.zip(stretches.last_mut()) {
            Some((start, stretch)) => stretch.push(placed(start)),
            None => stretches.push(vec![placed(0)]),
        }
    }
    let mut stretches: Vec<_> = stretches.iter().map(|stretch| pieces(stretch)).collect();
    stretches.retain(|pieces| !pieces.is_empty());
    let recorded: usize = queue.buffers.iter().map(|buffer| buffer.bytes.len()).sum();
    let kept: usize = stretches.iter().flatten().map(|piece| piece.range.len()).sum();
    Stitched { stretches, repeated: (recorded - kept) as u64 }
}

/// Where a snapshot starts in the last stretch, if it continues that. Drops the stretches that it contains.
fn place_snapshot(stretches: &mut Vec<Vec<Placed>>, queue: &Queue<'_>, later: &Buffer<'_>) -> Option<usize> {
    loop {
        let last = stretches.last_mut()?.last_mut()?;
        let earlier = &queue.buffers[last.buffer];
        let (earlier_end, later_end) =
            meeting_point(earlier.bytes, later.bytes, Some((earlier.aux_offset, later.aux_offset)))?;
        if let Some(start) = (last.start + earlier_end).checked_sub(later_end) {
            last.end = last.start + earlier_end;
            return Some(start);
        }
        stretches.pop();
    }
}

fn pieces(stretch: &[Placed]) -> Vec<Piece> {
    let mut covered = 0;
    let new_part = |placed: &Placed| {
        let range = covered - placed.start..placed.end - placed.start;
        covered = covered.max(placed.end);
        (!range.is_empty()).then_some(Piece { buffer: placed.buffer, range })
    };
    stretch.iter().filter_map(new_part).collect()
}
