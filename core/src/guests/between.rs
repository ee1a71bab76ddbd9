//! What a vCPU does from one stay in its guest to the next: handling an exit, waiting, or something unseen.

use super::coverage::{Coverage, covering};
use super::facts::{Activity, Basis, Wait};
use super::interval::Interval;
use super::schedule::Schedule;
use super::stays::{Known, Stay};
use crate::recording::Owner;

/// In fewer nanoseconds than this, a thread cannot move to another CPU, run its guest there and come back.
const SHORTEST_DETOUR: u64 = 10_000;

/// What can vouch for a thread's time on a CPU.
#[derive(Clone, Copy)]
pub(super) struct Sight<'g, 'a> {
    pub(super) basis: Basis,
    pub(super) coverages: &'g [Coverage],
    pub(super) schedule: &'g Schedule<'a>,
    pub(super) has_switches: bool,
}

/// One end of a time on a CPU.
#[derive(Clone, Copy)]
enum Edge<'s> {
    Stay(&'s Stay),
    Wait,
    /// The start or the end of time.
    Open,
}

impl Sight<'_, '_> {
    /// Whether [`walk`](Self::walk) would tell of nothing but handling, as it does for most exits.
    #[inline(always)]
    pub(super) fn is_all_handling(&self, before: &Stay, after: &Stay, waits: &[Wait]) -> bool {
        let time = Interval { start: before.time.end, end: after.time.start };
        waits.first().is_none_or(|wait| wait.time.start > time.end)
            && self.sees_all(time, before.owner, (Edge::Stay(before), Edge::Stay(after)))
    }

    /// Tells `each` of all the time between two stays, in order. Before a vCPU's first and after its last, one is
    /// `None`. `waits` starts no later than that time, and loses those that are over by its end.
    ///
    /// Returns the ticks of handling, if nothing in between is unknown.
    #[inline]
    pub(super) fn walk<E>(
        &self,
        (before, after): (Option<&Stay>, Option<&Stay>),
        waits: &mut &[Wait],
        each: &mut impl FnMut(Activity, Interval, Owner) -> Result<(), E>,
    ) -> Result<Option<u64>, E> {
        let (mut now, until) =
            (before.map_or(0, |stay| stay.time.end), after.map_or(u64::MAX, |stay| stay.time.start));
        let first_owner = before.or(after).map(|stay| stay.owner).or(waits.first().map(|wait| wait.owner));
        let (mut owner, mut from) =
            (first_owner.unwrap_or(Owner::Cpu(0)), before.map_or(Edge::Open, Edge::Stay));
        // The waits have true times, so they cannot be placed between times that are mere bounds.
        let is_rough = before.into_iter().chain(after).any(|stay| stay.known.contains(Known::IS_LOWER_BOUND));
        let mut handling = Some(0_u64);
        while let Some(wait) = waits.first().filter(|wait| wait.time.start < until || wait.time.end <= until)
        {
            if wait.time.end > now || wait.time.start >= now {
                let time = Interval { start: wait.time.start.max(now), end: wait.time.end.min(until) };
                let on_cpu = Interval { start: now, end: time.start };
                let is_seen = self.on_cpu(on_cpu, owner, (from, Edge::Wait), each)?
                    && wait.cause.is_some()
                    && !is_rough;
                handling = handling.filter(|_| is_seen).map(|ticks| ticks + on_cpu.length());
                each(wait.cause.map_or(Activity::Unknown, Activity::SwitchedOut), time, wait.owner)?;
                (now, owner, from) = (time.end, wait.next_owner, Edge::Wait);
            }
            if wait.time.end > until {
                break;
            }
            waits.split_off_first();
        }
        let on_cpu = Interval { start: now, end: until };
        let is_seen = self.on_cpu(on_cpu, owner, (from, after.map_or(Edge::Open, Edge::Stay)), each)?;
        Ok(handling.filter(|_| is_seen).map(|ticks| ticks + on_cpu.length()))
    }

    /// Tells `each` of a time on a CPU, and returns whether all of it is known to be handling.
    #[inline]
    fn on_cpu<E>(
        &self,
        time: Interval,
        owner: Owner,
        edges: (Edge<'_>, Edge<'_>),
        each: &mut impl FnMut(Activity, Interval, Owner) -> Result<(), E>,
    ) -> Result<bool, E> {
        if self.sees_all(time, owner, edges) {
            return each(Activity::Handling, time, owner).map(|()| true);
        }
        // The thread is on this CPU, and wherever there is trace it shows no guest.
        let is_placed = self.has_switches && !matches!(edges.1, Edge::Stay(next) if next.owner != owner);
        let mut now = time.start;
        for coverage in if is_placed { covering(self.coverages, owner, time) } else { &[] } {
            if let Some(seen) =
                coverage.time.clip(Interval { start: now, end: time.end }).filter(|seen| seen.length() > 0)
            {
                each(Activity::Unknown, Interval { start: now, end: seen.start }, owner)?;
                each(Activity::Handling, seen, owner)?;
                now = seen.end;
            }
        }
        each(Activity::Unknown, Interval { start: now, end: time.end }, owner).map(|()| false)
    }

    fn switches_within(&self, owner: Owner, time: Interval) -> bool {
        let turns = self.schedule.turns_on(owner, time);
        turns.iter().take(2).any(|turn| time.start < turn.time.end && turn.time.end < time.end)
    }

    #[inline(always)]
    fn sees_all(&self, time: Interval, owner: Owner, edges: (Edge<'_>, Edge<'_>)) -> bool {
        let (exit, entry) = match edges {
            (Edge::Open, _) | (_, Edge::Open) => return false,
            (Edge::Stay(stay), _) if !stay.known.contains(Known::EXIT) => return false,
            (_, Edge::Stay(stay)) if !stay.known.contains(Known::ENTRY) => return false,
            (from, to) => (from.stay(), to.stay()),
        };
        let holds = |coverage: &Coverage| coverage.time.start <= time.start && time.end <= coverage.time.end;
        match (self.basis, exit, entry) {
            (Basis::Tracepoints, ..) => {
                let next_owner = entry.map_or(owner, |stay| stay.owner);
                if self.schedule.losses.is_empty() {
                    return true;
                }
                if !self.has_switches && time.length() >= SHORTEST_DETOUR && matches!(owner, Owner::Cpu(_)) {
                    return self.schedule.first_loss(time).is_none();
                }
                !(self.schedule.has_loss(owner, time) || self.schedule.has_loss(next_owner, time))
            }
            // Its thread is not known, so any switch may have been its own.
            _ if !self.has_switches && self.switches_within(owner, time) => false,
            // A coarse clock can put an entry on one CPU at the very time of the exit on another.
            (_, Some(exit), Some(entry)) => {
                exit.coverage == entry.coverage || (time.length() == 0 && exit.owner != entry.owner)
            }
            (_, Some(stay), None) | (_, None, Some(stay)) => {
                time.length() == 0 || self.coverages.get(stay.coverage as usize).is_some_and(holds)
            }
            (_, None, None) => time.length() == 0 || covering(self.coverages, owner, time).iter().any(holds),
        }
    }
}

impl<'s> Edge<'s> {
    const fn stay(self) -> Option<&'s Stay> {
        if let Self::Stay(stay) = self { Some(stay) } else { None }
    }
}
