//! The clocks that KVM had for each vCPU's thread, as given offsets for the VMCS that the thread ran.
//!
//! KVM names a thread and the trace a VMCS. A clock ties the two if it dates one of the VMCS's stamps to a moment
//! at which that thread held the stamp's CPU. The solver then checks it as it does any given offset.

use super::decode::owner_of;
use super::interval::Interval;
use super::ordered::with_key;
use super::record_counts::RecordCounts;
use super::schedule::{Schedule, ThreadChange};
use super::sideband::{Sideband, SidebandRequest};
use crate::clock::ticks_between;
use crate::correlate::{Buffer, Certainty, DISTINCTIVE, GivenOffset, GuestClock, Solution, Stretch};
use crate::packet::NO_VMCS;
use crate::perf_data::{File, RecordKind, Task};
use crate::recording::{
    Correlated, Error, Owner, Proposal, Recording, ScanProgress, UnusedClocks, bytes_to_correlate,
};
use crate::room::{List, NoRoom, Room, sort_by_key};
use crate::tracepoint::{Formats, Tracepoint, TracepointKind};

/// A host whose TSC is unstable writes an offset at each switch. Such offsets lie too close to be told apart.
const MAX_RECORDED_CLOCKS: usize = 1 << 14;

/// How often a clock may be tried on a stretch. Later stretches keep their estimates.
const MAX_TRIALS: usize = 1 << 26;

/// A clock that a vCPU had at some time, as KVM's debugfs shows it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ThreadClock {
    /// The thread that runs the vCPU, or its process if that is not known.
    pub tid: u32,
    /// Its offset and multiplier.
    pub clock: GuestClock,
}

/// A clock, with the thread that had it or wrote it.
type Recorded = (Task, GuestClock);

impl<'a> Correlated<'a> {
    /// As [`new`](Self::new), and then settles what the trace leaves open with the recording's
    /// `kvm_write_tsc_offset` samples and with the clocks that were `saved` beside it.
    pub fn with_recorded_clocks(
        recording: Recording<'a>,
        given: &'a [GivenOffset],
        saved: &[ThreadClock],
        room: &impl Room<'a>,
        on_progress: impl FnMut(ScanProgress),
    ) -> Result<Self, Error> {
        Self::refined(recording, given, room, on_progress, |recording, solution| {
            propose(recording, solution, saved, room)
        })
    }

    /// A size of fixed room that will do to parse and open a perf.data that is one file, and for
    /// [`with_recorded_clocks`](Self::with_recorded_clocks) with so many `given` and `saved` clocks.
    ///
    /// It walks every packet.
    pub fn bytes_for(header: &File<'_>, given: usize, saved: usize, threads: usize) -> usize {
        if saved == 0 && !Formats::of(header).has(TracepointKind::KvmWriteTscOffset) {
            return bytes_to_correlate(header, given, 0, threads);
        }
        let bytes = [
            bytes_to_correlate(header, given, MAX_RECORDED_CLOCKS, threads),
            RecordCounts::bytes_for_turns(header, threads),
            List::<Recorded>::bytes_for(MAX_RECORDED_CLOCKS),
            List::<(u64, u32)>::bytes_for(MAX_RECORDED_CLOCKS),
            List::<GivenOffset>::bytes_for(MAX_RECORDED_CLOCKS),
        ];
        bytes.into_iter().fold(0, usize::saturating_add)
    }
}

