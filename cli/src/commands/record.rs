//! `ptcorr record`.

use anyhow::{Result, bail};

use crate::outcome::Outcome;

/// Record a host and its guests with perf
#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: &Args) -> Result<Outcome> {
    bail!("not built yet")
}
