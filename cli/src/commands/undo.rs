//! `ptcorr undo`.

use std::io::{self, Write};
use std::path::PathBuf;

use ptcorr_hosted::output;
use ptcorr_hosted::text::{counted, json_path, shown};

use crate::outcome::Outcome;

/// Restore a recording that `correlate --in-place` changed, even if that was interrupted
///
/// It takes the undo file IN.ptcorr-undo, checks that it belongs to IN, puts back every byte and removes it.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording, a file or folder
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Outcome> {
    let restored = output::undo(&args.input)?;
    let (name, mut out) = (shown(&args.input), io::stdout().lock());
    if args.json {
        writeln!(
            out,
            "{:#}",
            serde_json::json!({ "input": json_path(&args.input), "bytes_restored": restored })
        )?;
    } else {
        writeln!(out, "{name} is the original again: {} restored.", counted(restored, "byte"))?;
    }
    Ok(Outcome::Done)
}
