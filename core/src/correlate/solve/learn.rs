//! Cutting each vCPU's stamps into stretches that one clock explains, and entering those clocks.

use core::iter::Peekable;

use super::fit::{are_collinear, fit};
use super::list::{self, Group};
use super::stamp::{Is, NONE, Stamp};
use super::table::{ClockSlot, OwnClocks, Point, Reading, Source, note, note_clock_of};
use super::{Frame, ORDER_SLACK, Solver};
use crate::correlate::GuestClock;
use crate::correlate::crystal::Crystal;
use crate::correlate::evidence::Seen;

/// A scaled clock is believed only where it explains what would take this many unscaled ones.
const STRETCHES_FOR_SCALING: usize = 3;

/// Bounds the cost of finding where a scaled clock changes. Runs on one line are joined afterwards.
const LONGEST_SCALED_RUN: usize = 4096;

/// What fitting a line costs for each stamp, in comparisons with table entries.
const COST_OF_FITTING: usize = 32;

/// Which stamps may found clocks.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Founders {
    /// Those with a time from their TMA and a fresh VMCS, if others agree with them.
    Pinned,
    /// Those with a time from their TMA, across vCPUs: a scaled clock may show in none alone.
    Scattered,
    /// Any with a TMA.
    Phased,
    /// TSC packets with no TMA to go by, and a fresh VMCS.
    Bracketed,
    /// Whatever is left.
    Remaining,
}

impl Founders {
    pub(super) fn include(self, stamp: &Stamp) -> bool {
        let bounded = stamp.earliest <= stamp.latest && stamp.is_bounded();
        let phased = stamp.trusted_tma().is_some();
        let wanted = match self {
            Self::Pinned => phased && stamp.is(Is::TIMED) && stamp.saw(Seen::FRESH_VMCS),
            Self::Scattered => phased && stamp.is(Is::TIMED),
            Self::Phased => phased,
            Self::Bracketed => !phased && stamp.evidence.seen.contains(Seen::TSC | Seen::FRESH_VMCS),
            Self::Remaining => !phased && !stamp.is(Is::AMBIGUOUS),
        };
        wanted && bounded && stamp.is(Is::GUEST) && stamp.clock == NONE
    }

    fn are_phased(self) -> bool {
        matches!(self, Self::Pinned | Self::Scattered | Self::Phased)
    }
}

/// Some peers in a row, and the clock that explains them.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    reading: Reading,
}

