//! The pass over all records that finds the trace, and what is said about it.

use super::pieces::Cutter;
use super::{Entry, Error, Owner, Part, PerfData, Place, Shortfall};
use crate::perf_data::{
    AuxFlags, AuxtraceInfo, Body, IdIndexEntry, Record, RecordKind, SampleType, TimeConv,
};
use crate::room::{List, Room, sort_by_key};

/// perf writes a buffer each time that it wakes, so this is days of recording.
pub(super) const MAX_BUFFERS: usize = 1 << 22;

/// The most entries of ID_INDEX that are kept. They only help with records that do not name their CPU.
pub(super) const MAX_INDEXED_IDS: usize = 1 << 18;

/// What the kernel says that it could not record.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Losses {
    /// How often a ring of trace filled up.
    pub full_ring: u64,
    /// How often a CoreSight buffer wrapped, so that trace may be missing.
    pub collisions: u64,
    /// How many stretches of trace have gaps. For Intel PT: tracing was off while the CPU was in VMX operation.
    pub partial: u64,
    /// How many sideband records and samples were dropped.
    pub records: u64,
    /// How many samples that may hold trace are too short to read.
    pub unreadable_samples: u64,
}

/// A buffer as a record holds it.
#[derive(Clone, Copy)]
pub(super) struct Saved<'a> {
    pub(super) owner: Owner,
    /// The number of its ring; `None` for a sample.
    pub(super) ring: Option<u32>,
    /// For a sample, `reference` is still in nanoseconds. `buffer` counts in file order.
    pub(super) part: Part<'a>,
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub(super) saved: List<'a, Saved<'a>>,
    pub(super) id_index: List<'a, IdIndexEntry>,
    pub(super) shortfalls: List<'a, Shortfall>,
    pub(super) info: Option<AuxtraceInfo<'a>>,
    pub(super) time_conv: Option<TimeConv>,
    pub(super) time_range: Option<(u64, u64)>,
    pub(super) losses: Losses,
    /// The kernel announced some trace.
    pub(super) ring_was_written: bool,
    /// Records that found no space in a ring, as the kernel told at the time.
    lost_as_told: u64,
    /// The same records, as perf read their count at the end.
    lost_as_counted: u64,
    has_trace_in_samples: bool,
}

impl<'a> Survey<'a> {
    /// It also cuts the records into pieces.
    pub(super) fn of(data: &mut PerfData<'a>, room: &impl Room<'a>) -> Result<Self, Error> {
        let (mut survey, mut shortfalls, mut pieces) = (Self::default(), List::default(), List::default());
        let (is_expanded, mut times) = (data.has_expanded_sections(), (u64::MAX, 0));
        for section in data.sections {
            let mut cutter = Cutter::new(*section);
            data.check_section(
                section,
                #[inline(always)]
                |entry| {
                    cutter.note(&entry.record, &mut pieces, room)?;
                    survey.visit(entry, &mut times, is_expanded, room)
                },
                |shortfall| Ok(shortfalls.push(room, shortfall)?),
            )?;
            pieces.push(room, cutter.finish())?;
        }
        if data.is_part_of_folder() {
            shortfalls.push(room, Shortfall::OtherFiles)?;
        }
        (data.pieces, survey.shortfalls) = (pieces.into_slice(), shortfalls);
        survey.time_range = Some(times).filter(|(first, last)| first <= last);
        let lost = survey.lost_as_told.max(survey.lost_as_counted);
        survey.losses.records = survey.losses.records.saturating_add(lost);
        sort_by_key(&mut survey.id_index, |entry| entry.id);
        if survey.has_trace_in_samples {
            for entry in data.entries_of(|kind| kind == RecordKind::SAMPLE) {
                survey.visit_sample(&entry, room)?;
            }
        }
        Ok(survey)
    }

    #[inline(always)]
    fn visit(
        &mut self,
        entry: &Entry<'a>,
        (first, last): &mut (u64, u64),
        is_expanded: bool,
        room: &impl Room<'a>,
    ) -> Result<(), Error> {
        if entry.is_from_guest() {
            return Ok(());
        }
        if let Some(time) = entry.id.time.filter(|&time| time != 0 && time != u64::MAX) {
            (*first, *last) = (time.min(*first), time.max(*last));
        }
        match entry.record.kind() {
            RecordKind::SAMPLE => self.has_trace_in_samples |= takes_trace(entry),
            RecordKind::COMPRESSED | RecordKind::COMPRESSED2 if !is_expanded => {
                return Err(Error::Compressed);
            }
            RecordKind::AUX
            | RecordKind::AUXTRACE
            | RecordKind::AUXTRACE_INFO
            | RecordKind::ID_INDEX
            | RecordKind::LOST
            | RecordKind::LOST_SAMPLES
            | RecordKind::TIME_CONV => {
                self.visit_body(entry.record, entry.file, entry.compressed, entry.id.time, room)?
            }
            _ => {}
        }
        Ok(())
    }