fn propose<'a>(
    recording: &Recording<'a>,
    solution: &Solution<'_>,
    saved: &[ThreadClock],
    room: &impl Room<'a>,
) -> Result<Proposal<'a>, NoRoom> {
    let mut proposal = Proposal::default();
    if !solution.stretches().any(|stretch| is_open(&stretch)) {
        return Ok(proposal);
    }
    let Some(clocks) = gather(recording, saved, room)? else {
        return Ok(Proposal { unused: Some(UnusedClocks::TooMany(MAX_RECORDED_CLOCKS)), ..proposal });
    };
    if clocks.is_empty() {
        return Ok(proposal);
    }
    let references = recording.buffers.iter().filter_map(Buffer::reference);
    let trace_end = references.max().unwrap_or(0);
    let request = SidebandRequest { clock: recording.time_conv, trace_end, only_turns: Some(Interval::ALL) };
    let mut sideband = Sideband::read(recording, request, room).map_err(|_| NoRoom)?;
    if recording.time_conv.is_none() {
        sideband.forget_times();
    }

    let summary = solution.summary();
    let may_be_corrected = summary.rewritten + summary.mended_tmas == 0;
    let may_have_reuse =
        sideband.schedule.notes.iter().any(|note| matches!(note.change, ThreadChange::Ended));
    let mut ties = List::default();
    for stretch in solution.stretches().filter(is_open).take(MAX_TRIALS / clocks.len().max(1)) {
        let Some(probe) = Probe::of(&stretch, recording, solution) else { continue };
        for &(task, clock) in clocks {
            let time = clock.host_tsc(probe.window.start, probe.value);
            if !probe.window.contains(time) || !probe.ran(task, time, &sideband.schedule, clocks) {
                continue;
            }
            // To apply an offset twice is worse than to leave an estimate.
            if may_be_corrected && stretch.span.is_some_and(|(first, _)| first != time) {
                if probe.estimate.is_some_and(|estimate| estimate.contains(time)) {
                    proposal.unused = Some(UnusedClocks::MayBeApplied(clock));
                }
                continue;
            }
            let tie = (stretch.vmcs.unwrap_or(NO_VMCS), task.tid);
            // An offset this small fits the stamps of any other that is small, by chance.
            if ticks_between(time, probe.value).abs() < DISTINCTIVE && stretch.certainty != Certainty::Exact {
                if may_have_reuse {
                    continue;
                }
                proposal.must_settle_all |= clock.offset() != 0;
            }
            if ties.last() != Some(&tie) && ties.len() < MAX_RECORDED_CLOCKS {
                ties.push(room, tie)?;
            }
        }
    }
    let mut offsets = List::default();
    for &(vmcs, tid) in distinct(ties, |tie| *tie) {
        // With some of a vCPU's clocks missing, a stamp could take one that lies close to its own.
        let own = with_key(clocks, tid, |(task, _)| task.tid);
        if offsets.len() + own.len() <= MAX_RECORDED_CLOCKS {
            own.iter()
                .try_for_each(|(_, clock)| offsets.push(room, GivenOffset::recorded(Some(vmcs), *clock)))?;
        }
    }
    Ok(Proposal { offsets: offsets.into_slice(), ..proposal })
}

/// Whether KVM's own numbers would say more than the trace does.
fn is_open(stretch: &Stretch) -> bool {
    match stretch.certainty {
        Certainty::Given | Certainty::Confirmed => false,
        Certainty::Exact => !stretch.rate_is_proven || stretch.clock.is_none_or(GuestClock::is_scaled),
        _ => true,
    }
}