impl Solver<'_> {
    pub(super) fn learn(&mut self, founders: Founders) {
        if founders == Founders::Scattered {
            let first = list::select_by_value(self.stamps, |stamp| founders.include(stamp));
            return self.learn_from(founders, first, &OwnClocks::new(), OwnClocks::new());
        }
        let mut next_group = self.head;
        while let Some(group) = Group::starting_at(self.stamps, next_group) {
            let given = self.table.given_for(self.given, group.vmcs);
            let mut own = given.clone();
            let selection = group.select(self.stamps, |stamp| {
                note_clock_of(&mut own, stamp);
                founders.include(stamp)
            });
            self.learn_from(founders, selection.first, &given, own);
            next_group = selection.next_group;
        }
    }

    fn learn_from(&mut self, founders: Founders, mut first: u32, given: &OwnClocks, mut own: OwnClocks) {
        while let Some(mut run) = self.longest_run(founders, first) {
            let slot =
                self.given_run(given, first, &mut run).or_else(|| self.enter(founders, &own, first, run));
            slot.into_iter().for_each(|slot| note(&mut own, slot));
            first = self.adopt_run(slot, first, run.len);
        }
    }

    fn longest_run(&self, founders: Founders, first: u32) -> Option<Run> {
        let peers = list::peers(self.stamps, first);
        let mut rest = peers.clone().peekable();
        let mut next_unscaled = || unscaled_run(&self.frame, &mut rest, founders.are_phased());
        let plain = next_unscaled()?;
        if founders == Founders::Phased || founders == Founders::Remaining {
            return Some(plain);
        }
        let mut shortest = Some(plain.len);
        for _ in 1..STRETCHES_FOR_SCALING {
            shortest = shortest.and_then(|len| Some(len + next_unscaled()?.len));
        }
        let scaled = shortest.and_then(|len| self.scaled_run(peers.take(LONGEST_SCALED_RUN.max(len)), len));
        Some(scaled.unwrap_or(plain))
    }

    /// The longest run that a line fits, if it has at least `shortest` stamps.
    fn scaled_run<'s>(&self, peers: impl Iterator<Item = &'s Stamp> + Clone, shortest: usize) -> Option<Run> {
        let attempt = |len: usize| {
            let len = peers.clone().take(len).count();
            self.table.afford(len.saturating_mul(COST_OF_FITTING))?;
            Some(Run { len, reading: fit(&self.frame, peers.clone().take(len))? })
        };
        let mut best = attempt(shortest)?;
        let mut too_long = loop {
            match attempt(best.len.saturating_mul(8)) {
                Some(run) if run.len == best.len => return Some(run),
                Some(run) => best = run,
                None => break peers.clone().take(best.len.saturating_mul(8)).count(),
            }
        };
        while best.len + 1 < too_long {
            let len = best.len.midpoint(too_long);
            match attempt(len) {
                Some(run) => best = run,
                None => too_long = len,
            }
        }
        Some(best)
    }

    /// A given clock counts only if it explains a whole run: a stale one may fit some stamps by chance.
    fn given_run(&self, given: &OwnClocks, first: u32, run: &mut Run) -> Option<u32> {
        given.iter().copied().find(|index| {
            let Some(slot) = self.table.get(*index) else { return false };
            let fitting = list::peers(self.stamps, first)
                .take_while(|stamp| fits(&self.frame, slot.reading.clock, stamp));
            let len = fitting.count();
            let explains = len >= run.len;
            run.len = run.len.max(len);
            explains
        })
    }

    /// Narrows the one known clock that the run agrees with, or enters a new one.
    fn enter(&mut self, founders: Founders, own: &OwnClocks, first: u32, run: Run) -> Option<u32> {
        let mut peers = list::peers(self.stamps, first).take(run.len);
        let head = peers.next()?;
        let ends = run.reading.clock.is_scaled().then(|| [head, peers.last().unwrap_or(head)].map(Point::of));
        let phased = founders.are_phased();
        if matches!(founders, Founders::Pinned | Founders::Scattered) && run.len < 2 {
            return None;
        }
        let meet = |(index, slot): (u32, &ClockSlot)| {
            let met = if phased && let Some(ends) = ends {
                let on_its_line = slot.reading.clock.is_scaled()
                    && slot.ends.is_some_and(|known| are_collinear(known, ends));
                on_its_line.then_some(slot.reading)
            } else {
                slot.reading.meet(&run.reading, &self.frame, phased)
            };
            // Where clocks are scaled, one stamp shows no rate, and so tells nothing of stamps near it.
            let usable = if phased { slot.source != Source::Bracket } else { !self.table.is_glimpse(slot) };
            met.filter(|_| usable).map(|met| (index, met))
        };
        let mut own_matches = own.iter().filter_map(|index| meet((*index, self.table.get(*index)?)));
        // Bounds alone do not show that two vCPUs share a clock. A phase does.
        let matches = match own_matches.next() {
            None if phased => {
                let mut all = self.table.search()?.filter_map(meet);
                (all.next(), all.next())
            }
            first => (first, own_matches.next()),
        };
        match matches {
            (Some((index, met)), None) => {
                self.table.get_mut(index)?.reading = met;
                Some(index)
            }
            (Some(_), Some(_)) => None,
            _ if phased && run.reading.clock.is_scaled() => {
                self.table.push(ClockSlot::new(Source::Phase, Reading::exactly(run.reading.clock)))
            }
            // A guest whose stamps look like the host's is taken to have its TSC, as after correlation.
            _ if phased
                && self.frame.presume
                && let Some(zero) =
                    run.reading.meet(&Reading::exactly(GuestClock::new(0)), &self.frame, true) =>
            {
                self.table.push(ClockSlot::new(Source::Phase, zero))
            }
            _ if phased => self.table.push(ClockSlot::new(Source::Phase, run.reading)),
            // Where a TMA is due, a lone TSC without one is more likely damage than a new clock.
            _ if self.frame.has_tma
                && run.len == 1
                && head.saw(Seen::TSC)
                && head.evidence.tma_distance == 0
                && !run.reading.allows_zero() =>
            {
                None
            }
            _ => self.table.push(ClockSlot::new(Source::Bracket, run.reading)),
        }
    }

    /// Puts a run's stamps on their clock, and returns the peer after them.
    fn adopt_run(&mut self, slot: Option<u32>, mut at: u32, len: usize) -> u32 {
        for _ in 0..len {
            let Some(stamp) = self.stamps.get_mut(at as usize) else { break };
            at = stamp.next_peer;
            let Some((index, slot)) = slot.and_then(|index| Some((index, self.table.get_mut(index)?))) else {
                continue;
            };
            if !stamp.is(Is::TIMED) && slot.is_exact() {
                let time = slot.reading.choice().host_ticks(self.frame.origin, stamp.evidence.value);
                if !stamp.allows(time, ORDER_SLACK) {
                    continue;
                }
                stamp.set_time(time, Is::GUEST);
            }
            if stamp.is(Is::TIMED) || slot.source == Source::Bracket {
                slot.adopt(index, stamp);
            }
        }
        at
    }
}

/// Takes the stamps in a row that share one offset.
fn unscaled_run<'s>(
    frame: &Frame,
    peers: &mut Peekable<impl Iterator<Item = &'s Stamp>>,
    phased: bool,
) -> Option<Run> {
    let mut run = Run { len: 1, reading: Reading::of(frame, peers.next()?) };
    while let Some(reading) =
        peers.peek().and_then(|stamp| run.reading.meet(&Reading::of(frame, stamp), frame, phased))
    {
        peers.next();
        run = Run { len: run.len + 1, reading };
    }
    Some(run)
}

/// Whether a known clock agrees with all that a stamp shows.
fn fits(frame: &Frame, clock: GuestClock, stamp: &Stamp) -> bool {
    let time = clock.host_ticks(frame.origin, stamp.evidence.value);
    let in_phase = |(crystal, tma): (Crystal, _)| {
        (crystal.nearest(stamp.phase, tma, time) - time).abs() <= crystal.tolerance() + clock.resolution()
    };
    stamp.allows(time, ORDER_SLACK) && frame.crystal.zip(stamp.trusted_tma()).is_none_or(in_phase)
}
