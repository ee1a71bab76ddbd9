//! The equal parts into which `--interval` cuts the trace.

use anyhow::{Result, ensure};
use ptcorr_core::guests::Interval;

use crate::activity::layout::Unit;
use crate::activity::pt::source::Pt;

/// The most periods times vCPUs. Each pair takes memory, and a report of more could not be read.
const MAX_CELLS: u64 = 100_000;

/// There are none without `--interval`.
#[derive(Default)]
pub(super) struct Periods {
    /// Each starts where the one before ends.
    times: Vec<Interval>,
}

impl Periods {
    pub(super) fn new(source: &Pt<'_>, length_ns: Option<u64>) -> Result<Self> {
        let Some(length_ns) = length_ns else { return Ok(Self::default()) };
        let time_base = source.time_base;
        ensure!(
            time_base.unit() == Unit::Nanoseconds,
            "the trace does not say how fast its TSC runs; --interval needs --tsc-mhz"
        );
        let Some(whole) = source.guests.extent().and_then(|extent| extent.clip(source.window)) else {
            return Ok(Self::default());
        };
        let span_ns = time_base.duration(whole.length());
        let vcpus = (0..source.guests.vcpus().len()).filter(|&vcpu| source.selects_vcpu(vcpu)).count() as u64;
        let (count, most) = (span_ns.div_ceil(length_ns).max(1), MAX_CELLS / vcpus.max(1));
        ensure!(
            count <= most,
            "--interval would make {count} intervals, and the limit is {MAX_CELLS} for all vCPUs together; give \
             one of more than {}, or select less with --time or --vm",
            Unit::Nanoseconds.show(span_ns / most.max(1)),
        );
        let edge = |index: u64| match index {
            _ if index == count => whole.end,
            _ => whole.start.saturating_add(time_base.ticks(index * length_ns)).min(whole.end),
        };
        Ok(Self {
            times: (0..count).map(|index| Interval { start: edge(index), end: edge(index + 1) }).collect(),
        })
    }

    pub(super) fn count(&self) -> usize {
        self.times.len()
    }

    pub(super) fn times(&self) -> &[Interval] {
        &self.times
    }

    /// A time on an edge belongs to the later period.
    pub(super) fn index_at(&self, time: u64) -> Option<usize> {
        self.times.partition_point(|period| period.start <= time).checked_sub(1)
    }

    /// Each period that `time` touches, with the ticks that they share.
    pub(super) fn split(&self, time: Interval) -> impl Iterator<Item = (usize, u64)> {
        let from = self.times.iter().enumerate().skip(self.index_at(time.start).unwrap_or(0));
        from.take_while(move |(_, period)| period.start < time.end)
            .map(move |(index, period)| (index, period.overlap(time)))
    }
}
