//! From TSC values to what people read.

use anyhow::{Context, Result, bail, ensure};
use ptcorr_core::guests::Interval;
use ptcorr_core::perf_data::TimeConv;
use ptcorr_hosted::text::Hex;

use crate::activity::filter::{Filter, TimeBound, WHOLE_TRACE};
use crate::activity::layout::{Unit, seconds};

#[derive(Clone, Copy)]
pub(crate) enum TimeBase {
    /// perf's own clock.
    Perf(TimeConv),
    /// Nanoseconds since the TSC was 0, at a rate that the user gave.
    Rate {
        khz: u32,
    },
    Ticks,
    /// There is no TSC: a tick is a nanosecond of the recorder's clock.
    Nanoseconds,
}

impl TimeBase {
    pub(crate) fn unit(self) -> Unit {
        if matches!(self, Self::Ticks) { Unit::Ticks } else { Unit::Nanoseconds }
    }

    /// A time in [`Self::unit`].
    pub(crate) fn time(self, tsc: u64) -> u64 {
        match self {
            Self::Perf(conversion) => conversion.to_ns(tsc),
            _ => self.duration(tsc),
        }
    }

    pub(crate) fn time_ns(self, tsc: u64) -> Option<u64> {
        (self.unit() == Unit::Nanoseconds).then(|| self.time(tsc))
    }

    /// A duration in [`Self::unit`].
    pub(crate) fn duration(self, ticks: u64) -> u64 {
        let scaled = match self {
            Self::Perf(conversion) => {
                let (shift, multiplier, _) = conversion.parts();
                (u128::from(ticks) * u128::from(multiplier) + (1 << shift >> 1)) >> shift
            }
            Self::Rate { khz } => u128::from(ticks) * 1_000_000 / u128::from(khz),
            Self::Ticks | Self::Nanoseconds => ticks.into(),
        };
        scaled.try_into().unwrap_or(u64::MAX)
    }

    /// The fewest ticks that take a duration in [`Self::unit`].
    pub(crate) fn ticks(self, duration: u64) -> u64 {
        let ticks = match self {
            Self::Perf(conversion) => {
                let (shift, multiplier, _) = conversion.parts();
                (u128::from(duration) << shift).div_ceil(u128::from(multiplier).max(1))
            }
            Self::Rate { khz } => (u128::from(duration) * u128::from(khz)).div_ceil(1_000_000),
            Self::Ticks | Self::Nanoseconds => duration.into(),
        };
        ticks.try_into().unwrap_or(u64::MAX)
    }

    /// As `--time` takes it.
    pub(crate) fn show(self, tsc: u64) -> String {
        self.time_ns(tsc).map_or_else(|| Hex(tsc).to_string(), seconds)
    }

    /// The TSC value that a time is, if it is one.
    pub(crate) fn tsc(self, time: u64) -> Option<u64> {
        (!matches!(self, Self::Nanoseconds)).then_some(time)
    }

    /// The ticks that `--time` selects, in a trace that spans `extent`.
    pub(crate) fn window(self, filter: &Filter, extent: Option<Interval>) -> Result<Interval> {
        let [start, end] = filter.time.unwrap_or_default();
        let window = Interval {
            start: start
                .map_or(Ok(Interval::ALL.start), |start| self.ticks_at(start, extent).map(|at| at.start))?,
            end: end.map_or(Ok(Interval::ALL.end), |end| self.ticks_at(end, extent).map(|at| at.end))?,
        };
        ensure!(window.start <= window.end.saturating_add(1), "the first time of --time is after the second");
        Ok(window)
    }

    /// The first and the last tick that are shown as this moment.
    fn ticks_at(self, moment: TimeBound, extent: Option<Interval>) -> Result<Interval> {
        let extent = || extent.context("the trace has no times, so --time cannot count from its start");
        let instant = |tick| Interval { start: tick, end: tick };
        let nanosecond = |time| Interval {
            start: self.first_tsc(|other| other >= time),
            end: self.first_tsc(|other| other > time).saturating_sub(1),
        };
        Ok(match (moment, self) {
            (TimeBound::Nanoseconds(_) | TimeBound::FromStart(_), Self::Ticks) => bail!(
                "the trace does not say how fast its TSC runs; give --time as TSC values with 0x or as \
                 percentages, or add --tsc-mhz"
            ),
            (TimeBound::Tsc(_), Self::Nanoseconds) => {
                bail!("these events have no TSC; give --time in seconds")
            }
            (TimeBound::Tsc(tsc), _) => instant(tsc),
            (TimeBound::Nanoseconds(time), _) => nanosecond(time),
            (TimeBound::FromStart(time), _) => nanosecond(self.time(extent()?.start).saturating_add(time)),
            (TimeBound::Share(share), _) => {
                let ticks = u128::from(extent()?.length()) * u128::from(share) / u128::from(WHOLE_TRACE);
                instant(extent()?.start + ticks as u64)
            }
        })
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
