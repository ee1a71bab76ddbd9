//! The rate and offset of a scaled clock: a straight line through every stamp's bounds.

use core::num::NonZeroU128;

use super::stamp::{Is, NONE, Stamp};
use super::table::{Point, Reading, Source};
use super::{Frame, Solver, list};
use crate::clock::ticks_between;
use crate::correlate::GuestClock;
use crate::correlate::guest_clock::FRACTION_BITS;

/// One guest tick, in the units of a product with a multiplier.
const TICK: i128 = 1 << FRACTION_BITS;

/// The guest times at the origin that suit one multiplier, counted from the first stamp's value.
struct Band {
    low: i128,
    high: i128,
    /// How much wider it gets for each step up in the multiplier.
    growth: i64,
}

fn band<'a>(stamps: impl Iterator<Item = &'a Stamp>, first_value: u64, multiplier: u64) -> Band {
    let (mut low, mut high) = ((i128::MIN / 2, 0), (i128::MAX / 2, 0));
    for stamp in stamps {
        let guest = i128::from(ticks_between(first_value, stamp.evidence.value)) * TICK;
        let (earliest, latest) = (stamp.earliest - 1, stamp.latest + 1);
        low = low.max((guest - i128::from(latest) * i128::from(multiplier), latest));
        high = high.min((guest + TICK - i128::from(earliest) * i128::from(multiplier), earliest));
    }
    Band { low: low.0, high: high.0, growth: low.1 - high.1 }
}

/// The line that clears the bounds by the most, if any clears them.
pub(super) fn fit<'a>(frame: &Frame, stamps: impl Iterator<Item = &'a Stamp> + Clone) -> Option<Reading> {
    let first_value = stamps.clone().next()?.evidence.value;
    // The band's width is concave in the multiplier, so bisection finds its peak.
    let (mut slow, mut fast) = (GuestClock::SLOWEST, GuestClock::FASTEST);
    while slow < fast {
        let middle = slow.midpoint(fast);
        let Band { low, high, growth } = band(stamps.clone(), first_value, middle);
        if low - high > i128::from(growth.unsigned_abs()) * i128::from(fast - slow) {
            return None;
        }
        if growth > 0 { slow = middle + 1 } else { fast = middle }
    }
    let Band { low, high, .. } = band(stamps, first_value, slow);
    let leeway =
        (u128::try_from(high - low).ok()? / NonZeroU128::new(2 * u128::from(slow))?).min(1 << 54) as i64;

    // An offset is a whole number. The multiplier's last bits, which no trace shows, take up the fraction.
    let offset_for = |multiplier: u64| (low + high) / 2 - i128::from(frame.origin) * i128::from(multiplier);
    let fraction = |multiplier: u64| (offset_for(multiplier) + TICK / 2) & (TICK - 1);
    let step =
        (fraction(slow) - TICK / 2).checked_div(frame.origin.into()).filter(|step| step.abs() < 1 << 16);
    let near = slow.saturating_add_signed(step.unwrap_or(0) as i64);
    let multiplier =
        (near - 16..=near + 16).min_by_key(|multiplier| (fraction(*multiplier) - TICK / 2).abs())?;
    let offset = first_value.wrapping_add(((offset_for(multiplier) + TICK / 2) >> FRACTION_BITS) as u64);
    let clock = GuestClock::scaled(offset, multiplier)?.delayed(0);
    Some(Reading { clock, least_delay: -leeway, most_delay: leeway })
}

/// Whether two stretches of pinned stamps lie on one line.
pub(super) fn are_collinear(one: [Point; 2], other: [Point; 2]) -> bool {
    let first = if one[0].time <= other[0].time { one[0] } else { other[0] };
    let last = if one[1].time >= other[1].time { one[1] } else { other[1] };
    let from_first = |point: &Point| {
        (i128::from(point.time - first.time), i128::from(ticks_between(first.value, point.value)))
    };
    let (run, rise) = from_first(&last);
    let near_the_line =
        |(time, value): (i128, i128)| (value * run - time * rise).abs() <= 3 * (run + rise.abs());
    one.iter().chain(&other).map(from_first).all(near_the_line)
}

/// How far off a scaled clock that was fitted between these ends may be at `time`.
pub(super) fn error_at([first, last]: [Point; 2], time: i64) -> i64 {
    let beyond = (first.time - time).max(time - last.time).max(0);
    beyond
        .saturating_mul(6)
        .checked_div(last.time - first.time)
        .map_or(i64::MAX, |drift| drift.saturating_add(3))
}

impl Solver<'_> {
    /// Fits each learned scaled clock to all of its pinned stamps, on whichever vCPU.
    pub(super) fn refit_scaled_clocks(&mut self) {
        let is_fitted = |source, reading: &Reading| source == Source::Phase && reading.clock.is_scaled();
        if !self.table.slots().iter().any(|slot| is_fitted(slot.source, &slot.reading)) {
            return;
        }
        for (index, stamp) in (0..NONE).zip(self.stamps.iter_mut()) {
            if let Some(slot) = self.table.get_mut(stamp.clock)
                && is_fitted(slot.source, &slot.reading)
                && stamp.is(Is::TIMED)
                && stamp.readable_tma().is_some()
            {
                stamp.next_peer = core::mem::replace(&mut slot.members, index);
            }
        }
        for slot in self.table.slots_mut() {
            let members = list::peers(self.stamps, core::mem::replace(&mut slot.members, NONE));
            if let Some(reading) = fit(&self.frame, members) {
                slot.reading = Reading::exactly(reading.clock);
            }
        }
    }
}
