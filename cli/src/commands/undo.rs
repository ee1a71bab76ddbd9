//! `ptcorr undo`.

use std::io::Write;

use ptcorr_hosted::output;
use ptcorr_hosted::text::{counted, json_path, shown};

use crate::args::InputArg;
use crate::outcome::Outcome;

/// Take back `correlate --in-place`, even if that was interrupted
///
/// It takes the undo file IN.ptcorr-undo, checks that it belongs to IN, puts back every byte and removes it.
#[derive(clap::Args)]
#[command(mut_arg("input", |arg| arg.help("The recording, a file or folder")))]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArg,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Outcome> {
    let path = args.input.path();
    let restored = output::undo(path)?;
    Ok(Outcome::Done.print_after_writing(|out| {
        if args.json {
            writeln!(
                out,
                "{:#}",
                serde_json::json!({ "input": json_path(path), "bytes_restored": restored })
            )?;
        } else {
            writeln!(out, "{} is the original again: {} restored.", shown(path), counted(restored, "byte"))?;
        }
        Ok(())
    }))
}
