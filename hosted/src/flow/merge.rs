//! Sharing jobs out to threads, and putting their records in order of time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::mpsc;

use anyhow::{Context, Result};
use ptcorr_core::flow::{FlowCounts, FlowRecord};
use rayon::ThreadPoolBuilder;

use super::plan::FlowJob;
use super::worker::{RecordBatch, Workshop};

/// So many jobs for each thread are decoded ahead of their use, which evens out their lengths.
const JOBS_AHEAD: usize = 3;

/// Only damage to its times makes a job wait while this many later ones of its queue begin.
const MAX_HELD_JOBS: usize = 4;

/// Takes each queue's records in order, and those of all queues by time.
pub(super) trait Consumer {
    fn records(&mut self, queue: usize, records: &[FlowRecord]) -> Result<()>;
    fn job_done(&mut self, _queue: usize, _counts: FlowCounts) {}
}

/// A queue's records that are decoded and not yet used.
#[derive(Default)]
struct Lane<'w, 'a> {
    batches: VecDeque<RecordBatch<'w, 'a>>,
    /// How many of the first batch are used.
    used: usize,
}

/// Calls `progress` with the length of each job.
pub(super) fn run(
    workshop: &Workshop<'_, '_>,
    jobs: &[FlowJob],
    threads: usize,
    progress: &dyn Fn(u64),
    consumer: &mut dyn Consumer,
) -> Result<()> {
    let pool = (threads > 1 && jobs.len() > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build());
    let Some(Ok(pool)) = pool else {
        return merge(workshop, jobs, &mut |job| workshop.start(job), progress, consumer);
    };
    pool.in_place_scope_fifo(|scope| {
        let (mut unstarted, mut started) = (jobs.iter(), VecDeque::new());
        let mut next_batch = |_: &FlowJob| {
            for job in unstarted.by_ref().take(JOBS_AHEAD * threads - started.len()) {
                let (sender, receiver) = mpsc::sync_channel(1);
                // Nobody waits for it after an error.
                scope.spawn_fifo(move |_| drop(sender.send(workshop.start(job))));
                started.push_back(receiver);
            }
            started
                .pop_front()
                .and_then(|receiver| receiver.recv().ok())
                .context("a decoding thread failed")?
        };
        merge(workshop, jobs, &mut next_batch, progress, consumer)
    })
}

/// `first_batch` is asked for each job in turn, as time reaches its start.
fn merge<'w, 'a>(
    workshop: &Workshop<'w, 'a>,
    jobs: &[FlowJob],
    first_batch: &mut dyn FnMut(&FlowJob) -> Result<RecordBatch<'w, 'a>>,
    progress: &dyn Fn(u64),
    consumer: &mut dyn Consumer,
) -> Result<()> {
    let mut lanes: Vec<Lane<'w, 'a>> = workshop.traces.iter().map(|_| Lane::default()).collect();
    // The time of each lane's next record.
    let mut waiting = BinaryHeap::<Reverse<(u64, usize)>>::new();
    let mut jobs = jobs.iter().peekable();
    loop {
        let now = waiting.peek().map(|Reverse((time, _))| *time);
        // Jobs that start together wait for each other, or those of a trace with no time would all be held.
        if let Some(job) = jobs.next_if(|job| now.is_none_or(|now| job.time.start < now)) {
            let (queue, mut batch) = (job.trace, first_batch(job)?);
            progress(job.offsets.end - job.offsets.start);
            if batch.records().is_empty() && batch.rest.is_none() {
                consumer.job_done(queue, batch.counts);
                workshop.recycle(&mut batch);
                continue;
            }
            if lanes[queue].batches.len() >= MAX_HELD_JOBS {
                lanes[queue].give(workshop, queue, u64::MAX, consumer)?;
                waiting.retain(|Reverse((_, other))| *other != queue);
            }
            if lanes[queue].batches.is_empty() {
                waiting.push(Reverse((job.time.start, queue)));
            }
            lanes[queue].batches.push_back(batch);
            continue;
        }
        let Some(Reverse((now, queue))) = waiting.pop() else { return Ok(()) };
        let other = waiting.peek().map_or(u64::MAX, |Reverse((time, _))| *time);
        let limit = other.min(jobs.peek().map_or(u64::MAX, |job| job.time.start));
        if let Some(next) = lanes[queue].give(workshop, queue, limit.max(now), consumer)? {
            waiting.push(Reverse((next, queue)));
        }
    }
}

impl<'w, 'a> Lane<'w, 'a> {
    /// Hands over the records up to a time, and tells that of the next.
    fn give(
        &mut self,
        workshop: &Workshop<'w, 'a>,
        queue: usize,
        limit: u64,
        consumer: &mut dyn Consumer,
    ) -> Result<Option<u64>> {
        while let Some(batch) = self.batches.front_mut() {
            let records = &batch.records()[self.used..];
            let later = records.iter().position(|record| record.tsc().is_some_and(|tsc| tsc > limit));
            consumer.records(queue, &records[..later.unwrap_or(records.len())])?;
            if let Some(later) = later {
                self.used += later;
                return Ok(records[later].tsc());
            }
            self.used = 0;
            consumer.job_done(queue, batch.counts);
            workshop.recycle(batch);
            match batch.rest.take() {
                Some(rest) => *batch = workshop.resume(rest),
                None => drop(self.batches.pop_front()),
            }
        }
        Ok(None)
    }
}
