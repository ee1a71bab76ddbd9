//! What is reported about each vCPU's clock.

use super::stamp::{Is, Stamp};
use super::table::{ClockSlot, Source};
use crate::correlate::GuestClock;

/// How well a clock is known.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Certainty {
    /// TMA packets fix each time to the tick; to within one where TSC:CTC is not whole.
    Exact,
    /// The user gave it, and TMA packets confirm it.
    Confirmed,
    /// The user gave it, and no TMA packet could confirm it.
    Given,
    /// It is a choice within [`Stretch::interval`].
    Bounded,
    /// The stamps were left in guest time.
    Unknown,
}

/// Stamps in a row that one vCPU made on one clock.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stretch {
    /// The vCPU, if the trace shows it.
    pub vmcs: Option<u64>,
    /// How well the clock is known.
    pub certainty: Certainty,
    /// The clock. `None` if it is unknown, or if only the stamps' own TMAs gave their times.
    pub clock: Option<GuestClock>,
    /// If it is bounded: the least and greatest offset that fit, at the clock's multiplier.
    pub interval: Option<(u64, u64)>,
    /// The host TSC of the first and of the last stamp, unless they are unsolved.
    pub span: Option<(u64, u64)>,
    /// How many stamps it has.
    pub stamps: u64,
    /// The position of the first; see [`Buffer::locate`](crate::correlate::Buffer::locate).
    pub position: u64,
}

impl Stretch {
    /// The stretch of just this stamp, with its clock even if that gave it no time.
    pub(super) fn of(stamp: &Stamp, origin: u64, slots: &[ClockSlot]) -> Self {
        let vmcs = stamp.evidence.loaded_vmcs().filter(|_| !stamp.is(Is::STRAY));
        let mut stretch = Self {
            vmcs,
            certainty: Certainty::Exact,
            clock: None,
            interval: None,
            span: None,
            stamps: 1,
            position: stamp.evidence.position,
        };
        let tsc = origin.wrapping_add_signed(stamp.time);
        stretch.span = stamp.is(Is::TIMED).then_some((tsc, tsc));
        if let Some(slot) = slots.get(stamp.clock as usize) {
            let ClockSlot { source, reading, support, .. } = *slot;
            stretch.clock = match source {
                Source::Given => Some(reading.clock),
                _ => slots.get(slot.leader as usize).map(|leader| leader.choice.clock),
            };
            stretch.certainty = match source {
                Source::Given if support > 0 => Certainty::Confirmed,
                Source::Given => Certainty::Given,
                Source::Phase => Certainty::Exact,
                Source::Bracket => Certainty::Bounded,
            };
            let offset_at = |delay| reading.clock.delayed(delay).offset();
            stretch.interval = (source == Source::Bracket)
                .then(|| (offset_at(reading.most_delay), offset_at(reading.least_delay)));
        }
        stretch
    }
}

/// Walks the stamps by VMCS and time, and gathers those in a row with one clock.
pub(super) struct Stretches<'a> {
    pub(super) stamps: &'a [Stamp],
    pub(super) slots: &'a [ClockSlot],
    pub(super) origin: u64,
    pub(super) at: u32,
}

impl Iterator for Stretches<'_> {
    type Item = Stretch;

    fn next(&mut self) -> Option<Stretch> {
        let first = self.stamps.get(self.at as usize)?;
        let key = |stamp: &Stamp| (stamp.evidence.vmcs, stamp.is(Is::TIMED).then_some(stamp.clock));
        let mut stretch = Stretch { stamps: 0, ..Stretch::of(first, self.origin, self.slots) };
        if !first.is(Is::TIMED) {
            stretch = Stretch { certainty: Certainty::Unknown, clock: None, interval: None, ..stretch };
        }
        let (mut earliest, mut latest) = (first.time, first.time);
        for stamp in super::list::from(self.stamps, self.at).take_while(|stamp| key(stamp) == key(first)) {
            stretch.stamps += 1;
            (earliest, latest) = (earliest.min(stamp.time), latest.max(stamp.time));
            self.at = stamp.next;
        }
        stretch.span =
            stretch.span.map(|_| [earliest, latest].map(|time| self.origin.wrapping_add_signed(time)).into());
        Some(stretch)
    }
}