    /// It takes no `Entry`, so that none has to be put together for the other records.
    #[cold]
    fn visit_body(
        &mut self,
        record: Record<'a>,
        file: u32,
        compressed: bool,
        time: Option<u64>,
        room: &impl Room<'a>,
    ) -> Result<(), Error> {
        match record.body().map_err(|error| Error::Record { file, error })? {
            Body::Aux(aux) => {
                self.ring_was_written |= aux.size != 0;
                self.losses.full_ring += u64::from(aux.flags.contains(AuxFlags::TRUNCATED));
                self.losses.collisions += u64::from(aux.flags.contains(AuxFlags::COLLISION));
                self.losses.partial += u64::from(aux.flags.contains(AuxFlags::PARTIAL));
            }
            Body::Auxtrace(buffer) => {
                let owner = buffer.cpu.map_or(Owner::Thread(buffer.tid.unwrap_or(u32::MAX)), Owner::Cpu);
                let part = Part {
                    aux_offset: buffer.offset,
                    reference: Some(buffer.reference),
                    cut: record.missing() != 0,
                    ..Part::new(buffer.payload, place(file, compressed, record.payload_offset()))
                };
                self.save(owner, Some(buffer.queue), part, room)?;
            }
            Body::AuxtraceInfo(info) if self.info.is_none() => self.info = Some(info),
            Body::IdIndex(entries) => {
                for indexed in entries.take(MAX_INDEXED_IDS.saturating_sub(self.id_index.len())) {
                    self.id_index.push(room, indexed)?;
                }
            }
            Body::Lost(count) => {
                let total = match (record.kind(), time) {
                    (RecordKind::LOST, _) => &mut self.lost_as_told,
                    _ if record.is_filtered_out() => return Ok(()),
                    // The records that perf makes up have no time.
                    (_, None | Some(0)) => &mut self.lost_as_counted,
                    _ => &mut self.losses.records,
                };
                *total = total.saturating_add(count);
            }
            Body::TimeConv(conv) => self.time_conv = self.time_conv.or(conv),
            _ => {}
        }
        Ok(())
    }

    fn visit_sample(&mut self, entry: &Entry<'a>, room: &impl Room<'a>) -> Result<(), Error> {
        let Some((_, attr)) = entry.event.filter(|_| takes_trace(entry)) else { return Ok(()) };
        let Some((offset, trace)) = entry.record.sample(attr).ok().and_then(|sample| sample.aux) else {
            self.losses.unreadable_samples += 1;
            return Ok(());
        };
        let thread = Owner::Thread(entry.id.task.map_or(u32::MAX, |task| task.tid));
        let owner = indexed_owner(&self.id_index, entry).or(entry.id.cpu.map(Owner::Cpu)).unwrap_or(thread);
        self.save(
            owner,
            None,
            Part {
                reference: entry.id.time,
                ..Part::new(trace, place(entry.file, entry.compressed, offset))
            },
            room,
        )
    }

    fn save(
        &mut self,
        owner: Owner,
        ring: Option<u32>,
        part: Part<'a>,
        room: &impl Room<'a>,
    ) -> Result<(), Error> {
        if part.bytes.is_empty() {
            return Ok(());
        }
        if self.saved.len() == MAX_BUFFERS {
            return Err(Error::TooManyBuffers(MAX_BUFFERS));
        }
        let part = Part { buffer: self.saved.len(), reference: part.reference.filter(|at| *at != 0), ..part };
        Ok(self.saved.push(room, Saved { owner, ring, part })?)
    }
}

fn takes_trace(entry: &Entry<'_>) -> bool {
    entry.event.is_some_and(|(_, attr)| attr.sample_type.contains(SampleType::AUX))
}

fn place(file: u32, compressed: bool, offset: u64) -> Place {
    if compressed { Place::Compressed } else { Place::File { file, offset } }
}

/// What a sorted ID_INDEX says of a record's event.
pub(super) fn indexed<'i>(index: &'i [IdIndexEntry], entry: &Entry<'_>) -> Option<&'i IdIndexEntry> {
    let id = entry.id.id?;
    index.get(index.partition_point(|indexed| indexed.id < id)).filter(|indexed| indexed.id == id)
}

/// The ring that a record's event writes to.
pub(super) fn indexed_owner(index: &[IdIndexEntry], entry: &Entry<'_>) -> Option<Owner> {
    let indexed = indexed(index, entry)?;
    indexed.cpu.map(Owner::Cpu).or(indexed.tid.map(Owner::Thread))
}
