//! What a reader should know of how the clocks were found.

use ptcorr_core::correlate::{Certainty, GuestClock, Stretch};
use ptcorr_core::recording::Correlated;
use ptcorr_hosted::text::counted;

pub(super) fn on_clocks(correlated: &Correlated<'_>, all: &[Stretch]) -> Vec<String> {
    let summary = correlated.summary();
    let stretches = || all.iter().filter(|stretch| stretch.clock.is_some());
    let any = |certainty| stretches().any(|stretch| stretch.certainty == certainty);
    let inexact = summary.unsolved > 0 || summary.estimated > 0;
    let fitted = stretches().any(|stretch| {
        stretch.certainty == Certainty::Exact && stretch.clock.is_some_and(GuestClock::is_scaled)
    });
    let by_tma: u64 = all
        .iter()
        .filter(|stretch| stretch.clock.is_none() && stretch.span.is_some())
        .map(|stretch| stretch.stamps)
        .sum();
    let mut notes = Vec::new();
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    note(
        summary.needs_ratio && inexact,
        "the trace has TMA packets; give --tsc-ctc and --mtc-period for exact times",
    );
    note(
        !summary.needs_ratio && any(Certainty::Bounded) && summary.rewritten > 0,
        "with no usable TMA an offset is an estimate, though time within its guest is exact; --offsets takes the true one",
    );
    note(
        fitted,
        "a scaled clock's offset and multiplier are fitted as a pair, and hold for this recording only",
    );
    note(
        by_tma > 0,
        &format!("{} got a time from the TMA alone, on no known clock", counted(by_tma, "stamp")),
    );
    note(summary.table_full, "the trace holds more distinct guest clocks than can be tracked");
    note(
        summary.is_already_correlated()
            && !correlated.given.is_empty()
            && !any(Certainty::Given)
            && !any(Certainty::Confirmed),
        "the given offsets were not applied, since no guest stamp needs them",
    );
    notes
}
