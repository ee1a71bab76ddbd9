//! Totals.

use std::collections::BTreeMap;

use anyhow::Result;
use ptcorr_core::flow::{Detail, FlowCounts, FlowKind, FlowRecord};
use ptcorr_core::recording::Owner;
use ptcorr_core::stream::Side;

use super::context::Locator;
use super::gaps::GapTally;
use super::merge::Consumer;
use super::run::Flow;

/// The totals of one queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueCounts {
    /// The CPU, or the thread that perf followed.
    pub owner: Owner,
    /// What ran there.
    pub counts: FlowCounts,
}

/// Takes the decoders' own totals, and of records only the gaps.
struct Adder<'l, 'f, 'a> {
    locator: &'l Locator<'f, 'a>,
    queues: Vec<QueueCounts>,
    gaps: GapTally<'f>,
}

impl Consumer for Adder<'_, '_, '_> {
    fn records(&mut self, queue: usize, gaps: &[FlowRecord]) -> Result<()> {
        for gap in gaps {
            let context = self.locator.context(self.queues[queue].owner, gap.space(), gap.tsc());
            self.gaps.add(self.locator.images, &context, gap);
        }
        Ok(())
    }

    fn job_done(&mut self, queue: usize, counts: FlowCounts) {
        let total = &mut self.queues[queue].counts;
        total.host += counts.host;
        total.guest += counts.guest;
        total.unknown_side += counts.unknown_side;
        total.branches += counts.branches;
        total.gaps += counts.gaps;
    }
}

impl Flow<'_, '_> {
    /// Counts the selected instructions. It is fastest with no selection by time or vCPU.
    pub fn count(&self) -> Result<(Vec<QueueCounts>, Vec<String>)> {
        let traces = self.traces();
        let queues =
            traces.iter().map(|trace| QueueCounts { owner: trace.owner, counts: FlowCounts::default() });
        if self.selection.time.is_none() && self.selection.vcpus.is_none() {
            let mut adder =
                Adder { locator: &self.locator, queues: queues.collect(), gaps: GapTally::default() };
            self.run(&traces, Detail::Counts, &mut adder)?;
            return Ok((adder.queues, adder.gaps.notes()));
        }
        let mut totals: BTreeMap<_, _> = queues.map(|queue| (queue.owner, queue.counts)).collect();
        let notes = self.visit(|visit| {
            let (record, total) = (visit.record, totals.entry(visit.owner).or_default());
            let is_selected = self.selection.takes_vcpu(visit.context.vcpu);
            *match record.space().side {
                Some(Side::Host) => &mut total.host,
                Some(Side::Guest) => &mut total.guest,
                None => &mut total.unknown_side,
            } += if is_selected { record.instructions.into() } else { 0 };
            total.branches += u64::from(record.kind == FlowKind::Branch);
            total.gaps += u64::from(record.kind.is_gap());
            Ok(())
        })?;
        Ok((totals.into_iter().map(|(owner, counts)| QueueCounts { owner, counts }).collect(), notes))
    }
}
