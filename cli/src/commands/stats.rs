//! `ptcorr stats`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::parser::ValueSource;
use clap::{Args as _, Command};
use ptcorr_hosted::text::{shell_word, shown};

use crate::activity::{Source, SourceArgs, StatsOptions, StatsRequest, parse_duration, pkvm_stats, vm_stats};
use crate::outcome::Outcome;

/// Show which VM lost time, when and why; or where pKVM's time goes
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: StatsOptions,

    /// Also show each VM's figures for every stretch of this length, such as 10ms or 0.5s
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    interval: Option<u64>,

    /// Lead with what changed most since this recording, such as one made while all was well
    #[arg(long, value_name = "BASELINE")]
    against: Option<PathBuf>,

    /// Also name the host's functions in which each exit reason spends its time. It needs the host's code
    #[arg(long)]
    calls: bool,

    #[command(flatten)]
    source: SourceArgs,
}

fn parse_interval(text: &str) -> Result<u64, String> {
    let length = parse_duration(text).filter(|length| *length != 0);
    length.ok_or_else(|| "give a time above 0 in ns, us, ms or s, such as 10ms".to_owned())
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = args.source.open()?;
    let source_args = args.source.following_instructions(args.calls).by_vcpu();
    let source = Source::new(&input, &source_args)?;
    let baseline_args = args.against.as_deref().map(|path| args.source.with_input(path).by_vcpu());
    let baseline_input = baseline_args.as_ref().map(SourceArgs::open).transpose()?;
    let baseline =
        baseline_input.as_ref().zip(baseline_args.as_ref()).map(|(input, args)| Source::new(input, args));
    let baseline = baseline.transpose().context("in the recording given with --against")?;

    let is_unsolved = baseline.iter().chain([&source]).any(|source| source.outcome() == Outcome::Unsolved);
    let outcome = if is_unsolved { Outcome::Unsolved } else { Outcome::Done };
    outcome.print(|out| match (&source, &baseline) {
        (Source::Pt(source), None) => vm_stats(source, None, &args.request(), out),
        (Source::Pt(source), Some(Source::Pt(baseline))) => {
            vm_stats(source, Some(baseline), &args.request(), out)
        }
        (Source::Pkvm(source), None) if args.interval.is_none() => pkvm_stats(source, &args.options, out),
        _ => bail!(
            "--against and --interval need Intel PT or KVM's tracepoints; they do not take pKVM's events"
        ),
    })
}

impl Args {
    fn request(&self) -> StatsRequest {
        let StatsOptions { json, each, .. } = self.options;
        StatsRequest {
            json,
            each,
            top: self.options.top(),
            interval_ns: self.interval,
            flow_input: flow_input(self.source.path()),
        }
    }
}

/// IN, and the options on this command line that say how to read it, quoted for the shell.
fn flow_input(path: &Path) -> Option<String> {
    const NOT_ABOUT_READING: [&str; 6] = ["input", "time", "cpu", "vm", "threads", "verify"];
    if path == Path::new("-") || !(path.is_file() || path.is_dir()) {
        return None;
    }
    let given =
        Args::augment_args(Command::new("stats")).try_get_matches_from(env::args_os().skip(1)).ok()?;
    let mut words = vec![shown(path)];
    for option in SourceArgs::augment_args(Command::new("source")).get_arguments() {
        let id = option.get_id().as_str();
        let Some(name) = option.get_long().filter(|name| !NOT_ABOUT_READING.contains(name)) else { continue };
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if option.get_action().takes_values() {
            words.extend(given.get_raw(id)?.map(|value| format!("--{name}={}", shell_word(value))));
        } else {
            words.push(format!("--{name}"));
        }
    }
    Some(words.join(" "))
}
