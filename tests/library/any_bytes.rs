//! The fuzzers' properties, on seeded inputs.

use fastrand::Rng;
use ptcorr_tests::checks;

fn on_random_bytes(cases: u64, check: fn(&[u8])) {
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = vec![0; rng.usize(..700)];
        rng.fill(&mut bytes);
        assert!(std::panic::catch_unwind(|| check(&bytes)).is_ok(), "seed {seed}");
    }
}

#[test]
fn packets_decode_alike_in_any_chunks() {
    on_random_bytes(2000, checks::packets);
}

#[test]
fn correlation_agrees_with_itself_and_touches_only_stamps() {
    on_random_bytes(1000, checks::correlation);
}

#[test]
fn frames_split_alike_in_any_chunks() {
    on_random_bytes(500, checks::deformatter);
}

#[test]
fn the_c_interface_takes_calls_in_any_order() {
    on_random_bytes(2000, checks::c_api);
}
