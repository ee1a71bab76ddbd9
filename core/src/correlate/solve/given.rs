//! Holding the user's offsets against what the trace shows.

use super::Solver;
use super::list::Group;
use super::stamp::{Is, NONE, Stamp};
use super::stretch::Stretch;
use crate::correlate::GuestClock;
use crate::correlate::evidence::Seen;

/// A given offset that fits none of its vCPU's stretches.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Contradiction {
    /// What the user said.
    pub given: GuestClock,
    /// What the trace shows for that vCPU.
    pub shown: Stretch,
}

/// Whether a stamp surely belongs to its VMCS, and has a clock.
fn testifies(stamp: &&Stamp) -> bool {
    stamp.is(Is::GUEST) && stamp.evidence.seen.contains(Seen::TSC | Seen::FRESH_VMCS) && stamp.clock != NONE
}

impl Solver<'_> {
    /// A given offset may hold for only part of the time. It is wrong if it held for no part, on
    /// this vCPU or on one that shares a clock with it.
    pub(super) fn find_contradiction(&mut self) -> Option<(GuestClock, Stamp)> {
        let mut next_group = self.head;
        while let Some(group) = Group::starting_at(self.stamps, next_group).filter(|_| !self.given.is_empty())
        {
            next_group = group.end(self.stamps);
            let given = self.table.given_for(self.given, group.vmcs);
            let clocks = group.iter(self.stamps).filter(testifies).map(|stamp| stamp.clock);
            let Some(confirmed) = clocks.clone().find(|clock| given.contains(clock)) else { continue };
            for clock in clocks {
                let leader = self.table.get(clock).map_or(NONE, |slot| slot.leader);
                self.table.get_mut(leader).into_iter().for_each(|slot| slot.given = confirmed);
            }
        }
        next_group = self.head;
        while let Some(group) = Group::starting_at(self.stamps, next_group).filter(|_| !self.given.is_empty())
        {
            next_group = group.end(self.stamps);
            let given = self.table.given_for(self.given, group.vmcs);
            let agrees = |stamp: &Stamp| {
                let leader = self.table.get(stamp.clock).and_then(|slot| self.table.get(slot.leader));
                given.contains(&stamp.clock) || leader.is_some_and(|slot| given.contains(&slot.given))
            };
            let mut witnesses = group.iter(self.stamps).filter(testifies);
            if let Some(slot) = given.first().and_then(|index| self.table.get(*index))
                && let Some(witness) = witnesses.clone().next()
                && !witnesses.any(agrees)
            {
                return Some((slot.reading.clock, *witness));
            }
        }
        None
    }

    /// Puts every guest stamp on its vCPU's given clock, whatever the trace shows.
    pub(super) fn impose_given(&mut self) {
        // Stamps with a stale VMCS come second, and go the way of the clock that they were found on.
        for fresh in [true, false] {
            let mut next_group = self.head;
            while let Some(group) = Group::starting_at(self.stamps, next_group) {
                let given = self.table.given_for(self.given, group.vmcs);
                let astray = group.select(self.stamps, |stamp| {
                    stamp.is(Is::GUEST)
                        && stamp.saw(Seen::FRESH_VMCS) == fresh
                        && !given.contains(&stamp.clock)
                });
                let mut at = astray.first;
                while let Some(stamp) = self.stamps.get_mut(at as usize) {
                    let mut imposed = given.first().copied().unwrap_or(NONE);
                    match self.table.get_mut(stamp.clock) {
                        Some(found) if fresh => found.given = imposed,
                        Some(found) if stamp.is(Is::STRAY) => imposed = found.given,
                        _ => {}
                    }
                    if let Some(slot) = self.table.get(imposed) {
                        stamp.time = slot.reading.clock.host_ticks(self.frame.origin, stamp.evidence.value);
                        stamp.state |= Is::TIMED | Is::ESTIMATED;
                        stamp.clock = imposed;
                    }
                    at = stamp.next_peer;
                }
                next_group = astray.next_group;
            }
        }
    }
}
