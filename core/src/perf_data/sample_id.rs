//! Who, when and where: the fields that samples and other kernel records share.

use super::attr::{Attr, AttrFlags, SampleType};
use super::bytes::{Cursor, unless_any};
use super::record::{Record, RecordKind};

const TRAILER: SampleType = SampleType::TID
    .union(SampleType::TIME)
    .union(SampleType::ID)
    .union(SampleType::STREAM_ID)
    .union(SampleType::CPU)
    .union(SampleType::IDENTIFIER);

/// A thread and its process.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Task {
    /// The process; `u32::MAX` if it is unknown.
    pub pid: u32,
    /// The thread; `u32::MAX` if it is unknown.
    pub tid: u32,
}

impl Task {
    #[inline(always)]
    pub(super) fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { pid: cursor.u32()?, tid: cursor.u32()? })
    }
}

/// The circumstances of a kernel record, as far as its event asked for them.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct SampleId {
    /// The thread that ran.
    pub task: Option<Task>,
    /// perf's time in nanoseconds. Records that perf makes up itself have 0.
    pub time: Option<u64>,
    /// The event's ID.
    pub id: Option<u64>,
    /// The ID of the event itself, where it is inherited.
    pub stream_id: Option<u64>,
    /// The CPU.
    pub cpu: Option<u32>,
}

/// Where the fields at the start of an event's samples lie, in bytes. A missing one lies beyond `length`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeadLayout {
    pub(super) ip: u8,
    pub(super) address: u8,
    pub(crate) task: u8,
    pub(crate) time: u8,
    id: u8,
    stream_id: u8,
    pub(crate) cpu: u8,
    pub(crate) length: u8,
}

impl HeadLayout {
    #[inline(always)]
    pub(crate) fn of(wanted: SampleType) -> Self {
        let mut length = 0;
        let mut place = |field| {
            let is_there = wanted.contains(field);
            length += 8 * u8::from(is_there);
            if is_there { length - 8 } else { u8::MAX }
        };
        let (identifier, ip) = (place(SampleType::IDENTIFIER), place(SampleType::IP));
        let (task, time, address) =
            (place(SampleType::TID), place(SampleType::TIME), place(SampleType::ADDR));
        let (id, stream_id, cpu) =
            (place(SampleType::ID), place(SampleType::STREAM_ID), place(SampleType::CPU));
        Self {
            ip,
            address,
            task,
            time,
            id: if id == u8::MAX { identifier } else { id },
            stream_id,
            cpu,
            length,
        }
    }

    /// Where the size of the raw data lies, if there is some and no field of varying size comes before it.
    #[inline(always)]
    pub(crate) fn raw_size_offset(&self, attr: &Attr) -> Option<u8> {
        const VARYING: SampleType = SampleType::READ.union(SampleType::CALLCHAIN);
        let is_fixed = attr.sample_type & (VARYING | SampleType::RAW) == SampleType::RAW;
        is_fixed.then_some(self.length + 8 * u8::from(attr.sample_type.contains(SampleType::PERIOD)))
    }

    /// Takes the head from the front of a sample's fields.
    #[inline(always)]
    pub(super) fn take<'a>(&self, fields: &mut Cursor<'a>) -> Option<Cursor<'a>> {
        Some(Cursor::new(fields.take(self.length.into())?, fields.order))
    }

    #[inline(always)]
    pub(super) fn read(&self, head: Cursor<'_>) -> SampleId {
        let at = |place: u8| head.after(place.into());
        SampleId {
            task: at(self.task).and_then(|mut field| Task::read(&mut field)),
            time: head.u64_at(self.time),
            id: head.u64_at(self.id),
            stream_id: head.u64_at(self.stream_id),
            cpu: at(self.cpu).and_then(|mut field| unless_any(field.u32()?)),
        }
    }
}

/// Where one event's records have their [`SampleId`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdLayout {
    pub(crate) head: HeadLayout,
    /// Other records end with it. That is laid out like the start of a sample, except that IDENTIFIER comes last.
    trailer: HeadLayout,
    trailer_length: u8,
}

impl IdLayout {
    #[inline]
    pub(crate) fn of(attr: &Attr) -> Self {
        let wanted = if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            attr.sample_type & TRAILER
        } else {
            SampleType::empty()
        };
        let trailer = HeadLayout::of(wanted - SampleType::IDENTIFIER);
        let trailer_length = trailer.length + 8 * u8::from(wanted.contains(SampleType::IDENTIFIER));
        Self { head: HeadLayout::of(attr.sample_type), trailer, trailer_length }
    }

    #[inline(always)]
    pub(crate) fn read(&self, record: &Record<'_>) -> Option<SampleId> {
        let mut fields = record.fields;
        if record.kind() == RecordKind::SAMPLE {
            return Some(self.head.read(self.head.take(&mut fields)?));
        }
        let start = fields
            .rest
            .len()
            .checked_sub(self.trailer_length.into())
            .filter(|_| record.kind().is_kernel())?;
        fields.take(start as u64)?;
        let found = self.trailer.read(self.trailer.take(&mut fields)?);
        Some(SampleId { id: found.id.or(fields.u64()), ..found })
    }
}

impl Attr {
    /// Where the ID that names their event lies in the fields of samples, if this is a recording's first event.
    #[inline(always)]
    pub(crate) fn event_id_offset(&self) -> Option<u8> {
        if self.sample_type.contains(SampleType::IDENTIFIER) {
            return Some(0);
        }
        Some(HeadLayout::of(self.sample_type).id).filter(|offset| *offset != u8::MAX)
    }
}

impl Record<'_> {
    /// The circumstances of a sample or other kernel record of the event `attr`; empty if it has none.
    #[inline(always)]
    pub fn sample_id(&self, attr: &Attr) -> SampleId {
        IdLayout::of(attr).read(self).unwrap_or_default()
    }

    /// The ID that names this record's event, given the recording's `first` event: all place it alike.
    /// `None` means the first event, to which perf also gives the records that it makes up.
    #[inline(always)]
    pub fn event_id(&self, first: &Attr) -> Option<u64> {
        let (wanted, in_sample) = (first.sample_type, first.event_id_offset()?);
        let at = if self.kind() == RecordKind::SAMPLE {
            in_sample.into()
        } else if self.kind().is_kernel() && first.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            let is_last = wanted.contains(SampleType::IDENTIFIER);
            let later = if is_last {
                0
            } else {
                (wanted & (SampleType::STREAM_ID | SampleType::CPU)).bits().count_ones()
            };
            (self.bytes().len() as u64).checked_sub(u64::from(later + 1) * 8)?
        } else {
            return None;
        };
        self.fields.after(at)?.u64().filter(|&id| id != 0)
    }
}
