//! Bound and learn: times from brackets, and clocks from times.

use ptcorr_core::correlate::{Certainty, GuestClock};

use super::script::{BOOT, WRAP, cpu, raw};

const A: (u64, u64) = (1, BOOT);

#[test]
fn a_tma_pins_a_stamp_whose_bracket_is_shorter_than_a_wrap() {
    assert_eq!(raw([cpu().host(1000).guest(WRAP / 2, A).host(WRAP)]).signs(), ".X.");
}

#[test]
fn a_longer_bracket_leaves_it_unsolved() {
    assert_eq!(raw([cpu().host(1000).guest(WRAP / 2, A).host(2 * WRAP)]).signs(), ".?.");
}

#[test]
fn tmas_carry_a_bound_from_stamp_to_stamp() {
    let trace =
        (1..6).fold(cpu().host(1000), |cpu, step| cpu.guest(step * WRAP * 3 / 4, (step, BOOT << step)));
    assert_eq!(raw([trace.host(4 * WRAP)]).signs(), ".XXXXX.");
}

#[test]
fn the_brackets_of_one_clock_intersect() {
    let early = cpu().host(1000).guest(10_000, A).host(3 * WRAP);
    assert_eq!(raw([early.guest(6 * WRAP, A).host(6 * WRAP + 10_000)]).signs(), ".X.X.");
}

#[test]
fn mtcs_count_the_wraps() {
    let (first, second) = (WRAP + 50_000, 2 * WRAP + 90_000);
    let trace = cpu().host(1000).mtcs(1000, first).guest(first, A).mtcs(first, second).host(second);
    assert_eq!(raw([trace]).signs(), ".X.");
}

#[test]
fn mtcs_link_a_stamp_to_the_host_stamp_on_one_side() {
    let trace = cpu().host(1000).host(5000).mtcs(5000, 90_000).guest(90_000, A);
    assert_eq!(raw([trace]).signs(), "..X");
}

#[test]
fn one_stamp_proves_its_time_but_no_rate() {
    let outcome = raw([cpu().host(1000).slow_guest(20_000, 1).host(50_000)]).solve();
    assert_eq!((outcome.signs.as_str(), outcome.stretches[0].rate_is_proven), (".X.", false));
}

#[test]
fn three_stamps_on_a_line_are_a_scaled_clock() {
    let trace = cpu().host(1000).slow_guest(20_000, 1).slow_guest(900_000, 1).slow_guest(4_000_000, 1);
    let outcome = raw([trace.host(5_000_000).slow_guest(9 * WRAP, 1).host(20 * WRAP)]).solve();
    let error = outcome.stretches[0].clock.unwrap().multiplier().abs_diff(GuestClock::UNSCALED / 4 * 3);
    assert_eq!((outcome.signs.as_str(), outcome.stretches.len()), (".XXX.X.", 1));
    assert!(outcome.stretches[0].rate_is_proven && error < GuestClock::UNSCALED >> 20);
}

#[test]
fn a_vcpu_may_change_its_offset_and_change_it_back() {
    let offsets = [BOOT, BOOT, BOOT << 1, BOOT << 1, BOOT, BOOT];
    let trace = offsets
        .iter()
        .zip(1..)
        .fold(cpu().host(1000), |cpu, (offset, step)| cpu.guest(step * 10_000, (1, *offset)));
    let outcome = raw([trace.host(90_000)]).solve();
    assert_eq!(outcome.signs, ".XXXXXX.");
    assert!(outcome.stretches.iter().map(|stretch| stretch.clock.unwrap().offset()).eq([
        BOOT,
        BOOT << 1,
        BOOT
    ]));
}

#[test]
fn a_stamp_that_is_alone_amid_its_vcpus_clock_is_not_called_exact() {
    let trace =
        cpu().host(1000).guest(10_000, A).guest(20_000, A).damaged(1 << 30).guest(30_000, A).host(40_000);
    assert_eq!(raw([trace]).signs(), ".XEX.");
}

#[test]
fn with_no_tma_one_offset_from_all_brackets_serves_a_vcpu() {
    let trace = cpu().without_tma().host(1000).guest(1100, A).host(50_000).guest(89_700, A).host(90_000);
    let outcome = raw([trace]).solve();
    let stretch = outcome.stretches[0];
    assert_eq!((outcome.signs.as_str(), outcome.times[3] - outcome.times[1]), (".e.e.", 88_600));
    assert_eq!((stretch.certainty, stretch.interval), (Certainty::Bounded, Some((BOOT - 300, BOOT + 100))));
}

#[test]
fn estimates_keep_the_order_between_guests() {
    let other = (2, BOOT << 1);
    let trace =
        cpu().without_tma().host(1000).guest(2000, A).guest(3000, other).guest(4000, other).host(90_000);
    assert!(raw([trace]).solve().times.is_sorted());
}

#[test]
fn an_estimate_prefers_to_move_nothing() {
    let outcome = raw([cpu().without_tma().host(1000).guest(2000, (1, 700)).host(90_000)]).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.rewritten), (".e.", 0));
}

#[test]
fn with_no_tma_tight_brackets_show_a_rate() {
    let times = (1..9).map(|step| step * 100_000);
    let trace = times
        .fold(cpu().without_tma(), |cpu, time| cpu.host(time - 200).slow_guest(time, 1).host(time + 200));
    let outcome = raw([trace]).solve();
    assert!(outcome.times.is_sorted() && outcome.summary.estimated == 8);
    assert!(matches!(outcome.stretches[..], [stretch] if stretch.clock.unwrap().is_scaled()));
}
