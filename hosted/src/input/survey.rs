//! The pass over the records that a [`Recording`](super::Recording) is made from.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};
use ptcorr_core::perf_data::{
    Aux, AuxFlags, AuxtraceInfo, Body, ByteOrder, RecordKind, Records, SampleType, TimeConv,
};

use super::map::map_file;
use super::perf_data::damaged;
use super::queue::RingNotes;
use super::spool::Spool;
use super::{Buffer, Entry, Input, Owner, Place, Queue};

/// The most CPUs or threads that may have trace.
const MAX_QUEUES: usize = 1 << 16;
/// The most entries of ID_INDEX that are kept. They only help with records that do not name their CPU.
const MAX_INDEXED_IDS: usize = 1 << 18;

/// A ring, or the samples that were taken from one.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct QueueKey {
    owner: Owner,
    /// The ring's number; `None` for samples.
    ring: Option<u32>,
}

pub(super) struct Survey<'a> {
    input: &'a Input,
    pub(super) time_conv: Option<TimeConv>,
    pub(super) time_range: Option<(u64, u64)>,
    pub(super) losses: u64,
    pub(super) hardware_ids: BTreeMap<u32, u8>,
    pub(super) unreadable_samples: u64,
    /// Until the end, a sample's `reference` holds its time in nanoseconds.
    buffers: BTreeMap<QueueKey, Vec<Buffer<'a>>>,
    notes: HashMap<Owner, RingNotes>,
    /// The ring that each event ID writes to.
    owners: HashMap<u64, Owner>,
    /// Trace out of compressed records, and the buffers that wait for it to be mapped.
    spool: Option<Spool>,
    spooled: BTreeMap<QueueKey, Vec<Range<usize>>>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(input: &'a Input) -> Self {
        Self {
            input,
            time_conv: None,
            time_range: None,
            losses: 0,
            hardware_ids: BTreeMap::new(),
            unreadable_samples: 0,
            buffers: BTreeMap::new(),
            notes: HashMap::new(),
            owners: HashMap::new(),
            spool: None,
            spooled: BTreeMap::new(),
        }
    }

    pub(super) fn visit(&mut self, entry: &Entry<'_>) -> Result<()> {
        if let Some(time) = entry.id.time.filter(|&time| time != 0 && time != u64::MAX) {
            let (first, last) = self.time_range.unwrap_or((time, time));
            self.time_range = Some((first.min(time), last.max(time)));
        }
        let record = &entry.record;
        match record.kind() {
            RecordKind::SAMPLE => return self.visit_sample(entry),
            RecordKind::AUX
            | RecordKind::AUXTRACE
            | RecordKind::AUXTRACE_INFO
            | RecordKind::AUX_OUTPUT_HW_ID
            | RecordKind::ID_INDEX
            | RecordKind::TIME_CONV => {}
            _ => return Ok(()),
        }
        match record.body().map_err(|error| damaged(&self.input.file_name(entry.file), &error))? {
            Body::Aux(aux) => self.visit_aux(entry, &aux),
            Body::Auxtrace(buffer) => {
                let owner = buffer.cpu.map_or(Owner::Thread(buffer.tid.unwrap_or(u32::MAX)), Owner::Cpu);
                let key = QueueKey { owner, ring: Some(buffer.queue) };
                if let Some(added) = self.add(key, entry, record.payload_offset(), buffer.payload)? {
                    (added.aux_offset, added.reference) = (buffer.offset, buffer.reference);
                }
            }
            Body::AuxtraceInfo(_) => _ = self.input.auxtrace_info.get_or_init(|| record.raw().to_vec()),
            Body::HardwareId(id) if self.hardware_ids.len() < MAX_QUEUES => {
                self.hardware_ids.extend(entry.id.cpu.zip(id.coresight_trace_id()));
            }
            Body::IdIndex(entries) if self.owners.len() < MAX_INDEXED_IDS => {
                let owned = entries.map(|it| (it.id, it.cpu.map(Owner::Cpu).or(it.tid.map(Owner::Thread))));
                self.owners.extend(owned.filter_map(|(id, owner)| Some((id, owner?))));
            }
            Body::TimeConv(conv) => self.time_conv = self.time_conv.or(conv),
            _ => {}
        }
        Ok(())
    }

    fn indexed_owner(&self, entry: &Entry<'_>) -> Option<Owner> {
        self.owners.get(&entry.id.id?).copied()
    }

    /// Whether rings follow CPUs or threads may not be known yet, so the note is kept for both.
    fn visit_aux(&mut self, entry: &Entry<'_>, aux: &Aux) {
        self.losses += u64::from(aux.flags.contains(AuxFlags::TRUNCATED));
        let owners = match self.indexed_owner(entry) {
            Some(owner) => [Some(owner), None],
            None => [entry.id.cpu.map(Owner::Cpu), entry.id.task.map(|task| Owner::Thread(task.tid))],
        };
        for owner in owners.into_iter().flatten() {
            // A busy system has any number of threads; they must not crowd out the CPUs.
            let room = if matches!(owner, Owner::Cpu(_)) { 2 * MAX_QUEUES } else { MAX_QUEUES };
            if self.notes.len() < room || self.notes.contains_key(&owner) {
                self.notes.entry(owner).or_default().note(aux);
            }
        }
    }

    fn visit_sample(&mut self, entry: &Entry<'_>) -> Result<()> {
        let Some((_, attr)) = entry.event.filter(|(_, attr)| attr.sample_type.contains(SampleType::AUX))
        else {
            return Ok(());
        };
        let Some((offset, trace)) = entry.record.sample(attr).ok().and_then(|sample| sample.aux) else {
            self.unreadable_samples += 1;
            return Ok(());
        };
        let thread = Owner::Thread(entry.id.task.map_or(u32::MAX, |task| task.tid));
        let owner = self.indexed_owner(entry).or(entry.id.cpu.map(Owner::Cpu)).unwrap_or(thread);
        if let Some(added) = self.add(QueueKey { owner, ring: None }, entry, offset, trace)? {
            added.reference = entry.id.time.unwrap_or(0);
        }
        Ok(())
    }

    /// Adds a buffer, unless it is empty.
    fn add(
        &mut self,
        key: QueueKey,
        entry: &Entry<'_>,
        offset: u64,
        trace: &[u8],
    ) -> Result<Option<&mut Buffer<'a>>> {
        if trace.is_empty() {
            return Ok(None);
        }
        ensure!(
            self.buffers.len() < MAX_QUEUES || self.buffers.contains_key(&key),
            "{} has trace of more than {MAX_QUEUES} CPUs or threads, which is the limit; record fewer",
            self.input.name()
        );
        let (bytes, place) = if entry.compressed {
            let spool = match &mut self.spool {
                Some(spool) => spool,
                None => self.spool.insert(Spool::new()?),
            };
            let start = spool.append(trace)?;
            self.spooled.entry(key).or_default().push(start..start + trace.len());
            (&[][..], Place::Compressed)
        } else {
            let file = self.input.files()[entry.file as usize].bytes();
            (&file[offset as usize..][..trace.len()], Place::File { file: entry.file, offset })
        };
        let cut = entry.record.missing() != 0;
        let buffers = self.buffers.entry(key).or_default();
        buffers.push(Buffer { bytes, place, aux_offset: 0, reference: 0, cut, lost_before: false });
        Ok(buffers.last_mut())
    }

    pub(super) fn auxtrace_info(&self, order: ByteOrder) -> Option<AuxtraceInfo<'a>> {
        match Records::new(self.input.auxtrace_info.get()?, order, 0).next()?.ok()?.body() {
            Ok(Body::AuxtraceInfo(info)) => Some(info),
            _ => None,
        }
    }

    pub(super) fn queues(&mut self, snapshot: bool, time_conv: Option<TimeConv>) -> Result<Vec<Queue<'a>>> {
        let expanded: &[u8] = match self.spool.take() {
            Some(spool) => {
                let map = map_file(&spool.finish()?)?;
                self.input.expanded_trace.get_or_init(|| map)
            }
            None => &[],
        };
        let finish = |(key, mut buffers): (QueueKey, Vec<Buffer<'a>>)| {
            let waiting = buffers.iter_mut().filter(|buffer| buffer.place == Place::Compressed);
            for (buffer, range) in waiting.zip(self.spooled.remove(&key).unwrap_or_default()) {
                buffer.bytes = &expanded[range];
            }
            if key.ring.is_none() || self.input.files().len() > 1 {
                // Only the buffers of one ring in one file are sure to be in order.
                buffers.sort_by_key(|buffer| buffer.reference);
            }
            if key.ring.is_none() {
                for buffer in buffers.iter_mut().filter(|buffer| buffer.reference != 0) {
                    buffer.reference = time_conv.map_or(0, |conv| conv.to_tsc(buffer.reference));
                }
            }
            let mut queue = Queue { owner: key.owner, overlapping: snapshot || key.ring.is_none(), buffers };
            if !queue.overlapping {
                queue.join(self.notes.remove(&key.owner).unwrap_or_default());
            }
            queue.buffers.shrink_to_fit();
            queue
        };
        Ok(std::mem::take(&mut self.buffers)
            .into_iter()
            .map(finish)
            .filter(|it| !it.buffers.is_empty())
            .collect())
    }
}
