//! Choosing one offset for each clock that is only bounded, so that all stamps stay in order.
//!
//! Order between neighbouring stamps is a set of difference constraints on the clocks' delays.
//! Once those have narrowed the ranges, all least delays suit each other, and so do all greatest
//! delays. Then the midpoints do too.

use super::stamp::{Is, NONE, Stamp, runs};
use super::table::{Reading, Source};
use super::{ORDER_SLACK, Solver};
use crate::correlate::GuestClock;
use crate::correlate::evidence::Seen;

/// Each pass carries a bound from one clock to the next.
const MAX_PASSES: usize = 32;

impl Solver<'_> {
    pub(super) fn estimate(&mut self) {
        self.untie();
        if !self.table.slots().iter().any(|slot| slot.source == Source::Bracket) {
            return;
        }
        self.narrow_by_order();
        for slot in self.table.slots_mut().iter_mut().filter(|slot| slot.source == Source::Bracket) {
            slot.reading = slot.choice;
        }
        self.tie();
        if !self.narrow_by_order() {
            self.untie();
        }
        for slot in self.table.slots_mut().iter_mut().filter(|slot| !slot.choice.is_open()) {
            slot.choice = Reading::exactly(slot.choice.clock.delayed(slot.choice.middle()));
        }
        self.set_times();
    }

    fn untie(&mut self) {
        for (index, slot) in (0..NONE).zip(self.table.slots_mut()) {
            slot.leader = index;
            slot.choice =
                if slot.is_exact() { Reading::exactly(slot.reading.choice()) } else { slot.reading };
        }
    }

    /// Prefers offset 0, and one offset for vCPUs that can share one: they are likely one VM.
    fn tie(&mut self) {
        for index in 0..self.table.slots().len() as u32 {
            let Some(slot) = self.table.get_mut(index).filter(|slot| slot.source == Source::Bracket) else {
                continue;
            };
            if slot.choice.allows_zero() && !slot.choice.is_open() {
                slot.choice = Reading::exactly(GuestClock::new(0));
            }
            let own = slot.choice;
            let shared = self.table.search().and_then(|earlier| {
                let mut leaders = earlier.take(index as usize).filter(|(other, slot)| slot.leader == *other);
                leaders.find_map(|(other, slot)| {
                    let usable =
                        (slot.is_exact() || slot.source == Source::Bracket) && !slot.choice.is_open();
                    Some((
                        other,
                        slot.choice.meet(&own, &self.frame, false).filter(|_| usable && !own.is_open())?,
                    ))
                })
            });
            if let Some((leader, choice)) = shared {
                self.table.get_mut(leader).into_iter().for_each(|slot| slot.choice = choice);
                self.table.get_mut(index).into_iter().for_each(|slot| slot.leader = leader);
            }
        }
    }

    /// The slot that decides a stamp's time, and the time before its delay, if its clock is only bounded.
    fn nominal(&self, stamp: &Stamp) -> Option<(u32, Reading, i64)> {
        let leader = self.table.get(stamp.clock).filter(|slot| slot.source == Source::Bracket)?.leader;
        let choice = self.table.get(leader)?.choice;
        Some((leader, choice, choice.clock.host_ticks(self.frame.origin, stamp.evidence.value)))
    }

    /// Says whether the ranges could be made to keep every stamp in order.
    fn narrow_by_order(&mut self) -> bool {
        let mut consistent = true;
        for _ in 0..MAX_PASSES {
            let (mut changed, mut before) = (false, None);
            for stamp in self.stamps.iter() {
                if stamp.starts_afresh() {
                    before = None;
                }
                let Some(later) = self.nominal(stamp).filter(|_| stamp.saw(Seen::TSC)) else { continue };
                let Some(earlier) = before.replace(stamp).and_then(|stamp| self.nominal(stamp)) else {
                    continue;
                };
                let room = later.2 - earlier.2 - 1;
                if earlier.0 == later.0 {
                    consistent &= room >= -ORDER_SLACK;
                    continue;
                }
                let narrowed = [
                    (earlier.0, earlier.1.within(i64::MIN, later.1.most_delay + room)),
                    (later.0, later.1.within(earlier.1.least_delay - room, i64::MAX)),
                ];
                for (index, choice) in narrowed {
                    let Some((slot, choice)) = self.table.get_mut(index).zip(choice) else {
                        consistent = false;
                        continue;
                    };
                    changed |= (choice.least_delay, choice.most_delay)
                        != (slot.choice.least_delay, slot.choice.most_delay);
                    slot.choice = choice;
                }
            }
            if !changed {
                return consistent;
            }
        }
        false
    }

    fn set_times(&mut self) {
        for index in 0..self.stamps.len() {
            let found = self.stamps.get(index).and_then(|stamp| self.nominal(stamp));
            if let Some((stamp, (_, choice, time))) = self.stamps.get_mut(index).zip(found)
                && !choice.is_open()
                // Where TMAs give exact times, an estimate would only hide that one is missing.
                && !(self.frame.tmas_work && (stamp.saw(Seen::TMA) || choice.clock != GuestClock::new(0)))
                && stamp.allows(time, ORDER_SLACK)
            {
                stamp.time = time;
                stamp.state |= Is::TIMED | Is::ESTIMATED;
            }
        }
        // Evidence that contradicts itself leaves no order to keep; such stamps stay as they are.
        for queue in runs(self.stamps, Stamp::starts_afresh) {
            let mut floor = i64::MIN;
            for stamp in queue.iter_mut().filter(|stamp| stamp.saw(Seen::TSC) && stamp.is(Is::ESTIMATED)) {
                if stamp.time + ORDER_SLACK < floor {
                    stamp.state -= Is::TIMED | Is::ESTIMATED;
                }
                floor = floor.max(stamp.time);
            }
        }
    }
}
