//! Writes the simulated traces that the C examples replay, each with what must come of it.

mod branches;
mod c_text;
mod collector;
mod monitor;
mod recordings;
mod rings;
mod speed;

use std::path::PathBuf;
use std::{env, fs, io};

use ptcorr_tests::sim::{Scenario, Simulation};

fn main() -> io::Result<()> {
    let folder =
        PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("usage: traces FOLDER [speed]"))?);
    fs::create_dir_all(&folder)?;
    if env::args_os().nth(2).is_some() {
        return speed::write(&folder);
    }
    collector::write(&folder)?;
    monitor::write(&folder)?;
    recordings::write(&folder.join("recordings"))?;

    rings::write(&folder.join("rings"))?;

    let stream = Simulation::run(&Scenario { cpus: 1, pebs: 0.1, decoys: 0.1, ..Scenario::default() });
    fs::write(folder.join("stream.pt"), &stream.cpus[0].recorded)?;
    fs::write(folder.join("stream.true"), &stream.cpus[0].corrected)
}
