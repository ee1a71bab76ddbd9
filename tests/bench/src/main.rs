//! The benchmarks of the command. `tests/bench/run` builds and starts this.

mod calls;
mod correlate;
mod decoders;
mod hostile;
mod stats;
mod streams;
mod table;

use std::path::{Path, PathBuf};

fn main() {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let ptcorr = &arguments.next().expect("usage: bench PTCORR PART|PERF_DATA...");
    for argument in arguments {
        let folder = tempfile::tempdir().expect("a temporary folder");
        run_part(ptcorr, &argument, folder.path());
    }
}

fn run_part(ptcorr: &Path, part: &Path, folder: &Path) {
    match part.to_str() {
        Some("correlate") => correlate::race_simulated(ptcorr, folder),
        Some("large") => correlate::race_large(ptcorr, folder),
        Some("hostile") => hostile::race_sizes(ptcorr, &folder.join("in")),
        Some("streams") => streams::race_streams(),
        Some("stats") => stats::race_stats(ptcorr, &folder.join("in")),
        Some("calls") => calls::race_calls(ptcorr, folder),
        _ => correlate::race_file(ptcorr, part, folder),
    }
}
