//! `ptcorr extract`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ptcorr_core::coresight::Framing;
use ptcorr_hosted::input::Recording;
use ptcorr_hosted::output::OutputFolder;

use crate::args::CorrelationArgs;
use crate::extract::{self, is_trace_file};
use crate::outcome::Outcome;

/// Write the trace out of a recording, one file for each CPU or source, with repeats removed
#[derive(clap::Args)]
pub(crate) struct Args {
    /// An Intel PT or CoreSight perf.data, a folder that perf recorded, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The folder to make
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// IN is a raw dump of a CoreSight sink: an ETB, ETF or ETR
    #[arg(long, conflicts_with = "offsets")]
    coresight: bool,

    /// The dump is from a trace port (TPIU), so it has frame syncs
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
    let input = ptcorr_hosted::open(&args.input)?;
    let name = input.name();
    let folder = OutputFolder::create(&args.output, &input, args.overwrite, is_trace_file)?;
    let report = if args.coresight {
        ensure!(!input.is_perf_data(), "{name} is a perf.data, not a raw dump; leave out --coresight");
        extract::from_dump(&input, if args.port { Framing::Port } else { Framing::Memory }, &folder)?
    } else {
        ensure!(
            input.is_perf_data(),
            "{name} is not a perf.data; for a raw CoreSight dump add --coresight, and for raw Intel PT use \
             `ptcorr correlate`"
        );
        extract::from_recording(&Recording::new(&input)?, &args.correlation.options(), &folder)?
    };
    folder.commit()?;

    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer_pretty(&mut out, &report)?;
        writeln!(out)?;
    } else {
        report.write(&args.output, &mut out)?;
    }
    out.flush()?;
    Ok(report.outcome())
}
