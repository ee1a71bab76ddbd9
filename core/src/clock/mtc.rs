//! What TMA and MTC packets say of the crystal clock.

/// The crystal clock at a TSC packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Tma {
    pub(crate) ctc: u16,
    /// TSC ticks since that crystal tick.
    pub(crate) fast_counter: u16,
}

/// A series of MTC packets, in four bytes: the first payload, two flags and the periods to the last.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct MtcRun(u32);

impl MtcRun {
    pub(crate) const EMPTY: Self = Self(0);
    const ANY: u32 = 1 << 8;
    const JUMPED: u32 = 1 << 9;
    const PERIODS_SHIFT: u32 = 10;
    /// Hardware may leave out one MTC while it is busy. After more, the clock may have stopped.
    const LONGEST_STEP: u8 = 2;

    #[inline(always)]
    pub(crate) const fn of(payload: u8) -> Self {
        Self(Self::ANY | payload as u32)
    }

    /// One that lacks none.
    #[inline(always)]
    pub(crate) const fn counting(first: u8, periods: u8) -> Self {
        Self(Self::of(first).0 | (periods as u32) << Self::PERIODS_SHIFT)
    }

    /// The payloads of the first and the last.
    #[inline(always)]
    pub(crate) const fn ends(self) -> Option<[u8; 2]> {
        let first = self.0 as u8;
        if self.0 & Self::ANY == 0 { None } else { Some([first, first.wrapping_add(self.periods() as u8)]) }
    }

    /// The least number of periods from the first to the last.
    #[inline(always)]
    pub(crate) const fn periods(self) -> u32 {
        self.0 >> Self::PERIODS_SHIFT
    }

    /// Some are missing, so more time may have passed.
    pub(crate) const fn jumped(self) -> bool {
        self.0 & Self::JUMPED != 0
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, payload: u8) {
        self.append(Self::of(payload));
    }

    #[inline(always)]
    pub(crate) fn append(&mut self, later: Self) {
        match (self.ends(), later.ends()) {
            (Some([_, last]), Some([next, _])) => {
                let step = next.wrapping_sub(last);
                let added = (u64::from(step) + u64::from(later.periods())) << Self::PERIODS_SHIFT;
                // A count that overflows loses whole wraps, so it stays a lower bound.
                let sum = u64::from(self.0) + added;
                let jumped = step.wrapping_sub(1) >= Self::LONGEST_STEP || sum >> 32 != 0;
                self.0 = sum as u32 | later.0 & Self::JUMPED | (u32::from(jumped) * Self::JUMPED);
            }
            (None, _) => *self = later,
            (Some(_), None) => {}
        }
    }
}

/// The least number of MTC periods from the one that holds `ctc` to an MTC with this payload.
pub(crate) fn periods_after_tma(ctc: u16, payload: u8, period: u8) -> u8 {
    // Above period 8, the payload's top bits lie beyond the 16 that a TMA holds.
    let known_bits = (u16::MAX >> (period % 16)) as u8;
    payload.wrapping_sub((ctc >> (period % 16)) as u8) & known_bits
}
