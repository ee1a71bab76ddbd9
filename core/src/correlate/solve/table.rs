//! The caller's table of guest clocks.

use core::cell::Cell;

use super::Frame;
use super::stamp::{Is, NONE, OPEN, Stamp};
use crate::correlate::evidence::Seen;
use crate::correlate::{GivenOffset, GuestClock};

/// Comparisons with table entries that a recording may cost: this many, and this many for each stamp.
/// Input made to hold a new clock in every packet runs out of them instead of taking quadratic time.
const BASE_BUDGET: usize = 1 << 27;
const BUDGET_PER_STAMP: usize = 128;

/// A clock as far as it is known: host time is its reading plus some delay within a range.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) clock: GuestClock,
    pub(super) least_delay: i64,
    pub(super) most_delay: i64,
}

impl Reading {
    pub(super) const fn exactly(clock: GuestClock) -> Self {
        Self { clock, least_delay: 0, most_delay: 0 }
    }

    /// What one stamp says of an unscaled clock.
    pub(super) fn of(frame: &Frame, stamp: &Stamp) -> Self {
        let time = if stamp.earliest > -OPEN { stamp.earliest } else { stamp.latest };
        let slack = if stamp.trusted_tma().is_some() { frame.tolerance() } else { 0 };
        Self {
            clock: GuestClock::through(frame.tsc(time), stamp.evidence.value),
            least_delay: stamp.earliest - time - slack,
            most_delay: stamp.latest - time + slack,
        }
    }

    /// How much later than this one another clock of the same rate places each stamp.
    pub(super) fn lag_of(&self, other: GuestClock) -> i64 {
        crate::clock::ticks_between(other.offset(), self.clock.offset())
    }

    pub(super) fn within(self, least: i64, most: i64) -> Option<Self> {
        let (least_delay, most_delay) = (self.least_delay.max(least), self.most_delay.min(most));
        (least_delay <= most_delay).then_some(Self { least_delay, most_delay, ..self })
    }

    /// What two unscaled readings allow together. If `phased`, only whole wraps of delay are possible.
    pub(super) fn meet(self, other: &Self, frame: &Frame, phased: bool) -> Option<Self> {
        if self.clock.is_scaled() || other.clock.is_scaled() {
            return None;
        }
        let lag = self.lag_of(other.clock);
        let met = self.within(other.least_delay + lag, other.most_delay + lag)?;
        (!phased || lag == 0 || frame.crystal?.is_whole_wraps(lag)).then_some(met)
    }

    pub(super) fn is_open(&self) -> bool {
        self.most_delay - self.least_delay >= OPEN / 2
    }

    /// Whether a guest that sees the host's own TSC would fit.
    pub(super) fn allows_zero(&self) -> bool {
        !self.clock.is_scaled()
            && (self.least_delay..=self.most_delay).contains(&self.lag_of(GuestClock::new(0)))
    }

    /// The clock to use: offset 0 if that fits, and else the middle of the range.
    pub(super) fn choice(&self) -> GuestClock {
        if self.allows_zero() { GuestClock::new(0) } else { self.clock.delayed(self.middle()) }
    }

    pub(super) fn middle(&self) -> i64 {
        (self.least_delay + self.most_delay + 1) >> 1
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Source {
    Given,
    /// TMAs fix it up to a number of wraps, and bounds may fix that.
    Phase,
    /// Only bounds are known.
    Bracket,
}

/// A pinned stamp on a scaled clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub(super) time: i64,
    pub(super) value: u64,
}

impl Point {
    pub(super) fn of(stamp: &Stamp) -> Self {
        Self { time: stamp.time, value: stamp.evidence.value }
    }
}

/// An entry in the table of guest clocks. Only the solver looks inside.
#[derive(Clone, Copy, Debug)]
pub struct ClockSlot {
    pub(super) source: Source,
    pub(super) reading: Reading,
    /// What is left of `reading` once clocks that may be one are made to agree.
    pub(super) choice: Reading,
    /// The slot that holds that choice.
    pub(super) leader: u32,
    /// The first and last stamps that are on it for certain.
    pub(super) ends: Option<[Point; 2]>,
    /// How many stamps are on it by their TMA.
    pub(super) support: u32,
    /// The first of a list of its stamps, while it is being fitted.
    pub(super) members: u32,
    /// The given clock that a vCPU on this one also ran on, or was said to.
    pub(super) given: u32,
}

impl ClockSlot {
    /// A value to fill arrays with.
    pub const EMPTY: Self = Self::new(Source::Bracket, Reading::exactly(GuestClock::new(0)));

    pub(super) const fn new(source: Source, reading: Reading) -> Self {
        Self {
            source,
            reading,
            choice: reading,
            leader: NONE,
            ends: None,
            support: 0,
            members: NONE,
            given: NONE,
        }
    }

    pub(super) fn is_exact(&self) -> bool {
        // A ratio that is not whole leaves a tick each way.
        self.source != Source::Bracket && self.reading.most_delay - self.reading.least_delay <= 2
    }

