//! `ptcorr info`.

mod facts;
mod guest_time;
mod report;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use ptcorr_hosted::correlation::{Correlation, Options, Source, is_raw_pt};
use ptcorr_hosted::input::{Input, Recording};
use serde::Serialize;

use self::facts::Facts;
use self::guest_time::GuestTime;
use crate::activity::pkvm_info;
use crate::args::CorrelationArgs;
use crate::outcome::Outcome;

/// Say what a recording is: its machine, events, trace, and whether it holds guest time
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A perf.data, a folder that perf recorded, a raw Intel PT stream, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Info {
    input: String,
    bytes: u64,
    /// `None` for a raw stream.
    #[serde(flatten)]
    perf_data: Option<Facts>,
    /// `None` without Intel PT trace.
    guest_time: Option<GuestTime>,
}

impl Info {
    fn gather(input: &Input) -> Result<Self> {
        let options =
            Options { allow_untimed: true, report_only: true, ..CorrelationArgs::default().options() };
        let (perf_data, source) = if input.is_perf_data() {
            let recording = Recording::new(input)?;
            let (facts, has_pt) = (Facts::gather(&recording)?, recording.intel_pt().is_ok());
            (Some(facts), has_pt.then(|| Source::from_recording(recording)).transpose()?)
        } else {
            (None, Some(Source::new(input, &options.timing)?))
        };
        let solved = source.map(|source| Correlation::of(source, &options)).transpose()?;
        Ok(Self {
            input: input.name(),
            bytes: input.size(),
            perf_data,
            guest_time: solved.as_ref().map(GuestTime::new),
        })
    }
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = ptcorr_hosted::open(&args.input)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if !input.is_perf_data() && !is_raw_pt(input.bytes()) && pkvm_info(&input, args.json, &mut out)? {
        out.flush()?;
        return Ok(Outcome::Done);
    }
    let info = Info::gather(&input)?;
    if args.json {
        serde_json::to_writer_pretty(&mut out, &info)?;
        writeln!(out)?;
    } else {
        report::write(&info, &mut out)?;
    }
    out.flush()?;
    Ok(Outcome::Done)
}
