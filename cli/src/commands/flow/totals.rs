//! `--count`.

use std::io::Write;

use anyhow::Result;
use ptcorr_core::flow::FlowCounts;
use serde::Serialize;

use super::line::{OwnerKey, Printer};
use crate::activity::layout;

#[derive(Clone, Copy, Default, Serialize)]
struct Totals {
    host: u64,
    guest: u64,
    /// The trace does not show whose they are.
    unknown: u64,
    branches: u64,
    gaps: u64,
}

#[derive(Serialize)]
struct QueueTotals {
    #[serde(flatten)]
    owner: OwnerKey,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Serialize)]
struct CountReport<'r> {
    cpus: Vec<QueueTotals>,
    total: Totals,
    notes: &'r [String],
}

impl Totals {
    fn plus(self, counts: FlowCounts) -> Self {
        Self {
            host: self.host + counts.host,
            guest: self.guest + counts.guest,
            unknown: self.unknown + counts.unknown_side,
            branches: self.branches + counts.branches,
            gaps: self.gaps + counts.gaps,
        }
    }
}

pub(super) fn print(printer: &Printer<'_, '_>, out: &mut impl Write) -> Result<Vec<String>> {
    let (queues, notes) = printer.flow.count()?;
    let total = queues.iter().fold(Totals::default(), |total, queue| total.plus(queue.counts));
    let each = queues.iter().map(|queue| (queue.owner, Totals::default().plus(queue.counts)));
    if printer.json {
        let cpus = each.map(|(owner, totals)| QueueTotals { owner: owner.into(), totals }).collect();
        layout::json_report(out, &CountReport { cpus, total, notes: &notes })?;
        return Ok(notes);
    }
    let mut rows =
        vec![layout::headings(&["instructions", "host", "guest", "unknown side", "taken branches", "gaps"])];
    for (name, Totals { host, guest, unknown, branches, gaps }) in
        each.map(|(owner, totals)| (owner.to_string(), totals)).chain([("all".to_owned(), total)])
    {
        rows.push(
            [name]
                .into_iter()
                .chain([host, guest, unknown, branches, gaps].map(|count| count.to_string()))
                .collect(),
        );
    }
    if total.unknown == 0 {
        rows.iter_mut().for_each(|row| row[3].clear());
    }
    layout::table(out, "<>>>>>", &rows)?;
    Ok(notes)
}
