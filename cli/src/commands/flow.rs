//! `ptcorr flow`.

use anyhow::{Result, bail};

use crate::outcome::Outcome;

/// List the branches, calls or instructions that ran
#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: &Args) -> Result<Outcome> {
    bail!("not built yet")
}
