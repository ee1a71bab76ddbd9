//! The fields of records other than samples.

use bitflags::bitflags;

use super::attr::{Attr, Event};
use super::bytes::{Cursor, Words, unless_any, until_nul};
use super::code::{BuildId, Ksymbol, Mmap, TextPoke};
use super::cs_etm::{CsEtmInfo, HardwareId};
use super::error::Error;
use super::feature::Feature;
use super::intel_pt::PtInfo;
use super::record::{Record, RecordKind};
use super::sample_id::Task;
use super::time::TimeConv;

const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_SWITCH_PREEMPTED: u16 = 1 << 14;

/// A decoded record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Body<'a> {
    /// MMAP or MMAP2.
    Mmap(Mmap<'a>),
    /// TEXT_POKE.
    TextPoke(TextPoke<'a>),
    /// KSYMBOL.
    Ksymbol(Ksymbol<'a>),
    /// A build ID, in pipe form.
    BuildId(BuildId<'a>),
    /// LOST or LOST_SAMPLES: how many records the kernel dropped.
    Lost(u64),
    /// A thread got a name.
    Comm(Comm<'a>),
    /// A thread began.
    Fork {
        /// The new thread.
        task: Task,
        /// The thread that made it.
        parent: Task,
    },
    /// A thread ended.
    Exit(Task),
    /// The kernel put trace into the AUX ring.
    Aux(Aux),
    /// Tracing began, in this thread.
    ItraceStart(Task),
    /// SWITCH or SWITCH_CPU_WIDE.
    Switch(Switch),
    /// AUX_OUTPUT_HW_ID.
    HardwareId(HardwareId),
    /// An event, in pipe form.
    Event(Event<'a>),
    /// Which CPU or thread each event ID stands for.
    IdIndex(IdIndex<'a>),
    /// How the AUX trace was made.
    AuxtraceInfo(AuxtraceInfo<'a>),
    /// A buffer of AUX trace.
    Auxtrace(Auxtrace<'a>),
    /// How the hardware clock maps to perf's time; `None` if the record's values are unusable.
    TimeConv(Option<TimeConv>),
    /// A feature section, in pipe form.
    Feature(Feature<'a>),
    /// The next piece of the file's one zstd stream, which holds further records.
    Compressed(&'a [u8]),
    /// Any other type, samples included.
    Other,
}

/// A thread's name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Comm<'a> {
    /// The thread.
    pub task: Task,
    /// Its name, which may hold any bytes.
    pub name: &'a [u8],
    /// Whether `exec` gave the name.
    pub exec: bool,
}

/// A context switch. The record's [`SampleId`](super::SampleId) names the thread that it is about.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Switch {
    /// Whether the thread leaves the CPU.
    pub out: bool,
    /// Whether it leaves while it could still run.
    pub preempted: bool,
    /// In a CPU-wide record, the next thread if `out`, else the previous one.
    pub other: Option<Task>,
}

bitflags! {
    /// `PERF_AUX_FLAG_*`.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct AuxFlags: u64 {
        /// Trace was lost for want of room.
        const TRUNCATED = 1;
        /// The ring is in snapshot mode.
        const OVERWRITE = 2;
        /// The trace has gaps.
        const PARTIAL = 4;
        /// A sample collided with another; TRBE sets it on a wrap.
        const COLLISION = 8;
        /// CoreSight trace from one source, without formatter frames.
        const CORESIGHT_RAW = 0x100;
    }
}

/// A stretch of trace that the kernel put into the AUX ring.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Aux {
    /// The AUX offset of its start or, with [`AuxFlags::OVERWRITE`], of its end.
    pub offset: u64,
    /// Its length in bytes.
    pub size: u64,
    /// What happened to it.
    pub flags: AuxFlags,
}

/// A stretch of trace that perf copied out of the AUX ring.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Auxtrace<'a> {
    /// The trace, with up to 7 zeros of padding. It lies at [`Record::payload_offset`].
    pub payload: &'a [u8],
    /// The AUX offset of its first byte.
    pub offset: u64,
    /// For Intel PT, the host's TSC when it was copied.
    pub reference: u64,
    /// The number of its ring.
    pub queue: u32,
    /// The traced thread, if there is just one.
    pub tid: Option<u32>,
    /// The CPU; `None` if the ring follows a thread.
    pub cpu: Option<u32>,
}

/// The kind of AUX trace, and its configuration.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AuxtraceInfo<'a> {
    /// Intel PT.
    IntelPt(PtInfo<'a>),
    /// Arm CoreSight.
    CoreSight(CsEtmInfo<'a>),
    /// Another `PERF_AUXTRACE_*` type, such as 2 for Intel BTS or 4 for Arm SPE.
    Other(u32),
}

/// Where one event ID was opened.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct IdIndexEntry {
    /// The ID.
    pub id: u64,
    /// The number of its ring, as in [`Auxtrace::queue`].
    pub queue: u32,
    /// Its CPU, unless it follows a thread.
    pub cpu: Option<u32>,
    /// Its thread, unless it sees all.
    pub tid: Option<u32>,
    /// For an event that `perf inject --guest-data` merged in: the VM's process on the host, and the vCPU.
    pub guest: Option<(u32, u32)>,
}

/// The entries of an ID_INDEX record.
#[derive(Clone, Debug)]
pub struct IdIndex<'a> {
    entries: Words<'a>,
    guests: Words<'a>,
}

impl Iterator for IdIndex<'_> {
    type Item = IdIndexEntry;

    fn next(&mut self) -> Option<IdIndexEntry> {
        let id = self.entries.next()?;
        let guest = self.guests.next().zip(self.guests.next()).map(|(pid, vcpu)| (pid as u32, vcpu as u32));
        let guest = guest.filter(|(pid, _)| ![0, u32::MAX].contains(pid));
        let mut number = || self.entries.next().map(|word| word as u32);
        Some(IdIndexEntry {
            id,
            queue: number()?,
            cpu: unless_any(number()?),
            tid: unless_any(number()?),
            guest,
        })
    }
}

impl<'a> Record<'a> {
    /// Decodes the record's own fields.
    #[inline(always)]
    pub fn body(&self) -> Result<Body<'a>, Error> {
        // Most records are switches, which so cost no call.
        let is_switch = matches!(self.kind(), RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE);
        if is_switch { self.read_switch().map(Body::Switch) } else { self.read_body(&mut { self.fields }) }
            .ok_or(self.too_short())
    }

    #[inline(always)]
    fn read_switch(&self) -> Option<Switch> {
        Some(Switch {
            out: self.misc() & MISC_SWITCH_OUT != 0,
            preempted: self.misc() & MISC_SWITCH_PREEMPTED != 0,
            other: { self.fields }.when(self.kind() == RecordKind::SWITCH_CPU_WIDE, Task::read)?,
        })
    }

    fn read_body(&self, fields: &mut Cursor<'a>) -> Option<Body<'a>> {
        let misc = |bit| self.misc() & bit != 0;
        Some(match self.kind() {
            RecordKind::MMAP | RecordKind::MMAP2 => Body::Mmap(Mmap::read(self, fields)?),
            RecordKind::TEXT_POKE => Body::TextPoke(TextPoke::read(fields)?),
            RecordKind::KSYMBOL => Body::Ksymbol(Ksymbol::read(fields)?),
            RecordKind::HEADER_BUILD_ID => Body::BuildId(BuildId::read(self)?),
            RecordKind::LOST => Body::Lost(fields.after(8)?.u64()?),
            RecordKind::LOST_SAMPLES => Body::Lost(fields.u64()?),
            RecordKind::COMM => Body::Comm(Comm {
                task: Task::read(fields)?,
                name: until_nul(fields.rest),
                exec: misc(MISC_COMM_EXEC),
            }),
            RecordKind::FORK | RecordKind::EXIT => {
                let (pid, parent_pid) = (fields.u32()?, fields.u32()?);
                let task = Task { pid, tid: fields.u32()? };
                let parent = Task { pid: parent_pid, tid: fields.u32()? };
                if self.kind() == RecordKind::FORK { Body::Fork { task, parent } } else { Body::Exit(task) }
            }
            RecordKind::AUX => Body::Aux(Aux {
                offset: fields.u64()?,
                size: fields.u64()?,
                flags: AuxFlags::from_bits_retain(fields.u64()?),
            }),
            RecordKind::ITRACE_START => Body::ItraceStart(Task::read(fields)?),
            RecordKind::AUX_OUTPUT_HW_ID => Body::HardwareId(HardwareId(fields.u64()?)),
            RecordKind::HEADER_ATTR => Body::Event(Event { attr: Attr::read(fields)?, ids: Words(*fields) }),
            RecordKind::ID_INDEX => {
                let count = fields.u64()?;
                let entries = fields.words(count.checked_mul(4)?)?;
                Body::IdIndex(IdIndex { entries, guests: fields.words(count * 2).unwrap_or_default() })
            }
            RecordKind::AUXTRACE_INFO => Body::AuxtraceInfo(match (fields.u32()?, fields.u32()?) {
                (1, _) => AuxtraceInfo::IntelPt(PtInfo::read(fields)?),
                (3, _) => AuxtraceInfo::CoreSight(CsEtmInfo::read(fields)?),
                (other, _) => AuxtraceInfo::Other(other),
            }),
            RecordKind::AUXTRACE => {
                fields.take(8)?;
                Body::Auxtrace(Auxtrace {
                    payload: self.payload(),
                    offset: fields.u64()?,
                    reference: fields.u64()?,
                    queue: fields.u32()?,
                    tid: unless_any(fields.u32()?),
                    cpu: unless_any(fields.u32()?),
                })
            }
            RecordKind::TIME_CONV => Body::TimeConv(TimeConv::read(fields)),
            RecordKind::HEADER_FEATURE => {
                Body::Feature(Feature { id: u32::try_from(fields.u64()?).ok()?, contents: *fields })
            }
            RecordKind::COMPRESSED => Body::Compressed(fields.rest),
            RecordKind::COMPRESSED2 => {
                let length = fields.u64()?;
                Body::Compressed(fields.take(length)?)
            }
            _ => Body::Other,
        })
    }
}
