//! Host time along a stream whose TSC packets may be a guest's.

use super::{Clock, MtcRun, Timing, Tma};
use crate::stream::{Interpreter, Step, cycles_in};

/// What correlation found for a TSC packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostStamp {
    pub(crate) tsc: Option<u64>,
    pub(crate) is_estimate: bool,
    /// The TMA after it is not to be believed.
    pub(crate) tma_is_spoiled: bool,
    /// Its true TMA, where the stream will not bring that.
    pub(crate) tma: Option<Tma>,
}

impl HostStamp {
    pub(crate) const UNSOLVED: Self =
        Self { tsc: None, is_estimate: false, tma_is_spoiled: false, tma: None };

    pub(crate) const fn sure(tsc: u64) -> Self {
        Self { tsc: Some(tsc), ..Self::UNSOLVED }
    }
}

/// Answers for the TSC packet whose payload has this offset and value.
pub(crate) type StampSource<'a> = dyn FnMut(u64, u64) -> HostStamp + 'a;

/// A [`Clock`] that tells host time or none, and knows when that is an estimate.
#[derive(Clone, Debug)]
pub(crate) struct HostClock {
    clock: Clock,
    is_estimate: bool,
    /// The TSC that MTCs are counted from is an estimate.
    mtcs_are_estimates: bool,
    tma_is_spoiled: bool,
}

impl HostClock {
    pub(crate) const fn new(timing: Timing) -> Self {
        Self {
            clock: Clock::new(timing),
            is_estimate: false,
            mtcs_are_estimates: false,
            tma_is_spoiled: false,
        }
    }

    pub(crate) fn set_reference(&mut self, tsc: u64) {
        self.clock.set_reference(tsc);
    }

    pub(crate) const fn timing(&self) -> &Timing {
        self.clock.timing()
    }

    pub(crate) const fn now(&self) -> Option<u64> {
        self.clock.now()
    }

    /// The time, for something that is reported: no later report will be earlier unless a TSC jumps.
    #[inline]
    pub(crate) fn tell(&mut self) -> Option<u64> {
        self.clock.tell()
    }

    pub(crate) const fn is_lower_bound(&self) -> bool {
        self.clock.is_lower_bound()
    }

    pub(crate) const fn is_estimate(&self) -> bool {
        self.is_estimate
    }

    /// Whether an MTC would leave the time as much of an estimate as it is.
    #[cfg(feature = "flow")]
    pub(crate) const fn is_steady(&self) -> bool {
        self.is_estimate == self.mtcs_are_estimates
    }

    pub(crate) fn forget(&mut self) {
        self.clock.forget();
        self.is_estimate = false;
    }

    pub(crate) fn on_stamp(&mut self, stamp: HostStamp) {
        // An estimate that overshot must not hold a sure time back.
        if self.is_estimate && !stamp.is_estimate {
            self.clock.told = 0;
        }
        match stamp.tsc {
            Some(tsc) => self.clock.on_tsc(tsc),
            None => self.forget(),
        }
        (self.is_estimate, self.tma_is_spoiled) = (stamp.is_estimate, stamp.tma_is_spoiled);
        if let Some(tma) = stamp.tma {
            self.on_tma(tma);
        }
    }

    /// Takes any step but a TSC, and says whether it only concerned time.
    #[inline(always)]
    pub(crate) fn on_step(&mut self, stream: &mut Interpreter, step: Step) -> bool {
        match step {
            Step::Pad | Step::SpoiledTma => {}
            Step::Cyc(cycles) => self.clock.on_cyc(cycles),
            Step::Mtc(payload) => self.on_mtcs(MtcRun::of(payload)),
            Step::Tma(_) if self.tma_is_spoiled => stream.drop_stray_byte(),
            Step::Tma(tma) => self.on_tma(tma),
            Step::Cbr(ratio) => self.clock.on_cbr(ratio),
            _ => return false,
        }
        true
    }

    pub(crate) fn on_overflow(&mut self) {
        self.clock.on_overflow();
    }

    /// Lets the stream pass over routine packets, and takes the time from them. Gives their MTCs.
    #[inline(always)]
    pub(crate) fn pass_routine(&mut self, stream: &mut Interpreter, input: &mut &[u8]) -> MtcRun {
        let Some((mtcs, bytes, mtcs_end)) = stream.pass_keeping_ip(input) else { return MtcRun::EMPTY };
        self.on_mtcs(mtcs);
        if self.clock.counts_cycles() {
            let uncounted = if self.clock.follows_mtcs() { mtcs_end } else { 0 };
            self.clock.on_cyc(cycles_in(bytes.get(uncounted..).unwrap_or_default()));
        }
        mtcs
    }

    fn on_tma(&mut self, tma: Tma) {
        self.clock.on_tma(tma);
        self.mtcs_are_estimates = self.is_estimate;
    }

    #[inline(always)]
    fn on_mtcs(&mut self, run: MtcRun) {
        if self.clock.on_mtcs(run) {
            self.is_estimate = self.mtcs_are_estimates;
        }
    }
}
