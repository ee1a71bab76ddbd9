//! Each kind of trace by itself.

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{Buffer, Certainty, ClockSlot, Config, Stamp, correlate};
use ptcorr_core::packet::Packet;
use ptcorr_tests::ip;
use ptcorr_tests::sim::{Offsets, Owner, Rings, Scenario, Simulation};

use super::{seeds, solve, solve_file};

macro_rules! exact {
    ($($name:ident: { $($field:ident: $value:expr),* })*) => {$(
        #[test]
        fn $name() {
            for simulation in seeds(Scenario { $($field: $value,)* ..Scenario::default() }) {
                let solved = solve(&simulation, &[]);
                assert!(solved.score.guest > 10 && solved.score.is_exact(), "{:?}", solved.score);
                assert_eq!((solved.summary.unsolved, solved.summary.estimated), (0, 0));
            }
        }
    )*};
}

exact! {
    everything_traced: {}
    kernel_only: { rings: Rings::Kernel, cyc: true, pauses: 0.03 }
    user_only: { rings: Rings::User, pauses: 0.03 }
    user_only_from_a_guest_on: { rings: Rings::User, start_in_guest: true }
    small_offsets: { offsets: Offsets::Small, rings: Rings::Kernel, sleeps: 0.03 }
    small_offsets_and_no_pip: { offsets: Offsets::Small, rings: Rings::User, start_in_guest: true }
    zero_offsets: { offsets: Offsets::Zero, rings: Rings::Kernel, sleeps: 0.03 }
    offsets_of_whole_wraps: { offsets: Offsets::InPhase, rings: Rings::User, sleeps: 0.03 }
    offsets_of_a_few_wraps: { offsets: Offsets::FewWraps, sleeps: 0.02 }
    sleeps_and_overflows: { sleeps: 0.06, overflows: 0.05 }
    snapshots: { snapshot_bytes: 16 << 10, pebs: 0.3 }
    pebs: { pebs: 0.4, rings: Rings::Kernel }
    tsc_crosses_56_bits: { start_tsc: (5 << 56) - 400_000, pebs: 0.2 }
    ratio_is_not_whole: { tsc_ctc: (250, 3), tsc_adjust: (987_654_321, 0), mtc_period: 9 }
    each_cpu_has_its_own_phase: { cpus: 4, tsc_adjust: (5, 123_457), rings: Rings::User, start_in_guest: true }
    offsets_change: { offset_changes: 2, pebs: 0.2 }
    scaled: { scaled: true, sleeps: 0.02 }
    scaled_and_changing: { scaled: true, offset_changes: 1 }
    decoys: { decoys: 0.9 }
    damage: { damage: 0.03 }
    errata_other_than_skz84: { other_errata: true, cyc: true, overflows: 0.1, rings: Rings::Kernel }
    guests_run_for_milliseconds: { guest_ticks: 5_000_000, psb_bytes: 16 << 10, sleeps: 0.3 }
    many_cpus_and_vms: { cpus: 96, vms: 40, vcpus: 4, bytes_per_cpu: 16 << 10, sleeps: 0.01 }
}

#[test]
fn pebs_stamps_are_right_even_where_only_a_tsc_could_be_proven() {
    let base = Scenario { pebs: 0.2, ..Scenario::default() };
    let unseen =
        Scenario { offsets: Offsets::Small, rings: Rings::User, start_in_guest: true, ..base.clone() };
    for simulation in seeds(unseen).chain(seeds(Scenario { scaled: true, sleeps: 0.02, ..base })) {
        let solved = solve(&simulation, &[]);
        let pebs = simulation.perf_data().stamps.iter().filter(|stamp| stamp.len == 8).count();
        assert!(solved.score.is_exact() && solved.summary.unsolved == 0, "{:?}", solved.score);
        assert!(solved.summary.estimated <= pebs as u64);
    }
}

#[test]
fn a_host_without_guests_is_not_touched() {
    for simulation in seeds(Scenario { vms: 0, pauses: 0.05, sleeps: 0.05, pebs: 0.2, ..Scenario::default() })
    {
        let solved = solve(&simulation, &[]);
        assert!(solved.file == simulation.perf_data().bytes && !solved.summary.saw_guest);
        assert_eq!(solved.summary.host as usize, simulation.perf_data().stamps.len());
    }
}

