//! Clocks that came with a recording, and whether the trace bears them out.

use crate::correlate::{
    self, Certainty, ClockSlot, Config, GivenOffset, GuestClock, Outcome, Solution, Stamp,
};
use crate::packet::NO_VMCS;

/// Leaving out one vCPU's clocks can show that another's are incomplete, but seldom twice.
const MAX_ATTEMPTS: usize = 3;

/// Among this many stamps, one that is alone on its clock is taken to be damaged.
const MANY_STAMPS: u64 = 256;

/// Why clocks that were recorded with the trace are not used.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum UnusedClocks {
    /// There are more than this limit.
    TooMany(usize),
    /// The stamps fit this clock, but they also fit as they stand: an earlier run may have applied it.
    MayBeApplied(GuestClock),
}

/// Clocks to solve with again, once the trace has shown what it can.
#[derive(Default)]
pub(crate) struct Proposal<'a> {
    /// In order of VMCS.
    pub(crate) offsets: &'a [GivenOffset],
    pub(crate) unused: Option<UnusedClocks>,
    /// They are of use only if they leave no stamp in doubt.
    pub(crate) must_settle_all: bool,
}

impl Proposal<'_> {
    /// Solves with `both`, the caller's offsets and then these. `None` if that is no better than leaving `unsolved`.
    pub(super) fn try_out(
        &self,
        config: &Config,
        both: &mut [GivenOffset],
        stamps: &mut [Stamp],
        clocks: &mut [ClockSlot],
        unsolved: u64,
    ) -> Option<Outcome> {
        let (given, mut end) = (both.len().checked_sub(self.offsets.len())?, both.len());
        for _ in 0..MAX_ATTEMPTS {
            let solution = correlate::solve(config, both.get(..end)?, stamps, clocks);
            let kept = given + keep_complete(both.get_mut(given..end)?, &solution);
            if kept == end {
                let summary = solution.summary();
                let is_better = if self.must_settle_all {
                    summary.unsolved + summary.estimated == 0
                } else {
                    summary.unsolved <= unsolved
                };
                return (is_better && solution.contradiction().is_none()).then(|| solution.into_outcome());
            }
            end = Some(kept).filter(|kept| *kept > given)?;
        }
        None
    }
}

/// Moves to the front the offsets of each VMCS that has no other clock, and returns their number.
///
/// Where one is missing, as after a lost record, a stamp of that clock can fit another by chance, or pass for the host's.
fn keep_complete(offsets: &mut [GivenOffset], solution: &Solution<'_>) -> usize {
    let forgiven = u64::from(solution.summary().rewritten >= MANY_STAMPS);
    let missing =
        solution.stretches().filter(|own| own.certainty == Certainty::Bounded && own.stamps > forgiven);
    let mut missing = missing.map(|stretch| stretch.vmcs.unwrap_or(NO_VMCS));
    let (mut next, mut kept) = (missing.next(), 0);
    for index in 0..offsets.len() {
        let Some(&offset) = offsets.get(index) else { break };
        while next.is_some() && next < offset.vmcs {
            next = missing.next();
        }
        if let Some(slot) = offsets.get_mut(kept).filter(|_| next != offset.vmcs) {
            (*slot, kept) = (offset, kept + 1);
        }
    }
    kept
}
