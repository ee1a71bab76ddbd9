//! A guest clock, as far as it is known.

use core::num::NonZeroU128;

use super::stamp::{NONE, OPEN, Stamp};
use super::survey::{DISTINCTIVE, Frame};
use crate::clock::ticks_between;
use crate::correlate::GuestClock;
use crate::correlate::crystal::Crystal;
use crate::correlate::guest_clock::FRACTION_BITS;

/// How far off a time between a line's two ends may be: each end's value and the stamp's were rounded down.
pub(super) const LINE_ERROR: i64 = 3;

/// The clocks that fit: host time is one clock's reading plus some delay within a range.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClockRange {
    pub(super) clock: GuestClock,
    pub(super) least_delay: i64,
    pub(super) most_delay: i64,
}

impl ClockRange {
    pub(super) const fn exactly(clock: GuestClock) -> Self {
        Self { clock, least_delay: 0, most_delay: 0 }
    }

    /// What one stamp's bounds say of an unscaled clock.
    pub(super) fn of(frame: &Frame, stamp: &Stamp) -> Self {
        let time = if stamp.earliest() > -OPEN { stamp.earliest() } else { stamp.latest() };
        let slack = if frame.sure_tma(stamp).is_some() { frame.tolerance() } else { 0 };
        Self {
            clock: GuestClock::through(frame.tsc(time), stamp.value()),
            least_delay: stamp.earliest() - time - slack,
            most_delay: stamp.latest() - time + slack,
        }
    }

    /// How much later than its own clock another of the same rate places each stamp.
    pub(super) fn lag_of(&self, other: GuestClock) -> i64 {
        ticks_between(other.offset(), self.clock.offset())
    }

    pub(super) fn within(self, least: i64, most: i64) -> Option<Self> {
        let (least_delay, most_delay) = (self.least_delay.max(least), self.most_delay.min(most));
        (least_delay <= most_delay).then_some(Self { least_delay, most_delay, ..self })
    }

    /// What is left of it, given a stamp's bounds.
    pub(super) fn fitted_to(self, frame: &Frame, stamp: &Stamp) -> Option<Self> {
        let nominal = self.clock.host_ticks(frame.origin, stamp.value());
        self.within(stamp.earliest() - nominal, stamp.latest() - nominal)
    }

    /// What two ranges of unscaled clocks allow together.
    pub(super) fn meet(self, other: &Self) -> Option<Self> {
        let lag = self.lag_of(other.clock);
        let met = self.within(other.least_delay + lag, other.most_delay + lag);
        met.filter(|_| !self.clock.is_scaled() && !other.clock.is_scaled())
    }

    pub(super) const fn width(&self) -> i64 {
        self.most_delay - self.least_delay
    }

    pub(super) const fn middle(&self) -> i64 {
        (self.least_delay + self.most_delay + 1) >> 1
    }

    pub(super) const fn is_open(&self) -> bool {
        self.width() >= OPEN / 2
    }

    /// Whether a guest that sees the host's own TSC would fit.
    pub(super) fn allows_zero(&self) -> bool {
        !self.clock.is_scaled()
            && (self.least_delay..=self.most_delay).contains(&self.lag_of(GuestClock::new(0)))
    }

    /// The clock to use: offset 0 if that fits, and else the middle of the range.
    pub(super) fn choice(&self) -> GuestClock {
        match self.middle() {
            _ if self.allows_zero() => GuestClock::new(0),
            0 => self.clock,
            middle => self.clock.delayed(middle),
        }
    }
}

/// A stamp whose TMA gave its host time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub(super) time: i64,
    pub(super) value: u64,
}

/// A scaled clock, by its first and last points.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line(pub(super) [Point; 2]);

impl Line {
    pub(super) fn extended(self, point: Point) -> Self {
        let [first, last] = self.0;
        Self([
            if point.time < first.time { point } else { first },
            if point.time > last.time { point } else { last },
        ])
    }

    /// Host ticks and guest ticks from end to end, unless either stands still.
    fn extent(&self) -> Option<(NonZeroU128, NonZeroU128)> {
        let [first, last] = self.0;
        let positive = |ticks: i64| NonZeroU128::new(u128::try_from(ticks).ok()?);
        positive(last.time - first.time).zip(positive(ticks_between(first.value, last.value)))
    }

    /// The host time at which it reads `value`, and how far off that may be.
    pub(super) fn read(&self, value: u64) -> Option<(i64, i64)> {
        let ([first, last], (run, rise)) = (self.0, self.extent()?);
        let ahead = ticks_between(first.value, value);
        let ticks =
            i64::try_from((u128::from(ahead.unsigned_abs()) * run.get() + rise.get() / 2) / rise).ok()?;
        let time = first.time + ahead.signum() * ticks.min(2 * OPEN);
        let beyond = (first.time - time).max(time - last.time).max(0);
        let drift =
            (2 * LINE_ERROR * beyond + last.time - first.time - 1).checked_div(last.time - first.time)?;
        Some((time, LINE_ERROR + drift))
    }

    pub(super) fn passes(&self, point: Point) -> bool {
        self.read(point.value).is_some_and(|(time, error)| (time - point.time).abs() <= error)
    }

