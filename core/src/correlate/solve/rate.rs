//! The rate of a scaled clock that no TMA shows: a straight line through every stamp's bounds.

use core::num::NonZeroU128;

use super::clock::{Basis, ClockRange};
use super::stamp::Stamp;
use super::survey::{Frame, has_only_bounds};
use super::table::Table;
use crate::clock::ticks_between;
use crate::correlate::GuestClock;
use crate::correlate::evidence::Seen;
use crate::correlate::guest_clock::FRACTION_BITS;

/// One guest tick, in the units of a product with a multiplier.
const TICK: i128 = 1 << FRACTION_BITS;

/// A fit takes some 50 passes over the stamps. So many vCPUs share them, and so many batches are tried.
const BATCH: usize = 16;
const MOST_BATCHES: usize = 8;

/// A bisection for one vCPU's multiplier. The band of offsets that suit one is concave in it.
struct Fit {
    vmcs: u64,
    clock: u16,
    slow: u64,
    fast: u64,
    first_value: Option<u64>,
    /// The edges of the band, as guest times at the origin, each with the bound that sets it.
    low: (i128, i64),
    high: (i128, i64),
}

impl Fit {
    const WIDEST: ((i128, i64), (i128, i64)) = ((i128::MIN / 2, 0), (i128::MAX / 2, 0));

    fn narrow(&mut self, stamp: &Stamp) {
        let guest =
            i128::from(ticks_between(*self.first_value.get_or_insert(stamp.value()), stamp.value())) * TICK;
        let (multiplier, earliest, latest) =
            (i128::from(self.slow.midpoint(self.fast)), stamp.earliest(), stamp.latest());
        self.low = self.low.max((guest - i128::from(latest) * multiplier, latest));
        self.high = self.high.min((guest + TICK - i128::from(earliest) * multiplier, earliest));
    }

    /// Halves the range of multipliers. Says whether it had to.
    fn bisect(&mut self) -> bool {
        let (middle, widens) = (self.slow.midpoint(self.fast), self.low.1 > self.high.1);
        let was_open = self.slow < self.fast;
        if was_open {
            (self.slow, self.fast) = if widens { (middle + 1, self.fast) } else { (self.slow, middle) };
        }
        was_open
    }

    /// The line that clears the bounds by the most, if any clears them.
    fn result(&self, frame: &Frame) -> Option<ClockRange> {
        let width = u128::try_from(self.high.0 - self.low.0).ok()?;
        let leeway = (width / NonZeroU128::new(2 * u128::from(self.slow))?).min(1 << 54) as i64;
        let at_zero = self.low.0.midpoint(self.high.0) - i128::from(frame.origin) * i128::from(self.slow);
        let offset = self.first_value?.wrapping_add((at_zero >> FRACTION_BITS) as u64);
        Some(ClockRange {
            clock: GuestClock::scaled(offset, self.slow)?.delayed(0),
            least_delay: -leeway,
            most_delay: leeway,
        })
    }
}

/// Replaces the offsets of each vCPU that may be scaled with one scaled clock, if one fits all its TSCs.
pub(super) fn fit_rates(frame: &Frame, table: &mut Table<'_>, stamps: &[Stamp]) {
    let mut entries = 0..table.vcpu_count();
    for _ in 0..MOST_BATCHES {
        let mut fits = heapless::Vec::<Fit, BATCH>::new();
        while let Some(entry) = (!fits.is_full()).then(|| table.vcpu(entries.next()?)).flatten() {
            if table.clock(entry.clock).is_some_and(|clock| clock.may_be_scaled) {
                let (slow, fast, (low, high)) = (GuestClock::SLOWEST, GuestClock::FASTEST, Fit::WIDEST);
                let _ = fits.push(Fit {
                    vmcs: entry.vmcs,
                    clock: entry.clock,
                    slow,
                    fast,
                    first_value: None,
                    low,
                    high,
                });
            }
        }
        let mut is_open = !fits.is_empty();
        while is_open {
            fits.iter_mut().for_each(|fit| (fit.low, fit.high) = Fit::WIDEST);
            for stamp in stamps.iter().filter(|stamp| has_only_bounds(frame, stamp) && stamp.saw(Seen::TSC)) {
                let vmcs = frame.sure_vmcs(stamp);
                fits.iter_mut()
                    .find(|fit| Some(fit.vmcs) == vmcs)
                    .into_iter()
                    .for_each(|fit| fit.narrow(stamp));
            }
            is_open = fits.iter_mut().map(Fit::bisect).filter(|was_open| *was_open).count() > 0;
        }
        for (fit, range) in fits.iter().filter_map(|fit| Some((fit, fit.result(frame)?))) {
            let is_other = |index: &u16| {
                *index != fit.clock && table.clock(*index).is_some_and(|clock| clock.basis == Basis::Bracket)
            };
            let other = table.own(fit.vmcs).map(|own| own.clock).find(is_other);
            other.into_iter().for_each(|other| table.merge(other, fit.clock));
            table.clock_mut(fit.clock).into_iter().for_each(|clock| clock.range = range);
        }
    }
}
