//! Random mixes of all that the simulator can do.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ptcorr_core::correlate::{self, Engine, Found};
use ptcorr_tests::checks::mixes::audit;
use ptcorr_tests::sim::{Offsets, Rings, Scenario, Simulation};

use super::{solve, solve_file};

pub(super) fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..ProptestConfig::default()
    }
}

fn sometimes(chance: f64) -> impl Strategy<Value = f64> {
    select(vec![0.0, 0.0, chance])
}

prop_compose! {
    /// A host whose TMAs work.
    pub(super) fn mix()(
        seed in any::<u64>(),
        (cpus, vms, vcpus) in (1..5_u32, 0..5_u32, 1..4_u32),
        rings in select(vec![Rings::Both, Rings::Kernel, Rings::User]),
        offsets in select(vec![Offsets::Boot, Offsets::Boot, Offsets::Small, Offsets::Zero, Offsets::InPhase]),
        (tsc_ctc, mtc_period, tsc_adjust) in (select(vec![(200, 2), (308, 2), (250, 3)]), select(vec![0, 3, 3, 9]), 0..1_u64 << 40),
        start_tsc in select(vec![0x2a5f_01c3_77e9, (1 << 56) - 200_000, 1 << 33]),
        (offset_changes, guest_ticks) in (select(vec![0, 0, 1, 2]), select(vec![8000, 8000, 8000, 150_000])),
        snapshot_bytes in select(vec![0, 0, 12 << 10]),
        [scaled, cyc, start_in_guest, other_errata] in prop::array::uniform4(prop::bool::weighted(0.3)),
        (sleeps, pauses, overflows, pebs, decoys, damage) in
            (sometimes(0.05), sometimes(0.04), sometimes(0.04), sometimes(0.3), sometimes(0.5), sometimes(0.01)),
    ) -> Scenario {
        Scenario {
            seed, cpus, vms, vcpus, rings, offsets, tsc_ctc, mtc_period, tsc_adjust: (tsc_adjust, 0), start_tsc,
            offset_changes, guest_ticks, snapshot_bytes, scaled, cyc, start_in_guest, other_errata,
            sleeps, pauses, overflows, pebs, decoys, damage, bytes_per_cpu: 48 << 10, psb_bytes: 1024,
            ..Scenario::default()
        }
    }
}

#[test]
fn a_stamp_after_a_hidden_entry_to_a_guest_with_a_small_offset_is_counted() {
    for seed in [6061, 6417, 7738, 8515, 8899] {
        let simulation = Simulation::run(&Scenario::mix(seed));
        assert_eq!(audit(&simulation, &simulation.perf_data()).faults, [""; 0], "seed {seed}");
    }
}

#[test]
fn no_promise_is_broken_on_a_sample_of_the_seeded_mixes() {
    let (mut guest, mut right) = (0, 0);
    for seed in 1..=400 {
        let simulation = Simulation::run(&Scenario::mix(seed));
        let audit = audit(&simulation, &simulation.perf_data());
        assert!(audit.faults.is_empty(), "seed {seed}: {:?}", audit.faults);
        (guest, right) = (guest + audit.guest, right + audit.right);
    }
    // A third of the mixes has no TMA to go by, and leaving every stamp would break no promise.
    assert!(right * 5 > guest * 3, "{right} of {guest}");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn where_tmas_work_not_even_an_estimate_is_wrong(scenario in mix()) {
        let solved = solve(&Simulation::run(&scenario), &[]);
        prop_assert!(solved.score.is_harmless(), "{:?}", solved.score);
    }

    #[test]
    fn every_tsc_is_exact_when_the_host_shows_itself_and_the_clocks_keep_running(scenario in mix()) {
        let scenario = Scenario { start_in_guest: false, snapshot_bytes: 0, sleeps: 0.0, pauses: 0.0, pebs: 0.0, guest_ticks: 8000, ..scenario };
        let solved = solve(&Simulation::run(&scenario), &[]);
        prop_assert!(solved.score.is_exact(), "{:?}", solved.score);
    }

    #[test]
    fn given_offsets_stand_in_for_tmas(scenario in mix(), skz84 in any::<bool>()) {
        let simulation = Simulation::run(&Scenario { mtc: skz84, skz84, offsets: Offsets::Boot, offset_changes: 0, ..scenario });
        let solved = solve(&simulation, &simulation.offsets());
        prop_assert!(solved.score.is_exact() && solved.contradiction.is_none(), "{:?}", solved.score);
    }

    #[test]
    fn a_second_run_changes_nothing(scenario in mix(), tmas in 0..3) {
        let simulation = Simulation::run(&Scenario { mtc: tmas > 0, skz84: tmas == 1, ..scenario });
        let first = solve(&simulation, &[]);
        prop_assume!(first.summary.unsolved == 0);
        let second = solve_file(&simulation.perf_data(), &first.file, &simulation.scenario.config(), &[], 1024);
        prop_assert!(second.file == first.file, "{:?}", second.summary);
    }

    #[test]
    fn every_engine_and_any_pieces_find_what_the_plain_walk_finds(scenario in mix(), mtc in any::<bool>(), piece in 100..30_000_u64) {
        let simulation = Simulation::run(&Scenario { damage: 0.0, mtc, ..scenario });
        let recording = simulation.perf_data();
        let mut buffers = recording.buffers(&recording.bytes);
        let (end, mut config) = (correlate::arrange(&mut buffers), simulation.scenario.config());
        let mut scan = |engine, verify, piece: u64| {
            let mut stamps = Vec::new();
            (config.engine, config.verify) = (Some(engine), verify);
            for start in (0..end).step_by(piece as usize) {
                correlate::scan(&config, &buffers, start..start + piece, |found| match found {
                    Found::Stamp(stamp) => stamps.push(stamp),
                    other => panic!("{other:?}"),
                });
            }
            (stamps, config)
        };
        for verify in [false, true] {
            let plain = scan(Engine::PLAIN, verify, end).0;
            for engine in Engine::available() {
                prop_assert!(scan(engine, verify, end).0 == plain, "{engine:?}");
            }
        }
        let patches = |(mut stamps, config): (Vec<_>, _)| {
            let mut clocks = [correlate::ClockSlot::EMPTY; 256];
            let solution = correlate::solve(&config, &[], &mut stamps, &mut clocks);
            buffers.iter().flat_map(|buffer| solution.patches(buffer)).collect::<Vec<_>>()
        };
        prop_assert!(patches(scan(Engine::best(), true, piece)) == patches(scan(Engine::PLAIN, true, end)));
    }
}
