//! `ptcorr stats`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;

use crate::activity::{Source, SourceArgs, StatsOptions};
use crate::outcome::Outcome;

/// Show how often guests stop running, for how long and where; or where pKVM's time goes
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: StatsOptions,

    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = args.source.open()?;
    let source = Source::new(&input, &args.source)?;
    let mut out = BufWriter::new(io::stdout().lock());
    source.stats(&args.options, &mut out)?;
    out.flush()?;
    Ok(source.outcome())
}
