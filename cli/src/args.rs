//! Arguments that several commands share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{self, GivenOffset};
use ptcorr_hosted::correlation::{Options, TimingOptions};
use ptcorr_hosted::text::Escaped;

use crate::progress;

/// IN, which may also be given as perf's commands take it.
///
/// A command that reads other input says so with `#[command(mut_arg("input", |arg| arg.help("...")))]`.
#[derive(clap::Args, Clone)]
#[group(required = true, multiple = false)]
pub(crate) struct InputArg {
    /// A perf.data file or folder, a raw Intel PT stream, or - for standard input
    #[arg(value_name = "IN")]
    input: Option<PathBuf>,
    /// IN, as perf takes it
    #[arg(short = 'i', long = "input", value_name = "IN")]
    named_input: Option<PathBuf>,
}

impl InputArg {
    pub(crate) fn path(&self) -> &Path {
        self.input.as_deref().or(self.named_input.as_deref()).expect("clap requires one of the two")
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Correlation")]
pub(crate) struct CorrelationArgs {
    /// Known TSC offsets: `OFFSET[*MULTIPLIER][:VMCS[,VMCS]...] ...`, or the lines of perf's dry run
    ///
    /// An offset with no VMCS is the default for every vCPU. Numbers are decimal or 0x hex, and an
    /// offset may be negative. A multiplier has 48 fraction bits, as in KVM.
    #[arg(long, value_name = "SPEC", allow_hyphen_values = true, value_parser = parse_offsets)]
    pub(crate) offsets: Vec<Offsets>,
    /// Apply the given offsets even where the trace contradicts them
    #[arg(long, requires = "offsets")]
    pub(crate) trust_offsets: bool,
    /// Walk every packet and report all damage [default below 16 MiB]
    #[arg(long)]
    pub(crate) verify: bool,
    /// Threads to scan with [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
    #[command(flatten)]
    pub(crate) timing: TimingArgs,
}

/// What a perf.data says of itself, and a raw stream cannot.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct TimingArgs {
    /// For a raw stream: TSC ticks per crystal tick, EBX/EAX of CPUID leaf 15h [default: learned]
    #[arg(long, value_name = "N/D", value_parser = parse_ratio)]
    pub(crate) tsc_ctc: Option<Ratio>,
    /// For a raw stream: the mtc_period that it was recorded with
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..16))]
    pub(crate) mtc_period: Option<u8>,
    /// For a raw stream with CYC packets: the TSC's frequency in units of 100 MHz
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub(crate) max_non_turbo_ratio: Option<u8>,
}

#[derive(Clone)]
pub(crate) struct Offsets(Vec<GivenOffset>);

impl CorrelationArgs {
    pub(crate) fn options(&self) -> Options {
        Options {
            offsets: self.offsets.iter().flat_map(|offsets| offsets.0.iter().copied()).collect(),
            trust_offsets: self.trust_offsets,
            verify: self.verify,
            threads: self.threads,
            timing: self.timing.options(),
            progress: Some(progress::start),
            ..Options::default()
        }
    }
}

impl TimingArgs {
    pub(crate) fn options(&self) -> TimingOptions {
        let Self { tsc_ctc, mtc_period, max_non_turbo_ratio } = *self;
        TimingOptions { tsc_ctc, mtc_period, max_non_turbo_ratio }
    }
}

pub(crate) fn parse_offsets(text: &str) -> Result<Offsets, String> {
    let (text, mut given) = (text.as_bytes(), Vec::new());
    correlate::parse_offsets(text, |offset| given.push(offset)).map_err(|error| {
        let line = 1 + text[..error.span.start].iter().filter(|byte| **byte == b'\n').count();
        let place = if text.trim_ascii().contains(&b'\n') { format!("line {line}, ") } else { String::new() };
        match &text[error.span.clone()] {
            [] => format!("{place}after `{}`: {error}", Escaped(last_word(&text[..error.span.start]))),
            word => format!("{place}at `{}`: {error}", Escaped(word)),
        }
    })?;
    Ok(Offsets(given))
}

fn last_word(text: &[u8]) -> &[u8] {
    text.trim_ascii_end().rsplit(u8::is_ascii_whitespace).next().unwrap_or_default()
}

fn parse_ratio(text: &str) -> Result<Ratio, String> {
    let (tsc, ctc) = text.split_once(['/', ':']).unwrap_or((text, "1"));
    let ratio = || Ratio::new(tsc.trim().parse().ok()?, ctc.trim().parse().ok()?);
    ratio().ok_or_else(|| "expected a ratio of at least 1, such as 200/2".to_owned())
}
