//! Writes the sample recording: `cargo run -p ptcorr-tests --example sample -- OUT`.

use ptcorr_tests::sim::{Scenario, Simulation};

fn main() -> std::io::Result<()> {
    let path = std::env::args_os().nth(1).ok_or_else(|| std::io::Error::other("usage: sample OUT"))?;
    std::fs::write(path, Simulation::run(&Scenario::sample()).perf_data().bytes)
}
