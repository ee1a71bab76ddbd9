//! Clocks from `kvm_write_tsc_offset`, and those that were saved with a recording.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use ptcorr_core::correlate::{Certainty, GuestClock};
use ptcorr_core::guests::ThreadClock;
use ptcorr_core::recording::{Correlated, Owner, Place, UnusedClocks};
use ptcorr_hosted::room::{Arena, HeapRoom};
use ptcorr_tests::outside::kvm_emulated;
use ptcorr_tests::sim::kvm::{KvmRun, KvmScenario};
use ptcorr_tests::sim::{Offsets, Rings, Scenario, Simulation};

use super::open;

fn correlate<'a>(file: &'a [u8], saved: &[ThreadClock], arena: &'a Arena) -> Correlated<'a> {
    let room = HeapRoom::new(arena, None);
    Correlated::with_recorded_clocks(open(file, arena), &[], saved, &room, |_| {}).unwrap()
}

fn file_offset(place: Place) -> usize {
    let Place::File { offset, .. } = place else { panic!("nothing is compressed") };
    offset as usize
}

fn rewritten(file: &[u8], correlated: &Correlated<'_>) -> Vec<u8> {
    let mut copy = file.to_vec();
    for (place, patch) in correlated.patches() {
        copy[file_offset(place)..][..patch.bytes().len()].copy_from_slice(patch.bytes());
    }
    copy
}

/// What `ptcorr record` would save of the first VMs at its start.
pub(super) fn saved(simulation: &Simulation, vms: usize) -> Vec<ThreadClock> {
    let vms = simulation.vms.iter().take(vms);
    vms.flat_map(|vm| {
        (1..=vm.vcpus.len() as u32).map(|vcpu| ThreadClock { tid: vm.pid + vcpu, clock: vm.clocks[0].1 })
    })
    .collect()
}

pub(super) fn kvm_run(change: impl FnOnce(Scenario) -> Scenario) -> KvmRun {
    let default = KvmScenario::default();
    let base = change(Scenario { psb_bytes: 256, ..default.base.clone() });
    KvmRun::of(&KvmScenario { base, exits: 1000, ..default })
}

#[test]
fn tracepoints_make_times_exact_across_a_change_of_offset() {
    for (mtc, skz84) in [(false, false), (true, true)] {
        let truth = kvm_run(|base| Scenario { mtc, skz84, offset_changes: 2, ..base }).perf_data();
        let arena = Arena::default();
        assert!(super::correlate(&truth.bytes, &arena, 1).summary().estimated > 50);

        let correlated = correlate(&truth.bytes, &[], &arena);
        let (summary, corrected) = (correlated.summary(), rewritten(&truth.bytes, &correlated));
        assert_eq!((summary.estimated, summary.unsolved), (0, 0), "mtc {mtc}");
        assert!(corrected == truth.corrected, "mtc {mtc}: {:?}", truth.score(&corrected));
        assert!(correlated.solution.stretches().all(|stretch| correlated.is_recorded(&stretch)));
        assert_eq!(correlate(&corrected, &[], &arena).patches().count(), 0, "a second run, mtc {mtc}");
    }
}

#[test]
fn a_saved_multiplier_holds_for_the_offsets_of_later_tracepoints() {
    let run = kvm_run(|base| Scenario { mtc: false, scaled: true, offset_changes: 1, ..base });
    let (truth, arena) = (run.perf_data(), Arena::default());
    let correlated = correlate(&truth.bytes, &saved(&run.simulation, 2), &arena);
    let score = truth.score(&rewritten(&truth.bytes, &correlated));
    assert!(score.is_exact() && correlated.summary().estimated == 0, "{score:?}");
}

#[test]
fn a_fitted_scaled_clock_gives_way_to_the_saved_one() {
    let simulation = Simulation::run(&Scenario { vms: 1, scaled: true, ..Scenario::default() });
    let (file, arena) = (simulation.perf_data().bytes, Arena::default());
    let stretches: Vec<_> = correlate(&file, &saved(&simulation, 1), &arena).solution.stretches().collect();
    let expected = (Certainty::Confirmed, Some(simulation.vms[0].clocks[0].1));
    assert!(stretches.iter().map(|stretch| (stretch.certainty, stretch.clock)).eq([expected; 2]));
}

#[test]
fn a_saved_clock_that_is_stale_or_of_another_thread_changes_nothing() {
    let simulation = Simulation::run(&Scenario { mtc: false, rings: Rings::Kernel, ..Scenario::default() });
    let (file, arena) = (simulation.perf_data().bytes, Arena::default());
    let plain = super::correlate(&file, &arena, 1);
    let moved = |ticks: u64, threads: u32| -> Vec<ThreadClock> {
        let moved = |ThreadClock { tid, clock }| ThreadClock {
            tid: tid + threads,
            clock: GuestClock::new(clock.offset().wrapping_add(ticks)),
        };
        saved(&simulation, 2).into_iter().map(moved).collect()
    };
    for wrong in [moved(1 << 40, 0), moved(60_000, 0), moved(3, 100)] {
        let correlated = correlate(&file, &wrong, &arena);
        assert!(correlated.solution.contradiction().is_none());
        assert!(
            !correlated.solution.stretches().any(|stretch| correlated.is_recorded(&stretch)),
            "{wrong:?}"
        );
        assert_eq!(correlated.summary().rewritten, plain.summary().rewritten);
    }
}

