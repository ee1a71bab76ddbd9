//! IN, recognised by its content.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use ptcorr_hosted::correlation::is_raw_pt;
use ptcorr_hosted::input::Input;

use super::filter::Filter;
use super::pkvm::{self, Pkvm};
use super::pt::{self, Pt};
use super::{Drawn, StatsOptions};
use crate::outcome::Outcome;

#[derive(clap::Args)]
pub(crate) struct SourceArgs {
    /// An Intel PT perf.data or raw stream, pKVM trace_pipe text, or a Perfetto trace; - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    pt: pt::Options,
}

impl SourceArgs {
    pub(crate) fn open(&self) -> Result<Input> {
        ptcorr_hosted::open(&self.input)
    }
}

pub(crate) enum Source<'a> {
    Pt(Box<Pt<'a>>),
    Pkvm(Pkvm<'a>),
}

impl<'a> Source<'a> {
    pub(crate) fn new(input: &'a Input, args: &'a SourceArgs) -> Result<Self> {
        if input.is_perf_data() || is_raw_pt(input.bytes()) {
            return Ok(Self::Pt(Box::new(Pt::new(input, &args.pt, &args.filter)?)));
        }
        let Some(format) = pkvm::Format::of(input.bytes()) else {
            bail!(
                "{} is not a trace that ptcorr knows; give an Intel PT perf.data or raw stream, pKVM trace_pipe \
                 text or a Perfetto trace",
                input.name()
            );
        };
        Ok(Self::Pkvm(Pkvm::new(input, format, &args.filter)?))
    }

    /// Lists the events, and returns notes on them.
    pub(crate) fn events(&self, json: bool, out: &mut dyn Write) -> Result<Vec<String>> {
        match self {
            Self::Pt(source) => pt::events(source, json, out),
            Self::Pkvm(source) => pkvm::events(source, json, out),
        }
    }

    pub(crate) fn stats(&self, options: &StatsOptions, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Pt(source) => pt::stats(source, options, out),
            Self::Pkvm(source) => pkvm::stats(source, options, out),
        }
    }

    pub(crate) fn timeline(&self, out: impl Write) -> Result<Drawn> {
        match self {
            Self::Pt(source) => pt::timeline(source, out),
            Self::Pkvm(source) => pkvm::timeline(source, out),
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        match self {
            Self::Pt(source) => source.outcome(),
            Self::Pkvm(_) => Outcome::Done,
        }
    }
}
