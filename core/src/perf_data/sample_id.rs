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

impl SampleId {
    /// Reads the start of a sample, which also holds the IP and the data address.
    #[inline(always)]
    pub(super) fn read_head(fields: &mut Cursor<'_>, wanted: SampleType) -> Option<(Self, [Option<u64>; 2])> {
        let has = |field| wanted.contains(field);
        let identifier = fields.when(has(SampleType::IDENTIFIER), Cursor::u64)?;
        let ip = fields.when(has(SampleType::IP), Cursor::u64)?;
        let task = fields.when(has(SampleType::TID), Task::read)?;
        let time = fields.when(has(SampleType::TIME), Cursor::u64)?;
        let address = fields.when(has(SampleType::ADDR), Cursor::u64)?;
        let id = fields.when(has(SampleType::ID), Cursor::u64)?.or(identifier);
        let stream_id = fields.when(has(SampleType::STREAM_ID), Cursor::u64)?;
        let cpu = fields.when(has(SampleType::CPU), |fields| fields.u32().zip(fields.u32()))?;
        let cpu = cpu.and_then(|(cpu, _reserved)| unless_any(cpu));
        Some((Self { task, time, id, stream_id, cpu }, [ip, address]))
    }

    /// A trailer is laid out like the start of a sample, except that IDENTIFIER comes last.
    #[inline(always)]
    fn read_trailer(fields: Cursor<'_>, wanted: SampleType) -> Option<Self> {
        let wanted = wanted & TRAILER;
        let length = u64::from(wanted.bits().count_ones()) * 8;
        let mut trailer = fields.after((fields.rest.len() as u64).checked_sub(length)?)?;
        let (head, _) = Self::read_head(&mut trailer, wanted - SampleType::IDENTIFIER)?;
        Some(Self { id: head.id.or(trailer.u64()), ..head })
    }
}

impl Record<'_> {
    /// The circumstances of a sample or other kernel record of the event `attr`; empty if it has none.
    #[inline(always)]
    pub fn sample_id(&self, attr: &Attr) -> SampleId {
        let found = if self.kind() == RecordKind::SAMPLE {
            SampleId::read_head(&mut { self.fields }, attr.sample_type).map(|(head, _)| head)
        } else if self.kind().is_kernel() && attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            SampleId::read_trailer(self.fields, attr.sample_type)
        } else {
            None
        };
        found.unwrap_or_default()
    }

    /// The ID that names this record's event, given the recording's `first` event: all place it alike.
    /// `None` means the first event, to which perf also gives the records that it makes up.
    #[inline(always)]
    pub fn event_id(&self, first: &Attr) -> Option<u64> {
        let wanted = first.sample_type;
        let count = |fields: SampleType| u64::from((wanted & fields).bits().count_ones());
        let is_sample = self.kind() == RecordKind::SAMPLE;
        let words_away = if wanted.contains(SampleType::IDENTIFIER) {
            0
        } else if !wanted.contains(SampleType::ID) {
            return None;
        } else if is_sample {
            count(SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::ADDR)
        } else {
            count(SampleType::STREAM_ID | SampleType::CPU)
        };
        let at = if is_sample {
            words_away * 8
        } else if self.kind().is_kernel() && first.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            (self.bytes().len() as u64).checked_sub((words_away + 1) * 8)?
        } else {
            return None;
        };
        self.fields.after(at)?.u64().filter(|&id| id != 0)
    }
}
