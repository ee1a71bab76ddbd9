//! Sorts the samples of one piece of the records by thread, and then by time.

use super::ordered::merge_sort_with;
use super::sample::KvmSample;
use crate::perf_data::Task;
use crate::recording::PIECE_RECORDS;
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::tracepoint::TracepointKind;

/// Threads that get the same slot only make more batches. A VM's have numbers in a row, and do not.
const SLOTS: usize = 512;

/// Some samples of one thread, in order of time.
#[derive(Clone, Copy, Default)]
pub(super) struct Batch<'a> {
    /// The thread, and whether these are the ends of its halts.
    pub(super) key: (Task, bool),
    pub(super) vcpu_id: Option<u32>,
    pub(super) samples: &'a [KvmSample],
    /// Its entries and exits take turns. That is found out while they are in the cache.
    pub(super) alternates: bool,
}

/// The batch that samples go to, while that is of their thread.
#[derive(Clone, Copy)]
struct Slot {
    task: Task,
    batch: u16,
    /// 0 with no batch, 2 once it has an exit, 3 once it has an entry, and else 1. Old kernels give only entries an ID.
    seen: u8,
}

impl Slot {
    const EMPTY: Self = Self { task: Task { pid: 0, tid: 0 }, batch: 0, seen: 0 };
}

/// Its tables are empty until the first sample: a recording with no tracepoints needs none.
#[derive(Default)]
pub(super) struct Batcher<'a> {
    slots: &'a mut [Slot],
    samples: &'a mut [KvmSample],
    /// For each sample, the index of its batch.
    batch_of: &'a mut [u16],
    count: usize,
    /// Each with how many samples it has; later, with where its next one goes.
    batches: List<'a, (Batch<'a>, usize)>,
    spare: List<'a, KvmSample>,
}

impl<'a> Batcher<'a> {
    /// The most bytes of a fixed room that so many batchers take, with all of a recording's samples.
    pub(super) fn bytes_for(batchers: usize, samples: usize) -> usize {
        let tables = bytes_for::<Slot>(SLOTS)
            + bytes_for::<KvmSample>(PIECE_RECORDS)
            + List::<KvmSample>::bytes_for(samples.min(PIECE_RECORDS))
            + bytes_for::<u16>(PIECE_RECORDS)
            + List::<(Batch<'_>, usize)>::bytes_for(samples.min(PIECE_RECORDS));
        tables
            .saturating_mul(batchers.min(samples))
            .saturating_add(bytes_for::<KvmSample>(1).saturating_mul(samples))
    }

    /// `vcpu_id` is asked only a few times for each batch.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        sample: KvmSample,
        task: Task,
        vcpu_id: impl FnOnce() -> Option<u32>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let place =
            task.tid as usize % (SLOTS / 2) * 2 + usize::from(sample.is(TracepointKind::KvmVcpuWakeup));
        let rank = sample.rank();
        let batch = match self.slots.get(place) {
            Some(slot) if slot.task == task && rank < slot.seen => slot.batch,
            _ => self.open_batch(place, task, rank, vcpu_id(), room)?,
        };
        *self.samples.get_mut(self.count).ok_or(NoRoom)? = sample;
        *self.batch_of.get_mut(self.count).ok_or(NoRoom)? = batch;
        self.count += 1;
        Ok(())
    }

    #[cold]
    fn open_batch(
        &mut self,
        place: usize,
        task: Task,
        rank: u8,
        vcpu_id: Option<u32>,
        room: &impl Room<'a>,
    ) -> Result<u16, NoRoom> {
        if self.slots.is_empty() {
            self.slots = room.lend(SLOTS, Slot::EMPTY)?;
            self.samples = room.lend(PIECE_RECORDS, KvmSample::EMPTY)?;
            self.batch_of = room.lend(PIECE_RECORDS, 0)?;
        }
        let slot = self.slots.get_mut(place).ok_or(NoRoom)?;
        let index = if slot.seen > 0 && slot.task == task { slot.batch } else { self.batches.len() as u16 };
        *slot = Slot { task, batch: index, seen: rank + 1 };
        let batch = (Batch { key: (task, place % 2 == 1), vcpu_id, ..Batch::default() }, 0);
        match self.batches.get_mut(usize::from(index)) {
            Some((known, _)) => known.vcpu_id = known.vcpu_id.or(vcpu_id),
            None => self.batches.push(room, batch)?,
        }
        Ok(index)
    }

    /// Ends a piece, and adds its batches to `all`.
    pub(super) fn finish(
        &mut self,
        all: &mut List<'a, Batch<'a>>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let count = core::mem::take(&mut self.count);
        let Some(batch_of) = self.batch_of.get(..count).filter(|_| count > 0) else { return Ok(()) };
        // Samples come in runs of one thread, which are moved at once.
        let runs = || {
            let mut rest = batch_of;
            core::iter::from_fn(move || {
                let batch = *rest.first()?;
                let run = rest.split_off(..rest.iter().take_while(|other| **other == batch).count())?;
                Some((usize::from(batch), run.len()))
            })
        };
        let (batches, mut end) = (&mut *self.batches, 0);
        runs().for_each(|(batch, length)| {
            batches.get_mut(batch).into_iter().for_each(|(_, count)| *count += length)
        });
        for (_, count) in batches.iter_mut() {
            (*count, end) = (end, end + *count);
        }
        let (sorted, mut rest) = (room.lend(count, KvmSample::EMPTY)?, &*self.samples);
        for (batch, length) in runs() {
            let Some(((_, next), run)) = batches.get_mut(batch).zip(rest.split_off(..length)) else { break };
            sorted.iter_mut().skip(*next).zip(run).for_each(|(slot, sample)| *slot = *sample);
            *next += length;
        }
        let (mut rest, mut start) = (sorted, 0);
        for &(batch, end) in batches.iter() {
            let samples = rest.split_off_mut(..end - start).unwrap_or_default();
            merge_sort_with(samples, &mut self.spare, room, |sample| sample.time)?;
            all.push(room, Batch { samples, alternates: count_repeats(samples) == 0, ..batch })?;
            start = end;
        }
        self.batches.truncate(0);
        self.slots.fill(Slot::EMPTY);
        Ok(())
    }
}

/// How many entries and exits follow one of their own kind.
pub(super) fn count_repeats(samples: &[KvmSample]) -> u64 {
    // With no branch, as other samples come at random.
    let (mut last, mut count) = (0, 0);
    for rank in samples.iter().map(KvmSample::rank) {
        count += u64::from(rank & last != 0);
        last = if rank == 0 { last } else { rank };
    }
    count
}
