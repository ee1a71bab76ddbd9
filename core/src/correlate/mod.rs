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
pub use piece::{Fetch, Found, scan, scan_fetched};
pub use solve::{Certainty, ClockSlot, Contradiction, Solution, Stamp, Stretch, Summary, solve};
pub use spec::{SpecError, SpecFault, parse_offsets};

use crate::clock::Timing;
use crate::packet::Fault;
#[doc(hidden)]
pub use crate::search::Engine;
use crate::stream::Errata;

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
/// If the quick scan leaves any doubt it scans again with [`Config::verify`].
/// `on_damage` hears of each bad packet that a verifying scan finds: its buffer's index, its offset
/// there, and the fault.
pub fn correlate<'a>(
    config: &Config,
    given: &[GivenOffset],
    buffers: &mut [Buffer<'_>],
    stamps: &'a mut [Stamp],
    clocks: &'a mut [ClockSlot],
    mut on_damage: impl FnMut(usize, usize, Fault),
) -> Result<Solution<'a>, TooManyStamps> {
    let everything = 0..arrange(buffers);
    let mut config = *config;
    loop {
        let (mut needed, mut damaged) = (0, false);
        scan(&config, buffers, everything.clone(), |found| match found {
            Found::Stamp(stamp) => {
                stamps.get_mut(needed).into_iter().for_each(|slot| *slot = stamp);
                needed += 1;
            }
            Found::Damage(damage) if config.verify => {
                Buffer::locate(buffers, damage.offset)
                    .into_iter()
                    .for_each(|(buffer, offset)| on_damage(buffer, offset, damage.fault));
            }
            Found::Damage(_) => damaged = true,
        });
        let found = stamps.get_mut(..needed).ok_or(TooManyStamps { needed })?;
        let outcome = solve(&config, given, found, clocks).into_outcome();
        if config.verify || !(damaged || outcome.summary.wants_verify) {
            return Ok(outcome.with(stamps.get(..needed).unwrap_or_default(), clocks));
        }
        config.verify = true;
    }
}
