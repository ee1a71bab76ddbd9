//! `ptcorr info`.

mod facts;
mod report;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::Outcome;
use crate::input::{Input, Recording};

/// Say what a recording is: its machine, events, trace, and whether it holds guest time
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A perf.data, a folder that perf recorded, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Outcome> {
    let input = Input::open(&args.input)?;
    let facts = facts::Facts::gather(&Recording::new(&input)?)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer_pretty(&mut out, &facts)?;
        writeln!(out)?;
    } else {
        report::write(&facts, &mut out)?;
    }
    out.flush()?;
    Ok(Outcome::Done)
}
