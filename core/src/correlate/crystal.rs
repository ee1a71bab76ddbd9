//! Host time from the crystal clock, which a guest's TSC offset and scaling do not touch.
//!
//! Times here are signed ticks from some origin. They stay far inside `i64`, so sums cannot overflow.

pub(super) use crate::clock::{MtcRun, Tma};
use crate::clock::{Ratio, Timing, periods_after_tma};

/// How far a TSC may lie on the wrong side of a neighbouring MTC. About 40 ticks have been seen.
const MTC_SLIP: i64 = 256;

/// Beyond this MTC period a TMA has too few bits left to confirm a chain of MTCs.
const LONGEST_CHECKED_PERIOD: u8 = 10;

const CTC_WRAP: i64 = 1 << 16;

/// How the host's TSC lines up with the crystal: the time and count of one crystal tick.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Phase {
    tick: i64,
    ctc: u16,
}

impl Phase {
    pub(super) const EMPTY: Self = Self { tick: 0, ctc: 0 };

    /// The phase that a stamp with this TMA has, if `time` is its host time.
    pub(super) fn of(time: i64, tma: Tma) -> Self {
        Self { tick: time - i64::from(tma.fast_counter), ctc: tma.ctc }
    }
}

/// The arithmetic of one CPU's crystal clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Crystal {
    ratio: Ratio,
    mtc_period: Option<u8>,
}

impl Crystal {
    pub(super) fn new(timing: &Timing) -> Option<Self> {
        Some(Self { ratio: timing.tsc_ctc?, mtc_period: timing.mtc().map(|(_, period)| period) })
    }

    /// The error of a time that comes from a TMA: a tick, unless the ratio is whole.
    pub(super) fn tolerance(self) -> i64 {
        (!self.ratio.is_whole()).into()
    }

    /// The TSC ticks after which a TMA repeats.
    pub(super) fn wrap(self) -> i64 {
        self.ratio.ticks(CTC_WRAP)
    }

    /// How far beyond a bound a TMA's time may lie: generous, as the next candidate is a wrap away.
    pub(super) fn slack(self) -> i64 {
        (self.wrap() / 8).min(0x1_0000)
    }

    pub(super) fn is_plausible(self, tma: Tma) -> bool {
        i64::from(tma.fast_counter) <= self.ratio.ticks(1) + self.tolerance()
    }

    /// Whether two offsets that differ by `ticks` give their guests the same phase.
    pub(super) fn is_whole_wraps(self, ticks: i64) -> bool {
        let nearest = self.nearest(Phase::EMPTY, Tma { ctc: 0, fast_counter: 0 }, ticks);
        (nearest - ticks).abs() <= 2 * self.tolerance()
    }

    /// Whether a stamp with this TMA can have this host time.
    pub(super) fn fits(self, phase: Phase, tma: Tma, time: i64) -> bool {
        (self.nearest(phase, tma, time) - time).abs() <= self.tolerance()
    }

    pub(super) fn same_phase(self, one: Phase, other: Phase) -> bool {
        self.fits(one, Tma { ctc: other.ctc, fast_counter: 0 }, other.tick)
    }

    /// Whether the TSC and the crystal count from one zero, as they do unless TSC_ADJUST is set.
    pub(super) fn is_unadjusted(self, phase: Phase, origin: u64) -> bool {
        // The TMA repeats after this many ticks, whatever the ratio's denominator.
        let period = u64::from(self.ratio.terms().0) << 16;
        let zero = Phase { tick: -origin.checked_rem(period).unwrap_or(0).cast_signed(), ctc: 0 };
        self.same_phase(zero, phase)
    }

    /// Of the host times that a TMA allows, the nearest to `time`.
    #[inline(always)]
    pub(super) fn nearest(self, phase: Phase, tma: Tma, time: i64) -> i64 {
        self.not_before(phase, tma, time - self.wrap() / 2)
    }

    /// Of the host times that a TMA allows, the first from about `time` on.
    pub(super) fn not_before(self, phase: Phase, tma: Tma, time: i64) -> i64 {
        let fast = i64::from(tma.fast_counter);
        self.time_of(phase, self.next_count(phase, tma.ctc.into(), CTC_WRAP, time - fast)) + fast
    }

    /// Of the host times that a TMA allows, the last up to about `time`.
    pub(super) fn not_after(self, phase: Phase, tma: Tma, time: i64) -> i64 {
        self.not_before(phase, tma, time - self.wrap())
    }

