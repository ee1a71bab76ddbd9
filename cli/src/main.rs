//! The `ptcorr` command.

mod activity;
mod args;
mod commands;
mod extract;
mod outcome;
mod progress;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use commands::Cli;
use outcome::{Outcome, reader_went_away};

fn main() -> ExitCode {
    ptcorr_hosted::output::survive_file_size_limit();
    match Cli::parse().run() {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Unsolved) => ExitCode::from(3),
        Err(error) if reader_went_away(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // There is nowhere left to report a failure of standard error.
            let _ = writeln!(io::stderr(), "ptcorr: {error:#}");
            ExitCode::FAILURE
        }
    }
}
