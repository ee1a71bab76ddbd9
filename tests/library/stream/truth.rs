//! Long simulated traces with errata, against what really happened.

use ptcorr_tests::sim::{Rings, Scenario, Simulation};

use super::*;

/// One MTC period.
const TOLERANCE: u64 = 800;

#[test]
fn errata_hide_no_overflow_and_change_no_transition() {
    let mut overflows = 0;
    for (seed, rings) in (1..=12).zip([Rings::Both, Rings::Kernel].into_iter().cycle()) {
        let base = Scenario { seed, rings, cpus: 1, cyc: seed % 3 != 0, ..Scenario::default() };
        let scenario = Scenario { other_errata: true, overflows: 0.2, ..base };
        let trace = Simulation::run(&scenario).cpus.remove(0);
        let events = track(Tracker::new(scenario.config().timing), [&trace.corrected[..]]);
        let of_kind = |kinds: &'static [Kind]| events.iter().filter(|event| kinds.contains(&event.kind));

        assert_eq!(of_kind(&[Kind::Overflow]).count(), trace.overflows, "seed {seed}");
        assert_eq!(of_kind(&[Kind::Lost, Kind::TraceOff]).count(), 0, "seed {seed}");
        overflows += trace.overflows;

        let mut truths = trace.transitions.iter();
        for event in of_kind(&[Kind::Entry, Kind::Exit]) {
            let truth = truths.next().unwrap();
            assert_eq!(
                (event.kind == Kind::Entry, event.vmcs),
                (truth.entry, Some(truth.vmcs)),
                "seed {seed}"
            );
            let early = truth.host_tsc.cast_signed() - event.tsc.unwrap().cast_signed();
            let is_true = early.unsigned_abs() <= TOLERANCE || (event.tsc_is_lower_bound && early > 0);
            assert!(is_true, "seed {seed}: {event:?} should be {truth:?}");
        }
        assert_eq!(truths.next(), None, "seed {seed}");
    }
    assert!(overflows > 100, "{overflows}");
}
