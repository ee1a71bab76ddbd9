//! Survey and anchor: the ratio, the host's stamps and its phase.

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{Certainty, GivenOffset, GuestClock};

use super::script::{BOOT, Cpu, START, WRAP, cpu, raw, recorded};

const A: (u64, u64) = (1, BOOT);

fn three_hosts_and_two_guests() -> Cpu {
    cpu().host(1000).guest(20_000, A).host(50_123).guest(70_000, A).host(3_090_777)
}

#[test]
fn the_hosts_stamps_show_the_ratio() {
    let outcome = raw([three_hosts_and_two_guests()]).ratio(None).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.learned_ratio), (".X.X.", Ratio::new(100, 1)));
    assert!(!outcome.summary.ratio_is_refuted && !outcome.summary.needs_ratio);
}

#[test]
fn the_hosts_stamps_refute_a_wrong_ratio() {
    let outcome = raw([three_hosts_and_two_guests()]).ratio(Ratio::new(200, 1)).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.ratio_is_refuted), (".X.X.", true));
}

#[test]
fn one_damaged_stamp_refutes_no_ratio() {
    let outcome = raw([cpu().host(1000).host(50_000).damaged(32).host(90_000)]).solve();
    assert!(!outcome.summary.ratio_is_refuted && outcome.summary.learned_ratio.is_none());
}

#[test]
fn one_pair_of_host_stamps_shows_no_ratio() {
    let outcome = raw([cpu().host(1000).guest(20_000, A).host(50_123)]).ratio(None).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.needs_ratio), (".e.", true));
}

#[test]
fn an_offset_gets_the_top_byte_that_makes_the_guest_young() {
    let mut script = raw([cpu().host(1000).guest(20_000, (1, BOOT << 1)).host(50_000)]);
    script.config.start_tsc = Some(START + (3 << 56));
    assert_eq!(script.solve().stretches[0].clock, Some(GuestClock::new((BOOT << 1) - (3 << 56))));
}

#[test]
fn with_no_host_stamp_nothing_is_solved() {
    assert_eq!(recorded([cpu().guest(1000, A).guest(20_000, A)], 50_000).signs(), "??");
}

#[test]
fn a_fresh_pip_beats_the_phase() {
    let in_phase = (1, 2 * WRAP);
    let trace = cpu().host(1000).guest(20_000, in_phase).guest(30_000, in_phase).host(50_000).host(9 * WRAP);
    assert_eq!(recorded([trace], 10 * WRAP).signs(), ".XX..");
}

#[test]
fn with_no_pip_a_stamp_before_any_vmcs_is_the_hosts() {
    let trace = cpu().without_pip().adjusted(777).host(1000).guest(20_000, A).host(30_000).guest(40_000, A);
    assert_eq!(recorded([trace], 50_000).signs(), ".X.X");
}

#[test]
fn with_no_pip_the_clock_that_takes_turns_within_the_range_is_the_hosts() {
    let trace = cpu().without_pip().adjusted(777).guest(1000, A).host(20_000).guest(30_000, A).host(40_000);
    assert_eq!(recorded([trace], 50_000).signs(), "X.X.");
}

#[test]
fn a_clock_that_never_takes_turns_gives_only_estimates() {
    let trace = cpu().without_pip().adjusted(777).guest(1000, A).guest(5000, A).host(20_000).host(30_000);
    assert!(!recorded([trace], 50_000).signs().contains(['X', '!', '#']));
}

#[test]
fn a_host_stamp_that_alone_breaks_the_order_is_no_guide() {
    let trace = cpu()
        .host(500)
        .host(1000)
        .host(10_000)
        .damaged(1 << 36)
        .guest(20_000, A)
        .guest(25_000, A)
        .host(30_000);
    let outcome = raw([trace.host(40_000)]).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.steps_back), ("..#XX..", 0));
}

#[test]
fn a_damaged_first_stamp_moves_no_sound_one() {
    let start = cpu().without_pip().host(1000).damaged(32);
    let trace = start.guest(10_000, A).host(20_000).guest(30_000, A).host(40_000).guest(45_000, A);
    let outcome = recorded([trace], 50_000).solve();
    assert_eq!((outcome.times[2], outcome.times[4]), (20_000, 40_000));
    assert!(!outcome.signs.contains('!'), "{}", outcome.signs);
}

#[test]
fn time_that_steps_back_for_good_is_counted() {
    let trace = cpu().host(80_000).guest(85_000, A).host(90_000).host(1000).guest(5000, A).host(10_000);
    let outcome = raw([trace]).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.steps_back), (".X..X.", 1));
}

#[test]
fn so_is_a_step_back_that_only_a_guests_stamps_show() {
    let newest = cpu().guest(880_000, A).guest(890_000, A);
    let outcome = raw([newest.host(1000).guest(5000, A).guest(7000, A).host(10_000)]).solve();
    assert_eq!((outcome.signs.as_str(), outcome.summary.steps_back), ("??.XX.", 1));
}

#[test]
fn a_strange_stamp_is_counted_even_where_no_vmcs_shows() {
    let mut trace = cpu().without_pip().host(1000).host(10_000);
    trace = trace.host(20_000).damaged(1 << 40).host(30_000);
    assert_eq!(recorded([trace], 50_000).solve().summary.host, 3);
}

fn beside_a_cpu_that_never_shows_the_host(vcpu: (u64, u64)) -> super::script::Script {
    let other = cpu().adjusted(5000).guest(10_000, vcpu).guest(30_000, vcpu);
    recorded([three_hosts_and_two_guests(), other], 4_000_000)
}

#[test]
fn a_borrowed_phase_gives_only_estimates() {
    let outcome = beside_a_cpu_that_never_shows_the_host((2, BOOT << 1)).solve();
    assert_eq!(outcome.signs, ".X.X. ee");
    assert!(
        outcome
            .stretches
            .iter()
            .map(|stretch| stretch.certainty)
            .eq([Certainty::Exact, Certainty::Estimated])
    );
}

#[test]
fn a_borrowed_phase_refutes_no_offset() {
    let given = [GivenOffset::new(Some(2), GuestClock::new(BOOT << 1))];
    let outcome = beside_a_cpu_that_never_shows_the_host((2, BOOT << 1)).given(&given).solve();
    assert_eq!((outcome.signs.as_str(), outcome.contradiction), (".X.X. XX", None));
}

#[test]
fn a_siblings_clock_confirms_a_borrowed_phase() {
    let other = cpu().guest(10_000, (2, BOOT)).guest(30_000, (2, BOOT));
    assert_eq!(recorded([three_hosts_and_two_guests(), other], 4_000_000).signs(), ".X.X. XX");
}

#[test]
fn a_new_phase_holds_from_the_host_stamps_that_show_it() {
    let later = three_hosts_and_two_guests().adjusted(4321).host(9_000_000).guest(9_010_000, (2, BOOT << 1));
    assert_eq!(raw([later.guest(9_020_000, (2, BOOT << 1)).host(9_030_000)]).signs(), ".X.X..XX.");
}
