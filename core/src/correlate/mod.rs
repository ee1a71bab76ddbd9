//! Guest timestamps to host time. `docs/method.md` explains how.
//!
//! With a whole recording at hand: [`arrange`] its buffers, [`scan`] them for stamps, [`solve`]
//! those, and apply [`Solution::patches`]. [`correlate`] does the first three in one call.
//! A collector that sees each chunk once uses [`live`].
//!
//! ```
//! use ptcorr_core::correlate::{Buffer, ClockSlot, Config, Stamp, correlate};
//!
//! # let trace = [0_u8; 64];
//! let mut buffers = [Buffer::new(&trace, 0)];
//! let (mut stamps, mut clocks) = ([Stamp::EMPTY; 256], [ClockSlot::EMPTY; 16]);
//! let solution = correlate(&Config::default(), &[], &mut buffers, &mut stamps, &mut clocks, |_, _, _| {})?;
//! let mut corrected = trace;
//! for patch in solution.patches(&buffers[0]) {
//!     patch.apply(&mut corrected, 0);
//! }
//! # Ok::<(), ptcorr_core::correlate::TooManyStamps>(())
//! ```

mod buffer;
mod crystal;
mod evidence;
mod fit;
mod gather;
mod guest_clock;
pub mod live;
mod patch;
mod piece;
mod scanner;
mod skim;
mod solve;
mod spec;

use core::fmt;

pub use buffer::{Buffer, BufferFlags, arrange};
pub use guest_clock::{GivenOffset, GuestClock};
pub use patch::Patch;
pub use piece::{Found, scan};
#[cfg(feature = "guests")]
pub(crate) use solve::DISTINCTIVE;
pub use solve::{Certainty, ClockSlot, Contradiction, Solution, Stamp, Stretch, Summary, solve};
pub use spec::{SpecError, SpecFault, parse_offsets};
#[cfg(feature = "perf-data")]
pub(crate) use {piece::scan_while, solve::Outcome, solve::solve_unless_full};

use crate::clock::Timing;
use crate::packet::Fault;
#[doc(hidden)]
pub use crate::search::Engine;
use crate::stream::Errata;

/// Whole recordings are scanned in pieces of this size, so that no result depends on the number of threads.
pub(crate) const PIECE_BYTES: u64 = 2 << 20;

/// What is known about a recording, and how to treat it. The default knows nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// How the CPU kept time.
    pub timing: Timing,
    /// MTC was enabled, so that a TMA follows each TSC.
    pub has_tma: bool,
    /// A host TSC from before the trace began, such as that of the first sideband record.
    pub start_tsc: Option<u64>,
    /// Walk every packet. This finds all damage and gathers more evidence, but is slower.
    pub verify: bool,
    /// Apply given offsets even where the trace contradicts them.
    pub trust_offsets: bool,
    /// The errata of the recording CPU.
    pub errata: Errata,
    /// The instructions to scan with; `None` for the fastest.
    #[doc(hidden)]
    pub engine: Option<Engine>,
}

/// The array of stamps is too short. Nothing was solved.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct TooManyStamps {
    /// The length that the scan needed.
    pub needed: usize,
}

impl fmt::Display for TooManyStamps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the trace needs room for {} stamps", self.needed)
    }
}

impl core::error::Error for TooManyStamps {}

/// Arranges, scans and solves a whole recording on one thread.
///
/// If the quick scan leaves any doubt, it walks every packet and solves again. [`Config::verify`] asks for a
/// walk in any case, and changes no result. `on_damage` hears of each bad packet that a walk finds: its
/// buffer's index, its offset there, and the fault.
pub fn correlate<'a>(
    config: &Config,
    given: &[GivenOffset],
    buffers: &mut [Buffer<'_>],
    stamps: &'a mut [Stamp],
    clocks: &'a mut [ClockSlot],
    mut on_damage: impl FnMut(usize, usize, Fault),
) -> Result<Solution<'a>, TooManyStamps> {
    let end = arrange(buffers);
    let mut scan_all = |verify, each: &mut dyn FnMut(Stamp)| {
        let mut is_damaged = false;
        for start in (0..end.div_ceil(PIECE_BYTES)).map(|piece| piece * PIECE_BYTES) {
            scan(&Config { verify, ..*config }, buffers, start..start + PIECE_BYTES, |found| match found {
                Found::Stamp(stamp) => each(stamp),
                Found::Damage(damage) => {
                    is_damaged = true;
                    let place = Buffer::locate(buffers, damage.offset).filter(|_| verify);
                    place.into_iter().for_each(|(buffer, offset)| on_damage(buffer, offset, damage.fault));
                }
            });
        }
        is_damaged
    };
    let mut verify = false;
    loop {
        let mut needed = 0;
        let is_damaged = scan_all(verify, &mut |stamp| {
            stamps.get_mut(needed).into_iter().for_each(|slot| *slot = stamp);
            needed += 1;
        });
        let found = stamps.get_mut(..needed).ok_or(TooManyStamps { needed })?;
        let outcome = solve(&Config { verify, ..*config }, given, found, clocks).into_outcome();
        if verify || !(is_damaged || outcome.summary.wants_verify) {
            if config.verify && !verify {
                scan_all(true, &mut |_| {});
            }
            return Ok(outcome.with(stamps.get(..needed).unwrap_or_default(), clocks));
        }
        verify = true;
    }
}
