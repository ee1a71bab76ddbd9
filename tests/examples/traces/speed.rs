//! Long streams for `make bench`.

use std::path::Path;
use std::{fs, io};

use ptcorr_tests::sim::{Scenario, Simulation};

pub(crate) fn write(folder: &Path) -> io::Result<()> {
    for name in ["speed", "speed-cyc", "speed-kvm"] {
        let scenario = Scenario::named(name).expect("a scenario of the benchmarks");
        let cpu = &Simulation::run(&Scenario { cpus: 1, bytes_per_cpu: 4 << 20, ..scenario }).cpus[0];
        fs::write(folder.join(format!("{name}.pt")), &cpu.recorded)?;
        fs::write(folder.join(format!("{name}.true")), &cpu.corrected)?;
    }
    Ok(())
}
