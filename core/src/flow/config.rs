//! What the decoder must be told about a trace, and what it is to give.

use crate::clock::Timing;
use crate::stream::Errata;

/// Which records to give. [`FlowCounts`](super::FlowCounts) are the same for all.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Detail {
    /// All of them.
    #[default]
    Branches,
    /// All but conditional branches. A record's instructions are then not consecutive.
    Calls,
    /// Only gaps, with no instructions. This is the fastest.
    Counts,
}

/// How a trace was made, and what to give of it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FlowConfig {
    /// How the CPU kept time.
    pub timing: Timing,
    /// The errata to allow for.
    pub errata: Errata,
    /// Correlation has put the TSC packets in host time. If not, one that may be a guest's gives no time.
    pub is_correlated: bool,
    /// Which records to give.
    pub detail: Detail,
    /// The first and last address of each range that tracing was limited to. Only erratum SKL014 needs them.
    pub address_filters: [Option<[u64; 2]>; 4],
}

impl FlowConfig {
    /// Whether a direct branch to this address may have ended the trace with a TIP.PGD that has none.
    pub(super) fn may_hide_target(&self, address: u64) -> bool {
        let mut filters = self.address_filters.iter().flatten().peekable();
        self.errata.contains(Errata::SKL014)
            && filters.peek().is_some()
            && !filters.any(|[first, last]| (*first..=*last).contains(&address))
    }
}
