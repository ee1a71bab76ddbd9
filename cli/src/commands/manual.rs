//! `ptcorr completions` and `ptcorr man`, both made from the definition of the command line.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use ptcorr_hosted::output::write_public_files;

use super::Cli;
use crate::outcome::Outcome;

/// Print a script that completes ptcorr's arguments in a shell
#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    shell: clap_complete::Shell,
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
pub(crate) struct ManArgs {
    /// Write ptcorr.1, ptcorr-correlate.1 and so on into this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace pages that DIR holds already
    #[arg(long, requires = "output")]
    overwrite: bool,
}

pub(crate) fn completions(args: &CompletionsArgs) -> Result<Outcome> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ptcorr", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Outcome::Done)
}

pub(crate) fn man(args: &ManArgs) -> Result<Outcome> {
    match &args.output {
        Some(folder) => {
            let mut command = Cli::command().disable_help_subcommand(true);
            command.build();
            write_public_files(folder, &pages(&command)?, args.overwrite)?;
        }
        None => clap_mangen::Man::new(Cli::command()).render(&mut io::stdout().lock())?,
    }
    Ok(Outcome::Done)
}

/// The file name and text of the page for `command`, and of those for its subcommands.
fn pages(command: &clap::Command) -> Result<Vec<(String, Vec<u8>)>> {
    let page = |command: &clap::Command| {
        let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render(&mut text)?;
        Ok((page.get_filename(), text))
    };
    std::iter::once(command).chain(command.get_subcommands()).map(page).collect()
}
