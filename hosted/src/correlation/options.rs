//! How to correlate.

use std::num::NonZeroUsize;

use ptcorr_core::clock::{Ratio, Timing};
use ptcorr_core::correlate::GivenOffset;

/// Starts showing a task of so many bytes. What it returns is told each count of bytes that is done.
pub type Progress = fn(task: &'static str, bytes: u64) -> Box<dyn Fn(u64) + Sync>;

/// How to correlate. The default learns every clock from the trace, on all cores.
#[derive(Clone, Default)]
pub struct Options {
    /// Clocks that are known already.
    pub offsets: Vec<GivenOffset>,
    /// Apply `offsets` even where the trace contradicts them.
    pub trust_offsets: bool,
    /// Walk every packet, however large the trace is, so that all damage is found.
    pub verify: bool,
    /// How many threads work; one for each core if `None`.
    pub threads: Option<NonZeroUsize>,
    /// Replaces what the recording says of its timing packets.
    pub timing: TimingOptions,
    /// Take a trace that has no timestamps.
    pub allow_untimed: bool,
    /// Shows how far the scan has come.
    pub progress: Option<Progress>,
}

/// What a perf.data says of itself, and a raw stream cannot.
#[derive(Clone, Copy, Default)]
pub struct TimingOptions {
    /// TSC ticks per crystal tick.
    pub tsc_ctc: Option<Ratio>,
    /// The `mtc_period` that it was recorded with.
    pub mtc_period: Option<u8>,
    /// The TSC's frequency in units of 100 MHz.
    pub max_non_turbo_ratio: Option<u8>,
}

impl TimingOptions {
    /// Replaces what is given here.
    pub fn apply(&self, known: &mut Timing) {
        known.tsc_ctc = self.tsc_ctc.or(known.tsc_ctc);
        known.mtc_period = self.mtc_period.or(known.mtc_period);
        known.max_non_turbo_ratio = self.max_non_turbo_ratio.unwrap_or(known.max_non_turbo_ratio);
    }
}
