//! The pass over all records that finds the trace, and what is said about it.

use super::pieces::Cutter;
use super::shapes::{Shapes, sample_is_next};
use super::{Entry, Error, Owner, Part, PerfData, Place, Shortfall};
use crate::perf_data::{
    AuxFlags, AuxtraceInfo, Body, IdIndexEntry, RecordKind, Records, SampleType, TimeConv,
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

/// The earliest and the latest time so far.
#[derive(Clone, Copy)]
pub(super) struct TimeRange(u64, u64);

impl Default for TimeRange {
    fn default() -> Self {
        Self(u64::MAX, 0)
    }
}

impl TimeRange {
    #[inline(always)]
    fn add(&mut self, time: u64) {
        if time != 0 && time != u64::MAX {
            *self = Self(self.0.min(time), self.1.max(time));
        }
    }

    pub(super) fn ends(self) -> Option<(u64, u64)> {
        (self.0 <= self.1).then_some((self.0, self.1))
    }
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub(super) saved: List<'a, Saved<'a>>,
    pub(super) id_index: List<'a, IdIndexEntry>,
    pub(super) shortfalls: List<'a, Shortfall>,
    pub(super) info: Option<AuxtraceInfo<'a>>,
    pub(super) time_conv: Option<TimeConv>,
    pub(super) times: TimeRange,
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
        let (is_expanded, mut shapes) = (data.has_expanded_sections(), Shapes::new(data, room)?);
        for section in data.sections {
            let mut cutter = Cutter::new(*section);
            data.check_section(
                section,
                #[inline(always)]
                |entry, later| {
                    cutter.note(&entry.record, &mut pieces, room)?;
                    survey.visit(entry, is_expanded, room)?;
                    if entry.record.kind() == RecordKind::SAMPLE {
                        shapes.learn(data, *entry, ());
                    }
                    if sample_is_next(later) {
                        cutter.note_samples(skim(&shapes, later, cutter.space(), &mut survey.times));
                    }
                    Ok::<_, Error>(())
                },
                |shortfall| Ok(shortfalls.push(room, shortfall)?),
            )?;
            pieces.push(room, cutter.finish())?;
        }
        if data.is_part_of_folder() {
            shortfalls.push(room, Shortfall::OtherFiles)?;
        }
        (data.pieces, survey.shortfalls) = (pieces.into_slice(), shortfalls);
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
    fn visit(&mut self, entry: &Entry<'a>, is_expanded: bool, room: &impl Room<'a>) -> Result<(), Error> {
        if entry.is_from_guest() {
            return Ok(());
        }
        self.times.add(entry.id.time.unwrap_or(0));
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
            | RecordKind::TIME_CONV => self.visit_body(entry, room)?,
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn visit_body(&mut self, entry: &Entry<'a>, room: &impl Room<'a>) -> Result<(), Error> {
        let record = &entry.record;
        match record.body().map_err(|error| Error::Record { file: entry.file, error })? {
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
                    ..Part::new(buffer.payload, place(entry, record.payload_offset()))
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
                let total = match (record.kind(), entry.id.time) {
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
            Part { reference: entry.id.time, ..Part::new(trace, place(entry, offset)) },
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

/// Takes up to `most` samples of known shapes, which have only their times to tell, and returns their number.
#[inline(never)]
fn skim(shapes: &Shapes<'_, ()>, records: &mut Records<'_>, most: usize, times: &mut TimeRange) -> usize {
    // Copies stay in registers.
    let (mut rest, mut range, mut count) = (records.clone(), *times, 0);
    while count < most
        && let Some((sample, _)) = shapes.next(&mut rest)
    {
        range.add(sample.time);
        count += 1;
    }
    (*records, *times) = (rest, range);
    count
}

fn takes_trace(entry: &Entry<'_>) -> bool {
    entry.event.is_some_and(|(_, attr)| attr.sample_type.contains(SampleType::AUX))
}

fn place(entry: &Entry<'_>, offset: u64) -> Place {
    if entry.compressed { Place::Compressed } else { Place::File { file: entry.file, offset } }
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
