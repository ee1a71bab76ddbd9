//! `correlate`, `inject`, `dump` and the manual.

mod beside_perf;
mod doubts;
mod real;
mod report;
mod scale;
mod usage;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ptcorr_tests::sim::{Recording, Scenario, Score, Simulation};
use tempfile::TempDir;

use crate::run::ptcorr;

/// A simulated recording in a folder of its own.
struct Case {
    simulation: Simulation,
    recording: Recording,
    input: PathBuf,
    output: PathBuf,
    _folder: TempDir,
}

impl Case {
    fn new(scenario: &Scenario) -> Self {
        let (simulation, folder) = (Simulation::run(scenario), TempDir::new().unwrap());
        let (recording, input) = (simulation.perf_data(), folder.path().join("in.data"));
        fs::write(&input, &recording.bytes).unwrap();
        Self { simulation, recording, input, output: folder.path().join("out.data"), _folder: folder }
    }

    /// `ptcorr correlate IN`.
    fn report(&self) -> Command {
        let mut command = ptcorr();
        command.arg("correlate").arg(&self.input);
        command
    }

    /// `ptcorr correlate IN -o OUT`.
    fn correlate(&self) -> Command {
        let mut command = self.report();
        command.arg("-o").arg(&self.output).arg("--overwrite");
        command
    }

    fn score(&self) -> Score {
        assert!(fs::read(&self.input).unwrap() == self.recording.bytes, "IN changed");
        self.recording.score(&fs::read(&self.output).unwrap())
    }

    fn offset(&self, vm: usize) -> String {
        format!("{:#x}", self.simulation.vms[vm].clocks[0].1.offset())
    }
}
