//! `ptcorr info`.

mod facts;
mod guest_time;
mod summary;
mod text;

use std::io::Write;

use anyhow::Result;
use ptcorr_hosted::correlation::Options;
use ptcorr_hosted::input::is_raw_pt;

use self::summary::Info;
use crate::activity::pkvm_info;
use crate::args::{CorrelationArgs, InputArg};
use crate::outcome::Outcome;

const INPUTS: &str =
    "A perf.data file or folder, a raw Intel PT stream, a pKVM trace, or - for standard input";

/// Say what a recording is: its machine, events, trace, and whether it holds guest time
#[derive(clap::Args)]
#[command(mut_arg("input", |arg| arg.help(INPUTS)))]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArg,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = ptcorr_hosted::open(args.input.path())?;
    Outcome::Done.print(|out| {
        if !input.is_perf_data() && !is_raw_pt(input.bytes()) && pkvm_info(&input, args.json, out)? {
            return Ok(());
        }
        let info =
            Info::gather(&input, &Options { allow_untimed: true, ..CorrelationArgs::default().options() })?;
        if args.json {
            serde_json::to_writer_pretty(&mut *out, &info)?;
            return Ok(writeln!(out)?);
        }
        Ok(text::write(&info, out)?)
    })
}
