//! The result of `stats` for pKVM, and its text.

use std::io::Write;

use anyhow::Result;
use ptcorr_hosted::text::counted;
use serde::Serialize;

use super::describe::label;
use super::faults::Faults;
use super::source::Format;
use super::text::Unreadable;
use crate::activity::StatsOptions;
use crate::activity::distribution::Quantiles;
use crate::activity::layout::{self, Unit, headings, percent, seconds, show_rate, table};

pub(super) const UNIT: Unit = Unit::Nanoseconds;

#[derive(Clone, Serialize)]
pub(super) struct LongSlice {
    pub(super) cpu: u32,
    pub(super) time_ns: u64,
    pub(super) duration: u64,
    pub(super) reason: Option<String>,
    pub(super) detail: Option<String>,
    pub(super) arguments: String,
}

#[derive(Serialize)]
pub(super) struct SliceFigures {
    pub(super) slices: u64,
    pub(super) slices_per_second: Option<f64>,
    pub(super) in_hypervisor: u64,
    pub(super) unresolved: u64,
    pub(super) duration: Quantiles,
    pub(super) longest: Vec<LongSlice>,
}

#[derive(Serialize)]
pub(super) struct SliceReasonReport {
    pub(super) reason: Option<String>,
    #[serde(flatten)]
    pub(super) figures: SliceFigures,
    pub(super) details: Vec<DetailReport>,
}

#[derive(Serialize)]
pub(super) struct DetailReport {
    pub(super) detail: String,
    #[serde(flatten)]
    pub(super) figures: SliceFigures,
}

#[derive(Serialize)]
pub(super) struct CpuReport {
    pub(super) cpu: u32,
    #[serde(flatten)]
    pub(super) figures: SliceFigures,
    /// With `in_hypervisor` and `unknown`, this makes the time traced.
    pub(super) outside: u64,
    pub(super) unknown: u64,
}

#[derive(Serialize)]
pub(super) struct PkvmStats {
    pub(super) source: Format,
    pub(super) unit: Unit,
    pub(super) traced: u64,
    #[serde(flatten)]
    pub(super) all: SliceFigures,
    pub(super) reasons: Vec<SliceReasonReport>,
    pub(super) cpus: Vec<CpuReport>,
    pub(super) faults: Faults,
    pub(super) unreadable_lines: Unreadable,
    pub(super) notes: Vec<String>,
}

impl SliceFigures {
    fn row(&self, name: String, whole: u64) -> Vec<String> {
        let Quantiles { median, p99, max, .. } = self.duration;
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

impl PkvmStats {
    pub(super) fn write(&self, name: &str, options: &StatsOptions, out: &mut dyn Write) -> Result<()> {
        let (slices, cpus) = (counted(self.all.slices, "slice"), counted(self.cpus.len() as u64, "CPU"));
        let (inside, traced) = (UNIT.show(self.all.in_hypervisor), UNIT.show(self.traced));
        writeln!(out, "{name}: {inside} in the pKVM hypervisor, in {slices} on {cpus} over {traced}")?;
        if !self.cpus.is_empty() {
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
        let (mut rows, whole) = (vec![heading("reason", "share")], self.all.in_hypervisor);
        for SliceReasonReport { reason, figures, details } in &self.reasons {
            rows.push(figures.row(label(reason.as_deref(), None), whole));
            let (shown, rest) = details.split_at(top.min(details.len()));
            rows.extend(shown.iter().map(|it| it.figures.row(format!("  {}", it.detail), whole)));
            if !rest.is_empty() {
                let sum = |field: fn(&SliceFigures) -> u64| {
                    rest.iter().map(|it| field(&it.figures)).fold(0, u64::saturating_add)
                };
                let (slices, time) = (sum(|it| it.slices), sum(|it| it.in_hypervisor));
                let mut row = vec![format!("  and {} more", rest.len()), slices.to_string(), String::new()];
                row.extend([UNIT.show(time), percent(time, whole)]);
                rows.push(row);
            }
        }
        rows.extend([Vec::new(), [heading("CPU", "busy"), headings(&["outside", "unknown"])].concat()]);
        rows.extend(self.cpus.iter().map(|cpu| {
            let rest = [cpu.outside, cpu.unknown].map(|time| UNIT.show(time));
            [cpu.figures.row(cpu.cpu.to_string(), self.traced), rest.into()].concat()
        }));
        let alignment = "<>>>>>>>>>>";
        rows.iter_mut().for_each(|row| row.resize(alignment.len(), String::new()));
        writeln!(out)?;
        Ok(table(out, alignment, &rows)?)
    }
}
