//! KVM's samples by thread, each thread's in order of time.
//!
//! A thread's are nearly in order in the file already, and a vCPU's whole story lies in them.

use super::batcher::Batch;
use super::interval::Interval;
use super::ordered::{bytes_to_sort, merge_sort};
use super::sample::KvmSample;
use super::strand::Strand;
use crate::perf_data::Task;
use crate::room::{List, NoRoom, Room, bytes_for};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KvmThread<'a> {
    pub(super) task: Task,
    /// KVM's number for its vCPU.
    pub(super) vcpu_id: Option<u32>,
    /// The number of its first sample. Those of all threads count on in a row.
    pub(super) first: u32,
    /// All but the ends of its halts.
    pub(super) samples: Strand<'a>,
    pub(super) halts: Strand<'a>,
}

impl KvmThread<'_> {
    /// Its samples, each with its number.
    pub(super) fn numbered(&self) -> impl Iterator<Item = (&KvmSample, u32)> {
        self.samples.iter().zip(self.first..u32::MAX)
    }

    pub(super) fn runs_guest(&self) -> bool {
        self.samples.iter().any(KvmSample::is_transition)
    }
}

/// In order of task.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KvmThreads<'a>(pub(super) &'a [KvmThread<'a>]);

/// Puts one thread's batches together.
struct ThreadJob<'a> {
    batches: &'a [Batch<'a>],
    thread: KvmThread<'a>,
    unpaired: u64,
    failure: Option<NoRoom>,
}

impl<'a> KvmThreads<'a> {
    /// The most bytes of a fixed room that [`gather`](Self::gather) takes, with its batches.
    pub(super) fn bytes_for(batches: usize, samples: usize) -> usize {
        let threads = bytes_for::<ThreadJob<'_>>(batches).saturating_add(bytes_for::<KvmThread<'_>>(batches));
        threads
            .saturating_add(bytes_to_sort::<Batch<'_>>(batches))
            .saturating_add(Strand::bytes_for(batches, samples))
    }

    /// Also counts the entries and exits that follow one of their own kind.
    pub(super) fn gather(
        mut batches: List<'a, Batch<'a>>,
        room: &impl Room<'a>,
    ) -> Result<(Self, u64), NoRoom> {
        merge_sort(&mut batches, room, |batch| batch.key)?;
        let mut rest: &'a [Batch<'a>] = batches.into_slice();
        let mut groups = core::iter::from_fn(move || {
            let (task, _) = rest.first()?.key;
            rest.split_off(..rest.partition_point(|batch| batch.key.0 == task))
        });
        let jobs = room.lend_with(groups.clone().count(), |_| ThreadJob {
            batches: groups.next().unwrap_or_default(),
            thread: KvmThread::default(),
            unpaired: 0,
            failure: None,
        })?;
        room.share(jobs, |job| job.failure = job.run(room).err());
        let (threads, mut first, mut unpaired) = (room.lend(jobs.len(), KvmThread::default())?, 0, 0);
        for (thread, job) in threads.iter_mut().zip(jobs) {
            job.failure.map_or(Ok(()), Err)?;
            *thread = KvmThread { first, ..job.thread };
            (first, unpaired) = (first + thread.samples.total() as u32, unpaired + job.unpaired);
        }
        Ok((Self(threads), unpaired))
    }

    pub(super) fn find(&self, task: Task) -> Option<&'a KvmThread<'a>> {
        self.0.get(self.0.partition_point(|thread| thread.task < task)).filter(|thread| thread.task == task)
    }

    /// The thread of the sample with this number, and its samples from that one on.
    #[inline]
    pub(super) fn locate(&self, number: u32) -> Option<(&'a KvmThread<'a>, Strand<'a>)> {
        let thread = self.0.get(self.0.partition_point(|thread| thread.first <= number).checked_sub(1)?)?;
        Some((thread, thread.samples.from((number - thread.first) as usize)))
    }

    #[inline]
    pub(super) fn sample(&self, number: u32) -> Option<(Task, &'a KvmSample)> {
        let (thread, samples) = self.locate(number)?;
        Some((thread.task, samples.peek()?))
    }

    pub(super) fn count(&self) -> usize {
        self.0.last().map_or(0, |last| last.first as usize + last.samples.total())
    }

    /// From the first sample to the last.
    pub(super) fn extent(&self) -> Option<Interval> {
        self.0
            .iter()
            .flat_map(|thread| [thread.samples, thread.halts])
            .filter_map(|strand| strand.extent())
            .reduce(Interval::hull)
    }
}

impl<'a> ThreadJob<'a> {
    fn run(&mut self, room: &impl Room<'a>) -> Result<(), NoRoom> {
        let count = self.batches.partition_point(|batch| !batch.key.1);
        let (others, halts) = self.batches.split_at_checked(count).unwrap_or_default();
        let samples;
        (samples, self.unpaired) = Strand::of(others, room)?;
        self.thread = KvmThread {
            task: self.batches.first().map(|batch| batch.key.0).unwrap_or_default(),
            vcpu_id: others.iter().find_map(|batch| batch.vcpu_id),
            first: 0,
            samples,
            halts: Strand::of(halts, room)?.0,
        };
        Ok(())
    }
}
