//! The trace of a recording, sorted into queues.

use super::join::RingNotes;
use super::pieces::{PIECE_RECORDS, Piece};
use super::shapes::Shapes;
use super::survey::{self, MAX_BUFFERS, MAX_INDEXED_IDS, Saved, Survey};
use super::{Entry, Error, Losses, NoTrace, Owner, Part, PerfData, Place, Queue, Shortfall, snapshots};
use crate::clock::Ratio;
use crate::correlate::{self, Buffer, BufferFlags, Config};
use crate::packet::{Decoder, find_psb};
use crate::perf_data::{
    AuxFlags, AuxtraceInfo, CpuModel, CsEtmInfo, Feature, IdIndexEntry, PtConfig, PtInfo, RecordKind,
    TimeConv,
};
use crate::room::{List, Room, bytes_for, sort_by_key};
use crate::stream::Errata;

/// The most CPUs or threads that may have trace.
const MAX_QUEUES: usize = 1 << 16;

/// The kind of trace in a recording.
#[derive(Clone, Debug)]
pub enum TraceKind<'a> {
    /// There is no AUXTRACE_INFO record.
    None,
    /// Intel PT with no container.
    Raw,
    /// Intel PT.
    IntelPt {
        /// What was turned on.
        config: PtConfig,
        /// Its AUXTRACE_INFO record.
        info: PtInfo<'a>,
    },
    /// Arm CoreSight.
    CoreSight(CsEtmInfo<'a>),
    /// Another `PERF_AUXTRACE_*` type.
    Other(u32),
}

/// A perf.data or a raw Intel PT stream. Opening it reads no trace, except to place snapshots.
#[derive(Clone, Debug)]
pub struct Recording<'a> {
    /// The header, events and records; `None` for a raw stream.
    pub data: Option<PerfData<'a>>,
    /// Its kind of trace.
    pub trace: TraceKind<'a>,
    /// How to correlate it. What a raw stream cannot say of itself may be filled in.
    pub config: Config,
    /// Between the TSC and perf's time.
    pub time_conv: Option<TimeConv>,
    /// The processor, if it is Intel's and the recording says.
    pub cpu_model: Option<CpuModel>,
    /// The earliest and latest time of the host's kernel records, in nanoseconds.
    pub time_range: Option<(u64, u64)>,
    /// What the kernel could not record.
    pub losses: Losses,
    /// What its files lack at their ends.
    pub shortfalls: &'a [Shortfall],
    /// CPUs in order, then threads.
    pub queues: &'a [Queue],
    /// The buffers of every queue, arranged. perf's padding is gone, except from a snapshot.
    pub buffers: &'a [Buffer<'a>],
    /// For each buffer, what it adds to its queue. That may be nothing.
    pub parts: &'a [Part<'a>],
    /// The end of the buffers' positions.
    pub(super) end: u64,
    id_index: &'a [IdIndexEntry],
    ring_was_written: bool,
}

impl<'a> Recording<'a> {
    /// Succeeds on any sound perf.data, with or without trace.
    pub fn new(mut data: PerfData<'a>, room: &impl Room<'a>) -> Result<Self, Error> {
        let mut survey = Survey::of(&mut data, room)?;
        let trace = match survey.info.take() {
            Some(AuxtraceInfo::IntelPt(info)) => TraceKind::IntelPt {
                config: info.config(data.header.events()).ok_or(Error::NoPtEvent)?,
                info,
            },
            Some(AuxtraceInfo::CoreSight(info)) => TraceKind::CoreSight(info),
            Some(AuxtraceInfo::Other(kind)) => TraceKind::Other(kind),
            None => TraceKind::None,
        };
        let (snapshot, lossy, own_conv) = match &trace {
            TraceKind::IntelPt { config, info } => (config.snapshot, AuxFlags::TRUNCATED, info.time_conv()),
            // TRBE flags a wrap of its buffer as a collision.
            TraceKind::CoreSight(info) => (info.snapshot, AuxFlags::TRUNCATED | AuxFlags::COLLISION, None),
            _ => (false, AuxFlags::TRUNCATED, None),
        };
        let time_conv = own_conv.or(survey.time_conv);
        let queues =
            sort_into_queues(&mut survey.saved, data.has_several_files(), snapshot, time_conv, room)?;
        let notes = RingNotes::read(&data, &survey.id_index, queues, lossy, room)?;
        survey.losses.full_ring = survey.losses.full_ring.saturating_sub(notes.still_full);
        let (queues, parts) = join_rings(queues, &survey.saved, &notes, room)?;

        let mut recording = Self {
            time_conv,
            cpu_model: data.feature_text(Feature::CPUID).and_then(CpuModel::parse),
            time_range: survey.times.ends(),
            losses: survey.losses,
            shortfalls: survey.shortfalls.into_slice(),
            id_index: survey.id_index.into_slice(),
            ring_was_written: survey.ring_was_written,
            data: Some(data),
            ..Self::arranged(trace, queues, parts, room)?
        };
        recording.configure();
        Ok(recording)
    }

