//! Passing over the bytes between stamps without parsing them.
//!
//! A search finds bytes that may start a packet of interest. To learn whether they do, the scanner
//! needs a packet boundary shortly before them. One of any 11 bytes in a row starts a packet, so
//! walk from all 11: where the walks have merged into one, that is the true one.

use crate::packet::parse::{Block, parse};
use crate::packet::{PSB, psb_run_len};
use crate::search::{Engine, Needle};

/// The longest packet but PSB, which the search never passes over.
const LONGEST_PACKET: usize = 11;

/// The most bytes from a TSC outside PSB+ to its TMA.
pub(super) const TMA_REACH: usize = 48;

/// How far back to start the walks. The first nearly always suffices.
const RUN_UPS: [usize; 2] = [32, 256];

/// What to do from a packet boundary: skip some whole packets, then parse at least `walk` bytes.
pub(super) struct Plan {
    pub(super) skip: usize,
    pub(super) walk: usize,
}

/// Plans the way to the next packet of interest. `bytes` starts at a boundary outside any block.
pub(super) fn plan(engine: Engine, needle: Needle, bytes: &[u8]) -> Plan {
    let through = |target: usize, last: usize| {
        let skip = boundary_before(bytes, target);
        Plan { skip, walk: last + 1 - skip }
    };
    let mut from = 0;
    while let Some(found) = engine.find(bytes.get(from..).unwrap_or_default(), needle) {
        let hit = from + found;
        let rest = bytes.get(hit..).unwrap_or_default();
        match rest {
            [2, 0x82, ..] => match psb_run_len(rest) {
                run if run + 2 > rest.len() => return through(hit, bytes.len()),
                // No payload is long enough to spell a PSB.
                run if run >= PSB.len() => return Plan { skip: hit + run - PSB.len(), walk: 1 },
                run => from = hit + run,
            },
            // The TSC that a TMA belongs to, or that OVF robbed of its TMA, lies before the hit.
            [2, 0x73 | 0xf3, ..] => return through(hit.saturating_sub(TMA_REACH + 1), hit),
            _ => return through(hit, hit),
        }
    }
    // The next chunk may hold the TMA of a TSC in this one.
    through(bytes.len().saturating_sub(TMA_REACH + 2), bytes.len())
}

/// A packet boundary at or before `target`: near it, or else the start.
fn boundary_before(bytes: &[u8], target: usize) -> usize {
    RUN_UPS.iter().find_map(|run_up| merge_walks(bytes, target.checked_sub(*run_up)?, target)).unwrap_or(0)
}

fn merge_walks(bytes: &[u8], mut at: usize, target: usize) -> Option<usize> {
    // Bit n: a walk has reached `at + n`. A walk that meets a bad packet was not the true one.
    let mut walks: u32 = (1 << LONGEST_PACKET) - 1;
    while walks != 1 {
        if let (Ok(_), len) = parse(bytes.get(at..)?.first_chunk()?, Block::None) {
            walks |= 1 << len;
        }
        let step = core::num::NonZeroU32::new(walks & !1)?.trailing_zeros();
        walks >>= step;
        at += step as usize;
        if at > target {
            return None;
        }
    }
    Some(at)
}
