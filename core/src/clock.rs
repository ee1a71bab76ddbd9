//! Time along a stream, from its TSC, TMA, MTC, CYC and CBR packets.

use core::num::NonZeroU32;

use crate::packet::Packet;

/// A TSC this far behind the running time was stamped early; it is no jump.
const SLIP_TICKS: u64 = 0x1_0000;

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

    /// Whether each crystal tick falls on a TSC tick.
    pub(crate) fn is_whole(self) -> bool {
        self.ctc.get() == 1
    }

    /// The TSC ticks in `count` crystal ticks, rounded down.
    pub(crate) fn ticks(self, count: i64) -> i64 {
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
    let scaled = part.wrapping_mul(factor.get().into()) / core::num::NonZeroU64::from(divisor);
    whole.wrapping_mul(factor.get().into()).wrapping_add_unsigned(scaled)
}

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

/// The crystal clock since the last TMA.
#[derive(Clone, Copy, Debug)]
struct Crystal {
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
    now: Option<u64>,
    /// The time of the last timing packet, which `now` may have overshot.
    base: u64,
    /// The part of a tick that CYC packets have left over, in units of 1/CBR.
    cycle_remainder: u8,
    cbr: u8,
    awaiting_tma: Option<u64>,
    crystal: Option<Crystal>,
    overflowed: bool,
}

impl Clock {
    /// A clock that knows no time yet. Use a new one after lost data or damage.
    pub const fn new(timing: Timing) -> Self {
        Self {
            timing,
            reference: None,
            now: None,
            base: 0,
            cycle_remainder: 0,
            cbr: 0,
            awaiting_tma: None,
            crystal: None,
            overflowed: false,
        }
    }

    /// Gives a full TSC from about the time of the trace, to supply the top byte that packets lack.
    pub fn set_reference(&mut self, tsc: u64) {
        self.reference = Some(tsc);
    }

    /// The time in TSC ticks, once a TSC packet has been seen.
    /// It goes backwards only when a TSC packet jumps, as one in guest time does.
    pub const fn now(&self) -> Option<u64> {
        self.now
    }

    /// Whether packets were dropped since the last TSC, so that more time may have passed.
    pub const fn is_lower_bound(&self) -> bool {
        self.overflowed
    }

    /// Takes the next packet, and says whether it told the time.
    #[inline]
    pub fn update(&mut self, packet: &Packet) -> bool {
        match *packet {
            Packet::Tsc(tsc) => return self.on_tsc(tsc),
            Packet::Mtc(payload) => return self.on_mtc(payload).is_some(),
            Packet::Cyc(cycles) => return self.on_cyc(cycles).is_some(),
            Packet::Tma { ctc, fast_counter } => {
                let tick_tsc = self.awaiting_tma.take().map(|tsc| tsc.wrapping_sub(fast_counter.into()));
                self.crystal = tick_tsc.map(|tick_tsc| Crystal { tick_tsc, ctc, last_mtc: None });
            }
            Packet::Cbr(cbr) if cbr != self.cbr => (self.cbr, self.cycle_remainder) = (cbr, 0),
            Packet::Ovf => (self.overflowed, self.awaiting_tma) = (true, None),
            _ => {}
        }
        false
    }

    fn on_tsc(&mut self, payload: u64) -> bool {
        let near = self.reference.or(self.now).unwrap_or(payload);
        // No time lies before zero, so a far-off guest stamp keeps its top byte clear.
        let tsc = near.checked_add_signed(ticks_between(near, payload)).unwrap_or(payload);
        // If its TMA was mended to PADs, the MTCs go on from the last one.
        self.crystal = self.crystal.filter(|_| self.now.is_some_and(|now| now.abs_diff(tsc) < SLIP_TICKS));
        self.now = self.now.filter(|now| now.wrapping_sub(tsc) < SLIP_TICKS).or(Some(tsc));
        (self.base, self.cycle_remainder) = (tsc, 0);
        (self.awaiting_tma, self.overflowed) = (Some(tsc), false);
        true
    }

    fn on_mtc(&mut self, payload: u8) -> Option<()> {
        let (ratio, period) = self.timing.mtc()?;
        let crystal = self.crystal.as_mut()?;
        let periods = match crystal.last_mtc {
            Some((periods, last)) => periods.wrapping_add(payload.wrapping_sub(last).into()),
            None => periods_after_tma(crystal.ctc, payload, period).into(),
        };
        crystal.last_mtc = Some((periods, payload));
        let into_period = crystal.ctc & !(u16::MAX << period);
        let count = (periods << period).wrapping_sub(into_period.into()).cast_signed();
        let time = crystal.tick_tsc.wrapping_add_signed(ratio.ticks(count));
        self.cycle_remainder = 0;
        self.advance_to(time)
    }

    fn on_cyc(&mut self, cycles: u64) -> Option<()> {
        let scaled =
            cycles.checked_mul(self.timing.max_non_turbo_ratio.into()).filter(|scaled| *scaled != 0)?;
        let scaled = scaled.saturating_add(self.cycle_remainder.into());
        self.cycle_remainder = scaled.checked_rem(self.cbr.into())? as u8;
        self.advance_to(self.base.checked_add(scaled.checked_div(self.cbr.into())?)?)
    }

    fn advance_to(&mut self, time: u64) -> Option<()> {
        self.base = time;
        self.now = Some(self.now?.max(time));
        Some(())
    }
}

/// The least number of MTC periods from the one that holds `ctc` to an MTC with this payload.
pub(crate) fn periods_after_tma(ctc: u16, payload: u8, period: u8) -> u8 {
    // Above period 8, the payload's top bits lie beyond the 16 that a TMA holds.
    let known_bits = (u16::MAX >> (period % 16)) as u8;
    payload.wrapping_sub((ctc >> (period % 16)) as u8) & known_bits
}
