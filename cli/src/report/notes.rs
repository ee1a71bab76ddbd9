//! What the report says of clocks that are not exact, and how to get exact ones.

use ptcorr_core::correlate::{Certainty, GuestClock, Stretch};
use ptcorr_core::recording::Correlated;
use ptcorr_hosted::text::counted;

pub(super) fn on_certainty(correlated: &Correlated<'_>, all: &[Stretch]) -> Vec<String> {
    let summary = correlated.summary();
    let any = |certainty| all.iter().any(|stretch| stretch.certainty == certainty && stretch.clock.is_some());
    let without_clock = |certainty| -> u64 {
        let stretches =
            all.iter().filter(|stretch| stretch.certainty == certainty && stretch.clock.is_none());
        stretches.map(|stretch| stretch.stamps).sum()
    };
    let inexact = summary.unsolved > 0 || summary.estimated > 0;
    let fitted = all.iter().any(|stretch| {
        stretch.certainty == Certainty::Exact && stretch.clock.is_some_and(GuestClock::is_scaled)
    });
    let by_tma = without_clock(Certainty::Exact);
    let guessed = without_clock(Certainty::Estimated).saturating_sub(summary.assumed);
    let mut notes = Vec::new();
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    note(
        summary.needs_ratio && inexact,
        "the trace has TMA packets, but too few of the host's to show TSC:CTC; give --tsc-ctc and --mtc-period \
         for exact times",
    );
    note(
        !summary.needs_ratio && any(Certainty::Bounded) && summary.rewritten > 0,
        "with no usable TMA an offset is an estimate, and its bounds hold only if the guest's TSC has the rate \
         taken here; --offsets takes the true clock, and `ptcorr record` saves it",
    );
    note(
        any(Certainty::Estimated),
        "an estimated clock fits its stamps, but the trace does not prove that they are on it; --offsets takes \
         the true one",
    );
    note(
        fitted,
        "a scaled clock's offset and multiplier are fitted as a pair, and hold for this recording only",
    );
    note(
        by_tma > 0,
        &format!("{} got a time from the TMA alone, on no known clock", counted(by_tma, "stamp")),
    );
    note(guessed > 0, &format!("{} got an estimated time, on no known clock", counted(guessed, "stamp")));
    let is_applied = |stretch: &Stretch| {
        matches!(stretch.certainty, Certainty::Given | Certainty::Confirmed)
            && !correlated.is_recorded(stretch)
    };
    note(
        summary.is_already_correlated() && !correlated.given.is_empty() && !all.iter().any(is_applied),
        "the given offsets were not applied, since no guest stamp needs them",
    );
    notes
}
