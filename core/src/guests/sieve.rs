//! Takes KVM's samples out of a piece of the records. Threads share this out, as it needs no other piece.

use super::batcher::{Batch, Batcher};
use super::mesh::{Mesh, is_merged_in, is_newest_first, is_read, is_schedulers, true_time};
use super::sample::{KvmSample, Recipe};
use crate::perf_data::{Record, RecordKind, Records};
use crate::recording::{Glimpse, Owner, PIECE_RECORDS, Piece, Shapes, sample_is_next};
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::tracepoint::{Numbers, Tracepoint, TracepointKind};

/// So many pieces are worth the handing out of a job.
pub(super) const PIECES_AT_ONCE: usize = 8;

/// What a piece leaves for the pass that goes through all records in order.
#[derive(Clone, Copy)]
pub(super) enum Leftover<'a> {
    /// The record at this offset in the piece's file.
    Record(&'a Piece<'a>, u64),
    /// Samples that were taken out show that the records of a CPU or thread had reached this time.
    Reached(Owner, u64),
}

/// How samples of one shape are stored, if they are.
type Handling = Option<(TracepointKind, Recipe)>;

/// The work on a few pieces. Its tables serve again for the next.
#[derive(Default)]
pub(super) struct Sieve<'a> {
    pub(super) pieces: &'a [Piece<'a>],
    pub(super) leftovers: List<'a, Leftover<'a>>,
    /// Those of one thread are in the order of the file.
    pub(super) batches: List<'a, Batch<'a>>,
    pub(super) failure: Option<NoRoom>,
    shapes: Option<Shapes<'a, Handling>>,
    batcher: Batcher<'a>,
}

impl<'a> Sieve<'a> {
    /// The most bytes of a fixed room that so many sieves take, for all of a recording's records and samples.
    pub(super) fn bytes_for(sieves: usize, records: usize, samples: usize) -> usize {
        let at_once = PIECES_AT_ONCE * PIECE_RECORDS;
        let each = bytes_for::<Self>(1)
            + List::<Leftover<'_>>::bytes_for(records.min(at_once))
            + List::<Batch<'_>>::bytes_for(samples.min(at_once))
            + Shapes::<Handling>::BYTES;
        each.saturating_mul(sieves).saturating_add(Batcher::bytes_for(sieves, samples))
    }

    pub(super) fn run(&mut self, mesh: &Mesh<'_, 'a>, room: &impl Room<'a>) -> Result<(), NoRoom> {
        self.leftovers.truncate(0);
        self.batches.truncate(0);
        let mut shapes = self.shapes.take().map_or_else(|| Shapes::new(mesh.data, room), Ok)?;
        for piece in self.pieces {
            let mut records = mesh.data.records_from(piece, 0);
            while let Some(Ok(record)) = records.next() {
                if record.kind() == RecordKind::SAMPLE {
                    self.sift(mesh, piece, record, &mut shapes, room)?;
                } else if is_read(record.kind()) {
                    self.leftovers.push(room, Leftover::Record(piece, record.offset()))?;
                }
                if sample_is_next(&records) {
                    self.sift_known(mesh, &shapes, &mut records, room)?;
                }
            }
            self.batcher.finish(&mut self.batches, room)?;
        }
        self.shapes = Some(shapes);
        Ok(())
    }

    #[inline(never)]
    fn sift(
        &mut self,
        mesh: &Mesh<'_, 'a>,
        piece: &'a Piece<'a>,
        sample: Record<'a>,
        shapes: &mut Shapes<'a, Handling>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let entry = mesh.data.entry_in(piece, sample);
        let timed = true_time(entry.id.time).zip(entry.id.task);
        let Some((time, task)) = timed.filter(|_| !is_merged_in(mesh.recording, &entry)) else {
            return Ok(());
        };
        let (owner, kind) = (mesh.owner(task, entry.id.cpu), mesh.kind_of(&entry));
        let numbers = kind
            .filter(|_| mesh.keeps_samples)
            .and_then(|kind| mesh.formats.numbers(kind, mesh.data.raw_data(&entry)?));
        let kept = numbers.and_then(|numbers| KvmSample::new(mesh.ticks(time), owner, numbers));
        if kind.is_some_and(is_schedulers) || entry.event.is_some_and(|(_, attr)| is_newest_first(attr)) {
            self.leftovers.push(room, Leftover::Record(piece, sample.offset()))?;
        } else {
            self.reach(owner, time, room)?;
            match numbers.map(|numbers| (numbers.kind, Recipe::like(numbers, &mesh.formats))) {
                Some((kind, Some(recipe))) => shapes.learn(mesh.data, entry, Some((kind, recipe))),
                Some(_) => {}
                None => shapes.learn(mesh.data, entry, None),
            }
        }
        kept.map_or(Ok(()), |kept| self.batcher.add(kept, task, || vcpu_id(numbers?), room))
    }

    /// The same for as many samples as have known shapes.
    #[inline(never)]
    fn sift_known(
        &mut self,
        mesh: &Mesh<'_, 'a>,
        shapes: &Shapes<'a, Handling>,
        records: &mut Records<'a>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        // Copies stay in registers.
        let (mut rest, mut reached) = (records.clone(), None);
        while let Some((Glimpse { time, task, cpu, raw }, handling)) = shapes.next(&mut rest) {
            let Some(time) = true_time(Some(time)) else { continue };
            let owner = mesh.owner(task, cpu);
            reached = Some(match reached {
                Some((last, latest)) if last == owner => (owner, time.max(latest)),
                Some((last, latest)) => self.reach(last, latest, room).map(|()| (owner, time))?,
                None => (owner, time),
            });
            if let Some((kind, recipe)) = handling
                && let Some(sample) = recipe.follow(mesh.ticks(time), owner, raw)
            {
                self.batcher.add(sample, task, || vcpu_id(mesh.formats.numbers(*kind, raw)?), room)?;
            }
        }
        *records = rest;
        reached.map_or(Ok(()), |(owner, time)| self.reach(owner, time, room))
    }

    #[inline(never)]
    fn reach(&mut self, owner: Owner, time: u64, room: &impl Room<'a>) -> Result<(), NoRoom> {
        match self.leftovers.last_mut() {
            Some(Leftover::Reached(last, latest)) if *last == owner => *latest = time.max(*latest),
            _ => self.leftovers.push(room, Leftover::Reached(owner, time))?,
        }
        Ok(())
    }
}

#[cold]
fn vcpu_id(numbers: Numbers) -> Option<u32> {
    match numbers.meaning()? {
        Tracepoint::Entry(entry) => entry.vcpu_id,
        Tracepoint::Exit(exit) => exit.vcpu_id,
        _ => None,
    }
}
