//! IN, recognised by its content.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ptcorr_hosted::input::{Input, is_raw_pt, not_a_trace};

use super::Drawn;
use super::filter::Filter;
use super::pkvm::{self, Pkvm};
use super::pt::{self, Pt};
use crate::args::InputArg;
use crate::outcome::Outcome;

#[derive(clap::Args, Clone)]
#[command(mut_arg("input", |arg| arg.help(INPUT_HELP)))]
pub(crate) struct SourceArgs {
    #[command(flatten)]
    input: InputArg,

    /// What to read in place of IN.
    #[arg(skip)]
    other_input: Option<PathBuf>,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    pub(crate) pt: pt::PtArgs,
}

const INPUT_HELP: &str = "A perf.data with Intel PT or KVM's tracepoints, a raw Intel PT stream, pKVM trace_pipe text, \
                          or a Perfetto trace; - for standard input";

impl SourceArgs {
    pub(crate) fn path(&self) -> &Path {
        self.other_input.as_deref().unwrap_or(self.input.path())
    }

    pub(crate) fn open(&self) -> Result<Input> {
        ptcorr_hosted::open(self.path())
    }

    /// The same options, for `flow` or for `--calls`.
    pub(crate) fn following_instructions(&self, follows: bool) -> Self {
        let mut args = self.clone();
        args.pt.follows_instructions = follows;
        args
    }

    /// The same options, for `stats`.
    pub(crate) fn by_vcpu(mut self) -> Self {
        self.pt.goes_by_vcpu = true;
        self
    }

    /// The same options for another recording. Times on the first one's clock mean nothing there, nor do its VMs' numbers.
    pub(crate) fn with_input(&self, path: &Path) -> Self {
        let mut other = Self { other_input: Some(path.to_owned()), ..self.clone() };
        other.filter.time = self.filter.time.filter(|_| self.filter.has_relative_time());
        other.filter.vm.clear();
        other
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
                "{}. pKVM's trace_pipe text and Perfetto traces are read too",
                not_a_trace(&input.name(), input.bytes())
            );
        };
        ensure!(
            !args.pt.follows_instructions,
            "{} holds pKVM's events, which do not show the code that ran; that takes Intel PT",
            input.name()
        );
        Ok(Self::Pkvm(Pkvm::new(input, format, &args.filter)?))
    }

    /// Lists the events, and returns notes on them.
    pub(crate) fn events(&self, json: bool, out: &mut dyn Write) -> Result<Vec<String>> {
        match self {
            Self::Pt(source) => pt::events(source, json, out),
            Self::Pkvm(source) => pkvm::events(source, json, out),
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
