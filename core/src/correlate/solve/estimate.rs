//! Step 6: a time within bounds, where none is proven.
//!
//! Order between neighbouring stamps is a set of difference constraints on the clocks' delays. Once those have
//! narrowed the ranges, all least delays suit each other, and so do all greatest. Then the midpoints do too.

use super::clock::{Basis, ClockRange};
use super::stamp::{OPEN, Phasing, Stamp, Verdict, runs};
use super::survey::Frame;
use super::table::Table;
use crate::correlate::GuestClock;
use crate::correlate::evidence::{ORDER_SLACK, Seen};

/// Each pass carries a bound from one clock to the next. Two or three are usual.
const MAX_PASSES: usize = 16;

/// Chooses one offset for each clock that is only bounded, so that all stamps stay in order.
pub(super) fn from_brackets(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) {
    if !table.clocks().any(|(_, clock)| clock.basis == Basis::Bracket) {
        return;
    }
    stamps.iter_mut().for_each(|stamp| stamp.clock = table.leader(stamp.clock));
    untie(table);
    narrow_by_order(frame, table, stamps);
    for index in 0..table.clock_count() {
        if let Some(clock) = table.clock_mut(index).filter(|clock| clock.basis == Basis::Bracket) {
            clock.range = clock.choice;
        }
    }
    tie(table);
    if !narrow_by_order(frame, table, stamps) {
        untie(table);
    }
    for index in 0..table.clock_count() {
        if let Some(clock) = table.clock_mut(index).filter(|clock| !clock.choice.is_open()) {
            clock.choice = ClockRange::exactly(clock.choice.clock.delayed(clock.choice.middle()));
        }
    }
    set_times(frame, table, stamps);
}

/// Takes each guessed phase for sure, and says whether that may give a guest's stamp an estimate.
pub(super) fn take_guessed_phases(frame: &mut Frame, stamps: &mut [Stamp]) -> bool {
    // With no range, one damaged host stamp makes the sound ones look like a guest's.
    let has_range = frame.has_references && frame.start > -OPEN;
    let is_wanted = |stamp: &Stamp| {
        stamp.verdict == Verdict::Guest
            && stamp.phasing == Phasing::Guessed
            && (has_range || stamp.saw(Seen::NON_ROOT))
    };
    frame.is_guessing = frame.tmas_work && stamps.iter().any(is_wanted);
    for stamp in stamps.iter_mut().filter(|stamp| frame.is_guessing && is_wanted(stamp)) {
        stamp.phasing = Phasing::Sure;
    }
    frame.is_guessing
}

fn untie(table: &mut Table<'_>) {
    for index in 0..table.clock_count() {
        if let Some(clock) = table.clock_mut(index) {
            let choice =
                if clock.is_exact() { ClockRange::exactly(clock.range.choice()) } else { clock.range };
            (clock.tied_to, clock.choice) = (index, choice);
        }
    }
}

/// Prefers offset 0, and one offset for vCPUs that can share one: they are likely one VM.
fn tie(table: &mut Table<'_>) {
    for index in 0..table.clock_count() {
        let is_wanted = |clock: &&mut super::clock::KnownClock| {
            clock.basis == Basis::Bracket && clock.leader == index && !clock.choice.is_open()
        };
        let Some(clock) = table.clock_mut(index).filter(is_wanted) else { continue };
        if clock.choice.allows_zero() {
            clock.choice = ClockRange::exactly(GuestClock::new(0));
        }
        let own = clock.choice;
        let shared = table.search().take_while(|(other, _)| *other < index).find_map(|(other, clock)| {
            let is_usable = (clock.is_exact() || clock.basis == Basis::Bracket) && !clock.choice.is_open();
            Some((other, clock.choice.meet(&own).filter(|_| is_usable && clock.tied_to == other)?))
        });
        if let Some((other, choice)) = shared {
            table.clock_mut(other).into_iter().for_each(|clock| clock.choice = choice);
            table.clock_mut(index).into_iter().for_each(|clock| clock.tied_to = other);
        }
    }
}

/// For a stamp whose clock is only bounded: the clock that decides its time, and the time before any delay.
fn nominal(frame: &Frame, table: &Table<'_>, stamp: &Stamp) -> Option<(u16, ClockRange, i64)> {
    let index = table.clock(stamp.clock).filter(|clock| clock.basis == Basis::Bracket)?.tied_to;
    let choice = table.clock(index)?.choice;
    Some((index, choice, choice.clock.host_ticks(frame.origin, stamp.value())))
}

/// Says whether the ranges could be made to keep every stamp in order.
fn narrow_by_order(frame: &Frame, table: &mut Table<'_>, stamps: &[Stamp]) -> bool {
    let mut is_consistent = true;
    for _ in 0..MAX_PASSES {
        let (mut changed, mut before) = (false, None);
        for stamp in stamps {
            if stamp.starts_afresh() {
                before = None;
            }
            let Some(later) = nominal(frame, table, stamp).filter(|_| stamp.saw(Seen::TSC)) else { continue };
            let Some(earlier) = before.replace(stamp).and_then(|stamp| nominal(frame, table, stamp)) else {
                continue;
            };
            let room = later.2 - earlier.2 - 1;
            if earlier.0 == later.0 {
                is_consistent &= room >= -ORDER_SLACK;
                continue;
            }
            let narrowed = [
                (earlier.0, earlier.1.within(i64::MIN, later.1.most_delay + room)),
                (later.0, later.1.within(earlier.1.least_delay - room, i64::MAX)),
            ];
            for (index, choice) in narrowed {
                let Some((clock, choice)) = table.clock_mut(index).zip(choice) else {
                    is_consistent = false;
                    continue;
                };
                changed |= choice.width() != clock.choice.width();
                clock.choice = choice;
            }
        }
        if !changed {
            return is_consistent;
        }
    }
    false
}

fn set_times(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) {
    for run in runs(stamps, Stamp::starts_afresh) {
        let mut floor = -OPEN;
        for stamp in run {
            let Some((_, choice, time)) = nominal(frame, table, stamp) else { continue };
            // Evidence that contradicts itself leaves no order to keep; such stamps stay as they are.
            let is_in_order = !stamp.saw(Seen::TSC) || time + ORDER_SLACK >= floor || frame.steps_back > 0;
            if choice.is_open() || !stamp.allows(time, ORDER_SLACK) || !is_in_order {
                continue;
            }
            stamp.decide(Verdict::EstimatedGuest, time);
            if stamp.saw(Seen::TSC) {
                floor = floor.max(time);
                let is_own = |vmcs: &u64| table.own(*vmcs).any(|own| own.clock == stamp.clock);
                if let Some(vmcs) = frame.sure_vmcs(stamp).filter(is_own) {
                    table.note_shown(vmcs, stamp.clock, Some(time));
                }
            }
        }
    }
}
