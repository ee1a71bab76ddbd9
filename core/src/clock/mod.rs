//! Time along a stream, from its TSC, TMA, MTC, CYC and CBR packets: Intel SDM, volume 3C, "Tracking Time".

#[cfg(feature = "vmx")]
pub(crate) mod host;
mod mtc;
mod ratio;

pub(crate) use mtc::{MtcRun, Tma, periods_after_tma};
pub use ratio::Ratio;

use crate::packet::Packet;

/// A TSC this far behind the running time was stamped early; it is no jump.
pub(crate) const SLIP_TICKS: u64 = 0x1_0000;
/// Below this many cycles, a multiplication gives what a division would.
const FEW_CYCLES: u64 = 1 << 23;

/// How the recording CPU kept time. perf.data holds these; a raw stream does not.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Timing {
    /// Without it, TMA and MTC packets are ignored.
    pub tsc_ctc: Option<Ratio>,
    /// An MTC is sent every 2^period crystal ticks; at most 15. Without it, MTC packets are ignored.
    pub mtc_period: Option<u8>,
    /// The core:bus ratio at which a cycle is a TSC tick. With 0, CYC packets are ignored.
    pub max_non_turbo_ratio: u8,
}

impl Timing {
    /// The ratio and MTC period, if MTC packets can be used.
    pub(crate) fn mtc(&self) -> Option<(Ratio, u8)> {
        self.tsc_ctc.zip(self.mtc_period.filter(|period| *period < 16))
    }
}

/// `later - earlier` for values of which only 56 bits are known, by the shorter way round.
pub(crate) fn ticks_between(earlier: u64, later: u64) -> i64 {
    (later.wrapping_sub(earlier) << 8).cast_signed() >> 8
}

/// What MTC packets are counted from: the last TMA.
#[derive(Clone, Copy, Debug)]
struct MtcBase {
    /// The TSC at the TMA's crystal tick.
    tick_tsc: u64,
    ctc: u16,
    /// MTC periods since the one in which the TMA fell, and the payload of the last MTC.
    last_mtc: Option<(u64, u8)>,
}

/// Follows the time of one CPU's stream.
#[derive(Clone, Debug)]
pub struct Clock {
    timing: Timing,
    reference: Option<u64>,
    /// The time of the last TSC or MTC, and the cycles since.
    base: Option<u64>,
    cycles: u64,
    /// The latest time that [`Self::update`] has told, which may have overshot `base`.
    told: u64,
    cbr: u8,
    /// TSC ticks in a cycle, with 32 fraction bits and rounded up.
    ticks_per_cycle: u64,
    awaiting_tma: Option<u64>,
    mtc_base: Option<MtcBase>,
    overflowed: bool,
}

impl Clock {
    /// A clock that knows no time yet. Use a new one after lost data or damage.
    pub const fn new(timing: Timing) -> Self {
        Self {
            timing,
            reference: None,
            base: None,
            cycles: 0,
            told: 0,
            cbr: 0,
            ticks_per_cycle: 0,
            awaiting_tma: None,
            mtc_base: None,
            overflowed: false,
        }
    }

    /// Gives a full TSC from about the time of the trace, to supply the top byte that packets lack.
    pub fn set_reference(&mut self, tsc: u64) {
        self.reference = Some(tsc);
    }

    /// The time in TSC ticks, once a TSC packet has been seen.
    /// It goes backwards only when a TSC packet jumps, as one in guest time does.
    #[inline]
    pub const fn now(&self) -> Option<u64> {
        let Some(base) = self.base else { return None };
        let now = base.saturating_add(self.cycle_ticks());
        Some(if now > self.told { now } else { self.told })
    }

    /// Whether packets were dropped since the last TSC, so that more time may have passed.
    pub const fn is_lower_bound(&self) -> bool {
        self.overflowed
    }

    /// Takes the next packet, and says whether it told the time.
    #[inline]
    pub fn update(&mut self, packet: &Packet) -> bool {
        self.tell();
        match *packet {
            Packet::Tsc(tsc) => self.on_tsc(tsc),
            Packet::Mtc(payload) => return self.on_mtcs(MtcRun::of(payload)),
            Packet::Cyc(cycles) => self.on_cyc(cycles),
            Packet::Tma { ctc, fast_counter } => self.on_tma(Tma { ctc, fast_counter }),
            Packet::Cbr(cbr) => self.on_cbr(cbr),
            Packet::Ovf => self.on_overflow(),
            _ => {}
        }
        match *packet {
            Packet::Cyc(cycles) => cycles != 0 && self.counts_cycles() && self.base.is_some(),
            _ => matches!(packet, Packet::Tsc(_)),
        }
    }

