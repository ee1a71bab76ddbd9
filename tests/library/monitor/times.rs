//! No event gets a wrong time.

use ptcorr_core::correlate::{GivenOffset, GuestClock};
use ptcorr_core::packet::{Ip, Packet};
use ptcorr_core::vmx::Kind;
use ptcorr_tests::checks::monitor::{assert_no_wrong_time, monitor_events, tracker_events};
use ptcorr_tests::sim::{Named, Scenario, Simulation};

use super::{encode, seeds, steady_offsets, stretches, table_of};

/// Feeds each CPU from a random offset, with a random loss. Gives the transitions with a time, and all.
fn feed_at_random(simulation: &Simulation, given: &[GivenOffset], rng: &mut fastrand::Rng) -> (usize, usize) {
    let (config, mut sum) = (simulation.scenario.config(), (0, 0));
    for cpu in &simulation.cpus {
        let mut cuts = [0; 3].map(|_| rng.usize(..=cpu.recorded.len()));
        cuts.sort_unstable();
        let ranges = [stretches(cpu, cuts[0]..cuts[1]), stretches(cpu, cuts[2]..cpu.recorded.len())].concat();
        let [raw, corrected] = [&cpu.recorded, &cpu.corrected]
            .map(|bytes| ranges.iter().map(|range| &bytes[range.clone()]).collect::<Vec<_>>());
        let found = monitor_events(&config, &mut table_of(given), &raw, usize::MAX);
        let chunk_len = 1 << rng.u32(..12);
        assert_eq!(monitor_events(&config, &mut table_of(given), &raw, rng.usize(1..=chunk_len)), found);
        let (timed, all) = assert_no_wrong_time(
            &found,
            &tracker_events(&config, &corrected),
            simulation.scenario.tolerance(),
        );
        sum = (sum.0 + timed, sum.1 + all);
    }
    sum
}

#[test]
fn the_scored_scenarios_get_true_times_from_any_offset_in_any_chunks() {
    let mut rng = fastrand::Rng::with_seed(1);
    for Named { name, scenario, .. } in Named::scored() {
        println!("{name}");
        let simulation = Simulation::run(&Scenario { bytes_per_cpu: 192 << 10, ..scenario });
        let (timed, all) = feed_at_random(&simulation, &simulation.given(), &mut rng);
        assert!(2 * timed >= all, "{name}: {timed} of {all} transitions have a time");
        feed_at_random(&simulation, &[], &mut rng);
    }
}

#[test]
fn random_mixes_get_no_wrong_time() {
    let goes_wrong = |seed: &u64| {
        let simulation = Simulation::run(&Scenario::mix(*seed));
        let feed = || {
            let rng = &mut fastrand::Rng::with_seed(*seed);
            feed_at_random(&simulation, &[], rng);
            feed_at_random(&simulation, &steady_offsets(&simulation), rng);
        };
        std::panic::catch_unwind(feed).inspect_err(|_| println!("{:?}", simulation.scenario)).is_err()
    };
    assert_eq!(seeds().filter(goes_wrong).collect::<Vec<_>>(), [0_u64; 0]);
}

#[test]
fn a_whole_trace_has_the_very_events_of_its_corrected_form() {
    let scenario = Scenario { cpus: 1, cyc: true, retimes: 0.0, ..Scenario::default() };
    let (cpu, config) = (&Simulation::run(&scenario).cpus[0], scenario.config());
    let found = monitor_events(&config, &mut table_of(&[]), &[&cpu.recorded], 100);
    assert!(found.len() > cpu.transitions.len());
    assert_eq!(found, tracker_events(&config, &[&cpu.corrected]));
}

#[test]
fn an_unsolved_stamp_gives_no_time_until_a_solved_one() {
    let (pip, tip) = (|non_root| Packet::Pip { cr3: 0x5000, non_root }, Packet::Tip(Ip::full(0x1234)));
    let psb = |non_root, tsc| [Packet::Psb, pip(non_root), Packet::Vmcs(7), Packet::Tsc(tsc), Packet::PsbEnd];
    let (exit, entry) = ([Packet::Fup(Ip::full(0x1234)), pip(false), tip], [pip(true), tip]);
    let trace = encode(&[&psb(true, (1 << 40) + 500)[..], &exit, &psb(false, 900), &entry].concat());
    let mut config = Scenario { mtc: false, start_tsc: 1, ..Scenario::default() }.config();
    let times = |config: &_, given: &[GivenOffset]| -> Vec<_> {
        let events = monitor_events(config, &mut table_of(given), &[&trace], 1);
        events
            .iter()
            .filter(|event| matches!(event.kind, Kind::Exit | Kind::Entry))
            .map(|event| event.tsc)
            .collect()
    };
    assert_eq!(times(&config, &[]), [None, Some(900)]);
    config.trust_offsets = true;
    assert_eq!(
        times(&config, &[GivenOffset::new(Some(7), GuestClock::new(1 << 40))]),
        [Some(500), Some(900)]
    );
}
