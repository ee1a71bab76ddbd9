//! Audits the solver on seeded mixes of all the simulator's options.
//!
//! `mixes FIRST LAST [PTCORR]` takes these seeds. With another build of the command, it also counts the
//! stamps that this gets right.

use std::process::{Command, ExitCode};
use std::{env, fs};

use ptcorr_tests::checks::mixes::{audit, right_in};
use ptcorr_tests::sim::{Recording, Scenario, Simulation};

fn right_by(ptcorr: &str, simulation: &Simulation, recording: &Recording) -> usize {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let [input, output] = ["in", "out"].map(|name| folder.path().join(name));
    fs::write(&input, &recording.bytes).expect("room for the recording");
    let mut command = Command::new(ptcorr);
    command.arg("correlate").arg(&input).arg("-o").arg(&output);
    if !simulation.given().is_empty() {
        command.arg("--offsets").arg(simulation.offsets_text());
    }
    command.output().expect("the command runs");
    right_in(simulation, recording, fs::read(output).as_ref().unwrap_or(&recording.bytes))
}

fn main() -> ExitCode {
    let args: Vec<String> = env::args().collect();
    let seed = |index: usize| args.get(index).and_then(|seed| seed.parse::<u64>().ok());
    let (Some(first), Some(last)) = (seed(1), seed(2)) else {
        eprintln!("usage: mixes FIRST LAST [PTCORR]");
        return ExitCode::from(2);
    };
    let (mut guest, mut right, mut other, mut estimated, mut faulty, mut hidden) = (0, 0, 0, 0, 0, 0);
    let mut misplaced = 0;
    for seed in first..=last {
        let simulation = Simulation::run(&Scenario::mix(seed));
        let recording = simulation.perf_data();
        let found = audit(&simulation, &recording);
        let theirs = args.get(3).map_or(0, |ptcorr| right_by(ptcorr, &simulation, &recording));
        if let Some(fault) = found.faults.first() {
            println!("seed {seed}: {} faults; {fault}\n  {:?}", found.faults.len(), simulation.scenario);
        } else if theirs > found.right {
            println!(
                "seed {seed}: {} right of {}, the other {theirs}\n  {:?}",
                found.right, found.guest, simulation.scenario
            );
        }
        (guest, right, other) = (guest + found.guest, right + found.right, other + theirs);
        estimated += found.summary.estimated;
        misplaced += found.misplaced;
        if found.misplaced > 0 {
            println!("seed {seed}: {} estimates are off\n  {:?}", found.misplaced, simulation.scenario);
        }
        faulty += usize::from(!found.faults.is_empty());
        hidden += usize::from(found.is_indistinguishable);
    }
    println!(
        "{right} of {guest} guest stamps are right, and {other} by the other build; {estimated} estimates"
    );
    println!("{misplaced} estimates are off where TMAs work");
    println!("{faulty} mixes have a fault; in {hidden} more, a guest leaves no mark in the trace");
    ExitCode::from(u8::from(faulty > 0))
}
