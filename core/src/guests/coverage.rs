//! What the trace covers: its unbroken stretches, and the time that counts as traced.

use super::decode::owner_of;
use super::interval::{Interval, touching, unite};
use super::mark::{Has, Mark};
use super::ordered::{merge_sort, with_key};
use super::schedule::Schedule;
use crate::recording::{Owner, Queue};
use crate::room::{List, NoRoom, Room};
use crate::vmx::Kind;

/// When perf follows threads, it stops and starts the trace within this many ticks of a switch record.
const SWITCH_SLACK: u64 = 1 << 18;

/// Trace of one CPU or thread with no gap in it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Coverage {
    pub(super) owner: Owner,
    /// Where tracing stops or starts with a thread, this reaches to the switch.
    pub(super) time: Interval,
}

pub(super) fn covering(coverages: &[Coverage], owner: Owner, time: Interval) -> &[Coverage] {
    touching(with_key(coverages, owner, |coverage| coverage.owner), time, |coverage| coverage.time)
}

/// Makes each queue's time run forward, except after a gap that says that it may not; and flags stale VMCSs.
pub(super) fn settle(marks: &mut [Mark]) {
    let mut later = u64::MAX;
    for mark in marks.iter_mut().rev() {
        if mark.kind.is_none() {
            later = u64::MAX;
        }
        if mark.has.contains(Has::TIME | Has::ESTIMATE) {
            mark.ticks = mark.ticks.min(later);
        }
        later = mark.time().unwrap_or(later);
    }
    let (mut earlier, mut may_step_back, mut has_overflowed) = (0, false, false);
    for mark in marks {
        if mark.has.contains(Has::TIME) {
            if !may_step_back || mark.has.contains(Has::ESTIMATE) {
                mark.ticks = mark.ticks.max(earlier);
            }
            (earlier, may_step_back) = (mark.ticks, false);
        }
        mark.has.set(Has::STALE_VMCS, has_overflowed && mark.has.contains(Has::INFERRED));
        match mark.kind {
            None => (earlier, has_overflowed) = (0, false),
            Some(Kind::TimeGap | Kind::Lost) => may_step_back = true,
            Some(Kind::Overflow) => has_overflowed = true,
            Some(Kind::VmcsLoad) => has_overflowed = false,
            _ => {}
        }
    }
}

/// The gaps since a queue's last coverage.
#[derive(Clone, Copy)]
struct Break {
    since: u64,
    /// The mark at which tracing was switched off.
    pause: Option<usize>,
    has_loss: bool,
}

struct Surveyor<'a, 's> {
    schedule: &'s Schedule<'a>,
    coverages: List<'a, Coverage>,
    traced: List<'a, Interval>,
    /// Tracing is known to stop with threads, so that a CPU that is silent has none of them.
    follows_threads: bool,
    /// When the first queue stops for good.
    first_stop: u64,
}

/// The coverages by owner and time, and the united time in which the recording was watching.
///
/// That includes an overflow, and a pause for which the traced thread was off its CPU. It leaves out the time
/// between snapshots, any other pause, and lost trace.
pub(super) fn survey<'a>(
    marks: &mut [Mark],
    queues: &[Queue],
    schedule: &Schedule<'a>,
    room: &impl Room<'a>,
) -> Result<(&'a [Coverage], &'a [Interval]), NoRoom> {
    let (coverages, traced) = (List::default(), List::default());
    let mut surveyor = Surveyor { schedule, coverages, traced, follows_threads: false, first_stop: u64::MAX };
    let mut rest = marks;
    for queue in queues {
        let length = rest.iter().position(|mark| mark.kind.is_none()).map_or(0, |end| end + 1);
        let Some((own, later)) = rest.split_at_mut_checked(length) else { break };
        surveyor.survey_queue(own, queue, room)?;
        rest = later;
    }
    let Surveyor { coverages, mut traced, follows_threads, first_stop, .. } = surveyor;
    let end = traced.iter().map(|time| time.end).max().unwrap_or(0);
    if follows_threads && first_stop < end {
        traced.push(room, Interval { start: first_stop, end })?;
    }
    merge_sort(&mut traced, room, |time| time.start)?;
    Ok((coverages.into_slice(), unite(traced.into_slice())))
}

