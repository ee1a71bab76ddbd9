//! Takes KVM's samples out of a piece of the records. Threads share this out, as it needs no other piece.

use super::sample::KvmSample;
use super::sideband::{is_merged_in, is_newest_first, is_read, owner_of_entry, time_of};
use super::threads::Batch;
use crate::perf_data::{RecordKind, Task, TimeConv};
use crate::recording::{Entry, Owner, PIECE_RECORDS, PerfData, Piece, Recording};
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::tracepoint::{Formats, Tracepoint, TracepointKind};

/// Threads that get the same slot only make more batches. A VM's have numbers in a row, and do not.
const SLOTS: usize = 512;

/// What a piece leaves for the pass that goes through all records in order.
#[derive(Clone, Copy)]
pub(super) enum Leftover {
    /// The record at this offset.
    Record(u64),
    /// Samples that were taken out show that the records of a CPU or thread had reached this time.
    Reached(Owner, u64),
}

/// How a recording's samples are read.
pub(super) struct Mesh<'r, 'a> {
    pub(super) recording: &'r Recording<'a>,
    pub(super) data: &'r PerfData<'a>,
    pub(super) formats: Formats,
    /// For each event, if its samples are wanted.
    pub(super) kinds: &'a [Option<TracepointKind>],
    /// From perf's time to ticks; `None` keeps nanoseconds.
    pub(super) clock: Option<TimeConv>,
    pub(super) follows_threads: bool,
}

impl<'a> Mesh<'_, 'a> {
    #[inline(always)]
    pub(super) fn ticks(&self, nanoseconds: u64) -> u64 {
        self.clock.map_or(nanoseconds, |clock| clock.to_tsc(nanoseconds))
    }

    #[inline(always)]
    pub(super) fn kind_of(&self, entry: &Entry<'a>) -> Option<TracepointKind> {
        let (event, _) = entry.event.filter(|_| entry.record.kind() == RecordKind::SAMPLE)?;
        *self.kinds.get(event)?
    }

    #[inline(always)]
    pub(super) fn decode(&self, kind: TracepointKind, entry: &Entry<'a>) -> Option<Tracepoint<'a>> {
        self.formats.decode(kind, self.data.raw_data(entry)?)
    }
}

/// A batch whose samples are still being found.
#[derive(Clone, Copy)]
struct Heap<'a> {
    batch: Batch<'a>,
    /// How many samples it has; later, where its next one goes.
    count: usize,
}

/// The work on one piece. Its lists serve again for the next.
#[derive(Default)]
pub(super) struct Sieve<'a> {
    pub(super) piece: Option<&'a Piece<'a>>,
    pub(super) leftovers: List<'a, Leftover>,
    pub(super) failure: Option<NoRoom>,
    heaps: List<'a, Heap<'a>>,
    /// Each with the index of its heap.
    samples: List<'a, (KvmSample, u16)>,
}

impl<'a> Sieve<'a> {
    /// The most bytes of a fixed room that so many sieves take, for all of a recording's records and samples.
    pub(super) fn bytes_for(sieves: usize, records: usize, samples: usize) -> usize {
        let at_once = samples.min(PIECE_RECORDS);
        let each = size_of::<Self>()
            + List::<Leftover>::bytes_for(2 * records.min(PIECE_RECORDS))
            + List::<Heap<'_>>::bytes_for(at_once)
            + List::<(KvmSample, u16)>::bytes_for(at_once);
        let alignments = bytes_for::<KvmSample>(0).saturating_mul(records / PIECE_RECORDS + 2);
        each.saturating_mul(sieves).saturating_add(bytes_for::<KvmSample>(samples)).saturating_add(alignments)
    }

