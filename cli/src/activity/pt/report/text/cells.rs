//! The columns and phrases that several tables share.

use std::io::{self, Write};

use crate::activity::layout::{Unit, percent, show_rate, table};
use crate::activity::pt::holders::Holder;
use crate::activity::pt::report::figures::{ExitFigures, Times};

/// A cell, with its column's heading. A column whose cells are all empty is left out.
pub(super) struct Cell {
    heading: String,
    text: String,
    alignment: char,
}

pub(super) fn left(heading: &str, text: impl ToString) -> Cell {
    Cell { heading: heading.to_owned(), text: text.to_string(), alignment: '<' }
}

pub(super) fn right(heading: &str, text: impl ToString) -> Cell {
    Cell { alignment: '>', ..left(heading, text) }
}

/// Writes rows that have the same columns, below their headings if they have any.
pub(super) fn write_rows(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Cell>>) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    let Some(first) = rows.first() else { return Ok(()) };
    let alignment: String = first.iter().map(|cell| cell.alignment).collect();
    let is_used = |column: usize| rows.iter().any(|row| !row[column].text.is_empty());
    let heading =
        |(column, cell): (usize, &Cell)| if is_used(column) { cell.heading.clone() } else { String::new() };
    let headings: Vec<_> = first.iter().enumerate().map(heading).collect();
    let headings = headings.iter().any(|heading| !heading.is_empty()).then_some(headings);
    let texts = rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect());
    table(out, &alignment, &headings.into_iter().chain(texts).collect::<Vec<_>>())
}

/// The same after an empty line, unless there are no rows.
pub(super) fn write_block(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Cell>>) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        writeln!(out)?;
    }
    write_rows(out, rows)
}

/// A column's heading, and its time where that can be seen.
type TimeColumn = (&'static str, fn(&Times) -> Option<u64>);

/// The columns that a table of times needs, so that each row adds up.
pub(super) struct TimeColumns(Vec<TimeColumn>);

impl TimeColumns {
    pub(super) fn of<'a>(rows: impl Iterator<Item = &'a Times> + Clone) -> Self {
        let waits: [TimeColumn; 3] = [
            ("preempted", |times| times.preempted),
            ("woken", |times| times.woken),
            ("halted", |times| times.halted),
        ];
        let rare: [TimeColumn; 4] = [
            ("blocked", |times| times.blocked),
            ("switched out", |times| Some(times.unexplained_wait()).filter(|&time| time != 0)),
            ("other CPUs", |times| Some(times.other_cpus)),
            ("unknown", |times| Some(times.unknown)),
        ];
        let waits = waits.into_iter().filter(|(_, time)| rows.clone().any(|row| time(row).is_some()));
        let rare = rare.into_iter().filter(|(_, time)| rows.clone().any(|row| time(row).unwrap_or(0) != 0));
        Self(waits.chain(rare).collect())
    }

    /// The share in the guest is of `whole`.
    pub(super) fn cells(&self, times: &Times, whole: u64, unit: Unit) -> impl Iterator<Item = Cell> {
        let first = [
            right("in guest", unit.show(times.in_guest)),
            right("", percent(times.in_guest, whole)),
            right("handling", unit.show(times.exit_handling)),
        ];
        first
            .into_iter()
            .chain(self.0.iter().map(move |(heading, time)| right(heading, unit.show_known(time(times)))))
    }
}

/// There is no rate in ticks.
pub(super) fn count_cells(exits: u64, rate: Option<f64>, unit: Unit) -> Vec<Cell> {
    vec![
        right("exits", exits),
        right("per s", if unit == Unit::Ticks { String::new() } else { show_rate(rate) }),
    ]
}

pub(super) fn latency_cells(exits: &ExitFigures, unit: Unit) -> Vec<Cell> {
    let latency = &exits.latency;
    let quantiles = [("median", latency.median), ("p99", latency.p99), ("max", latency.max)];
    let unresolved = right("unresolved", unless_zero(exits.unresolved));
    quantiles
        .into_iter()
        .map(|(heading, time)| right(heading, unit.show_known(time)))
        .chain([unresolved])
        .collect()
}

/// A row on one kind of exit. Its share is of `handling`, the time that all exits took.
pub(super) fn exit_row(first: Vec<Cell>, exits: &ExitFigures, handling: u64, unit: Unit) -> Vec<Cell> {
    let time = (exits.measured != 0).then_some(exits.total_latency);
    let cost = vec![
        right("time", unit.show_known(time)),
        right("share", time.map_or_else(|| "-".to_owned(), |time| percent(time, handling))),
    ];
    let counts = count_cells(exits.exits, exits.exits_per_second, unit);
    let to_user_space = vec![right("to user", unless_zero(exits.to_user_space))];
    [first, counts, cost, latency_cells(exits, unit), to_user_space].into_iter().flatten().collect()
}

fn unless_zero(count: u64) -> String {
    if count == 0 { String::new() } else { count.to_string() }
}

/// `perf 2.10 ms, backup 1.20 ms`. `vm` is the number of the VM that waited.
pub(super) fn holders_text(holders: &[Holder], vm: Option<u32>, unit: Unit) -> String {
    let item = |holder: &Holder| {
        let name = if vm.is_some() && holder.vm == vm { "its own threads" } else { &holder.name };
        format!("{name} {}", unit.show(holder.time))
    };
    holders.iter().map(item).collect::<Vec<_>>().join(", ")
}
