//! `ptcorr inject`: perf's flags and perf's output, for scripts that were written for perf.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ptcorr_core::correlate::Certainty;
use ptcorr_core::recording::Correlated;
use ptcorr_hosted::correlation::clock_notes;
use ptcorr_hosted::input::{Input, blind_spots};
use ptcorr_hosted::text::{counted, shown};

use super::correlate::in_place;
use crate::args::{CorrelationArgs, Offsets, parse_offsets};
use crate::outcome::Outcome;

/// Correlate in place, with the flags and output of `perf inject --vm-time-correlation`
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// `[dry-run] [OFFSET[:VMCS[,VMCS]...]]...`
    #[arg(long, value_name = "OPTS", required = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_parser = parse_perf_options)]
    vm_time_correlation: PerfOptions,
    /// Allow FILE to be changed; an undo file is saved beside it
    #[arg(short, long)]
    force: bool,
}

#[derive(Clone)]
struct PerfOptions {
    dry_run: bool,
    offsets: Offsets,
}

fn parse_perf_options(text: &str) -> Result<PerfOptions, String> {
    let offsets = text.trim_start().strip_prefix("dry-run");
    Ok(PerfOptions { dry_run: offsets.is_some(), offsets: parse_offsets(offsets.unwrap_or(text))? })
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let PerfOptions { dry_run, offsets } = &args.vm_time_correlation;
    let correlation = CorrelationArgs { offsets: vec![offsets.clone()], ..CorrelationArgs::default() };
    let options = correlation.options();
    let (mut lines, outcome, undo_file) = if *dry_run {
        let input = ptcorr_hosted::open(&args.input)?;
        let correlated = input.correlate(&options)?;
        (lines(&input, &correlated), Outcome::of_correlated(&correlated), None)
    } else {
        let file = shown(&args.input);
        ensure!(
            args.force,
            "{file} would be changed in place; add --force, or use `ptcorr correlate {file} -o OUT`"
        );
        in_place(&args.input, &options, |input, correlated| Ok(lines(input, correlated)))?
    };
    lines
        .extend(undo_file.map(|undo| format!("# `ptcorr undo` restores the original from {}", shown(&undo))));
    // perf prints these on standard error. The work is done, so a failure to print is no failure.
    let _ = lines.iter().try_for_each(|line| writeln!(io::stderr(), "{line}"));
    Ok(outcome)
}

/// perf's lines, then comments on what they cannot express; `--offsets` reads it all.
fn lines(input: &Input, correlated: &Correlated<'_>) -> Vec<String> {
    // For each vCPU and clock: whether it is scaled, and whether any stamp proves it.
    let mut clocks: BTreeMap<(u64, u64, u64), (bool, bool)> = BTreeMap::new();
    for stretch in correlated.solution.stretches() {
        let Some((vmcs, clock)) = stretch.vmcs.zip(stretch.clock) else { continue };
        let key = (vmcs, clock.offset(), clock.multiplier());
        clocks.entry(key).or_insert((clock.is_scaled(), false)).1 |=
            stretch.rate_is_proven && !matches!(stretch.certainty, Certainty::Bounded | Certainty::Estimated);
    }
    let clocks: Vec<_> = clocks.into_iter().collect();
    let mut lines = Vec::new();
    for vcpu in clocks.chunk_by(|(one, _), (other, _)| one.0 == other.0) {
        let ((vmcs, offset, _), (is_scaled, is_proven)) = vcpu[0];
        if vcpu.len() > 1 || is_scaled {
            lines.push(format!(
                "# VMCS {vmcs:#x} has a scaled or changing clock; `ptcorr correlate` shows it"
            ));
        } else {
            lines.push(format!("VMCS: {vmcs:#x}  TSC Offset {offset:#x}"));
            lines.extend((!is_proven).then(|| format!("# the offset of VMCS {vmcs:#x} is an estimate")));
        }
    }
    let unsolved = correlated.summary().unsolved;
    lines.extend((unsolved > 0).then(|| format!("# {} could not be solved", counted(unsolved, "stamp"))));
    let recording = &correlated.recording;
    let notes = [input.missing(recording), blind_spots(recording), clock_notes(correlated)].concat();
    lines.extend(notes.iter().map(|note| format!("# {note}")));
    lines
}