impl<'a> Surveyor<'a, '_> {
    fn survey_queue(
        &mut self,
        marks: &mut [Mark],
        queue: &Queue,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let (mut open, mut last_break) = (None::<Interval>, None::<Break>);
        for index in 0..marks.len() {
            let Some(mark) = marks.get_mut(index) else { break };
            let (kind, time, breaks_off) = (mark.kind, mark.time(), mark.kind.is_none() || mark.is_gap());
            if time.is_some() && (open.is_some() || !breaks_off) {
                mark.coverage = self.coverages.len() as u32;
            }
            match (&mut open, time) {
                (Some(open), Some(time)) => open.end = open.end.max(time),
                (None, Some(time)) if !breaks_off => {
                    let start = self.resume(marks, queue, last_break.take(), time, room)?;
                    open = Some(Interval { start, end: time });
                }
                _ => {}
            }
            if let Some(time) = open.take_if(|_| breaks_off) {
                self.coverages.push(room, Coverage { owner: owner_of(queue), time })?;
                self.traced.push(room, time)?;
                last_break = Some(Break { since: time.end, pause: None, has_loss: false });
            }
            if let Some(gaps) = &mut last_break {
                gaps.has_loss |= kind == Some(Kind::Lost);
                gaps.pause = gaps.pause.or((kind == Some(Kind::TraceOff)).then_some(index));
            }
        }
        if let Some(Break { since, pause: Some(_), has_loss: false }) = last_break {
            self.stops_with_thread(queue, since, u64::MAX);
            self.first_stop = self.first_stop.min(since);
        }
        if let [.., last, _] = marks
            && last.is(Kind::TraceOff)
        {
            last.has |= Has::HIDES_NOTHING;
        }
        self.follows_threads |= matches!(queue.owner, Some(Owner::Thread(_)));
        Ok(())
    }

    /// Accounts for a break that ends now, and returns when the next coverage starts.
    fn resume(
        &mut self,
        marks: &mut [Mark],
        queue: &Queue,
        gaps: Option<Break>,
        now: u64,
        room: &impl Room<'a>,
    ) -> Result<u64, NoRoom> {
        let Some(Break { since, pause, has_loss: false }) = gaps.filter(|gaps| gaps.since <= now) else {
            return Ok(now);
        };
        let mut start = now;
        if let Some(pause) = pause.and_then(|index| marks.get_mut(index)) {
            let owner = owner_of(queue);
            if self.stops_with_thread(queue, since, now) {
                pause.has |= Has::HIDES_NOTHING;
                self.follows_threads = true;
                let arrival =
                    self.schedule.turns_on(owner, Interval::at(now)).last().map(|turn| turn.time.start);
                start = arrival.filter(|time| *time > since && now - time <= SWITCH_SLACK).unwrap_or(now);
            } else if matches!(owner, Owner::Cpu(_)) {
                return Ok(now);
            }
        }
        self.traced.push(room, Interval { start: since, end: now })?;
        Ok(start)
    }

    /// Whether a pause begins because its thread leaves the CPU. If so, the last coverage reaches to the switch.
    fn stops_with_thread(&mut self, queue: &Queue, since: u64, until: u64) -> bool {
        // The record of leaving may come first, and the trace then stops between two turns.
        let lately = Interval { start: since.saturating_sub(SWITCH_SLACK), end: since };
        let turn = self.schedule.turns_on(owner_of(queue), lately).last();
        // perf also pauses to take a snapshot, and often just before a switch.
        let left = turn.map(|turn| turn.time.end).filter(|_| !queue.overlapping);
        let left = left.filter(|time| *time <= until.min(since.saturating_add(SWITCH_SLACK)));
        left.zip(self.coverages.last_mut()).map(|(time, last)| last.time.end = time.max(since)).is_some()
    }
}
