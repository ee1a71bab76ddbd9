//! Times, tables and histograms for a person to read, and JSON for a program.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::CellAlignment::{Left, Right};
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use serde::Serialize;

use super::distribution::Bin;

const BAR_WIDTH: u64 = 32;

/// What durations are counted in.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub(crate) enum Unit {
    #[serde(rename = "ns")]
    Nanoseconds,
    /// Of the TSC, when its rate is not known.
    #[serde(rename = "ticks")]
    Ticks,
}

impl Unit {
    /// To three figures: `1.25 us`, or `1.25k ticks`.
    pub(crate) fn show(self, duration: u64) -> String {
        let names = match self {
            Self::Nanoseconds => [" ns", " us", " ms", " s"],
            Self::Ticks => [" ticks", "k ticks", "M ticks", "G ticks"],
        };
        let step = [999, 999_499, 999_499_999].iter().filter(|limit| duration > **limit).count();
        let value = duration as f64 / 1000_f64.powi(step as i32);
        let decimals = if step == 0 { 0 } else { usize::from(value < 9.995) + usize::from(value < 99.95) };
        format!("{value:.decimals$}{}", names[step])
    }

    pub(crate) fn show_known(self, duration: Option<u64>) -> String {
        duration.map_or_else(|| "-".to_owned(), |duration| self.show(duration))
    }
}

/// A time as perf prints it with `--ns`.
pub(crate) fn seconds(time_ns: u64) -> String {
    format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000)
}

pub(crate) fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".to_owned() } else { format!("{:.1}%", part as f64 * 100.0 / whole as f64) }
}

pub(crate) fn per_second(count: u64, duration_ns: u64) -> Option<f64> {
    (duration_ns != 0).then(|| (count as f64 * 1e11 / duration_ns as f64).round() / 100.0)
}

pub(crate) fn show_rate(rate: Option<f64>) -> String {
    rate.map_or_else(|| "-".to_owned(), |rate| format!("{rate:.0$}", usize::from(rate < 100.0)))
}

/// Writes indented rows in columns. `alignment` has `<` or `>` for each column; an empty one is left out.
pub(crate) fn table(out: &mut dyn Write, alignment: &str, rows: &[Vec<String>]) -> io::Result<()> {
    let is_used = |column: &usize| rows.iter().any(|row| !row[*column].is_empty());
    let used: Vec<_> = (0..alignment.len()).filter(is_used).collect();
    let mut table = Table::new();
    table.load_preset(NOTHING).add_rows(rows.iter().map(|row| used.iter().map(|&column| &row[column])));
    for (column, &index) in table.column_iter_mut().zip(&used) {
        let is_left = alignment.as_bytes()[index] == b'<';
        column.set_padding((2, 0)).set_cell_alignment(if is_left { Left } else { Right });
    }
    table.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}

/// A row of headings.
pub(crate) fn headings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

/// One bar for each bin. A run of empty bins takes one line.
pub(crate) fn histogram(out: &mut dyn Write, unit: Unit, bins: &[Bin]) -> io::Result<()> {
    let tallest = bins.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
    let row = |run: &[Bin]| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let bar = "#".repeat((first.count * BAR_WIDTH).div_ceil(tallest) as usize);
        let from = format!("  {} to", unit.show(first.from));
        vec![from, unit.show(last.below), first.count.to_string(), bar]
    };
    let runs = bins.chunk_by(|one, next| one.count == 0 && next.count == 0);
    table(out, ">>><", &runs.map(row).collect::<Vec<_>>())
}

pub(crate) fn notes(out: &mut dyn Write, notes: &[String]) -> io::Result<()> {
    notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))
}

pub(crate) fn json_line(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    Ok(writeln!(out)?)
}

pub(crate) fn json_report(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    Ok(writeln!(out)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_figures() {
        let shown = [999, 1000, 9996, 99_960, 999_499, 999_500, 7_200_000_000_000];
        let shown = shown.map(|duration| Unit::Nanoseconds.show(duration));
        assert_eq!(shown, ["999 ns", "1.00 us", "10.0 us", "100 us", "999 us", "1.00 ms", "7200 s"]);
    }
}
