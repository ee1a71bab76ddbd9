//! Which bytes each buffer adds to its queue, once the buffers are arranged.

use super::Part;
use crate::correlate::Buffer;
use crate::snapshot::meeting_point;

/// Narrows the `parts` of one queue, which come in as whole buffers, to what no other holds.
pub(super) fn narrow(buffers: &[Buffer<'_>], parts: &mut [Part<'_>], overlapping: bool) {
    for (index, buffer) in buffers.iter().enumerate() {
        let Some((earlier, [part, ..])) = parts.split_at_mut_checked(index) else { return };
        let (mut kept, mut continues) = (buffer.fresh(), buffer.continues());
        if overlapping && !continues {
            let repeated = supersede(buffers, earlier, part);
            (kept.start, continues) = (repeated.unwrap_or(0), repeated.is_some());
        }
        let whole = Part { start: 0, position: buffer.position(), ..*part };
        *part = Part { gap_before: !continues, ..whole.slice(kept) };
    }
    // A gap is told by the first part after it that has bytes.
    let (mut has_trace, mut in_gap) = (false, false);
    for part in parts {
        in_gap |= part.gap_before;
        part.gap_before = in_gap && has_trace && !part.bytes.is_empty();
        in_gap &= part.bytes.is_empty();
        has_trace |= !part.bytes.is_empty();
    }
}

/// Empties the runs of earlier snapshots that a longer one holds whole.
///
/// If it then continues what is left, returns how many of its bytes repeat that.
fn supersede(buffers: &[Buffer<'_>], mut earlier: &mut [Part<'_>], later: &Part<'_>) -> Option<usize> {
    loop {
        let index = earlier.iter().rposition(|part| !part.bytes.is_empty())?;
        let last = earlier.get_mut(index)?;
        let offsets = (last.aux_offset.wrapping_sub(last.start as u64), later.aux_offset);
        let (end, repeated) = meeting_point(buffers.get(index)?.bytes(), later.bytes, Some(offsets))?;
        let in_last = end.saturating_sub(last.start);

        let run_start = earlier.get(..=index)?.iter().rposition(|part| part.gap_before).unwrap_or(0);
        let (before, run) = earlier.get_mut(..=index)?.split_at_mut_checked(run_start)?;
        let (last, rest) = run.split_last_mut()?;
        if repeated <= rest.iter().map(|part| part.bytes.len()).sum::<usize>() + in_last {
            *last = last.slice(0..in_last);
            return Some(repeated);
        }
        for part in run {
            *part = Part { gap_before: false, ..part.slice(0..0) };
        }
        earlier = before;
    }
}
