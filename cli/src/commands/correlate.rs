//! `ptcorr correlate`.

use super::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: &Args) -> anyhow::Result<Outcome> {
    anyhow::bail!("correlate is not implemented")
}
