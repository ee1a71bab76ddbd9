//! Trying each stamp that is still open against the host's clock and the known guest clocks.

use super::fit::error_at;
use super::list::Group;
use super::stamp::{Is, NONE, Stamp};
use super::table::{ClockSlot, OwnClocks, Source, Table, note_clock_of};
use super::{Frame, ORDER_SLACK, Solver};
use crate::correlate::evidence::Seen;

/// A fitted scaled clock that may be further off than this gives no time to a stamp without a TMA.
const FITTED_ERROR: i64 = 10;

/// Beyond this, an offset fits another guest's stamp by no coincidence.
const DISTINCTIVE_OFFSET: i64 = 1 << 32;

/// One way to read a stamp.
#[derive(Clone, Copy)]
struct Candidate {
    /// `NONE` for the host.
    clock: u32,
    /// `None` if the clock is only bounded so far.
    time: Option<i64>,
}

/// The readings that fit a stamp, as far as it matters whether they differ.
#[derive(Clone, Copy)]
enum Readings {
    None,
    One(Candidate),
    Several,
}

impl Readings {
    fn and(self, other: Candidate) -> Self {
        match self {
            Self::None => Self::One(other),
            Self::One(one) if one.time.zip(other.time).is_some_and(|(a, b)| (a - b).abs() <= 1) => self,
            _ => Self::Several,
        }
    }
}

impl Solver<'_> {
    /// Says whether any stamp got a time that bounds others.
    pub(super) fn assign(&mut self, without_tma: bool) -> bool {
        let (mut progress, mut next_group) = (false, self.head);
        while let Some(group) = Group::starting_at(self.stamps, next_group) {
            let mut own = self.table.given_for(self.given, group.vmcs);
            let open = group.select(self.stamps, |stamp| {
                note_clock_of(&mut own, stamp);
                stamp.state -= Is::AMBIGUOUS;
                stamp.clock == NONE && !stamp.is(Is::HOST) && (without_tma || stamp.readable_tma().is_some())
            });
            let mut at = open.first;
            while let Some(stamp) = self.stamps.get_mut(at as usize) {
                match choose(&self.frame, &self.table, &own, stamp) {
                    Readings::None => {}
                    Readings::One(candidate) => {
                        let was_fixed = stamp.is_fixed_point();
                        accept(&self.frame, &mut self.table, &own, stamp, candidate);
                        progress |= stamp.is_fixed_point() && !was_fixed;
                    }
                    Readings::Several => stamp.state |= Is::AMBIGUOUS,
                }
                at = stamp.next_peer;
            }
            next_group = open.next_group;
        }
        progress
    }
}

fn choose(frame: &Frame, table: &Table<'_>, own: &OwnClocks, stamp: &Stamp) -> Readings {
    let host = as_host(frame, own, stamp);
    let try_clock = |(index, slot): (u32, &ClockSlot)| {
        // A guest that may see the host's own TSC is no rival to the host.
        read(frame, slot, stamp)
            .filter(|_| host.is_none() || !slot.reading.allows_zero())
            .map(|time| Candidate { clock: index, time })
    };
    let start = host.map_or(Readings::None, Readings::One);
    let own_clocks = own.iter().filter_map(|index| try_clock((*index, table.get(*index)?)));
    let by_own = own_clocks.fold(start, Readings::and);
    let knows_its_clocks = stamp.saw(Seen::FRESH_VMCS) || stamp.is(Is::LIKELY_VMCS);
    match by_own {
        Readings::One(found) if knows_its_clocks && (found.clock != NONE || !own.is_empty()) => by_own,
        Readings::Several => by_own,
        _ => table.search().map_or(Readings::None, |all| {
            all.filter(|(index, _)| !own.contains(index)).filter_map(try_clock).fold(by_own, Readings::and)
        }),
    }
}

fn as_host(frame: &Frame, own: &OwnClocks, stamp: &Stamp) -> Option<Candidate> {
    let time = frame.face_value(stamp);
    let possible = if stamp.saw(Seen::TMA) {
        stamp.is(Is::WITNESS)
    } else {
        // Amid disorder, a vCPU with no known clock may be the cause of it.
        stamp.is_bounded() && (!frame.disorder || !own.is_empty() || stamp.evidence.loaded_vmcs().is_none())
    };
    let fits = possible && !stamp.is(Is::GUEST) && stamp.allows(time, ORDER_SLACK);
    fits.then_some(Candidate { clock: NONE, time: Some(time) })
}

/// If a clock fits a stamp, the time that it gives; a bounded clock gives none yet.
fn read(frame: &Frame, slot: &ClockSlot, stamp: &Stamp) -> Option<Option<i64>> {
    let reading = &slot.reading;
    let nominal = reading.clock.host_ticks(frame.origin, stamp.evidence.value);
    if slot.source == Source::Bracket {
        let overlaps = reading.within(stamp.earliest - nominal, stamp.latest - nominal).is_some();
        return (overlaps && stamp.trusted_tma().is_none()).then_some(None);
    }
    if !slot.is_exact() {
        return None;
    }
    let time = if reading.allows_zero() { frame.face_value(stamp) } else { nominal + reading.middle() };
    let fitted = slot.ends.filter(|_| slot.source == Source::Phase && reading.clock.is_scaled());
    let error = fitted
        .map_or(frame.tolerance(), |ends| error_at(ends, time))
        .saturating_add(reading.clock.resolution());
    if let Some((crystal, tma)) = frame.crystal.zip(stamp.readable_tma()) {
        // The closer the prediction, the less likely it is to meet the TMA by chance.
        if error > crystal.wrap() / 256 || !stamp.allows(time, error + ORDER_SLACK) {
            return None;
        }
        let by_tma = crystal.nearest(stamp.phase, tma, time);
        let time_to_use = if reading.clock.is_scaled() { by_tma } else { time };
        return ((by_tma - time).abs() <= error).then_some(Some(time_to_use));
    }
    // One stamp alone establishes no clock for others.
    let established = slot.source == Source::Given || slot.support > 1;
    (established && error <= FITTED_ERROR && stamp.allows(time, ORDER_SLACK)).then_some(Some(time))
}

fn accept(frame: &Frame, table: &mut Table<'_>, own: &OwnClocks, stamp: &mut Stamp, candidate: Candidate) {
    let Some(slot) = table.get_mut(candidate.clock) else {
        return stamp.set_time(frame.face_value(stamp), Is::HOST);
    };
    let foreign = !own.contains(&candidate.clock);
    let unproven = foreign && stamp.saw(Seen::FRESH_VMCS) && stamp.readable_tma().is_none();
    match candidate.time {
        // Bounds alone do not prove that a vCPU has the clock of another.
        Some(time) if unproven && (time - frame.face_value(stamp)).abs() < DISTINCTIVE_OFFSET => {
            stamp.time = time;
            stamp.state |= Is::TIMED | Is::ESTIMATED;
        }
        Some(time) => stamp.set_time(time, Is::GUEST),
        None => {
            let nominal = slot.reading.clock.host_ticks(frame.origin, stamp.evidence.value);
            slot.reading =
                slot.reading.within(stamp.earliest - nominal, stamp.latest - nominal).unwrap_or(slot.reading);
        }
    }
    stamp.state.set(Is::STRAY, foreign && !stamp.saw(Seen::FRESH_VMCS) && !own.is_empty());
    slot.adopt(candidate.clock, stamp);
}
