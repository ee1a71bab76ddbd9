//! Assign: which known clock a stamp is on, and whether that is proof.

use super::script::{BOOT, Cpu, WRAP, cpu, raw, recorded};

const A: (u64, u64) = (1, BOOT);

fn pinned(vcpu: (u64, u64)) -> Cpu {
    cpu().host(1000).guest(10_000, vcpu).guest(20_000, vcpu).host(30_000)
}

#[test]
fn a_tma_singles_out_a_siblings_clock() {
    assert_eq!(raw([pinned(A).guest(5 * WRAP, (2, BOOT)).host(20 * WRAP)]).signs(), ".XX.X.");
}

#[test]
fn a_pebs_stamp_takes_the_clock_that_its_vcpu_shows_around_it() {
    let trace = pinned(A).pebs(40_000, A).host(20 * WRAP).guest(20 * WRAP + 1000, A).host(20 * WRAP + 2000);
    assert_eq!(raw([trace]).signs(), ".XX.X.X.");
}

#[test]
fn long_after_its_vcpus_last_tsc_that_is_an_estimate() {
    assert_eq!(raw([pinned(A).pebs(10 * WRAP, A).host(20 * WRAP)]).signs(), ".XX.E.");
}

#[test]
fn a_siblings_clock_alone_is_an_estimate() {
    assert_eq!(raw([pinned(A).pebs(40_000, (2, BOOT)).host(50_000)]).signs(), ".XX.E.");
}

#[test]
fn another_vms_small_offset_is_not_taken_because_it_fits() {
    assert_eq!(raw([pinned((1, 7000)).pebs(60_000, (2, 19_000)).host(90_000)]).signs(), ".XX.?.");
}

#[test]
fn a_pebs_stamp_waits_for_the_clock_that_a_guessed_phase_shows() {
    const SMALL: (u64, u64) = (1, 19_000);
    let trace = cpu().adjusted(4321).host(1000).pebs(40_000, SMALL).guest(70_000, SMALL);
    assert_eq!(recorded([trace], 200_000).solve().times[1..], [40_000, 70_000]);
}

#[test]
fn nor_is_it_on_a_cpu_whose_phase_is_a_guess() {
    let other = cpu().guest(60_000, (2, 19_000)).guest(70_000, (2, 19_000));
    assert_eq!(recorded([pinned((1, 7000)), other], 90_000).signs(), ".XX. EE");
}

#[test]
fn one_tsc_of_a_scaled_guest_gives_no_pebs_stamp_an_exact_time() {
    let slow = |time: u64| (1, ((super::script::START + time) / 4).wrapping_neg());
    let trace = cpu().host(1000).guest(10_000, slow(10_000)).pebs(14_000, slow(14_000)).host(30_000);
    assert_eq!(raw([trace]).signs(), ".Xe.");
}

#[test]
fn a_stamp_that_two_of_its_vcpus_clocks_fit_is_left() {
    let later = (1, BOOT + 3000);
    let trace = pinned(A).pebs(50_000, A).host(70_000).guest(75_000, later).guest(80_000, later).host(90_000);
    assert_eq!(raw([trace]).signs(), ".XX.?.XX.");
}

#[test]
fn a_tma_that_disagrees_long_after_a_clock_was_last_seen_rules_it_out() {
    let start = cpu().without_pip().host(1000).guest(10_000, A).host(15_000).guest(20_000, A).host(30_000);
    let trace = start.adjusted(4321).host(20 * WRAP).guest(21 * WRAP, (1, BOOT - 10 * WRAP));
    assert_eq!(recorded([trace], 22 * WRAP).signs(), ".X.X.??");
}
