//! `ptcorr correlate`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ptcorr_core::recording::Correlated;
use ptcorr_hosted::correlation::Options;
use ptcorr_hosted::input::Input;
use ptcorr_hosted::output::{InPlace, PatchedCopy, Start};

use crate::args::{CorrelationArgs, InputArg};
use crate::outcome::{Outcome, Stdout};
use crate::progress;
use crate::report::CorrelationReport;

/// Rewrite guest timestamps to host time
///
/// One run learns each VM's TSC offset and applies it. Without -o or --in-place it only reports.
/// Exit status: 0 done; 1 failed, and nothing was written; 2 usage; 3 some guest stamps are unsolved.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArg,
    /// Write the corrected recording here
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long, requires = "output")]
    overwrite: bool,
    /// Change IN itself, after saving what `ptcorr undo` needs beside it
    #[arg(long, conflicts_with = "output")]
    in_place: bool,
    /// Only report, whatever else is given
    #[arg(long)]
    dry_run: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    correlation: CorrelationArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let (report, outcome) = if args.in_place && !args.dry_run {
        let path = args.input.path();
        let (mut report, outcome, undo_file) =
            in_place(path, &args.correlation.options(), |input, correlated| {
                CorrelationReport::new(input, correlated, Some(path))
            })?;
        report.undo_file = undo_file;
        (report, outcome)
    } else {
        copy(args, args.output.as_deref().filter(|_| !args.dry_run))?
    };
    let print = |out: &mut Stdout| {
        if args.json {
            serde_json::to_writer_pretty(&mut *out, &report)?;
            return Ok(writeln!(out)?);
        }
        Ok(report.write_text(out)?)
    };
    if report.output.is_some() { Ok(outcome.print_after_writing(print)) } else { outcome.print(print) }
}

fn copy(args: &Args, output: Option<&Path>) -> Result<(CorrelationReport, Outcome)> {
    let input = ptcorr_hosted::open(args.input.path())?;
    let recording = input.recording()?;
    input.require_timed_intel_pt(&recording)?;
    let copy = output.map(|path| {
        input.require_rewritable(&recording)?;
        PatchedCopy::create(path, &input, args.overwrite)
    });
    let copy = copy.transpose()?;
    let correlated = input.correlate_recording(recording, &args.correlation.options())?;
    let report = CorrelationReport::new(&input, &correlated, output)?;
    if let Some(copy) = copy {
        let bar = progress::bar("Writing", input.size());
        copy.write(&input, &input.edits(&correlated)?, |bytes| bar.inc(bytes))?;
    }
    Ok((report, Outcome::of_correlated(&correlated)))
}

/// Rewrites a recording where it lies. Returns what `describe` makes of it, the outcome and the undo file.
pub(super) fn in_place<T>(
    path: &Path,
    options: &Options,
    describe: impl FnOnce(&Input, &Correlated<'_>) -> Result<T>,
) -> Result<(T, Outcome, Option<PathBuf>)> {
    let run = InPlace::begin(path, if options.offsets.is_empty() { Start::AsItIs } else { Start::Original })?;
    let input = run.input();
    let correlated = input.correlate(options)?;
    let (edits, description) = (input.edits(&correlated)?, describe(input, &correlated)?);
    let (outcome, bar) = (Outcome::of_correlated(&correlated), progress::bar("Writing", input.size()));
    Ok((description, outcome, run.apply(&edits, |bytes| bar.inc(bytes))?))
}
