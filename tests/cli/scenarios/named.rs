//! The named scenarios.

use std::fs;
use std::path::Path;

use ptcorr_tests::outside::tool;
use ptcorr_tests::sim::{Correlator, Named, Owner, Scenario, Simulation};
use tempfile::TempDir;

use crate::run::{ExpectStatus, ptcorr};

#[test]
fn ptcorr_is_exact_on_all_that_are_scored() {
    let correlator = Correlator::Ptcorr(Path::new(env!("CARGO_BIN_EXE_ptcorr")));
    assert_eq!(Named::scored().len(), 19);
    for Named { name, scenario, .. } in Named::scored() {
        let score = correlator.score(&Simulation::run(&scenario), TempDir::new().unwrap().path());
        let score = score.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(score.is_exact() && (score.guest > 100 || scenario.vms == 0), "{name}: {score:?}");
    }
}

#[test]
fn the_score_tells_what_perf_gets_right_from_what_it_does_not() {
    let Some(perf) = tool("perf") else { return };
    for (name, exact) in [("one-vm", true), ("scaled", false)] {
        let simulation = Simulation::run(&Scenario::named(name).unwrap());
        let score = Correlator::Perf(&perf).score(&simulation, TempDir::new().unwrap().path()).unwrap();
        assert_eq!(score.is_exact(), exact, "{name}: {score:?}");
    }
}

#[test]
fn the_repeats_of_a_large_recording_keep_one_exact_offset_for_each_vm() {
    let (scenario, folder) = (Scenario::named("speed").unwrap(), TempDir::new().unwrap());
    let input = folder.path().join("in.data");
    fs::write(&input, scenario.large_perf_data(17 << 20)).unwrap();
    let text = ptcorr().arg("correlate").arg(&input).exits(0).stdout;
    for vm in Simulation::run(&Scenario { bytes_per_cpu: 1, ..scenario }).vms {
        assert_eq!(
            text.matches(&format!("offset {:#x}, exact", vm.clocks[0].1.offset())).count(),
            1,
            "{text}"
        );
    }
}

#[test]
fn the_kvm_benchmark_is_mostly_timing_packets() {
    let scenario = Scenario { cpus: 1, bytes_per_cpu: 200 << 10, ..Scenario::named("speed-kvm").unwrap() };
    let (simulation, folder) = (Simulation::run(&scenario), TempDir::new().unwrap());
    let input = folder.path().join("in.data");
    fs::write(&input, simulation.perf_data().bytes).unwrap();
    let dump = ptcorr().arg("dump").arg(&input).exits(0).stdout;
    let bytes_per = |packet| simulation.cpus[0].recorded.len() / dump.matches(packet).count();
    assert!((9..=14).contains(&bytes_per(" MTC ")) && bytes_per(" CYC ") == 3, "{}", bytes_per(" MTC "));
}

#[test]
fn stamps_between_a_full_ring_and_the_next_psb_are_exact() {
    let correlator = Correlator::Ptcorr(Path::new(env!("CARGO_BIN_EXE_ptcorr")));
    let scenario =
        Scenario { vms: 1, full_rings: 0.3, retimes: 0.3, psb_bytes: 16 << 10, ..Scenario::default() };
    let simulation = Simulation::run(&scenario);
    let trace = &simulation.cpus[0];
    let follows_loss = |psb, offset| trace.losses.iter().any(|loss| (psb..offset).contains(loss));
    let guests = trace.stamps.iter().filter(|stamp| stamp.owner == Owner::Guest);
    assert!(guests.filter(|stamp| follows_loss(stamp.sync.unwrap(), stamp.offset)).count() > 3);
    let score = correlator.score(&simulation, TempDir::new().unwrap().path()).unwrap();
    assert!(score.is_exact(), "{score:?}");
}