    /// The offset and multiplier, unless the rate is out of range.
    pub(super) fn clock(&self, frame: &Frame) -> Option<GuestClock> {
        let ([first, _], (run, rise)) = (self.0, self.extent()?);
        let multiplier = u64::try_from(((rise.get() << FRACTION_BITS) + run.get() / 2) / run).ok()?;
        let scaled = ((u128::from(frame.tsc(first.time)) * u128::from(multiplier)) >> FRACTION_BITS) as u64;
        Some(GuestClock::scaled(first.value.wrapping_sub(scaled), multiplier)?.delayed(0))
    }
}

/// What a clock is known from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Basis {
    Given,
    /// It was given, but bounds refute it.
    Refuted,
    /// TMAs fix its offset up to a number of wraps, and bounds may fix that.
    Phase,
    /// TMAs show that it is scaled.
    Line,
    /// Only bounds are known.
    Bracket,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KnownClock {
    pub(super) basis: Basis,
    pub(super) range: ClockRange,
    /// For an estimate: what is left of `range` once clocks that may be one are made to agree.
    pub(super) choice: ClockRange,
    /// The clock that this one turned out to be; else its own index.
    pub(super) leader: u16,
    /// The clock whose `choice` it takes.
    pub(super) tied_to: u16,
    /// Its vCPU's bounds need more than a few offsets.
    pub(super) may_be_scaled: bool,
    /// Set by `conclude`: one stamp shows it, and other clocks are scaled.
    pub(super) is_mere_point: bool,
    /// A given clock that a vCPU on this one also ran on, or was said to.
    pub(super) companion: u16,
    /// The first and last stamps that TMAs put on it.
    pub(super) ends: Option<Line>,
    /// How many stamps TMAs put on it.
    pub(super) support: u32,
    /// For a given clock: the stamps with no TMA whose bounds it fits, and those that it just misses.
    pub(super) fits_and_misses: (u32, u32),
}

impl KnownClock {
    pub(super) const fn new(basis: Basis, range: ClockRange) -> Self {
        Self {
            basis,
            range,
            choice: range,
            leader: NONE,
            tied_to: NONE,
            may_be_scaled: false,
            is_mere_point: false,
            companion: NONE,
            ends: None,
            support: 0,
            fits_and_misses: (0, 0),
        }
    }

    pub(super) fn add_point(&mut self, point: Point) {
        self.ends = Some(self.ends.unwrap_or(Line([point; 2])).extended(point));
        self.support = self.support.saturating_add(1);
    }

    /// Makes its last choice, if TMAs or the user gave it.
    pub(super) fn settle(&mut self, frame: &Frame, index: u16, any_scaled: bool) {
        let line = self.ends.filter(|_| self.basis == Basis::Line).and_then(|line| line.clock(frame));
        (self.tied_to, self.choice) = (index, ClockRange::exactly(line.unwrap_or(self.range.choice())));
        self.is_mere_point = any_scaled && self.basis == Basis::Phase && !self.is_established();
    }

    /// Whether one clock is left. A ratio that is not whole leaves a tick each way.
    pub(super) fn is_exact(&self) -> bool {
        matches!(self.basis, Basis::Given | Basis::Phase | Basis::Line) && self.range.width() <= 4
    }

    /// One stamp shows no rate, and may be damaged.
    pub(super) fn is_established(&self) -> bool {
        self.basis == Basis::Given || self.support > 1
    }

    /// Whether it was given, or TMAs show it on either side of this time.
    pub(super) fn is_known_at(&self, time: i64) -> bool {
        self.basis == Basis::Given
            || self.ends.is_some_and(|Line([first, last])| (first.time..=last.time).contains(&time))
    }

    /// The host time at which an exact clock reads `value`, and how far off that may be.
    #[inline]
    pub(super) fn read(&self, frame: &Frame, value: u64) -> Option<(i64, i64)> {
        match self.basis {
            _ if !self.is_exact() => None,
            Basis::Line => self.ends?.read(value),
            // It may be a pair that an earlier run fitted.
            _ if self.range.clock.is_scaled() => Some((
                self.range.clock.host_ticks(frame.origin, value),
                self.range.clock.resolution() + LINE_ERROR,
            )),
            _ => Some((self.range.choice().host_ticks(frame.origin, value), 0)),
        }
    }

    /// About how far it moves a stamp whose value is the host's TSC at `time`.
    pub(super) fn shift(&self, frame: &Frame, time: i64) -> i64 {
        self.range.clock.host_ticks(frame.origin, frame.tsc(time)) - time
    }

    /// Whether its time is so far from the host's that no other guest's is near it by chance.
    pub(super) fn is_distinctive(&self, frame: &Frame) -> bool {
        self.shift(frame, 0).abs() > DISTINCTIVE
    }

    /// Whether a stamp that fits it by TMA and by bounds can be on no other clock.
    pub(super) fn has_telling_phase(&self, frame: &Frame) -> bool {
        self.is_distinctive(frame) || !self.shares_host_phase(frame)
    }

    pub(super) fn allows_zero(&self) -> bool {
        self.basis != Basis::Line && self.range.allows_zero()
    }

    /// Whether its offset is a whole number of wraps, so that a TMA cannot tell it from the host's clock.
    pub(super) fn shares_host_phase(&self, frame: &Frame) -> bool {
        let is_whole_wraps = |crystal: Crystal| crystal.is_whole_wraps(self.range.lag_of(GuestClock::new(0)));
        !self.range.clock.is_scaled() && frame.crystal.is_some_and(is_whole_wraps)
    }
}