#[test]
fn each_stretch_of_a_changing_offset_is_reported() {
    let simulation = Simulation::run(&Scenario { vms: 1, offset_changes: 2, ..Scenario::default() });
    let (vm, solved) = (&simulation.vms[0], solve(&simulation, &[]));
    for vmcs in &vm.vcpus {
        let stretches = solved.stretches.iter().filter(|stretch| stretch.vmcs == Some(*vmcs));
        assert!(
            stretches.map(|stretch| stretch.clock.unwrap()).eq(vm.clocks.iter().map(|(_, clock)| *clock))
        );
    }
}

#[test]
fn a_multiplier_is_learned() {
    let simulation = Simulation::run(&Scenario { scaled: true, ..Scenario::default() });
    for stretch in solve(&simulation, &[]).stretches {
        let vm = simulation.vms.iter().find(|vm| vm.vcpus.contains(&stretch.vmcs.unwrap())).unwrap();
        let error = stretch.clock.unwrap().multiplier().abs_diff(vm.clocks[0].1.multiplier());
        assert!(error < (1 << 48) / 100_000, "{stretch:?}");
    }
}

#[test]
fn without_tmas_given_offsets_are_exact() {
    let base = Scenario { pebs: 0.1, sleeps: 0.02, ..Scenario::default() };
    for (mtc, scaled, offset_changes) in
        [(false, false, 0), (true, false, 0), (false, true, 0), (true, false, 1)]
    {
        for simulation in seeds(Scenario { mtc, skz84: mtc, scaled, offset_changes, ..base.clone() }) {
            let solved = solve(&simulation, &simulation.offsets());
            assert!(solved.score.is_exact(), "{:?} {:?}", simulation.scenario, solved.score);
            assert!(solved.stretches.iter().all(|stretch| stretch.certainty == Certainty::Given));
        }
    }
}

#[test]
fn spoiled_tmas_become_the_true_ones() {
    let simulation = Simulation::run(&Scenario { skz84: true, ..Scenario::default() });
    assert!(solve(&simulation, &simulation.offsets()).file == simulation.perf_data().corrected);
}

#[test]
fn a_spoiled_tma_that_looks_sound_is_mended_too() {
    let mut simulation = Simulation::run(&Scenario { skz84: true, ..Scenario::default() });
    let cpu = &mut simulation.cpus[0];
    for at in cpu.stamps.iter().filter_map(|stamp| stamp.spoiled_tma).skip(5).step_by(20) {
        cpu.recorded[at + 4..at + 8].copy_from_slice(&[0, 7, 0, 0]);
    }
    assert!(solve(&simulation, &simulation.offsets()).file == simulation.perf_data().corrected);
}

#[test]
fn without_tmas_or_offsets_the_interval_holds_the_truth_and_time_stays_in_order() {
    for (mtc, widest) in [(false, 100_000), (true, 3000)] {
        for simulation in seeds(Scenario { mtc, skz84: mtc, vms: 3, ..Scenario::default() }) {
            let solved = solve(&simulation, &[]);
            assert_eq!((solved.summary.unsolved, solved.score.stray_bytes), (0, 0));
            for stretch in &solved.stretches {
                let vm = simulation.vms.iter().find(|vm| vm.vcpus.contains(&stretch.vmcs.unwrap())).unwrap();
                let (least, greatest) = stretch.interval.unwrap();
                assert!((least..=greatest).contains(&vm.clocks[0].1.offset()), "{stretch:?}");
                assert!(
                    (least..=greatest).contains(&stretch.clock.unwrap().offset())
                        && greatest - least < widest
                );
            }
            for pair in
                simulation.perf_data().stamps.windows(2).filter(|pair| pair[0].host_tsc < pair[1].host_tsc)
            {
                assert!(pair[0].value_in(&solved.file) <= pair[1].value_in(&solved.file));
            }
        }
    }
}

#[test]
fn with_no_host_stamp_to_go_by_nothing_is_guessed() {
    let scenario =
        Scenario { start_in_guest: true, guest_ticks: 1_000_000, bytes_per_cpu: 1, ..Scenario::default() };
    let simulation = Simulation::run(&scenario);
    let (recording, solved) = (simulation.perf_data(), solve(&simulation, &[]));
    assert!(recording.stamps.len() > 50 && recording.stamps.iter().all(|stamp| stamp.owner == Owner::Guest));
    assert!(solved.file == recording.bytes && solved.summary.unsolved as usize == recording.stamps.len());
    assert!(solve(&simulation, &simulation.offsets()).score.is_exact());
}

