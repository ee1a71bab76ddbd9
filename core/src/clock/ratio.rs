//! The ratio of the TSC to the crystal clock.

use core::num::{NonZeroU32, NonZeroU64};

/// TSC ticks for each tick of the crystal clock (CTC), from CPUID leaf 15h.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ratio {
    tsc: NonZeroU32,
    ctc: NonZeroU32,
}

impl Ratio {
    /// The ratio `tsc / ctc`, or `None` unless it lies between 1 and 65536.
    pub fn new(tsc: u32, ctc: u32) -> Option<Self> {
        let (mut divisor, mut rest) = (tsc, ctc);
        while let Some(remainder) = divisor.checked_rem(rest) {
            (divisor, rest) = (rest, remainder);
        }
        let reduce = |term: u32| NonZeroU32::new(term.checked_div(divisor)?);
        let ratio = Self { tsc: reduce(tsc)?, ctc: reduce(ctc)? };
        (1..=0x1_0000).contains(&(tsc / NonZeroU32::new(ctc)?)).then_some(ratio)
    }

    /// Its two terms, with no common factor.
    pub const fn terms(self) -> (u32, u32) {
        (self.tsc.get(), self.ctc.get())
    }

    /// Whether each crystal tick falls on a TSC tick.
    pub(crate) fn is_whole(self) -> bool {
        self.ctc.get() == 1
    }

    /// The TSC ticks in `count` crystal ticks, rounded down.
    #[inline]
    pub(crate) fn ticks(self, count: i64) -> i64 {
        if self.is_whole() {
            return count.wrapping_mul(self.tsc.get().into());
        }
        multiply_divide(count, self.tsc, self.ctc)
    }

    /// The whole crystal ticks in `ticks` TSC ticks.
    pub(crate) fn count(self, ticks: i64) -> i64 {
        multiply_divide(ticks, self.ctc, self.tsc)
    }
}

/// `value * factor / divisor`, rounded down, without 128-bit division.
fn multiply_divide(value: i64, factor: NonZeroU32, divisor: NonZeroU32) -> i64 {
    let wide = i64::from(divisor.get());
    let whole = value.checked_div_euclid(wide).unwrap_or(0);
    let part = value.wrapping_sub(whole.wrapping_mul(wide)).cast_unsigned();
    let scaled = part.wrapping_mul(factor.get().into()) / NonZeroU64::from(divisor);
    whole.wrapping_mul(factor.get().into()).wrapping_add_unsigned(scaled)
}
