//! `stats` for pKVM.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use ptcorr_core::guests::Interval;
use ptcorr_core::pkvm::Slice;

use super::describe::{arguments, detail, reason};
use super::figures::{CpuReport, DetailReport, LongSlice, PkvmStats, SliceFigures, SliceReasonReport, UNIT};
use super::source::{Pkvm, span};
use crate::activity::StatsOptions;
use crate::activity::distribution::{Distribution, Heaviest};
use crate::activity::layout::{self, per_second};

/// The most groups of one sort. Later ones are counted together.
const MAX_GROUPS: usize = 1024;
const OTHERS: &str = "(others)";

struct Tally {
    /// Of slices that have a length.
    durations: Distribution,
    /// Slices that began and ended in one tick of the trace's clock.
    unresolved: u64,
    /// The time within the selection.
    in_hypervisor: u64,
    longest: Heaviest<LongSlice>,
}

impl Tally {
    fn new(top: usize) -> Self {
        Self {
            durations: Distribution::default(),
            unresolved: 0,
            in_hypervisor: 0,
            longest: Heaviest::new(top),
        }
    }

    fn add(&mut self, slice: &Slice, window: Interval) {
        let duration = span(slice).length();
        if duration == 0 {
            self.unresolved += 1;
            return;
        }
        self.durations.add(duration);
        let within = window.overlap(span(slice));
        self.in_hypervisor = self.in_hypervisor.saturating_add(within);
        self.longest.offer(duration, || {
            let arguments =
                slice.cause().into_iter().flat_map(arguments).map(|argument| argument.to_string());
            LongSlice {
                cpu: slice.cpu,
                time_ns: slice.start_ns,
                duration,
                reason: reason(slice).map(str::to_owned),
                detail: detail(slice),
                arguments: arguments.collect::<Vec<_>>().join(" "),
            }
        });
    }

    fn figures(&self, traced: u64) -> SliceFigures {
        let slices = self.durations.count() + self.unresolved;
        SliceFigures {
            slices,
            slices_per_second: per_second(slices, traced),
            in_hypervisor: self.in_hypervisor,
            unresolved: self.unresolved,
            duration: self.durations.summary(),
            longest: self.longest.iter().cloned().collect(),
        }
    }
}

/// Most time first.
fn weight(figures: &SliceFigures) -> Reverse<(u64, u64)> {
    Reverse((figures.in_hypervisor, figures.slices))
}

fn gather(source: &Pkvm<'_>, top: usize) -> Result<PkvmStats> {
    let new = || Tally::new(top);
    let mut all = new();
    let mut cpus = BTreeMap::new();
    let mut reasons = BTreeMap::<Option<String>, Tally>::new();
    let mut details = BTreeMap::<(Option<String>, String), Tally>::new();
    let findings = source.run(|step| {
        let Some(slice) = step.slice else { return Ok(()) };
        let mut reason = reason(&slice).map(str::to_owned);
        if reasons.len() >= MAX_GROUPS && !reasons.contains_key(&reason) {
            reason = Some(OTHERS.to_owned());
        }
        if let Some(detail) = detail(&slice) {
            let mut key = (reason.clone(), detail);
            if details.len() >= MAX_GROUPS && !details.contains_key(&key) {
                key.1 = OTHERS.to_owned();
            }
            details.entry(key).or_insert_with(new).add(&slice, source.window());
        }
        for tally in
            [&mut all, cpus.entry(slice.cpu).or_insert_with(new), reasons.entry(reason).or_insert_with(new)]
        {
            tally.add(&slice, source.window());
        }
        Ok(())
    })?;

    let traced = findings.traced.map_or(0, Interval::length);
    let reason_report = |(reason, tally): (Option<String>, Tally)| {
        let mut details: Vec<_> = (details.iter().filter(|((of, _), _)| *of == reason))
            .map(|((_, detail), tally)| DetailReport {
                detail: detail.clone(),
                figures: tally.figures(traced),
            })
            .collect();
        details.sort_by_key(|detail| weight(&detail.figures));
        SliceReasonReport { reason, figures: tally.figures(traced), details }
    };
    let mut reasons: Vec<_> = reasons.into_iter().map(reason_report).collect();
    reasons.sort_by_key(|reason| weight(&reason.figures));
    let cpu_report = |(&cpu, &unknown): (&u32, &u64)| {
        let figures = cpus.remove(&cpu).or_else(|| (unknown > 0).then(new))?.figures(traced);
        let outside = traced.saturating_sub(figures.in_hypervisor).saturating_sub(unknown);
        Some(CpuReport { cpu, figures, outside, unknown })
    };
    Ok(PkvmStats {
        source: source.format,
        unit: UNIT,
        traced,
        all: all.figures(traced),
        reasons,
        cpus: findings.unknown.iter().filter_map(cpu_report).collect(),
        faults: findings.faults,
        unreadable_lines: findings.unreadable,
        notes: findings.notes,
    })
}

pub(crate) fn stats(source: &Pkvm<'_>, options: &StatsOptions, out: &mut dyn Write) -> Result<()> {
    let report = gather(source, options.top())?;
    if options.json { layout::json_report(out, &report) } else { report.write(&source.name(), options, out) }
}