    /// One CPU's Intel PT, with no container.
    pub fn raw(bytes: &'a [u8], room: &impl Room<'a>) -> Result<Self, Error> {
        let queues = room.lend(1, Queue { owner: None, overlapping: false, buffers: 0..1 })?;
        let parts = room.lend(1, Part::new(bytes, Place::File { file: 0, offset: 0 }))?;
        Self::arranged(TraceKind::Raw, queues, parts, room)
    }

    fn arranged(
        trace: TraceKind<'a>,
        queues: &'a [Queue],
        parts: &'a mut [Part<'a>],
        room: &impl Room<'a>,
    ) -> Result<Self, Error> {
        let buffers = room.lend(parts.len(), Buffer::new(&[], 0))?;
        for (queue, number) in queues.iter().zip(0..u32::MAX) {
            for index in queue.buffers.clone() {
                let Some((buffer, part)) = buffers.get_mut(index).zip(parts.get_mut(index)) else { break };
                let mut flags = BufferFlags::empty();
                flags.set(BufferFlags::SNAPSHOT, queue.overlapping);
                flags.set(BufferFlags::LOST_BEFORE, part.gap_before);
                flags.set(BufferFlags::PER_THREAD, matches!(queue.owner, Some(Owner::Thread(_))));
                *buffer = Buffer::new(part.bytes, number)
                    .with_flags(flags)
                    .with_reference(part.reference)
                    .with_aux_offset(Some(part.aux_offset));
                part.buffer = index;
            }
        }
        let end = correlate::arrange(buffers);
        for queue in queues {
            let own = buffers.get(queue.buffers.clone()).zip(parts.get_mut(queue.buffers.clone()));
            own.into_iter().for_each(|(buffers, parts)| snapshots::narrow(buffers, parts, queue.overlapping));
        }
        Ok(Self {
            data: None,
            trace,
            config: Config::default(),
            time_conv: None,
            cpu_model: None,
            time_range: None,
            losses: Losses::default(),
            shortfalls: &[],
            queues,
            buffers,
            parts,
            end,
            id_index: &[],
            ring_was_written: false,
        })
    }

    fn configure(&mut self) {
        self.config.errata = self.cpu_model.map(|cpu| Errata::of(cpu.family, cpu.model)).unwrap_or_default();
        let Some(pt) = self.pt_config() else { return };
        self.config.has_tma = pt.mtc;
        self.config.start_tsc =
            self.time_conv.zip(self.time_range).map(|(conv, (first, _))| conv.to_tsc(first));
        self.config.timing.tsc_ctc = pt.tsc_ctc_ratio.and_then(|(tsc, ctc)| Ratio::new(tsc, ctc));
        self.config.timing.mtc_period = pt.mtc.then_some(pt.mtc_period);
        self.config.timing.max_non_turbo_ratio = pt.max_non_turbo_ratio;
    }

    /// The most room that [`new`](Self::new) takes for so many records, buffers, losses and entries of ID_INDEX.
    pub(super) fn bytes_for(records: usize, buffers: usize, losses: usize, ids: usize) -> usize {
        let (buffers, losses) = (buffers.min(MAX_BUFFERS), losses.min(MAX_BUFFERS));
        let queues = buffers.min(MAX_QUEUES);
        [
            List::<Saved<'_>>::bytes_for(buffers),
            List::<IdIndexEntry>::bytes_for(ids.min(MAX_INDEXED_IDS)),
            List::<Shortfall>::bytes_for(1),
            Shapes::<()>::BYTES,
            List::<Piece<'_>>::bytes_for(records / PIECE_RECORDS + 1),
            bytes_for::<Queue>(queues),
            RingNotes::bytes_for(queues, losses),
            bytes_for::<Part<'_>>(buffers + losses),
            bytes_for::<Buffer<'_>>(buffers + losses),
        ]
        .into_iter()
        .fold(0, usize::saturating_add)
    }

    /// How Intel PT was set up, if this is a perf.data of that.
    pub const fn pt_config(&self) -> Option<PtConfig> {
        match self.trace {
            TraceKind::IntelPt { config, .. } => Some(config),
            _ => None,
        }
    }

    /// Succeeds if it has some Intel PT trace.
    pub fn check_intel_pt(&self) -> Result<(), NoTrace> {
        Err(match self.trace {
            TraceKind::Raw | TraceKind::IntelPt { .. } if !self.queues.is_empty() => return Ok(()),
            TraceKind::IntelPt { .. } if self.losses.partial > 0 => NoTrace::OffInVmx,
            TraceKind::IntelPt { config, .. } if config.snapshot => NoTrace::NoSnapshot,
            TraceKind::IntelPt { .. } if self.ring_was_written || self.losses.full_ring > 0 => {
                NoTrace::NotSaved
            }
            TraceKind::Raw | TraceKind::IntelPt { .. } => NoTrace::NothingTraced,
            TraceKind::CoreSight(_) => NoTrace::CoreSight,
            TraceKind::None if !self.queues.is_empty() => NoTrace::Undescribed,
            TraceKind::None | TraceKind::Other(_) => NoTrace::NotRecorded,
        })
    }

    /// The host's records of the `wanted` kinds, in file order. That is time order only within one CPU or thread.
    ///
    /// A guest's own records are left out; [`PerfData::entries`] has them.
    pub fn sideband(&self, wanted: impl Fn(RecordKind) -> bool + Copy) -> impl Iterator<Item = Entry<'a>> {
        self.data.iter().flat_map(move |data| data.entries_of(wanted)).filter(|entry| !entry.is_from_guest())
    }

    /// Where the event of a record was opened, and in which guest, if the recording has an ID_INDEX.
    pub fn indexed(&self, entry: &Entry<'_>) -> Option<&'a IdIndexEntry> {
        survey::indexed(self.id_index, entry)
    }

    /// The trace of a queue in order, each byte once. No part is empty.
    pub fn parts_of(&self, queue: &Queue) -> impl Iterator<Item = Part<'a>> + use<'a> {
        let parts = self.parts.get(queue.buffers.clone()).unwrap_or_default();
        parts.iter().filter(|part| !part.bytes.is_empty()).copied()
    }

    /// The size of the trace, without what snapshots repeat.
    pub fn trace_bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes.len() as u64).sum()
    }

    /// Whether its trace has a PSB, without which Intel PT cannot be decoded.
    pub fn has_psb(&self) -> bool {
        self.buffers.iter().any(|buffer| find_psb(buffer.bytes()).is_some())
    }

    /// A decoder for a buffer that continues no other. It awaits a PSB, unless tracing restarted there.
    pub fn decoder_for(buffer: &Buffer<'_>) -> Decoder {
        let start = buffer.fresh_positions().start;
        if buffer.starts_with_packet() { Decoder::at_packet(start) } else { Decoder::at(start) }
    }

    /// The index of the queue that has the buffer with this index.
    pub fn queue_of(&self, buffer: usize) -> usize {
        self.queues.partition_point(|queue| queue.buffers.end <= buffer)
    }

    /// Where the byte at this offset of a buffer lies.
    pub fn place(&self, buffer: usize, offset: u64) -> Option<Place> {
        let part = self.parts.get(buffer)?;
        Some(part.place.after(offset.wrapping_sub(part.start as u64)))
    }

    /// Whose trace has a position, and where that lies.
    pub fn locate(&self, position: u64) -> Option<(Option<Owner>, Place)> {
        let (buffer, offset) = Buffer::locate(self.buffers, position)?;
        Some((self.queues.get(self.queue_of(buffer))?.owner, self.place(buffer, offset as u64)?))
    }

    /// perf's time for a host TSC, where the recording allows.
    pub fn nanoseconds(&self, tsc: u64) -> Option<u64> {
        Some(self.time_conv?.to_ns(tsc))
    }
}