/// Every clock that the recording names, by thread; `None` if they are too many.
fn gather<'a>(
    recording: &Recording<'a>,
    saved: &[ThreadClock],
    room: &impl Room<'a>,
) -> Result<Option<&'a [Recorded]>, NoRoom> {
    if saved.len() > MAX_RECORDED_CLOCKS {
        return Ok(None);
    }
    let mut clocks = List::default();
    for ThreadClock { tid, clock } in saved {
        clocks.push(room, (Task { pid: u32::MAX, tid: *tid }, *clock))?;
    }
    let key = |(task, clock): &Recorded| (task.tid, clock.multiplier(), clock.offset());
    sort_by_key(&mut clocks, key);

    let formats = recording.data.as_ref().map(|data| Formats::of(&data.header)).unwrap_or_default();
    let has_writes = formats.has(TracepointKind::KvmWriteTscOffset);
    for entry in recording.sideband(|kind| kind == RecordKind::SAMPLE).take_while(|_| has_writes) {
        let attr = entry.event.map(|(_, attr)| attr);
        let attr = attr.filter(|attr| formats.kind_of(attr) == Some(TracepointKind::KvmWriteTscOffset));
        let written = attr.and_then(|attr| formats.decode_record(&entry.record, attr));
        let (Some(Tracepoint::TscOffset { previous, next, .. }), Some(task)) = (written, entry.id.task)
        else {
            continue;
        };
        // The tracepoint has no multiplier.
        let own = with_key(clocks.get(..saved.len()).unwrap_or_default(), task.tid, |(task, _)| task.tid);
        let multiplier = own.first().map_or(GuestClock::UNSCALED, |(_, clock)| clock.multiplier());
        // A new vCPU has an offset of 0, with which it never runs.
        let offsets = [next].into_iter().chain(Some(previous).filter(|previous| *previous != 0));
        for clock in offsets.filter_map(|offset| GuestClock::scaled(offset, multiplier)) {
            if clocks.len() == MAX_RECORDED_CLOCKS {
                return Ok(None);
            }
            clocks.push(room, (task, clock))?;
        }
    }
    Ok(Some(distinct(clocks, key)))
}

/// Sorts, and keeps one item for each key.
fn distinct<T: Copy, K: Ord>(mut items: List<'_, T>, key: impl Fn(&T) -> K) -> &[T] {
    sort_by_key(&mut items, &key);
    let (mut kept, mut last) = (0, None);
    for index in 0..items.len() {
        let fresh = items.get(index).copied().filter(|item| last.replace(key(item)) != Some(key(item)));
        if let Some((item, slot)) = fresh.zip(items.get_mut(kept)) {
            (*slot, kept) = (item, kept + 1);
        }
    }
    items.truncate(kept);
    items.into_slice()
}

/// The first stamp of a stretch.
struct Probe {
    owner: Owner,
    /// As it stands in the trace.
    value: u64,
    /// From the start of the recording until its buffer was saved.
    window: Interval,
    /// The times that the trace alone allows it, if it allows any.
    estimate: Option<Interval>,
}

impl Probe {
    fn of(stretch: &Stretch, recording: &Recording<'_>, solution: &Solution<'_>) -> Option<Self> {
        let (buffer, _) = Buffer::locate(recording.buffers, stretch.position)?;
        let (start, end) = (recording.config.start_tsc, recording.buffers.get(buffer)?.reference());
        let doubt = stretch.interval.map_or(0, |(least, greatest)| greatest.wrapping_sub(least));
        let around =
            |time: u64| Interval { start: time.saturating_sub(doubt), end: time.saturating_add(doubt) };
        Some(Self {
            owner: owner_of(recording.queues.get(recording.queue_of(buffer))?),
            value: solution.value_at(stretch.position)?,
            window: Interval {
                start: start.unwrap_or_else(|| earliest_before(end)),
                end: end.unwrap_or(u64::MAX),
            },
            estimate: stretch.span.map(|(first, _)| around(first)),
        })
    }

    /// Whether the records agree that the vCPU whose clock `writer` had or wrote made the stamp at this time.
    fn ran(&self, writer: Task, time: u64, schedule: &Schedule<'_>, clocks: &[Recorded]) -> bool {
        let Some(running) = schedule.task_at(self.owner, time) else {
            return !schedule.has_switches() || self.estimate.is_some_and(|estimate| estimate.contains(time));
        };
        // Some hypervisors set their vCPUs up in their main thread, and then hand them on.
        let is_handed_on =
            || writer.tid == running.pid && with_key(clocks, running.tid, |(task, _)| task.tid).is_empty();
        running.tid == writer.tid || is_handed_on()
    }
}

/// Where sideband has no time, a stamp still lies within the longest recording before its buffer's reference.
fn earliest_before(reference: Option<u64>) -> u64 {
    const LONGEST_RECORDING: u64 = 1 << 53;
    reference.map_or(0, |reference| reference.saturating_sub(LONGEST_RECORDING))
}
