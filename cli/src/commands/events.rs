//! `ptcorr events`.

use std::io::{self, Write};

use anyhow::Result;

use crate::activity::{Source, SourceArgs, write_notes};
use crate::outcome::Outcome;

/// List VM entries and exits, or pKVM events, in time order on each CPU
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = args.source.open()?;
    let source = Source::new(&input, &args.source)?;
    source.outcome().print(|out| {
        let notes = source.events(args.json, out)?;
        out.flush()?;
        // Apart from the events, so that every line of the output is one.
        Ok(write_notes(&mut io::stderr().lock(), &notes)?)
    })
}
