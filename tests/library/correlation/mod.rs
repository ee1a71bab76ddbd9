//! Correlation against the simulator's truth.

mod c_api;
mod forward;
mod kinds;
mod mixes;
mod offsets;
mod rules;

use ptcorr_core::correlate::{
    ClockSlot, Config, Contradiction, GivenOffset, Stamp, Stretch, Summary, correlate,
};
use ptcorr_tests::sim::{Recording, Scenario, Score, Simulation};

struct Solved {
    file: Vec<u8>,
    score: Score,
    summary: Summary,
    stretches: Vec<Stretch>,
    contradiction: Option<Contradiction>,
}

/// Correlates `file`, which is the recording or a corrected copy of it.
fn solve_file(
    recording: &Recording,
    file: &[u8],
    config: &Config,
    given: &[GivenOffset],
    clocks: usize,
) -> Solved {
    let mut buffers = recording.buffers(file);
    let mut stamps = vec![Stamp::EMPTY; 2 * recording.stamps.len() + 4 * buffers.len()];
    let mut clocks = vec![ClockSlot::EMPTY; clocks];
    let solution = correlate(config, given, &mut buffers, &mut stamps, &mut clocks, |_, _, _| {}).unwrap();
    let mut file = file.to_vec();
    for (index, buffer) in buffers.iter().enumerate() {
        solution.patches(buffer).for_each(|patch| recording.apply(&mut file, index, &patch));
    }
    let (summary, contradiction) = (solution.summary(), solution.contradiction());
    Solved {
        score: recording.score(&file),
        file,
        summary,
        stretches: solution.stretches().collect(),
        contradiction,
    }
}

fn solve(simulation: &Simulation, given: &[GivenOffset]) -> Solved {
    let recording = simulation.perf_data();
    solve_file(&recording, &recording.bytes, &simulation.scenario.config(), given, 1024)
}

/// The scenario with each of a few seeds.
fn seeds(scenario: Scenario) -> impl Iterator<Item = Simulation> {
    (1..=3).map(move |seed| Simulation::run(&Scenario { seed, ..scenario.clone() }))
}
