//! From one CPU's switch records to turns. Times here are perf's nanoseconds.

use super::facts::Turn;
use super::interval::Interval;
use super::schedule::RecordLoss;
use crate::perf_data::Task;
use crate::recording::Owner;

/// What is known of one CPU, or of one thread that perf followed, as of its last record.
#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    owner: Owner,
    running: Option<Task>,
    /// When `running` came. With no such task, since when nothing is known; 0 before the first record.
    since: u64,
    /// No record has yet said that `running` is in.
    is_expected: bool,
    /// The last record said that a task left, and not which comes.
    is_vacant: bool,
    last_record: u64,
    /// The lost records that LOST records told of, and all that perf counted at the end.
    lost_as_told: u64,
    lost_as_counted: u64,
    /// Of a ring that is saved newest first: the newest record of this copy, and the time from the last copy's
    /// newest to this one's oldest, which may have been overwritten.
    overwritten: Option<(u64, Interval)>,
}

/// What a record settles.
#[derive(Default)]
pub(super) struct Settled {
    pub(super) turn: Option<Turn>,
    pub(super) loss: Option<RecordLoss>,
}

impl Occupancy {
    pub(super) const fn new(owner: Owner) -> Self {
        Self {
            owner,
            running: None,
            since: 0,
            is_expected: false,
            is_vacant: false,
            last_record: 0,
            lost_as_told: 0,
            lost_as_counted: 0,
            overwritten: None,
        }
    }

    /// Notes a record of any kind. It returns the time, which never runs back.
    pub(super) fn advance(&mut self, time: u64) -> u64 {
        self.last_record = self.last_record.max(time);
        self.last_record
    }

    /// Notes a record of a ring that overwrites itself. One that is newer than the last starts another copy of it.
    pub(super) fn goes_back(&mut self, time: u64) -> Settled {
        match &mut self.overwritten {
            Some((_, hidden)) if time <= hidden.end => {
                hidden.end = time;
                Settled::default()
            }
            _ => {
                let (settled, start) = (self.overwritten(), self.overwritten.map_or(0, |(newest, _)| newest));
                self.overwritten = Some((time.max(start), Interval { start, end: time }));
                settled
            }
        }
    }

    /// What the ring's last copy may lack.
    pub(super) fn overwritten(&self) -> Settled {
        let hidden = self.overwritten.map(|(_, time)| time).filter(|time| time.length() > 0);
        Settled { turn: None, loss: hidden.map(|time| RecordLoss { owner: self.owner, time }) }
    }

    /// Tracing starts in a task, whose own record of coming in may follow.
    pub(super) fn starts_tracing(&mut self, task: Task, now: u64) {
        if self.running.is_none() {
            self.run(Some(task), now, true);
        }
    }

    pub(super) fn comes(&mut self, task: Task, previous: Option<Task>, now: u64) -> Settled {
        let settled = match self.running {
            Some(running) if running.tid == task.tid && !self.is_expected => return Settled::default(),
            Some(running) if running.tid == task.tid => Settled::default(),
            Some(running) if previous.is_some_and(|previous| previous.tid == running.tid) => {
                self.close(now, false)
            }
            // Tracing starts in whatever task runs, of which perf may record no switches.
            Some(_) if self.is_expected => Settled::default(),
            Some(_) => self.doubt(now),
            None => Settled::default(),
        };
        self.run(Some(task), now, false);
        settled
    }

    pub(super) fn leaves(&mut self, task: Task, next: Option<Task>, preempted: bool, now: u64) -> Settled {
        let settled = match self.running {
            // A task that has ended has no ID.
            Some(_) if task.tid == u32::MAX => self.close(now, false),
            Some(running) if running.tid != task.tid => self.doubt(now),
            None if self.is_vacant => self.doubt(now),
            _ => {
                self.running = Some(task);
                self.close(now, preempted)
            }
        };
        self.run(next, now, true);
        self.is_vacant = next.is_none();
        settled
    }

    /// A task ends. Where perf follows it, no record will say that it left.
    pub(super) fn ends(&mut self, task: Task, now: u64) -> Settled {
        if self.running.is_none_or(|running| running.tid != task.tid) {
            return Settled::default();
        }
        let settled = self.close(now, false);
        self.run(None, now, false);
        settled
    }

    /// The kernel dropped records since the last one, and says so while `task` runs.
    pub(super) fn loses(&mut self, count: u64, task: Option<Task>, time: u64) -> Settled {
        self.lost_as_told = self.lost_as_told.saturating_add(count);
        let start = self.last_record;
        let (turn, end) = (self.close(start, false).turn, self.advance(time));
        self.run(task, end, true);
        Settled { turn, loss: Some(RecordLoss { owner: self.owner, time: Interval { start, end } }) }
    }

    pub(super) const fn lost_in_all(&mut self, count: u64) {
        self.lost_as_counted = self.lost_as_counted.saturating_add(count);
    }

    /// The last turn lasts for good, unless the ring was still full at the end, when no LOST record can follow.
    pub(super) fn finish(mut self) -> Settled {
        if self.lost_as_counted > self.lost_as_told {
            self.loses(0, None, u64::MAX)
        } else {
            self.close(u64::MAX, true)
        }
    }

    /// The turn of the task that runs, were it to end now.
    fn close(&self, now: u64, preempted: bool) -> Settled {
        let time = Interval { start: self.since, end: now };
        Settled {
            turn: self.running.map(|task| Turn { owner: self.owner, task, time, preempted }),
            loss: None,
        }
    }

    /// The records contradict each other, so some are missing.
    fn doubt(&self, now: u64) -> Settled {
        let loss = RecordLoss { owner: self.owner, time: Interval { start: self.since, end: now } };
        Settled { turn: None, loss: Some(loss).filter(|_| !self.is_expected || self.is_vacant) }
    }

    fn run(&mut self, task: Option<Task>, since: u64, is_expected: bool) {
        (self.running, self.since, self.is_expected, self.is_vacant) = (task, since, is_expected, false);
    }
}
