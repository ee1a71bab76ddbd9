//! Who held the host's CPUs.

use super::interval::Interval;
use super::schedule::Schedule;
use crate::perf_data::Task;
use crate::recording::Owner;

/// What the host's CPUs did. Each figure is in ticks, summed over the CPUs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct HostTime {
    /// The time that switch records account for, the switches themselves included.
    pub known: u64,
    /// The part of it in which the CPU was idle.
    pub idle: u64,
    /// The part of it that the recorder took.
    pub recorder: u64,
}

impl Schedule<'_> {
    /// The threads that held a CPU during `time`, in order, with the ticks of each turn. Thread 0 is the idle
    /// task. Given a wait, these are what the vCPU waited behind.
    pub fn holders(&self, owner: Owner, time: Interval) -> impl Iterator<Item = (Task, u64)> + '_ {
        let turns = if self.is_cpu_wide() { self.turns_on(owner, time) } else { &[] };
        turns.iter().map(move |turn| (turn.task, turn.time.overlap(time))).filter(|&(_, ticks)| ticks != 0)
    }

    /// The CPUs that have switch records, in order. There are none unless the records are CPU-wide.
    pub fn cpus(&self) -> impl Iterator<Item = Owner> + '_ {
        let mut rest = if self.is_cpu_wide() { self.turns() } else { &[] };
        core::iter::from_fn(move || {
            let owner = rest.first()?.owner;
            rest = rest.get(rest.partition_point(|turn| turn.owner == owner).max(1)..)?;
            Some(owner)
        })
    }

    /// Whether a thread is perf's or ptcorr's, by its name.
    pub fn is_recorder(&self, task: Task) -> bool {
        // Some distributions add the kernel's version, as in `perf_5.10`.
        matches!(
            self.name(task.tid),
            Some(b"perf" | b"perf-exec" | b"ptcorr" | [b'p', b'e', b'r', b'f', b'_', b'0'..=b'9', ..])
        )
    }

    /// What the chosen CPUs did during `time`.
    pub fn host_time(&self, time: Interval, is_chosen: impl Fn(Owner) -> bool) -> HostTime {
        let mut total = HostTime::default();
        for cpu in self.cpus().filter(|&cpu| is_chosen(cpu)) {
            let mut last_end = None;
            for turn in self.turns_on(cpu, time) {
                let switch =
                    last_end.replace(turn.time.end).map(|start| Interval { start, end: turn.time.start });
                let switching =
                    switch.filter(|&switch| !self.has_loss(cpu, switch)).map_or(0, |it| it.overlap(time));
                let ticks = turn.time.overlap(time);
                total.known = total.known.saturating_add(switching).saturating_add(ticks);
                if turn.task.tid == 0 {
                    total.idle = total.idle.saturating_add(ticks);
                } else if self.is_recorder(turn.task) {
                    total.recorder = total.recorder.saturating_add(ticks);
                }
            }
        }
        total
    }
}