    /// The piece's samples, by thread. The batches of one thread are in the order of the file.
    pub(super) fn batches(&self) -> impl Iterator<Item = Batch<'a>> {
        self.heaps.iter().map(|heap| heap.batch)
    }

    pub(super) fn run(&mut self, mesh: &Mesh<'_, 'a>, room: &impl Room<'a>) -> Result<(), NoRoom> {
        self.leftovers.truncate(0);
        self.heaps.truncate(0);
        self.samples.truncate(0);
        let Some(piece) = self.piece else { return Ok(()) };
        let (mut slots, mut reached) = ([u16::MAX; SLOTS], None);
        for record in mesh.data.records_from(piece, 0).map_while(Result::ok) {
            if record.kind() != RecordKind::SAMPLE {
                if is_read(record.kind()) {
                    self.leave(&mut reached, Some(record.offset()), room)?;
                }
                continue;
            }
            let entry = mesh.data.entry_in(piece, record);
            let Some((time, task)) = time_of(&entry).zip(entry.id.task) else { continue };
            if is_merged_in(mesh.recording, &entry) {
                continue;
            }
            let (owner, kind) = (owner_of_entry(&entry, task, mesh.follows_threads), mesh.kind_of(&entry));
            if kind.is_some_and(is_schedulers) || entry.event.is_some_and(|(_, attr)| is_newest_first(attr)) {
                self.leave(&mut reached, Some(record.offset()), room)?;
            } else if let Some((_, latest)) = reached.as_mut().filter(|(last, _)| *last == owner) {
                *latest = time.max(*latest);
            } else {
                self.leave(&mut reached, None, room)?;
                reached = Some((owner, time));
            }
            let Some(tracepoint) = kind.and_then(
                #[inline(always)]
                |kind| mesh.decode(kind, &entry),
            ) else {
                continue;
            };
            let Some(sample) = KvmSample::new(mesh.ticks(time), owner, &tracepoint) else { continue };
            let vcpu_id = match tracepoint {
                Tracepoint::Entry(entry) => entry.vcpu_id,
                Tracepoint::Exit(exit) => exit.vcpu_id,
                _ => None,
            };
            self.keep(sample, task, vcpu_id, &mut slots, room)?;
        }
        self.leave(&mut reached, None, room)?;
        self.fill_batches(room)
    }

    #[inline(always)]
    fn leave(
        &mut self,
        reached: &mut Option<(Owner, u64)>,
        record: Option<u64>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        if let Some((owner, time)) = reached.take() {
            self.leftovers.push(room, Leftover::Reached(owner, time))?;
        }
        record.map_or(Ok(()), |offset| self.leftovers.push(room, Leftover::Record(offset)))
    }

    #[inline(always)]
    fn keep(
        &mut self,
        sample: KvmSample,
        task: Task,
        vcpu_id: Option<u32>,
        slots: &mut [u16; SLOTS],
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let key = (task, sample.is_sleep());
        let Some(slot) = slots.get_mut((task.tid as usize % (SLOTS / 2)) * 2 + usize::from(key.1)) else {
            return Ok(());
        };
        if self.heaps.get(usize::from(*slot)).is_none_or(|heap| heap.batch.key != key) {
            *slot = self.heaps.len() as u16;
            self.heaps.push(room, Heap { batch: Batch { key, vcpu_id, samples: &[] }, count: 0 })?;
        }
        if let Some(heap) = self.heaps.get_mut(usize::from(*slot)) {
            heap.count += 1;
            if heap.batch.vcpu_id.is_none() {
                heap.batch.vcpu_id = vcpu_id;
            }
        }
        self.samples.push(room, (sample, *slot))
    }

    fn fill_batches(&mut self, room: &impl Room<'a>) -> Result<(), NoRoom> {
        let mut end = 0;
        for heap in self.heaps.iter_mut() {
            (heap.count, end) = (end, end + heap.count);
        }
        let sorted = room.lend(end, KvmSample::EMPTY)?;
        for (sample, heap) in self.samples.iter() {
            if let Some(Heap { count, .. }) = self.heaps.get_mut(usize::from(*heap)) {
                sorted.get_mut(*count).into_iter().for_each(|slot| *slot = *sample);
                *count += 1;
            }
        }
        let (sorted, mut start): (&'a [KvmSample], _) = (sorted, 0);
        for heap in self.heaps.iter_mut() {
            (heap.batch.samples, start) = (sorted.get(start..heap.count).unwrap_or_default(), heap.count);
        }
        Ok(())
    }
}

pub(super) const fn is_schedulers(kind: TracepointKind) -> bool {
    matches!(kind, TracepointKind::SchedSwitch | TracepointKind::SchedWaking | TracepointKind::SchedWakeup)
}
