//! Scores ptcorr and perf on the named scenarios, and fails unless ptcorr is exact on all:
//!
//!     cargo build --release
//!     cargo run -p ptcorr-tests --example score -- target/release/ptcorr perf [SEED]

use std::path::Path;
use std::process::ExitCode;

use ptcorr_tests::sim::{Correlator, Named, Scenario, Simulation};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let seed = arguments.get(2).map_or(Ok(1), |seed| seed.parse());
    let (Some(ptcorr), Ok(seed), 1..=3) = (arguments.first(), seed, arguments.len()) else {
        eprintln!("usage: score PTCORR [PERF [SEED]]");
        return ExitCode::from(2);
    };
    let all_exact = print_table(ptcorr, Correlator::Ptcorr(Path::new(ptcorr)), seed);
    if let Some(perf) = arguments.get(1) {
        println!();
        print_table(perf, Correlator::Perf(Path::new(perf)), seed);
    }
    if all_exact { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says whether every scenario came out exact.
fn print_table(program: &str, correlator: Correlator<'_>, seed: u64) -> bool {
    let (scenarios, mut exact) = (Named::scored(), 0);
    println!(
        "{:16}{:>13}{:>7}{:>7}{:>18}{:>13}",
        "scenario", "guest stamps", "left", "wrong", "worst ticks", "stray bytes"
    );
    for Named { name, scenario, .. } in &scenarios {
        let folder = tempfile::tempdir().expect("a temporary folder");
        match correlator.score(&Simulation::run(&Scenario { seed, ..scenario.clone() }), folder.path()) {
            Ok(score) => {
                exact += usize::from(score.is_exact());
                let verdict = if score.is_exact() { "exact" } else { "FAILED" };
                println!(
                    "{name:16}{:13}{:7}{:7}{:18}{:13}  {verdict}",
                    score.guest, score.left, score.wrong, score.worst, score.stray_bytes
                );
            }
            Err(error) => println!("{name:74}  FAILED, {error}"),
        }
    }
    println!("{program}: {exact} of {} scenarios exact", scenarios.len());
    exact == scenarios.len()
}
