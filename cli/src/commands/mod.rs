//! The command line: one module for each command.

mod convert;
mod correlate;
mod dump;
mod events;
mod extract;
pub(crate) mod flow;
mod info;
mod inject;
mod manual;
mod record;
mod stats;
mod timeline;
mod undo;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::outcome::Outcome;

const AFTER_HELP: &str = "\
To find out why a guest is slow, start with `ptcorr record -- sleep 1` and `ptcorr stats perf.data`.

Exit status: 0 done; 1 failed, and nothing was written; 2 usage; 3 done, but some guest timestamps are unsolved.";

/// Put Intel PT traces of virtual machines on the host's clock, and see why a guest was slow
#[derive(Parser)]
#[command(name = "ptcorr", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Correlate(correlate::Args),
    Undo(undo::Args),
    Info(info::Args),
    Dump(dump::Args),
    Extract(extract::Args),
    Events(events::Args),
    Stats(stats::Args),
    Timeline(timeline::Args),
    Flow(flow::Args),
    Convert(convert::Args),
    Inject(inject::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

impl Cli {
    pub(crate) fn run(self) -> Result<Outcome> {
        match self.command {
            Command::Correlate(args) => correlate::run(&args),
            Command::Record(args) => record::run(&args),
            Command::Undo(args) => undo::run(&args),
            Command::Info(args) => info::run(&args),
            Command::Dump(args) => dump::run(&args),
            Command::Extract(args) => extract::run(&args),
            Command::Events(args) => events::run(&args),
            Command::Stats(args) => stats::run(&args),
            Command::Timeline(args) => timeline::run(&args),
            Command::Flow(args) => flow::run(&args),
            Command::Convert(args) => convert::run(&args),
            Command::Inject(args) => inject::run(&args),
            Command::Completions(args) => manual::completions(&args),
            Command::Man(args) => manual::man(&args),
        }
    }
}