    /// The TMA that belongs to a host time, where that is beyond doubt.
    pub(super) fn tma_at(self, phase: Phase, time: i64) -> Option<Tma> {
        let count = self.ratio.count(time - phase.tick);
        let fast_counter =
            u16::try_from(time - self.time_of(phase, count)).ok().filter(|fast| *fast < 0x200)?;
        self.ratio.is_whole().then_some(Tma { ctc: phase.ctc.wrapping_add(count as u16), fast_counter })
    }

    /// A lower bound on the time after `run`, from one on the time before it.
    pub(super) fn floor_after(self, phase: Phase, run: MtcRun, floor: i64) -> i64 {
        let (Some([first, _]), Some(period)) = (run.ends(), self.mtc_period) else { return floor };
        let count =
            self.next_count(phase, i64::from(first) << period, mtc_wrap(period), floor - self.mtc_reach());
        floor.max(self.time_of(phase, count + span(run, period)) - MTC_SLIP)
    }

    /// An upper bound on the time before `run`, from one on the time after it.
    pub(super) fn ceiling_before(self, phase: Phase, run: MtcRun, ceiling: i64) -> i64 {
        let (Some([_, last]), Some(period)) = (run.ends(), self.mtc_period) else { return ceiling };
        let wrap = mtc_wrap(period);
        let count =
            self.next_count(phase, i64::from(last) << period, wrap, ceiling + self.mtc_reach()) - wrap;
        ceiling.min(self.time_of(phase, count - span(run, period)) + MTC_SLIP)
    }

    /// An MTC on the wrong side of a bound must not be taken for one that is a whole wrap away.
    fn mtc_reach(self) -> i64 {
        (self.ratio.ticks(mtc_wrap(self.mtc_period.unwrap_or(0))) / 16).max(MTC_SLIP)
    }

    /// The least and most ticks from a TMA to just after `run`, if the run shows no stop.
    pub(super) fn steady_span(self, from: Tma, run: MtcRun) -> Option<(i64, i64)> {
        let period = self.mtc_period.filter(|period| *period <= LONGEST_CHECKED_PERIOD)?;
        let lead_in = run.ends().map_or(0, |[first, _]| periods_after_tma(from.ctc, first, period));
        let count =
            span(run, period) + (i64::from(lead_in) << period) - i64::from(from.ctc & !(u16::MAX << period));
        let ticks = |count| self.ratio.ticks(count) - i64::from(from.fast_counter);
        (lead_in <= 2 && !run.jumped())
            .then(|| (ticks(count) - MTC_SLIP, ticks(count + (2 << period)) + MTC_SLIP))
    }

    /// The most ticks between packets on either side of `run`, if the clock did not stop between them.
    pub(super) fn longest(self, run: MtcRun) -> Option<i64> {
        let period = self.mtc_period.filter(|_| !run.jumped())?;
        Some(self.ratio.ticks(span(run, period) + (3 << period)) + 2 * MTC_SLIP)
    }

    /// Whether the last MTC of a run fell just before a TMA.
    pub(super) fn leads_up_to(self, run: MtcRun, tma: Tma) -> bool {
        let period = self.mtc_period.filter(|period| *period <= LONGEST_CHECKED_PERIOD);
        period.zip(run.ends()).is_some_and(|(period, [_, last])| {
            periods_after_tma(tma.ctc, last, period) <= 1
                || periods_after_tma(tma.ctc, last.wrapping_add(1), period) == 0
        })
    }

    /// The ticks from one TMA to the next, if the MTCs between them account for all that time.
    pub(super) fn elapsed(self, from: Tma, run: MtcRun, to: Tma) -> Option<i64> {
        self.elapsed_within(self.steady_span(from, run)?, from, to)
    }

    /// The same, given the [`steady_span`](Self::steady_span).
    #[inline(always)]
    pub(super) fn elapsed_within(self, (least, most): (i64, i64), from: Tma, to: Tma) -> Option<i64> {
        Some(self.nearest(Phase::of(0, from), to, least)).filter(|ticks| (least..=most).contains(ticks))
    }

    /// Crystal ticks from `phase` to the first one from `time` on that counts `ctc` modulo `wrap`.
    fn next_count(self, phase: Phase, ctc: i64, wrap: i64, time: i64) -> i64 {
        let from = self.ratio.count(time - phase.tick);
        from + ((ctc - i64::from(phase.ctc) - from) & (wrap - 1))
    }

    fn time_of(self, phase: Phase, count: i64) -> i64 {
        phase.tick + self.ratio.ticks(count)
    }
}

/// The crystal ticks after which the MTC bits that a phase can check repeat.
fn mtc_wrap(period: u8) -> i64 {
    CTC_WRAP.min(256 << period)
}

/// The least crystal ticks that a run lasts, capped to stay clear of overflow.
fn span(run: MtcRun, period: u8) -> i64 {
    (i64::from(run.periods()) << period).min(1 << 36)
}
