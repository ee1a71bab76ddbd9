//! Given offsets, held against the trace.

use ptcorr_core::correlate::{Certainty, GivenOffset, GuestClock};

use super::script::{BOOT, Cpu, cpu, raw};

fn visits(cpu: Cpu) -> Cpu {
    cpu.host(1000).guest(1100, (1, BOOT)).host(1300).guest(9000, (1, BOOT)).host(9100)
}

fn given(offset: u64) -> [GivenOffset; 1] {
    [GivenOffset::new(Some(1), GuestClock::new(offset))]
}

#[test]
fn tmas_confirm_an_offset_and_bounds_only_allow_it() {
    for (cpu, certainty) in [(cpu(), Certainty::Confirmed), (cpu().without_tma(), Certainty::Given)] {
        let outcome = raw([visits(cpu)]).given(&given(BOOT)).solve();
        assert_eq!((outcome.signs.as_str(), outcome.stretches[0].certainty), (".X.X.", certainty));
    }
}

#[test]
fn tmas_refute_an_offset_that_is_a_tick_off() {
    let outcome = raw([visits(cpu())]).given(&given(BOOT + 1)).solve();
    assert_eq!(outcome.contradiction.unwrap().shown.clock, Some(GuestClock::new(BOOT)));
    assert_eq!(outcome.signs, ".#.#.");
}

#[test]
fn bounds_refute_an_offset_that_they_just_miss() {
    let outcome = raw([visits(cpu().without_tma())]).given(&given(BOOT + 900)).solve();
    assert_eq!(outcome.contradiction.unwrap().shown.interval, Some((BOOT - 100, BOOT + 100)));
}

#[test]
fn an_offset_that_the_recording_holds_is_dropped_if_it_is_stale() {
    let stale = [GivenOffset::recorded(Some(1), GuestClock::new(BOOT + 900))];
    let outcome = raw([visits(cpu())]).given(&stale).solve();
    assert_eq!((outcome.signs.as_str(), outcome.contradiction), (".X.X.", None));
}

#[test]
fn one_damaged_stamp_does_not_outvote_those_that_fit() {
    let trace = visits(cpu().without_tma()).guest(9200, (1, BOOT)).damaged(1 << 14).host(9300);
    let outcome = raw([trace]).given(&given(BOOT)).solve();
    assert!(outcome.contradiction.is_none() && outcome.signs.starts_with(".X.X."), "{}", outcome.signs);
}
