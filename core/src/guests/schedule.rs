//! Which thread held each CPU, and what the threads are called.

use super::facts::Turn;
use super::interval::{Interval, touching};
use super::ordered::{leading, with_key};
use crate::perf_data::Task;
use crate::recording::Owner;

/// How many ancestors are asked for the name that a thread inherited.
const MAX_ANCESTORS: usize = 16;

/// An interval with more turns than this says little of who ran.
const MAX_TELLING_TURNS: usize = 256;

/// What one record says of a thread.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadNote<'a> {
    pub(super) task: Task,
    /// In ticks; 0 for a thread that was there when the recording began.
    pub(super) time: u64,
    pub(super) change: ThreadChange<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ThreadChange<'a> {
    Began { parent_tid: u32 },
    Named(&'a [u8]),
    Traced,
    Ended,
}

/// Time in which records of one CPU or thread are missing.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecordLoss {
    pub(super) owner: Owner,
    pub(super) time: Interval,
}

/// Which thread held each CPU, and what the threads are called. Times are in ticks of the model's clock.
#[derive(Clone, Debug, Default)]
pub struct Schedule<'a> {
    pub(super) turns: &'a [Turn],
    /// By thread, then by time.
    pub(super) notes: &'a [ThreadNote<'a>],
    /// Each thread that was woken and when, in order.
    pub(super) wakeups: &'a [(u32, u64)],
    /// By owner, then by time.
    pub(super) losses: &'a [RecordLoss],
    /// When the records of any owner are missing.
    pub(super) any_losses: &'a [Interval],
    pub(super) extent: Option<Interval>,
    pub(super) is_cpu_wide: bool,
}

impl<'a> Schedule<'a> {
    /// The time that the switch records cover, if switches were recorded.
    pub const fn extent(&self) -> Option<Interval> {
        self.extent
    }

    /// Whether switches were recorded.
    pub const fn has_switches(&self) -> bool {
        self.extent.is_some()
    }

    /// Whether the switches of every task were recorded, and not just of those that perf followed.
    pub const fn is_cpu_wide(&self) -> bool {
        self.is_cpu_wide
    }

    /// Every turn, by CPU and then by time. The switch itself lies between two turns.
    pub const fn turns(&self) -> &'a [Turn] {
        self.turns
    }

    /// The turns on one CPU that touch an interval.
    pub fn turns_on(&self, owner: Owner, time: Interval) -> &'a [Turn] {
        let first = self.turns.partition_point(|turn| (turn.owner, turn.time.end) < (owner, time.start));
        let later = self.turns.get(first..).unwrap_or_default();
        leading(later, |turn| turn.owner == owner && turn.time.start <= time.end)
    }

    /// The thread that made a queue's trace at this time.
    pub fn task_at(&self, owner: Owner, time: u64) -> Option<Task> {
        self.task_throughout(owner, Some(Interval::at(time)))
    }

    /// The only thread that ran in an interval, apart from the idle task. A queue that follows one needs no interval.
    pub(super) fn task_throughout(&self, owner: Owner, time: Option<Interval>) -> Option<Task> {
        match (owner, time) {
            (Owner::Thread(u32::MAX), _) => None,
            (Owner::Thread(tid), _) => Some(self.complete(Task { pid: u32::MAX, tid })),
            (Owner::Cpu(_), time) => match self.turns_on(owner, time?) {
                [turn] if turn.time.clip(time?) == time => Some(self.complete(turn.task)),
                _ => {
                    let mut busy = self.all_turns_on(owner, time?)?.iter().filter(|turn| turn.task.tid != 0);
                    let first = busy.next()?.task;
                    busy.all(|turn| turn.task.tid == first.tid).then(|| self.complete(first))
                }
            },
        }
    }

    /// As [`turns_on`](Self::turns_on), if no other thread can have run and they are few enough to tell anything.
    pub(super) fn all_turns_on(&self, owner: Owner, time: Interval) -> Option<&'a [Turn]> {
        let turns = self.turns_on(owner, time);
        let is_whole =
            self.is_cpu_wide && self.extent?.clip(time) == Some(time) && !self.has_loss(owner, time);
        (is_whole && (1..=MAX_TELLING_TURNS).contains(&turns.len())).then_some(turns)
    }

    /// With its process, where its own record lacks that.
    pub(super) fn complete(&self, task: Task) -> Task {
        let noted = || self.notes_of(task.tid).last().map_or(u32::MAX, |note| note.task.pid);
        Task { pid: if task.pid == u32::MAX { noted() } else { task.pid }, ..task }
    }

    /// A thread's last name, which may hold any bytes.
    pub fn name(&self, tid: u32) -> Option<&'a [u8]> {
        let (mut tid, mut before) = (tid, u64::MAX);
        for _ in 0..MAX_ANCESTORS {
            let notes = self.notes_of(tid).iter().rev().filter(|note| note.time <= before);
            let mut birth = None;
            for note in notes {
                match note.change {
                    ThreadChange::Named(name) => return Some(name),
                    ThreadChange::Began { parent_tid } if birth.is_none() => {
                        birth = Some((parent_tid, note.time));
                    }
                    _ => {}
                }
            }
            (tid, before) = birth?;
        }
        None
    }

    /// From when a thread began to when it ended, as far as the records tell.
    pub(super) fn life(&self, tid: u32) -> Interval {
        let (first, last) = (self.notes_of(tid).first(), self.notes_of(tid).last());
        let birth = first.filter(|note| matches!(note.change, ThreadChange::Began { .. }));
        let death = last.filter(|note| matches!(note.change, ThreadChange::Ended));
        Interval { start: birth.map_or(0, |note| note.time), end: death.map_or(u64::MAX, |note| note.time) }
    }

    /// Whether any of these threads began or ended during the recording. perf names all that were there before it.
    pub(super) fn has_turnover(&self, mut tids: impl Iterator<Item = u32>) -> bool {
        let is_old = |note: &ThreadNote<'_>| note.time == 0;
        let names_old = self.notes.iter().any(is_old);
        tids.any(|tid| {
            self.life(tid).end != u64::MAX || (names_old && !self.notes_of(tid).iter().take(1).any(is_old))
        })
    }

    /// Whether records of this owner are missing within an interval.
    #[inline(always)]
    pub(super) fn has_loss(&self, owner: Owner, time: Interval) -> bool {
        !self.losses.is_empty() && self.has_own_loss(owner, time)
    }

    fn has_own_loss(&self, owner: Owner, time: Interval) -> bool {
        let own = touching(with_key(self.losses, owner, |loss| loss.owner), time, |loss| loss.time);
        own.iter().any(|loss| loss.time.overlap(time) > 0)
    }

    /// When records of any owner are first missing within an interval.
    pub(super) fn first_loss(&self, time: Interval) -> Option<u64> {
        let mut losses = touching(self.any_losses, time, |loss| *loss).iter();
        losses.find(|loss| loss.overlap(time) > 0).map(|loss| loss.start.max(time.start))
    }

    fn notes_of(&self, tid: u32) -> &'a [ThreadNote<'a>] {
        with_key(self.notes, tid, |note| note.task.tid)
    }
}

/// Whether a task could be a vCPU's thread: it is neither the idle task nor one that has ended.
pub(super) const fn is_real(task: Task) -> bool {
    !matches!(task.tid, 0 | u32::MAX)
}

pub(super) const fn pid_of(task: Task) -> Option<u32> {
    if matches!(task.pid, 0 | u32::MAX) { None } else { Some(task.pid) }
}
