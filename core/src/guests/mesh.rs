//! Which of the host's records the model reads, and how.

use crate::perf_data::{Attr, AttrFlags, RecordKind, Task, TimeConv};
use crate::recording::{Entry, Owner, PerfData, Recording};
use crate::tracepoint::{Formats, Tracepoint, TracepointKind};

/// How a recording's samples are read.
pub(super) struct Mesh<'r, 'a> {
    pub(super) recording: &'r Recording<'a>,
    pub(super) data: &'r PerfData<'a>,
    pub(super) formats: Formats,
    /// For each event.
    pub(super) kinds: &'a [Option<TracepointKind>],
    /// From perf's time to ticks; `None` keeps nanoseconds.
    pub(super) clock: Option<TimeConv>,
    pub(super) follows_threads: bool,
    /// Without it only the switches are wanted.
    pub(super) keeps_samples: bool,
}

impl<'a> Mesh<'_, 'a> {
    #[inline(always)]
    pub(super) fn ticks(&self, nanoseconds: u64) -> u64 {
        self.clock.map_or(nanoseconds, |clock| clock.to_tsc(nanoseconds))
    }

    #[inline(always)]
    pub(super) fn owner(&self, task: Task, cpu: Option<u32>) -> Owner {
        cpu.filter(|_| !self.follows_threads).map_or(Owner::Thread(task.tid), Owner::Cpu)
    }

    #[inline(always)]
    pub(super) fn kind_of(&self, entry: &Entry<'a>) -> Option<TracepointKind> {
        let (event, _) = entry.event.filter(|_| entry.record.kind() == RecordKind::SAMPLE)?;
        *self.kinds.get(event)?
    }

    pub(super) fn decode(&self, kind: TracepointKind, entry: &Entry<'a>) -> Option<Tracepoint<'a>> {
        self.formats.decode(kind, self.data.raw_data(entry)?)
    }
}

pub(super) fn is_read(kind: RecordKind) -> bool {
    use RecordKind as K;
    matches!(kind, K::SAMPLE | K::SWITCH | K::SWITCH_CPU_WIDE | K::ITRACE_START | K::LOST | K::LOST_SAMPLES)
        || is_note(kind)
}

/// As with `perf record --overwrite`. The switches of such an event are not used.
pub(super) fn is_newest_first(attr: &Attr) -> bool {
    attr.flags.contains(AttrFlags::WRITE_BACKWARD)
}

/// Whether `perf inject --guest-data` merged a sample in. One that the host took in a guest has the same mode.
#[inline(always)]
pub(super) fn is_merged_in(recording: &Recording<'_>, entry: &Entry<'_>) -> bool {
    entry.record.mode().is_guest() && recording.indexed(entry).is_some_and(|event| event.guest.is_some())
}

/// The records that perf makes up have none.
#[inline(always)]
pub(super) fn true_time(time: Option<u64>) -> Option<u64> {
    time.filter(|time| !matches!(*time, 0 | u64::MAX))
}

pub(super) fn is_note(kind: RecordKind) -> bool {
    matches!(kind, RecordKind::COMM | RecordKind::FORK | RecordKind::EXIT | RecordKind::ITRACE_START)
}

pub(super) const fn is_schedulers(kind: TracepointKind) -> bool {
    matches!(kind, TracepointKind::SchedSwitch | TracepointKind::SchedWaking | TracepointKind::SchedWakeup)
}
