//! `ptcorr convert`.

use anyhow::{Result, bail};

use crate::outcome::Outcome;

/// Turn a recording in pipe form into file form
#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: &Args) -> Result<Outcome> {
    bail!("not built yet")
}
