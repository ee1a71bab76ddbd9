//! Writes a simulated recording: `cargo run -p ptcorr-tests --example sample -- OUT [SCENARIO [MIB]]`.
//!
//! With no scenario, it is the sample that ships with the project. `kvm-stat EXITS` gives tracepoints and no PT.

use std::error::Error;
use std::process::ExitCode;

use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario};
use ptcorr_tests::sim::{Named, Scenario, Simulation};

fn main() -> ExitCode {
    let Err(error) = write(&std::env::args().skip(1).collect::<Vec<_>>()) else { return ExitCode::SUCCESS };
    eprintln!("{error}\nusage: sample OUT [SCENARIO [MIB]]\n       sample OUT kvm-stat EXITS");
    Named::all().iter().for_each(|named| eprintln!("  {:18}{}", named.name, named.about));
    ExitCode::FAILURE
}

fn write(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let named = |name| Scenario::named(name).ok_or_else(|| format!("no scenario is called {name}"));
    let (path, bytes) = match arguments {
        [path] => (path, Simulation::run(&Scenario::sample()).perf_data().bytes),
        [path, name] => (path, Simulation::run(&named(name)?).perf_data().bytes),
        [path, name, exits] if name == "kvm-stat" => {
            (path, KvmRun::of(&KvmScenario::kvm_stat(Hardware::Vmx, exits.parse()?)).perf_data().bytes)
        }
        [path, name, mib] => (path, named(name)?.large_perf_data(mib.parse::<usize>()? << 20)),
        _ => return Err("expected one to three arguments".into()),
    };
    Ok(std::fs::write(path, bytes)?)
}
