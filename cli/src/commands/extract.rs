//! `ptcorr extract`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ptcorr_hosted::input::{is_raw_pt, not_a_trace};
use ptcorr_hosted::output::OutputFolder;

use crate::args::{CorrelationArgs, InputArg};
use crate::extract::{self, is_trace_file};
use crate::outcome::Outcome;

/// Write out the Intel PT or CoreSight trace of each CPU or source
///
/// Each gets a file for other decoders, with guest timestamps in host time and what snapshots repeat left out. The
/// report gives the offset of each gap, where a decoder must start again.
#[derive(clap::Args)]
#[command(mut_arg("input", |arg| arg.help("A perf.data, a dump for --coresight, or - for standard input")))]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArg,

    /// The folder to make
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// IN is a raw dump of a CoreSight sink: an ETB, ETF or ETR
    #[arg(long, conflicts_with = "offsets")]
    coresight: bool,

    /// The dump is from a trace port (TPIU), so it has frame syncs; a DSTREAM probe's is recognised
    #[arg(long, requires = "coresight")]
    port: bool,

    /// Replace DIR if it holds an earlier extraction
    #[arg(long)]
    overwrite: bool,

    /// Report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    correlation: CorrelationArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let path = args.input.path();
    let input = if args.coresight { ptcorr_hosted::open_dump(path) } else { ptcorr_hosted::open(path) }?;
    let name = input.name();
    let earlier = args.output.clone();
    let is_ours = move |inner: &Path, kind| is_trace_file(&earlier, inner, kind);
    let folder = OutputFolder::create(&args.output, &input, args.overwrite, is_ours)?;
    let report = if args.coresight {
        ensure!(!input.is_perf_data(), "{name} is a perf.data, not a raw dump; leave out --coresight");
        extract::from_dump(&input, args.port, &folder)?
    } else if input.is_perf_data() {
        extract::from_recording(&input, &args.correlation.options(), &folder)?
    } else if is_raw_pt(input.bytes()) {
        bail!(
            "{name} is raw Intel PT, which is one CPU's trace already; `ptcorr correlate` puts it in host time"
        )
    } else {
        bail!("{}. For a raw CoreSight dump, add --coresight", not_a_trace(&name, input.bytes()))
    };
    folder.commit()?;

    Ok(report.outcome().print_after_writing(|out| {
        if args.json {
            serde_json::to_writer_pretty(&mut *out, &report)?;
            Ok(writeln!(out)?)
        } else {
            Ok(report.write(&args.output, out)?)
        }
    }))
}
