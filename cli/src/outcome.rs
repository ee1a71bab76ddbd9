//! What the exit status tells.

use ptcorr_hosted::correlation::Correlation;

/// How a command that did not fail ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Outcome {
    Done,
    /// Finished, but some guest stamps are still in guest time.
    Unsolved,
}

impl Outcome {
    pub(crate) fn of(correlation: &Correlation<'_>) -> Self {
        if correlation.summary.unsolved > 0 { Self::Unsolved } else { Self::Done }
    }
}