#[test]
fn a_stamp_with_no_context_and_no_bounds_is_not_called_the_hosts() {
    let context = [
        Packet::Psb,
        Packet::Tsc(9000),
        Packet::Vmcs(7),
        Packet::Pip { cr3: 0, non_root: true },
        Packet::PsbEnd,
    ];
    let packets = context.into_iter().chain([Packet::Tip(ip::low16(1)), Packet::Tsc(9500), Packet::Pad]);
    let trace: Vec<u8> = packets.flat_map(|packet| packet.encode().to_vec()).collect();
    let (mut stamps, mut clocks) = ([Stamp::EMPTY; 8], [ClockSlot::EMPTY; 2]);
    let solution = correlate(
        &Config::default(),
        &[],
        &mut [Buffer::new(&trace, 0)],
        &mut stamps,
        &mut clocks,
        |_, _, _| {},
    );
    assert_eq!(solution.unwrap().summary().unsolved, 2);
}

#[test]
fn the_hosts_phase_may_change_part_way() {
    for rings in [Rings::Both, Rings::User] {
        let first = Scenario { cpus: 1, rings, ..Scenario::default() };
        let mut simulation = Simulation::run(&first);
        let stamps = &simulation.cpus[0].stamps;
        let last_host = stamps.iter().rfind(|stamp| stamp.owner == Owner::Host).unwrap().host_tsc;
        let start_tsc = stamps.last().unwrap().host_tsc + 50_000_000;
        simulation.append(&Simulation::run(&Scenario { start_tsc, tsc_adjust: (1_234_567, 0), ..first }));
        let solved = solve(&simulation, &[]);
        assert!(
            solved.score.is_harmless() && solved.score.left <= solved.summary.unsolved as usize,
            "{:?}",
            solved.score
        );
        // Between the last host stamp with one phase and the first with the other, either may hold.
        let stamps = simulation.perf_data().stamps;
        let later = stamps.iter().skip_while(|stamp| stamp.host_tsc <= last_host);
        let between = later.take_while(|stamp| stamp.owner == Owner::Guest).count();
        assert!(rings == Rings::User || solved.score.left <= between, "{:?}", solved.score);
    }
}

#[test]
fn a_full_table_is_reported_and_gives_no_wrong_time() {
    let simulation = Simulation::run(&Scenario { vms: 6, sleeps: 0.2, pebs: 0.2, ..Scenario::default() });
    let recording = simulation.perf_data();
    for clocks in [0, 2] {
        let solved = solve_file(&recording, &recording.bytes, &simulation.scenario.config(), &[], clocks);
        assert!(solved.summary.table_full && solved.score.is_harmless());
        assert!(solved.score.left > 0 && solved.score.left <= solved.summary.unsolved as usize);
    }
}

#[test]
fn too_few_stamps_is_an_error_that_says_how_many_are_needed() {
    let simulation = Simulation::run(&Scenario::default());
    let mut buffers = [Buffer::new(&simulation.cpus[0].recorded, 0)];
    let mut run = |room| {
        correlate(&Config::default(), &[], &mut buffers, &mut vec![Stamp::EMPTY; room], &mut [], |_, _, _| {})
            .err()
    };
    let needed = run(3).unwrap().needed;
    assert!(run(needed - 1).is_some() && run(needed).is_none());
}

#[test]
fn two_spoiled_tmas_do_not_condemn_the_sound_ones_of_a_trace_with_no_pip() {
    let stamp = |step: u64| {
        let (time, offset) =
            ((1 << 44) + 1000 * step, if matches!(step, 0 | 1 | 10 | 11) { 0 } else { 1 << 40 });
        let tma = match step {
            8 | 9 => Packet::SpoiledTma([0, 0, 1, 0, 0, 0]),
            _ => Packet::Tma { ctc: (time / 100) as u16, fast_counter: (time % 100) as u16 },
        };
        let vmcs = if offset == 0 { Packet::Pad } else { Packet::Vmcs(7) };
        [Packet::Psb, vmcs, Packet::Tsc(time + offset), tma, Packet::PsbEnd]
    };
    let trace: Vec<u8> = (0..12).flat_map(stamp).flat_map(|packet| packet.encode().to_vec()).collect();
    let mut config = Config::default();
    config.timing.tsc_ctc = Ratio::new(100, 1);
    let (mut buffers, mut stamps, mut clocks) =
        ([Buffer::new(&trace, 0)], [Stamp::EMPTY; 32], [ClockSlot::EMPTY; 32]);
    let solution = correlate(&config, &[], &mut buffers, &mut stamps, &mut clocks, |_, _, _| {}).unwrap();
    assert_eq!(solution.summary().mended_tmas, 2);
}
