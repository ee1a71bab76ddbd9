//! `stats` for pKVM.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use ptcorr_core::pkvm::Slice;
use ptcorr_hosted::text::counted;
use serde::Serialize;

use super::describe::{arguments, detail, label, reason};
use super::source::{Faults, Format, Pkvm, span};
use super::text::Unreadable;
use crate::activity::StatsOptions;
use crate::activity::distribution::{Distribution, Heaviest, Summary};
use crate::activity::filter::Window;
use crate::activity::layout::{self, Unit, headings, per_second, percent, seconds, show_rate, table};

/// The most groups of one sort. Later ones are counted together.
const MAX_GROUPS: usize = 1024;
const OTHERS: &str = "(others)";
const UNIT: Unit = Unit::Nanoseconds;

struct Tally {
    /// Of slices that have a length.
    durations: Distribution,
    /// Slices that began and ended in one tick of the trace's clock.
    unresolved: u64,
    /// The time within the selection.
    in_hypervisor: u64,
    longest: Heaviest<LongSlice>,
}

#[derive(Clone, Serialize)]
struct LongSlice {
    cpu: u32,
    time_ns: u64,
    duration: u64,
    reason: Option<String>,
    detail: Option<String>,
    arguments: String,
}

#[derive(Serialize)]
struct Figures {
    slices: u64,
    slices_per_second: Option<f64>,
    in_hypervisor: u64,
    unresolved: u64,
    duration: Summary,
    longest: Vec<LongSlice>,
}

#[derive(Serialize)]
struct ReasonReport {
    reason: Option<String>,
    #[serde(flatten)]
    figures: Figures,
    details: Vec<DetailReport>,
}

#[derive(Serialize)]
struct DetailReport {
    detail: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct CpuReport {
    cpu: u32,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Report {
    source: Format,
    unit: Unit,
    traced: u64,
    #[serde(flatten)]
    all: Figures,
    reasons: Vec<ReasonReport>,
    cpus: Vec<CpuReport>,
    faults: Faults,
    unreadable_lines: Unreadable,
    notes: Vec<String>,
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

    fn add(&mut self, slice: &Slice, window: Window) {
        let duration = span(slice).length();
        if duration == 0 {
            self.unresolved += 1;
            return;
        }
        self.durations.add(duration);
        let within = window.clip(span(slice)).map_or(0, Window::length);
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

    fn figures(&self, traced: u64) -> Figures {
        let slices = self.durations.count() + self.unresolved;
        Figures {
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
fn weight(figures: &Figures) -> Reverse<(u64, u64)> {
    Reverse((figures.in_hypervisor, figures.slices))
}

fn gather(source: &Pkvm<'_>, top: usize) -> Result<Report> {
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

    let traced = findings.extent.map_or(0, Window::length);
    let reason_report = |(reason, tally): (Option<String>, Tally)| {
        let mut details: Vec<_> = (details.iter().filter(|((of, _), _)| *of == reason))
            .map(|((_, detail), tally)| DetailReport {
                detail: detail.clone(),
                figures: tally.figures(traced),
            })
            .collect();
        details.sort_by_key(|detail| weight(&detail.figures));
        ReasonReport { reason, figures: tally.figures(traced), details }
    };
    let mut reasons: Vec<_> = reasons.into_iter().map(reason_report).collect();
    reasons.sort_by_key(|reason| weight(&reason.figures));
    Ok(Report {
        source: source.format,
        unit: UNIT,
        traced,
        all: all.figures(traced),
        reasons,
        cpus: cpus.iter().map(|(&cpu, tally)| CpuReport { cpu, figures: tally.figures(traced) }).collect(),
        faults: findings.faults,
        unreadable_lines: findings.unreadable,
        notes: findings.notes,
    })
}

impl Figures {
    fn row(&self, name: String, whole: u64) -> Vec<String> {
        let Summary { median, p99, max, .. } = self.duration;
        let mut row = vec![name, self.slices.to_string(), show_rate(self.slices_per_second)];
        row.extend([UNIT.show(self.in_hypervisor), percent(self.in_hypervisor, whole)]);
        row.extend([median, p99, max].map(|duration| UNIT.show_known(duration)));
        row.push(self.unresolved.to_string());
        row
    }

    fn write_details(&self, title: &str, out: &mut dyn Write) -> Result<()> {
        if self.longest.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{title}\n  Durations")?;
        layout::histogram(out, UNIT, &self.duration.histogram)?;
        writeln!(out, "  Longest")?;
        let row = |slice: &LongSlice| {
            vec![
                format!("  {}", UNIT.show(slice.duration)),
                format!("at {}", seconds(slice.time_ns)),
                format!("cpu {}", slice.cpu),
                label(slice.reason.as_deref(), slice.detail.as_deref()),
                slice.arguments.clone(),
            ]
        };
        Ok(table(out, "><<<<", &self.longest.iter().map(row).collect::<Vec<_>>())?)
    }
}

impl Report {
    fn write(&self, name: &str, options: &StatsOptions, out: &mut dyn Write) -> Result<()> {
        let (slices, cpus) = (counted(self.all.slices, "slice"), counted(self.cpus.len() as u64, "CPU"));
        let (inside, traced) = (UNIT.show(self.all.in_hypervisor), UNIT.show(self.traced));
        writeln!(out, "{name}: {inside} in the pKVM hypervisor, in {slices} on {cpus} over {traced}")?;
        if self.all.slices != 0 {
            self.write_tables(options.top(), out)?;
            self.all.write_details("All reasons", out)?;
        }
        for reason in self.reasons.iter().filter(|_| options.each) {
            reason.figures.write_details(&label(reason.reason.as_deref(), None), out)?;
        }
        let mut notes = self.notes.clone();
        if self.all.unresolved != 0 {
            let what =
                "unresolved slices are shorter than the trace's clock can show, and have no duration here";
            notes.insert(0, what.to_owned());
        }
        if !notes.is_empty() {
            writeln!(out)?;
        }
        Ok(layout::notes(out, &notes)?)
    }

    fn write_tables(&self, top: usize, out: &mut dyn Write) -> Result<()> {
        let heading = |first, share| {
            headings(&[first, "slices", "per s", "time", share, "median", "p99", "max", "unresolved"])
        };
        let mut rows = vec![heading("reason", "share")];
        for ReasonReport { reason, figures, details } in &self.reasons {
            rows.push(figures.row(label(reason.as_deref(), None), self.all.in_hypervisor));
            for DetailReport { detail, figures } in details.iter().take(top) {
                rows.push(figures.row(format!("  {detail}"), self.all.in_hypervisor));
            }
            if details.len() > top {
                rows.push(headings(&[
                    &format!("  and {} more", details.len() - top),
                    "",
                    "",
                    "",
                    "",
                    "",
                    "",
                    "",
                    "",
                ]));
            }
        }
        rows.extend([headings(&[""; 9]), heading("CPU", "busy")]);
        rows.extend(self.cpus.iter().map(|cpu| cpu.figures.row(cpu.cpu.to_string(), self.traced)));
        writeln!(out)?;
        Ok(table(out, "<>>>>>>>>", &rows)?)
    }
}

pub(crate) fn stats(source: &Pkvm<'_>, options: &StatsOptions, out: &mut dyn Write) -> Result<()> {
    let report = gather(source, options.top())?;
    if options.json { layout::json_report(out, &report) } else { report.write(&source.name(), options, out) }
}
