//! Writes a simulated recording with its code and symbols: `cargo run -p ptcorr-tests --example calls -- DIR`.

use std::path::PathBuf;
use std::process::ExitCode;

use ptcorr_tests::images::SerialWriter;

fn main() -> ExitCode {
    let Some(folder) = std::env::args_os().nth(1).map(PathBuf::from) else {
        eprintln!("usage: calls DIR");
        return ExitCode::FAILURE;
    };
    let Err(error) = SerialWriter::run(100).save(&folder) else { return ExitCode::SUCCESS };
    eprintln!("{}: {error}", folder.display());
    ExitCode::FAILURE
}
