//! Cutting the trace at PSBs, into jobs that can be decoded apart.

use std::ops::Range;

use ptcorr_core::flow::time_at_psb;
use ptcorr_core::guests::Interval;
use ptcorr_core::packet::{PSB, find_psb};
use ptcorr_core::recording::{Correlated, Owner, Part, Queue};

/// A job ends at the first PSB after so many bytes. Its records then still fit a core's own cache.
///
/// It does not depend on the number of threads, so neither does the output.
const JOB_BYTES: u64 = 12 << 10;

/// The trace of one queue. Its offsets start at 0, and run on over gaps.
pub(super) struct QueueTrace<'a> {
    pub(super) owner: Owner,
    /// Each with the offset of its end.
    parts: Vec<(Part<'a>, u64)>,
}

impl<'a> QueueTrace<'a> {
    /// A raw stream counts as CPU 0's.
    pub(super) fn new(correlated: &Correlated<'a>, queue: &Queue) -> Self {
        let parts = correlated.parts_of(queue).scan(0, |end, part| {
            *end += part.bytes.len() as u64;
            Some((part, *end))
        });
        Self { owner: queue.owner.unwrap_or(Owner::Cpu(0)), parts: parts.collect() }
    }

    fn len(&self) -> u64 {
        self.parts.last().map_or(0, |(_, end)| *end)
    }

    /// The rest of the part that holds an offset.
    pub(super) fn part_from(&self, offset: u64) -> Option<Part<'a>> {
        let (part, end) = self.parts.get(self.parts.partition_point(|(_, end)| *end <= offset))?;
        Some(part.slice(part.bytes.len() - (end - offset) as usize..part.bytes.len()))
    }

    /// One that lies across two parts is passed over, which only makes a job longer.
    fn next_psb(&self, mut offset: u64) -> Option<u64> {
        loop {
            let part = self.part_from(offset)?;
            match find_psb(part.bytes) {
                Some(at) => return Some(offset + at as u64),
                None => offset += part.bytes.len() as u64,
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct FlowJob {
    /// An index into the list of traces.
    pub(super) trace: usize,
    pub(super) offsets: Range<u64>,
    /// The job that ends where this one starts is decoded too.
    pub(super) continues: bool,
    /// Its records are within these times.
    pub(super) time: Interval,
}

pub(super) struct Planner<'p, 'a> {
    pub(super) correlated: &'p Correlated<'a>,
    pub(super) window: Option<Interval>,
}

impl Planner<'_, '_> {
    /// The jobs that touch the window, in order of their times and, within a queue, of their trace.
    pub(super) fn jobs(&self, traces: &[QueueTrace<'_>]) -> Vec<FlowJob> {
        let mut jobs: Vec<FlowJob> = Vec::new();
        for (index, trace) in traces.iter().enumerate() {
            let whole =
                FlowJob { trace: index, offsets: 0..trace.len(), continues: false, time: Interval::ALL };
            for coarse in self.split(trace, &whole, JOB_BYTES) {
                let is_inside =
                    self.window.is_none_or(|window| window.clip(coarse.time) == Some(coarse.time));
                for mut job in if is_inside { vec![coarse] } else { self.split(trace, &coarse, 1) } {
                    if let Some(last) = jobs.last().filter(|last| last.trace == index) {
                        job.continues = last.offsets.end == job.offsets.start;
                        job.time.start = job.time.start.max(last.time.start);
                    }
                    jobs.push(job);
                }
            }
        }
        jobs.sort_by_key(|job| job.time.start);
        jobs
    }

    /// Cuts a job at PSBs that are at least `stride` apart, and keeps what touches the window.
    fn split(&self, trace: &QueueTrace<'_>, job: &FlowJob, stride: u64) -> Vec<FlowJob> {
        let within = |offset| trace.next_psb(offset).filter(|psb| *psb < job.offsets.end);
        // A search from inside a PSB would find its later half, with whatever follows, in a run of them.
        let next = |psb: &u64| within(psb + stride.max(PSB.len() as u64));
        let starts = std::iter::successors(within(job.offsets.start), next);
        let starts: Vec<_> = starts
            .map(|psb| (psb, trace.part_from(psb).and_then(|part| time_at_psb(self.correlated, &part))))
            .collect();

        let mut earliest = job.time.start;
        let mut jobs = Vec::with_capacity(starts.len());
        for (psb, tsc) in &starts {
            earliest = tsc.unwrap_or(earliest);
            jobs.push(FlowJob {
                offsets: *psb..0,
                time: Interval { start: earliest, end: 0 },
                ..job.clone()
            });
        }
        let (mut end, mut latest) = (job.offsets.end, job.time.end);
        for (job, (psb, tsc)) in jobs.iter_mut().zip(&starts).rev() {
            (job.offsets.end, job.time.end) = (end, latest.max(job.time.start));
            (end, latest) = (*psb, tsc.unwrap_or(latest));
        }
        jobs.retain(|job| self.window.is_none_or(|window| window.clip(job.time).is_some()));
        jobs
    }
}