/// Sorts the buffers, and makes a queue for each ring and for each owner's samples. Its range is of `saved`.
fn sort_into_queues<'a>(
    saved: &mut [Saved<'a>],
    has_several_files: bool,
    snapshot: bool,
    time_conv: Option<TimeConv>,
    room: &impl Room<'a>,
) -> Result<&'a mut [Queue], Error> {
    sort_by_key(saved, |Saved { owner, ring, part }| {
        // Only the buffers of one ring in one file are sure to be in order.
        let time = if ring.is_none() || has_several_files { part.reference } else { None };
        (*owner, *ring, time, part.buffer)
    });
    for Saved { part, .. } in saved.iter_mut().filter(|saved| saved.ring.is_none()) {
        part.reference = time_conv.zip(part.reference).map(|(conv, time)| conv.to_tsc(time));
    }
    let rest_of_queue = |start: usize| {
        let rest = saved.get(start..)?;
        let first = rest.first()?;
        let count = rest.partition_point(|other| (other.owner, other.ring) == (first.owner, first.ring));
        let overlapping = snapshot || first.ring.is_none();
        Some(Queue { owner: Some(first.owner), overlapping, buffers: start..start + count })
    };
    let mut queues = core::iter::successors(rest_of_queue(0), |queue| rest_of_queue(queue.buffers.end));
    let count = queues.clone().take(MAX_QUEUES + 1).count();
    if count > MAX_QUEUES {
        return Err(Error::TooManyQueues(MAX_QUEUES));
    }
    let none = Queue { owner: None, overlapping: false, buffers: 0..0 };
    Ok(room.lend_with(count, |_| queues.next().unwrap_or(none.clone()))?)
}

