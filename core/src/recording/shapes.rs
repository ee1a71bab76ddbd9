//! A short way through samples that are like one that was read in full.
//!
//! Nearly all records of a KVM host are samples of a few tracepoints, and those of one event have one layout.

use super::{Entry, PerfData};
use crate::perf_data::{Attr, ByteOrder, RecordKind, Records, SampleType, Task};
use crate::room::{NoRoom, Room, bytes_for};

/// A ring has records of a dozen events, so few of those share a slot.
const SLOTS: usize = 256;

/// Any word at an offset of one byte lies in this much, so reading it needs no check.
pub(crate) type Window = [u8; 256 + 8];

/// The layout of the samples that have one header and one event ID. Offsets count from the header.
#[derive(Clone, Copy)]
struct Shape<T> {
    header: u64,
    id: u64,
    raw_size: u32,
    raw_size_at: u8,
    task_at: u8,
    time_at: u8,
    cpu_at: Option<u8>,
    note: T,
}

/// What [`Shapes::next`] reads of a sample.
#[cfg_attr(not(feature = "guests"), expect(dead_code, reason = "only the model of guests needs all of it"))]
pub(crate) struct Glimpse<'a> {
    pub(crate) time: u64,
    pub(crate) task: Task,
    pub(crate) cpu: Option<u32>,
    /// Its tracepoint's data, and what follows.
    pub(crate) raw: &'a Window,
}

/// The shapes that were met lately, each with a note of the reader's.
pub(crate) struct Shapes<'a, T> {
    slots: &'a mut [Option<Shape<T>>; SLOTS],
    /// All events place their ID alike. With none, the header stands in.
    id_at: u8,
}

impl<'a, T: Copy> Shapes<'a, T> {
    pub(crate) const BYTES: usize = bytes_for::<Option<Shape<T>>>(SLOTS);

    pub(crate) fn new(data: &PerfData<'_>, room: &impl Room<'a>) -> Result<Self, NoRoom> {
        let id_at = data.attrs.first().and_then(Attr::event_id_offset).map_or(0, |offset| offset + 8);
        Ok(Self { slots: room.lend(SLOTS, None)?.first_chunk_mut().ok_or(NoRoom)?, id_at })
    }

    /// Remembers a sample of a tracepoint, if all with its header and ID must be laid out as it is.
    #[inline(never)]
    pub(crate) fn learn(&mut self, data: &PerfData<'_>, entry: Entry<'_>, note: T) {
        let shape = Shape::of(data, &entry, self.id_at, note);
        if let Some(slot) = shape.and_then(|shape| self.slots.get_mut(slot_of(shape.id))) {
            *slot = shape;
        }
    }

    /// Takes the next record, if its shape is known.
    #[inline(always)]
    pub(crate) fn next<'r>(&self, records: &mut Records<'r>) -> Option<(Glimpse<'r>, &T)> {
        let (bytes, _) = records.rest();
        let window: &Window = bytes.first_chunk()?;
        let word = |at: u8| word_at(window, at).unwrap_or(0);
        let (header, id) = (word(0), word(self.id_at));
        let shape = self.slots.get(slot_of(id))?.as_ref()?;
        if shape.header != header || shape.id != id || shape.raw_size != word(shape.raw_size_at) as u32 {
            return None;
        }
        let raw = bytes.get(usize::from(shape.raw_size_at) + 4..)?.first_chunk()?;
        records.skip_bytes((header >> 48) as u16)?;
        let (task, cpu) = (word(shape.task_at), shape.cpu_at.map(|at| word(at) as u32));
        let glimpse = Glimpse {
            time: word(shape.time_at),
            task: Task { pid: task as u32, tid: (task >> 32) as u32 },
            cpu: cpu.filter(|cpu| *cpu != u32::MAX),
            raw,
        };
        Some((glimpse, &shape.note))
    }
}

/// Whether the next record is a sample that can have a shape, so that it pays to ask.
#[inline(always)]
pub(crate) fn sample_is_next(records: &Records<'_>) -> bool {
    records.rest().0.first_chunk() == Some(&RecordKind::SAMPLE.0.to_le_bytes())
}

impl<T> Shape<T> {
    fn of(data: &PerfData<'_>, entry: &Entry<'_>, id_at: u8, note: T) -> Option<Self> {
        let ((event, attr), bytes) = (entry.event?, entry.record.raw());
        let is_plain = entry.record.kind() == RecordKind::SAMPLE
            && data.header.byte_order() == ByteOrder::Little
            && !attr.sample_type.contains(SampleType::AUX);
        let head = &data.layouts.get(event).filter(|_| is_plain)?.head;
        let from_header = |offset: u8| (offset < head.length).then(|| offset + 8);
        Some(Self {
            header: word_at(bytes, 0)?,
            id: word_at(bytes, id_at)?,
            raw_size_at: head.raw_size_offset(attr)? + 8,
            raw_size: entry.record.raw_data(attr, head)?.len() as u32,
            task_at: from_header(head.task)?,
            time_at: from_header(head.time)?,
            cpu_at: from_header(head.cpu),
            note,
        })
    }
}

#[inline(always)]
pub(crate) fn word_at(bytes: &[u8], offset: u8) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset.into()..)?.first_chunk()?))
}

#[inline(always)]
const fn slot_of(id: u64) -> usize {
    (id.wrapping_mul(super::records::SPREAD) >> (u64::BITS - SLOTS.ilog2())) as usize
}
