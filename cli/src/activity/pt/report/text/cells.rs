//! The columns and phrases that several tables share.

use std::io::{self, Write};

use crate::activity::layout::{Unit, percent, show_rate, table};
use crate::activity::pt::holders::Holder;
use crate::activity::pt::report::figures::{ExitFigures, Times};

/// A cell, with its column's heading. A column whose cells are all empty or `-` is left out.
pub(super) struct Cell {
    heading: &'static str,
    text: String,
    alignment: char,
}

pub(super) fn left(heading: &'static str, text: impl ToString) -> Cell {
    Cell { heading, text: text.to_string(), alignment: '<' }
}

pub(super) fn right(heading: &'static str, text: impl ToString) -> Cell {
    Cell { alignment: '>', ..left(heading, text) }
}

/// Writes rows that have the same columns, below their headings if they have any.
pub(super) fn write_rows(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Cell>>) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    let Some(first) = rows.first() else { return Ok(()) };
    let is_used = |&column: &usize| rows.iter().any(|row| !matches!(&row[column].text[..], "" | "-"));
    let used: Vec<_> = (0..first.len()).filter(is_used).collect();
    let alignment: String = used.iter().map(|&column| first[column].alignment).collect();
    let headings: Vec<_> = used.iter().map(|&column| first[column].heading.to_owned()).collect();
    let headings = headings.iter().any(|heading| !heading.is_empty()).then_some(headings);
    let texts = rows.iter().map(|row| used.iter().map(|&column| row[column].text.clone()).collect());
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

/// A row's times, which add up to `whole`. Those that count as lost follow the time in the guest.
pub(super) fn time_cells(times: &Times, whole: u64, unit: Unit) -> impl Iterator<Item = Cell> {
    let cell =
        move |(heading, time): (_, Option<u64>)| right(heading, unit.show_known(time.filter(|_| whole != 0)));
    let if_any = |time: u64| Some(time).filter(|&time| time != 0);
    let rest = [
        ("handling", Some(times.handling())),
        ("preempted", times.preempted),
        ("woken", times.woken),
        ("blocked", times.blocked),
        ("halting", if_any(times.halting)),
        ("halted", times.halted),
        ("switched out", if_any(times.unexplained_wait())),
        ("other CPUs", if_any(times.other_cpus)),
        ("unknown", if_any(times.unknown)),
    ];
    [cell(("in guest", Some(times.in_guest))), right("", percent(times.in_guest, whole))]
        .into_iter()
        .chain(rest.map(cell))
}

pub(super) fn count_cells(exits: u64, rate: Option<f64>) -> Vec<Cell> {
    vec![right("exits", exits), right("per s", show_rate(rate))]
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
    let counts = count_cells(exits.exits, exits.exits_per_second);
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