/// Turns the queues' ranges of `saved` into ranges of the parts that it returns, and drops those left empty.
fn join_rings<'a>(
    queues: &'a mut [Queue],
    saved: &[Saved<'a>],
    notes: &RingNotes<'_>,
    room: &impl Room<'a>,
) -> Result<(&'a [Queue], &'a mut [Part<'a>]), Error> {
    let parts = room.lend(saved.len() + notes.loss_count(), Part::new(&[], Place::Compressed))?;
    let (mut part_count, mut queue_count) = (0, 0);
    for index in 0..queues.len() {
        let Some(queue) = queues.get(index).cloned() else { break };
        let (own, first) = (saved.get(queue.buffers.clone()).unwrap_or_default(), part_count);
        let mut keep = |part| {
            if let Some(slot) = parts.get_mut(part_count) {
                *slot = part;
                part_count += 1;
            }
        };
        if queue.overlapping {
            own.iter().for_each(|saved| keep(saved.part));
        } else {
            notes.join(index, own, keep);
        }
        if let Some(slot) = queues.get_mut(queue_count).filter(|_| part_count > first) {
            *slot = Queue { buffers: first..part_count, ..queue };
            queue_count += 1;
        }
    }
    Ok((queues.get(..queue_count).unwrap_or_default(), parts.get_mut(..part_count).unwrap_or_default()))
}
