//! From TSC values to what people read.

use anyhow::{Result, bail};
use ptcorr_core::perf_data::TimeConv;
use ptcorr_hosted::text::Hex;

use crate::activity::filter::{Filter, Moment, Window};
use crate::activity::layout::{Unit, seconds};

#[derive(Clone, Copy)]
pub(super) enum TimeBase {
    /// perf's own clock.
    Perf(TimeConv),
    /// Nanoseconds since the TSC was 0, at a rate that the user gave.
    Rate {
        khz: u32,
    },
    Ticks,
}

impl TimeBase {
    pub(super) fn unit(self) -> Unit {
        if matches!(self, Self::Ticks) { Unit::Ticks } else { Unit::Nanoseconds }
    }

    /// A time in [`Self::unit`].
    pub(super) fn time(self, tsc: u64) -> u64 {
        match self {
            Self::Perf(conversion) => conversion.to_ns(tsc),
            _ => self.duration(tsc),
        }
    }

    pub(super) fn time_ns(self, tsc: u64) -> Option<u64> {
        (self.unit() == Unit::Nanoseconds).then(|| self.time(tsc))
    }

    /// A duration in [`Self::unit`].
    pub(super) fn duration(self, ticks: u64) -> u64 {
        let scaled = match self {
            Self::Perf(conversion) => {
                let (shift, multiplier, _) = conversion.parts();
                (u128::from(ticks) * u128::from(multiplier) + (1 << shift >> 1)) >> shift
            }
            Self::Rate { khz } => u128::from(ticks) * 1_000_000 / u128::from(khz),
            Self::Ticks => ticks.into(),
        };
        scaled.try_into().unwrap_or(u64::MAX)
    }

    /// As `--time` takes it.
    pub(super) fn show(self, tsc: u64) -> String {
        self.time_ns(tsc).map_or_else(|| Hex(tsc).to_string(), seconds)
    }

    /// The TSC values that `--time` selects.
    pub(super) fn window(self, filter: &Filter) -> Result<Window> {
        let [start, end] = filter.time.unwrap_or_default();
        if matches!(self, Self::Ticks)
            && [start, end].iter().any(|end| matches!(end, Some(Moment::Nanoseconds(_))))
        {
            bail!(
                "the trace does not say how fast its TSC runs; give --time as TSC values with 0x, or add --tsc-mhz"
            );
        }
        let start = match start {
            Some(Moment::Nanoseconds(time)) => self.first_tsc(|other| other >= time),
            Some(Moment::Tsc(tsc)) => tsc,
            None => Window::ALL.start,
        };
        let end = match end {
            Some(Moment::Nanoseconds(time)) => self.first_tsc(|other| other > time).saturating_sub(1),
            Some(Moment::Tsc(tsc)) => tsc,
            None => Window::ALL.end,
        };
        Ok(Window { start, end })
    }

    /// By bisection, so that a time which was printed selects exactly the events that it was printed for.
    fn first_tsc(self, is_reached: impl Fn(u64) -> bool) -> u64 {
        let (mut low, mut high) = (0, u64::MAX);
        while low < high {
            let middle = low + (high - low) / 2;
            if u64::try_from(self.unwrapped(middle)).map_or(self.unwrapped(middle) > 0, &is_reached) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        low
    }

    /// [`Self::time`] without its wrap: perf's clock starts later than the TSC.
    fn unwrapped(self, tsc: u64) -> i128 {
        let Self::Perf(conversion) = self else { return self.time(tsc).into() };
        let (shift, multiplier, zero) = conversion.parts();
        i128::from(zero.cast_signed()) + ((i128::from(tsc) * i128::from(multiplier)) >> shift)
    }
}