    /// Makes a stamp one of this clock's.
    pub(super) fn adopt(&mut self, index: u32, stamp: &mut Stamp) {
        stamp.clock = index;
        stamp.state |= Is::GUEST;
        if stamp.is_fixed_point() {
            self.support = self.support.saturating_add(stamp.readable_tma().is_some().into());
            let point = Point::of(stamp);
            let [first, last] = self.ends.get_or_insert([point; 2]);
            if point.time < first.time {
                *first = point;
            } else if point.time > last.time {
                *last = point;
            }
        }
    }
}

/// The clocks that one vCPU is known or said to have.
pub(super) type OwnClocks = heapless::Vec<u32, 16>;

pub(super) struct Table<'a> {
    slots: &'a mut [ClockSlot],
    len: usize,
    allowance: usize,
    budget: Cell<usize>,
    full: Cell<bool>,
    any_scaled: bool,
}

impl<'a> Table<'a> {
    pub(super) fn new(slots: &'a mut [ClockSlot], stamps: usize) -> Self {
        let allowance = stamps.saturating_mul(BUDGET_PER_STAMP).saturating_add(BASE_BUDGET);
        Self { slots, len: 0, allowance, budget: Cell::new(0), full: Cell::new(false), any_scaled: false }
    }

    pub(super) fn reset(&mut self, given: &[GivenOffset]) {
        (self.len, self.any_scaled) = (0, false);
        self.budget.set(self.allowance);
        self.full.set(false);
        for given in given {
            if self.index_of_given(given.clock).is_none() {
                self.push(ClockSlot::new(Source::Given, Reading::exactly(given.clock)));
            }
        }
    }

    /// Whether a clock found no room, or was not looked for.
    pub(super) fn is_full(&self) -> bool {
        self.full.get()
    }

    /// Whether a slot may be no clock at all, but a single stamp of one that is scaled.
    pub(super) fn is_glimpse(&self, slot: &ClockSlot) -> bool {
        self.any_scaled && slot.source == Source::Phase && slot.support < 2
    }

    pub(super) fn slots(&self) -> &[ClockSlot] {
        self.slots.get(..self.len).unwrap_or_default()
    }

    pub(super) fn slots_mut(&mut self) -> &mut [ClockSlot] {
        self.slots.get_mut(..self.len).unwrap_or_default()
    }

    pub(super) fn get(&self, index: u32) -> Option<&ClockSlot> {
        self.slots().get(index as usize)
    }

    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut ClockSlot> {
        self.slots_mut().get_mut(index as usize)
    }

    pub(super) fn push(&mut self, slot: ClockSlot) -> Option<u32> {
        let index = u32::try_from(self.len).ok().filter(|index| *index != NONE);
        let Some((place, index)) = self.slots.get_mut(self.len).zip(index) else {
            self.full.set(true);
            return None;
        };
        *place = ClockSlot { leader: index, ..slot };
        self.len += 1;
        self.any_scaled |= slot.reading.clock.is_scaled();
        Some(index)
    }

    /// Takes `cost` from the budget, if it is there.
    pub(super) fn afford(&self, cost: usize) -> Option<()> {
        let left = self.budget.get().checked_sub(cost);
        self.full.set(self.full.get() || left.is_none());
        left.map(|left| self.budget.set(left))
    }

    /// Every slot with its index, unless the budget is spent.
    pub(super) fn search(&self) -> Option<impl Iterator<Item = (u32, &ClockSlot)>> {
        self.afford(self.len).map(|()| (0..NONE).zip(self.slots()))
    }

    fn index_of_given(&self, clock: GuestClock) -> Option<u32> {
        let mut given = (0..NONE).zip(self.slots()).take_while(|(_, slot)| slot.source == Source::Given);
        given.find(|(_, slot)| slot.reading.clock.same_as(clock)).map(|(index, _)| index)
    }

    /// The clocks given for a VMCS, or else the defaults.
    pub(super) fn given_for(&self, given: &[GivenOffset], vmcs: u64) -> OwnClocks {
        let mut own = OwnClocks::new();
        if self.afford(given.len()).is_some() {
            let named = given.iter().any(|given| given.vmcs == Some(vmcs)).then_some(vmcs);
            let clocks = given.iter().filter(|given| given.vmcs == named);
            clocks
                .filter_map(|given| self.index_of_given(given.clock))
                .for_each(|index| note(&mut own, index));
        }
        own
    }
}

/// Adds a clock to the list if it is new. Clocks that find no room are still found in the table.
pub(super) fn note(own: &mut OwnClocks, index: u32) {
    if !own.contains(&index) {
        let _ = own.push(index);
    }
}

/// Adds a stamp's clock to its vCPU's list, if the stamp is surely that vCPU's.
pub(super) fn note_clock_of(own: &mut OwnClocks, stamp: &Stamp) {
    if stamp.clock != NONE && stamp.saw(Seen::FRESH_VMCS) {
        note(own, stamp.clock);
    }
}