    /// As [`Self::now`], and no later time will be earlier unless a TSC jumps.
    #[inline]
    pub(crate) fn tell(&mut self) -> Option<u64> {
        self.told = self.now()?;
        Some(self.told)
    }

    #[cfg(feature = "vmx")]
    pub(crate) const fn timing(&self) -> &Timing {
        &self.timing
    }

    pub(crate) const fn counts_cycles(&self) -> bool {
        self.ticks_per_cycle != 0
    }

    /// Forgets the time, but not its top byte or the core's frequency.
    #[cfg(feature = "vmx")]
    pub(crate) fn forget(&mut self) {
        let (reference, cbr, ticks_per_cycle) =
            (self.reference.or(self.now()), self.cbr, self.ticks_per_cycle);
        *self = Self { reference, cbr, ticks_per_cycle, ..Self::new(self.timing) };
    }

    pub(crate) fn on_tsc(&mut self, payload: u64) {
        let now = self.now();
        let near = self.reference.or(now).unwrap_or(payload);
        // No time lies before zero, so a far-off guest stamp keeps its top byte clear.
        let tsc = near.checked_add_signed(ticks_between(near, payload)).unwrap_or(payload);
        // If its TMA is spoiled, the MTCs go on from the last one.
        if now.is_none_or(|now| now.abs_diff(tsc) >= SLIP_TICKS) {
            self.mtc_base = None;
        }
        if self.told.wrapping_sub(tsc) >= SLIP_TICKS {
            self.told = 0;
        }
        (self.base, self.cycles) = (Some(tsc), 0);
        (self.awaiting_tma, self.overflowed) = (Some(tsc), false);
    }

    pub(crate) fn on_tma(&mut self, Tma { ctc, fast_counter }: Tma) {
        let tick_tsc = self.awaiting_tma.take().map(|tsc| tsc.wrapping_sub(fast_counter.into()));
        self.mtc_base = tick_tsc.map(|tick_tsc| MtcBase { tick_tsc, ctc, last_mtc: None });
    }

    /// Says whether the MTCs told the time.
    #[inline]
    pub(crate) fn on_mtcs(&mut self, run: MtcRun) -> bool {
        let (Some((ratio, period)), Some(base), Some([first, last])) =
            (self.timing.mtc(), self.mtc_base.as_mut(), run.ends())
        else {
            return false;
        };
        let periods = match base.last_mtc {
            Some((periods, last)) => periods.wrapping_add(first.wrapping_sub(last).into()),
            None => periods_after_tma(base.ctc, first, period).into(),
        };
        let periods = periods.wrapping_add(run.periods().into());
        base.last_mtc = Some((periods, last));
        let into_period = base.ctc & !(u16::MAX << period);
        let count = (periods << period).wrapping_sub(into_period.into()).cast_signed();
        (self.base, self.cycles) = (Some(base.tick_tsc.wrapping_add_signed(ratio.ticks(count))), 0);
        true
    }

    /// Whether the next MTC will tell the time, so that the cycles before it do not matter.
    #[cfg(feature = "vmx")]
    pub(crate) const fn follows_mtcs(&self) -> bool {
        self.mtc_base.is_some() && self.timing.tsc_ctc.is_some() && self.timing.mtc_period.is_some()
    }

    #[inline]
    pub(crate) fn on_cyc(&mut self, cycles: u64) {
        self.cycles = self.cycles.saturating_add(cycles);
    }

    /// A new frequency applies only to later cycles.
    pub(crate) fn on_cbr(&mut self, cbr: u8) {
        if cbr != self.cbr {
            self.base = self.base.map(|base| base.saturating_add(self.cycle_ticks()));
            let scaled = u64::from(self.timing.max_non_turbo_ratio) << 32;
            let rounded = scaled + u64::from(cbr.saturating_sub(1));
            (self.cycles, self.cbr, self.ticks_per_cycle) =
                (0, cbr, rounded.checked_div(cbr.into()).unwrap_or(0));
        }
    }

    pub(crate) fn on_overflow(&mut self) {
        (self.overflowed, self.awaiting_tma) = (true, None);
    }

    #[inline]
    const fn cycle_ticks(&self) -> u64 {
        if self.cycles < FEW_CYCLES {
            return (self.cycles * self.ticks_per_cycle) >> 32;
        }
        // A count too large to convert is damage, and tells nothing.
        match (self.cycles.checked_mul(self.timing.max_non_turbo_ratio as u64), self.cbr) {
            (Some(scaled), 1..) => scaled / self.cbr as u64,
            _ => 0,
        }
    }
}
