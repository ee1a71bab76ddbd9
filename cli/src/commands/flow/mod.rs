//! `ptcorr flow`.

mod symbols;

use anyhow::{Result, bail};
pub(crate) use symbols::SymbolArgs;

use crate::outcome::Outcome;

/// List the branches, calls or instructions that ran
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let _ = (args.symbols.paths(), args.symbols.words());
    bail!("not built yet")
}
