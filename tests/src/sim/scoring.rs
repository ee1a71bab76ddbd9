//! Runs a correlating program on a simulation, and compares its result with the truth.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Score, Simulation};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// A program that rewrites guest timestamps.
#[derive(Clone, Copy, Debug)]
pub enum Correlator<'a> {
    /// Run once, as `ptcorr correlate IN -o OUT`.
    Ptcorr(&'a Path),
    /// Run as perf-intel-pt(1) says: a dry run to learn the offsets, and then a run with them.
    Perf(&'a Path),
}

impl Correlator<'_> {
    /// Scores it, with files in an empty folder. An error says why the program gave no result.
    pub fn score(self, simulation: &Simulation, folder: &Path) -> Outcome<Score> {
        let (recording, input) = (simulation.perf_data(), folder.join("in.data"));
        let given = simulation.scenario.offsets_given.then(|| simulation.offsets_text());
        fs::write(&input, &recording.bytes)?;
        let result = match self {
            Self::Ptcorr(ptcorr) => {
                let output = folder.join("out.data");
                let offsets = given.map(|given| format!("--offsets={given}"));
                run(Command::new(ptcorr).arg("correlate").arg(&input).arg("-o").arg(&output).args(offsets))?;
                if fs::read(&input)? != recording.bytes {
                    return Err("it changed its input".into());
                }
                fs::read(output)?
            }
            Self::Perf(perf) => {
                let inject = |argument: &str| {
                    let option = format!("--vm-time-correlation{argument}");
                    run(Command::new(perf).args(["inject", "--force", &option, "-i"]).arg(&input))
                };
                let offsets =
                    given.map_or_else(|| inject("=dry-run").map(|log| offsets_to_paste(&log)), Ok)?;
                inject(&if offsets.is_empty() { offsets } else { format!("={offsets}") })?;
                let mut result = fs::read(&input)?;
                recording.restore_zeroed_repeats(&mut result);
                result
            }
        };
        if result.len() != recording.bytes.len() {
            return Err("its result has another size".into());
        }
        Ok(recording.score(&result))
    }
}

/// Gives what the command wrote to standard error.
fn run(command: &mut Command) -> Outcome<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("{program}: {error}"))?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    if !output.status.success() {
        return Err(format!("{}: {}", output.status, log.lines().next().unwrap_or_default()).into());
    }
    Ok(log)
}

/// From the lines `VMCS: V TSC Offset O` of a dry run, what a careful user would paste: each VMCS's most frequent
/// offset, and a bare offset if all agree.
fn offsets_to_paste(log: &str) -> String {
    let mut seen: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in log.lines() {
        if let ["VMCS:", vmcs, "TSC", "Offset", offset] = line.split_whitespace().collect::<Vec<_>>()[..] {
            seen.entry(vmcs).or_default().push(offset);
        }
    }
    let mut chosen = Vec::new();
    for (vmcs, offsets) in &seen {
        let count = |offset: &&&str| offsets.iter().filter(|other| other == offset).count();
        chosen.extend(offsets.iter().max_by_key(count).map(|offset| (*offset, *vmcs)));
    }
    match chosen.first() {
        Some((first, _)) if chosen.iter().all(|(offset, _)| offset == first) => (*first).to_owned(),
        _ => chosen.iter().map(|(offset, vmcs)| format!("{offset}:{vmcs}")).collect::<Vec<_>>().join(" "),
    }
}
