//! Making the buffers of a ring in normal mode fit together: padding is trimmed, and losses are marked.

use super::survey::{MAX_BUFFERS, Saved, indexed_owner};
use super::{Error, Owner, Part, PerfData, Queue};
use crate::perf_data::{AuxFlags, Body, IdIndexEntry, RecordKind};
use crate::room::{List, Room, bytes_for, sort_by_key};
use crate::snapshot::MAX_PADDING;

/// What the AUX records say about the rings.
pub(super) struct RingNotes<'a> {
    /// For each queue, the AUX offset after its last byte, and whether the ring was full there.
    ends: &'a [(u64, bool)],
    /// How many records only say again that a ring is still full.
    pub(super) still_full: u64,
    /// The queue and AUX offset of each place where trace is missing, sorted.
    losses: &'a [(usize, u64)],
}

impl<'a> RingNotes<'a> {
    /// `lossy` are the flags that say that trace is missing after a record's stretch.
    pub(super) fn read(
        data: &PerfData<'a>,
        id_index: &[IdIndexEntry],
        queues: &[Queue],
        lossy: AuxFlags,
        room: &impl Room<'a>,
    ) -> Result<Self, Error> {
        let (ends, mut losses) = (room.lend(queues.len(), (0, false))?, List::default());
        let mut still_full = 0;
        let ring_of = |owner: Option<Owner>| {
            let index = queues.partition_point(|queue| (queue.owner, !queue.overlapping) < (owner, true));
            queues.get(index).filter(|queue| queue.owner == owner).map(|_| index)
        };
        for entry in data.entries_of(|kind| kind == RecordKind::AUX) {
            let Ok(Body::Aux(aux)) = entry.record.body() else { continue };
            let queue = match indexed_owner(id_index, &entry) {
                Some(owner) => ring_of(Some(owner)),
                None => ring_of(entry.id.cpu.map(Owner::Cpu))
                    .or_else(|| ring_of(entry.id.task.map(|task| Owner::Thread(task.tid)))),
            };
            let Some((queue, (end, is_full))) = queue.and_then(|queue| Some((queue, ends.get_mut(queue)?)))
            else {
                continue;
            };
            if aux.flags.contains(AuxFlags::OVERWRITE) || entry.is_from_guest() {
                continue;
            }
            let was_full = core::mem::replace(is_full, aux.flags.contains(AuxFlags::TRUNCATED));
            still_full += u64::from(was_full && *is_full && aux.size == 0);
            *end = aux.offset.wrapping_add(aux.size);
            if aux.flags.intersects(lossy) && losses.last() != Some(&(queue, *end)) {
                if losses.len() == MAX_BUFFERS {
                    return Err(Error::TooManyBuffers(MAX_BUFFERS));
                }
                losses.push(room, (queue, *end))?;
            }
        }
        sort_by_key(&mut losses, |loss| *loss);
        Ok(Self { ends, still_full, losses: losses.into_slice() })
    }

    pub(super) const fn bytes_for(queues: usize, losses: usize) -> usize {
        bytes_for::<(u64, bool)>(queues).saturating_add(List::<(usize, u64)>::bytes_for(losses))
    }

    /// Joining adds at most this many buffers.
    pub(super) const fn loss_count(&self) -> usize {
        self.losses.len()
    }

    /// Passes on the buffers of the queue with this index, trimmed, and split at each loss. None is empty.
    pub(super) fn join<'t>(&self, queue: usize, saved: &[Saved<'t>], mut keep: impl FnMut(Part<'t>)) {
        let ring_end = self.ends.get(queue).map_or(0, |(end, _)| *end);
        let own = self.losses.get(self.losses.partition_point(|(other, _)| *other < queue)..);
        let own = own.unwrap_or_default().iter().take_while(|(other, _)| *other == queue);
        // Each loss is used once, so that offsets that repeat cannot multiply the buffers.
        let mut losses = own.map(|(_, offset)| *offset).peekable();
        let mut kept_end = None;
        for (index, Saved { part, .. }) in saved.iter().enumerate() {
            let (mut part, next_start) = (*part, saved.get(index + 1).map(|next| next.part.aux_offset));
            if let Some(next_start) = next_start {
                trim_padding(&mut part, next_start);
            }
            if next_start != Some(part.aux_end()) {
                trim_padding(&mut part, ring_end);
            }
            part.gap_before = kept_end.is_some_and(|end| end != part.aux_offset);
            while let Some(loss) = losses.next_if(|&loss| loss < part.aux_end()) {
                if loss <= part.aux_offset {
                    part.gap_before |= kept_end.is_some();
                    continue;
                }
                if next_start != Some(part.aux_end()) {
                    trim_padding(&mut part, loss);
                }
                if loss < part.aux_end() {
                    let length = (loss - part.aux_offset) as usize;
                    keep(part.slice(0..length));
                    kept_end = Some(loss);
                    part = Part { gap_before: true, ..part.slice(length..usize::MAX) };
                }
            }
            if !part.bytes.is_empty() {
                kept_end = Some(part.aux_end());
                keep(part);
            }
        }
    }
}

/// Drops the bytes from an AUX offset on, if they can be the zeros with which perf fills a payload up.
fn trim_padding(part: &mut Part<'_>, aux_end: u64) {
    let excess = part.aux_end().wrapping_sub(aux_end);
    if !part.cut
        && excess <= MAX_PADDING.min(part.bytes.len()) as u64
        && let Some((trace, padding)) = part.bytes.split_at_checked(part.bytes.len() - excess as usize)
        && padding.iter().all(|&byte| byte == 0)
    {
        part.bytes = trace;
    }
}