#[test]
fn an_offset_that_may_have_been_applied_is_named_and_not_applied() {
    let scenario = Scenario { vms: 1, mtc: false, offsets: Offsets::Zero, ..Scenario::default() };
    let (simulation, arena, tiny) = (Simulation::run(&scenario), Arena::default(), GuestClock::new(5));
    let saved: Vec<_> =
        saved(&simulation, 1).into_iter().map(|own| ThreadClock { clock: tiny, ..own }).collect();
    let file = simulation.perf_data().bytes;
    let correlated = correlate(&file, &saved, &arena);
    assert_eq!(correlated.patches().count(), 0);
    assert_eq!(correlated.unused_clocks, Some(UnusedClocks::MayBeApplied(tiny)));
}

#[test]
fn clocks_past_the_limit_are_left_out_and_said_to_be() {
    let simulation = Simulation::run(&Scenario { mtc: false, ..Scenario::default() });
    let (file, arena) = (simulation.perf_data().bytes, Arena::default());
    let correlated = correlate(&file, &vec![saved(&simulation, 1)[0]; 16_385], &arena);
    assert_eq!(correlated.unused_clocks, Some(UnusedClocks::TooMany(16_384)));
    assert_eq!(correlated.summary(), super::correlate(&file, &arena, 1).summary());
}

#[test]
fn no_mix_gets_a_wrong_time_that_is_not_an_estimate() {
    let seeds = std::env::var("PTCORR_MIXES").map_or(150, |count| count.parse().unwrap());
    let (mut before, mut after, mut faults) = (0, 0, Vec::new());
    // In each of these, a vCPU has one clock that is recorded and another that is not.
    let incomplete = [961, 1964, 2548, 2719, 3613, 4297, 7919];
    for seed in (0..seeds).chain(incomplete) {
        let mix = KvmScenario::mix(seed);
        let base = Scenario { mtc: seed % 3 == 0, skz84: seed % 3 == 0, ..mix.base.clone() };
        let run =
            KvmRun::of(&KvmScenario { base, pt: true, hardware: KvmScenario::default().hardware, ..mix });
        let (truth, arena) = (run.perf_data(), Arena::default());
        let wrong = |correlated: &Correlated<'_>| {
            let doubted = correlated.solution.estimated().chain(correlated.solution.unsolved());
            let doubted: HashSet<_> =
                doubted.map(|at| file_offset(correlated.recording.locate(at).unwrap().1)).collect();
            let result = rewritten(&truth.bytes, correlated);
            // Snapshots repeat a stamp, and it is listed once.
            let listed = truth.stamps.iter().filter(|it| doubted.contains(&it.offset));
            let listed: HashSet<_> = listed.map(|it| it.host_tsc).collect();
            let claimed =
                truth.stamps.iter().filter(|it| it.sync.is_some() && !listed.contains(&it.host_tsc));
            let wrong = claimed.filter(|stamp| stamp.error_in(&result) > run.scenario.base.tolerance());
            (wrong.count(), doubted.len())
        };
        let plain = wrong(&super::correlate(&truth.bytes, &arena, 1));
        // In every other run, the second VM's clock was not saved.
        let helped =
            wrong(&correlate(&truth.bytes, &saved(&run.simulation, 1 + 9 * (seed % 2) as usize), &arena));
        faults.extend((helped.0 > plain.0).then_some((seed, helped.0)));
        (before, after) = (before + plain.1, after + helped.1);
    }
    assert_eq!(faults, []);
    assert!(after < before * 3 / 4, "{after} of {before} stamps stay in doubt");
}

#[test]
fn debugfs_makes_real_kvm_without_mtc_exact() {
    let Some(path) = kvm_emulated("no-mtc") else { return };
    let text = |extension| fs::read_to_string(path.with_extension(extension)).unwrap();
    let (debugfs, truth) = (text("debugfs"), text("truth"));
    let files: BTreeMap<_, _> = debugfs.lines().filter_map(|line| line.rsplit_once(':')).collect();
    let saved = files.iter().filter_map(|(name, tid)| {
        let offset: i64 = files[&*format!("{}tsc-offset", name.strip_suffix("pid")?)].parse().unwrap();
        Some(ThreadClock { tid: tid.parse().unwrap(), clock: GuestClock::new(offset.cast_unsigned()) })
    });
    let (file, arena) = (fs::read(&path).unwrap(), Arena::default());
    let correlated = correlate(&file, &saved.collect::<Vec<_>>(), &arena);
    assert_eq!((correlated.summary().rewritten, correlated.summary().estimated), (4, 0));
    for stretch in correlated.solution.stretches() {
        let Some((Some(Owner::Cpu(cpu)), _)) = correlated.recording.locate(stretch.position) else {
            panic!()
        };
        let (start, end) = (format!("tsc {cpu} "), format!(" {:x} 1", stretch.span.unwrap().0));
        assert!(truth.lines().any(|line| line.starts_with(&start) && line.ends_with(&end)), "{stretch:x?}");
    }
}
