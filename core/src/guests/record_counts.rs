//! How much room the pass over the records takes.

use super::facts::Turn;
use super::interval::Interval;
use super::mesh::{is_newest_first, is_note, is_read};
use super::ordered::bytes_to_sort;
use super::schedule::{RecordLoss, ThreadNote};
use super::sideband::{MAX_OWNERS, sieve_count};
use super::sieve::Sieve;
use super::threads::KvmThreads;
use super::turns::Occupancy;
use crate::perf_data::{AttrFlags, File, RecordKind};
use crate::recording::{Owner, PIECE_RECORDS, Recording};
use crate::room::{List, bytes_for};
use crate::tracepoint::{Formats, TracepointKind};

/// How many records of the kinds that take space a recording has.
#[derive(Clone, Copy, Default)]
pub(super) struct RecordCounts {
    pub(super) samples: usize,
    /// At least as many as its turns.
    pub(super) switches: usize,
    pub(super) notes: usize,
    pub(super) exits: usize,
    /// How often one thread's samples follow another's, if the ends of halts count as a thread's of their own.
    runs: usize,
    records: usize,
    pieces: usize,
}

impl RecordCounts {
    pub(super) fn of(recording: &Recording<'_>) -> Self {
        let formats = recording.data.as_ref().map(|data| Formats::of(&data.header)).unwrap_or_default();
        let pieces = recording.data.as_ref().map_or(0, |data| data.pieces.len());
        let (mut counts, mut last) = (Self { pieces, ..Self::default() }, None);
        for entry in recording.sideband(is_read) {
            let is_sample = entry.record.kind() == RecordKind::SAMPLE;
            let kind = entry.event.and_then(|(_, attr)| formats.kind_of(attr));
            match kind.filter(|_| is_sample) {
                Some(TracepointKind::SchedSwitch) => counts.switches += 1,
                Some(kind) => {
                    let key = (entry.id.task, kind == TracepointKind::KvmVcpuWakeup);
                    counts.runs += usize::from(last.replace(key) != Some(key));
                    counts.exits += usize::from(kind == TracepointKind::KvmExit);
                    counts.samples += 1;
                }
                None => counts.switches += usize::from(!is_sample),
            }
            // Each copy of an overwritten ring is a loss.
            counts.switches +=
                usize::from(is_sample && entry.event.is_some_and(|(_, attr)| is_newest_first(attr)));
            counts.records += 1;
            counts.notes += usize::from(is_note(entry.record.kind()));
        }
        counts
    }

    pub(super) const fn without_samples(self) -> Self {
        Self { samples: 0, ..self }
    }

    /// The most bytes of a fixed room that `Sideband::read` takes.
    pub(super) fn bytes(self, recording: &Recording<'_>, threads: usize) -> usize {
        self.bytes_with(recording.data.as_ref().map_or(0, |data| data.attrs.len()), threads)
    }

    /// The same for a request of turns only, before there is room to open the recording.
    pub(super) fn bytes_for_turns(header: &File<'_>, threads: usize) -> usize {
        let samples_count = Formats::of(header).has(TracepointKind::SchedSwitch)
            || header.events().any(|event| event.attr.flags.contains(AttrFlags::WRITE_BACKWARD));
        let mut counts = Self::default();
        for (index, record) in header.records().map_while(Result::ok).enumerate() {
            let kind = record.kind();
            counts.pieces = index / PIECE_RECORDS + 1;
            counts.records += usize::from(is_read(kind));
            counts.switches += usize::from(is_read(kind) && (samples_count || kind != RecordKind::SAMPLE));
            counts.notes += usize::from(is_note(kind));
        }
        counts.bytes_with(header.events().count(), threads)
    }

    fn bytes_with(self, events: usize, threads: usize) -> usize {
        let Self { samples, switches, notes, .. } = self;
        let bytes = [
            bytes_for::<Option<TracepointKind>>(events),
            List::<(Owner, Occupancy)>::bytes_for(self.records.min(MAX_OWNERS)),
            bytes_for::<Owner>(self.records.min(MAX_OWNERS)),
            Sieve::bytes_for(sieve_count(threads, self.pieces), self.records, samples),
            bytes_to_sort::<Turn>(switches),
            bytes_to_sort::<RecordLoss>(switches),
            bytes_to_sort::<Interval>(switches),
            bytes_to_sort::<ThreadNote<'_>>(notes),
            bytes_to_sort::<(u32, u64)>(samples),
            KvmThreads::bytes_for(self.runs.saturating_add(self.pieces).min(samples), samples),
        ];
        bytes.into_iter().fold(0, usize::saturating_add)
    }
}
