//! The forward pass on mixes of all the simulator's options.

use std::collections::HashSet;

use ptcorr_core::correlate::GivenOffset;
use ptcorr_core::correlate::live::{Event, Stream};
use ptcorr_tests::sim::{CpuTrace, Offsets, Owner, Rings, Scenario, Simulation};

use super::{seeds, steady_offsets, stretches, table_of};

/// How many guest stamps came out right, and each broken promise.
fn audit(scenario: &Scenario, cpu: &CpuTrace, given: &[GivenOffset]) -> (usize, Vec<String>) {
    let (mut stream, mut table) = (Stream::new(&scenario.config()), table_of(given));
    let (mut result, mut unsolved) = (cpu.recorded.clone(), HashSet::new());
    let mut each = |event| match event {
        Event::Patch(patch) => patch.apply(&mut result, 0),
        Event::Unsolved(offset) | Event::UnsolvedPebs(offset) => _ = unsolved.insert(offset as usize),
        _ => {}
    };
    for range in stretches(cpu, 0..cpu.recorded.len()) {
        cpu.recorded[range].chunks(300).for_each(|chunk| stream.feed(&mut table, chunk, &mut each));
        stream.flush(&mut table, &mut each);
    }
    let (mut right, mut faults) = (0, Vec::new());
    for stamp in cpu.stamps.iter().filter(|stamp| stamp.len > 0) {
        let is_moved = stamp.value_in(&result) != stamp.value_in(&cpu.recorded);
        let fault = match stamp.owner {
            Owner::Host if is_moved => "a host stamp is moved",
            _ if stamp.error_in(&result) <= scenario.tolerance() => {
                right += usize::from(stamp.owner == Owner::Guest);
                continue;
            }
            _ if is_moved => "a wrong time is written",
            _ if stamp.sync.is_none() || unsolved.contains(&stamp.offset) || can_pass_for_host(scenario) => {
                continue;
            }
            _ => "a guest stamp is left uncounted",
        };
        faults.push(format!("{fault}, {} ticks off: {stamp:x?}", stamp.error_in(&result)));
    }
    (right, faults)
}

/// With no PIP, a guest whose stamps are in order shows only by its phase, or by a VMCS that may come later.
fn can_pass_for_host(scenario: &Scenario) -> bool {
    scenario.rings == Rings::User && matches!(scenario.offsets, Offsets::Small | Offsets::FewWraps)
}

#[test]
fn no_mix_gets_a_wrong_time_a_moved_host_stamp_or_an_uncounted_guest_stamp() {
    let (mut right, mut guest, mut faulty) = (0, 0, 0);
    for seed in seeds() {
        let simulation = Simulation::run(&Scenario::mix(seed));
        for given in [Vec::new(), steady_offsets(&simulation)] {
            for (number, cpu) in simulation.cpus.iter().enumerate() {
                let (found, faults) = audit(&simulation.scenario, cpu, &given);
                right += found;
                guest += cpu.stamps.iter().filter(|stamp| stamp.owner == Owner::Guest).count();
                if let Some(fault) = faults.first() {
                    println!(
                        "seed {seed}, CPU {number}, {} given: {fault}\n  {:?}",
                        given.len(),
                        simulation.scenario
                    );
                    faulty += 1;
                }
            }
        }
    }
    println!("{right} of {guest} guest stamps are right");
    assert!(faulty == 0 && 5 * right > guest);
}
