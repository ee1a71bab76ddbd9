//! `ptcorr correlate`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ptcorr_hosted::correlation::{Correlation, Options, Source};
use ptcorr_hosted::input::Recording;
use ptcorr_hosted::output::{InPlace, PatchedCopy, Start};
use ptcorr_hosted::text::json_path;

use crate::args::{CorrelationArgs, InputArg};
use crate::outcome::{Outcome, Stdout};
use crate::progress;
use crate::report::Report;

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
        let ((mut report, outcome), undo_file) =
            in_place(args.input.path(), &args.correlation.options(), |solved| {
                (Report::new(solved, Some(args.input.path())), Outcome::of(solved))
            })?;
        report.undo_file = undo_file.as_deref().map(json_path);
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

fn copy(args: &Args, output: Option<&Path>) -> Result<(Report, Outcome)> {
    let options = args.correlation.options();
    let input = ptcorr_hosted::open(args.input.path())?;
    let source = Source::timed(&input, &options.timing)?;
    let copy = output.map(|path| {
        source.recording.as_ref().map(Recording::check_rewritable).transpose()?;
        PatchedCopy::create(path, &input, args.overwrite)
    });
    let copy = copy.transpose()?;
    let solved = Correlation::of(source, &Options { report_only: copy.is_none(), ..options })?;
    if let Some(copy) = copy {
        let bar = progress::bar("Writing", solved.source.input.size());
        copy.write(&input, &solved.edits(), |bytes| bar.inc(bytes))?;
    }
    Ok((Report::new(&solved, output), Outcome::of(&solved)))
}

/// Rewrites a recording where it lies. Returns what `describe` makes of it, and the undo file.
pub(super) fn in_place<T>(
    path: &Path,
    options: &Options,
    describe: impl FnOnce(&Correlation<'_>) -> T,
) -> Result<(T, Option<PathBuf>)> {
    let run = InPlace::begin(path, if options.offsets.is_empty() { Start::AsItIs } else { Start::Original })?;
    let source = Source::timed(run.input(), &options.timing)?;
    source.recording.as_ref().map(Recording::check_rewritable).transpose()?;
    let solved = Correlation::of(source, options)?;
    let (description, edits) = (describe(&solved), solved.edits());
    let bar = progress::bar("Writing", solved.source.input.size());
    drop(solved);
    Ok((description, run.apply(&edits, |bytes| bar.inc(bytes))?))
}
