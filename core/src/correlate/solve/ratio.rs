//! The TSC:CTC ratio, as the host's own stamps show it.

use super::stamp::{Stamp, says_host};
use crate::clock::{Ratio, Timing, Tma, ticks_between};
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::Seen;

/// This many pairs say all that more would.
const MOST_PAIRS: usize = 32;

/// One pair fits some ratio by chance about once in 300.
const FEWEST_PAIRS: usize = 2;

/// CPUID gives a denominator of 1, 2 or 3, and the nine bits of a TMA's fast counter limit the quotient.
const LARGEST_DENOMINATOR: u32 = 6;
const QUOTIENTS: core::ops::Range<u32> = 8..512;

/// Two of the host's stamps in a row: their TMAs, and the ticks between them.
type Pair = (Tma, Tma, i64);

/// The ratio to use, and whether the host's stamps refute the one that is given.
pub(super) fn check(given: Option<Ratio>, stamps: &[Stamp]) -> (Option<Ratio>, bool) {
    let pairs = host_pairs(stamps);
    // A thread may move between CPUs of two phases, and stamps may be damaged.
    let holds = |ratio: Ratio, share: usize| fitting(ratio, &pairs) * share >= pairs.len();
    if pairs.len() < FEWEST_PAIRS || given.is_some_and(|ratio| holds(ratio, 4)) {
        return (given, false);
    }
    let candidates = (1..=LARGEST_DENOMINATOR).flat_map(|ctc| {
        (QUOTIENTS.start * ctc..QUOTIENTS.end * ctc).filter_map(move |tsc| Ratio::new(tsc, ctc))
    });
    let probes = pairs.get(..FEWEST_PAIRS + 1).unwrap_or(&pairs);
    let learned = candidates
        .filter(|ratio| fitting(*ratio, probes) > 0)
        .find(|ratio| fitting(*ratio, &pairs) >= FEWEST_PAIRS && holds(*ratio, 2));
    // One damaged stamp spoils two pairs, so two that fit nothing refute nothing.
    if learned.is_none() && pairs.len() <= FEWEST_PAIRS { (given, false) } else { (learned, given.is_some()) }
}

fn host_pairs(stamps: &[Stamp]) -> heapless::Vec<Pair, MOST_PAIRS> {
    let (mut pairs, mut last) = (heapless::Vec::new(), None);
    for stamp in stamps {
        if stamp.saw(Seen::NEW_QUEUE) {
            last = None;
        }
        if let Some(tma) = stamp.raw_tma().filter(|_| says_host(stamp))
            && let Some((from, value)) = last.replace((tma, stamp.value()))
            && pairs.push((from, tma, ticks_between(value, stamp.value()))).is_err()
        {
            break;
        }
    }
    pairs
}

fn fitting(ratio: Ratio, pairs: &[Pair]) -> usize {
    let Some(crystal) = Crystal::new(&Timing { tsc_ctc: Some(ratio), ..Timing::default() }) else { return 0 };
    let fits = |(from, to, ticks): &&Pair| {
        crystal.is_plausible(*to) && crystal.fits(Phase::of(0, *from), *to, *ticks)
    };
    pairs.iter().filter(fits).count()
}
