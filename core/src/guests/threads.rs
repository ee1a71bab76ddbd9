//! KVM's samples by thread, each thread's in order of time.
//!
//! A thread's are nearly in order in the file already, and a vCPU's whole story lies in them.

use super::interval::Interval;
use super::ordered::{bytes_to_sort, merge_sort};
use super::sample::KvmSample;
use crate::perf_data::Task;
use crate::room::{List, NoRoom, Room, bytes_for};

/// Some samples of one thread, in the order of the file.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    /// The thread, and whether these are its sleeps.
    pub(super) key: (Task, bool),
    pub(super) vcpu_id: Option<u32>,
    pub(super) samples: &'a [KvmSample],
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KvmThread<'a> {
    pub(super) task: Task,
    /// KVM's number for its vCPU.
    pub(super) vcpu_id: Option<u32>,
    /// The number of its first sample. Those of all threads count on in a row.
    pub(super) first: u32,
    /// All but its sleeps.
    pub(super) samples: &'a [KvmSample],
    pub(super) sleeps: &'a [KvmSample],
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
    pub(super) fn bytes_for(samples: usize) -> usize {
        // At worst each sample has a batch and a thread of its own.
        let each = size_of::<ThreadJob<'_>>() + size_of::<KvmThread<'_>>() + 2 * bytes_for::<KvmSample>(0);
        // Only a list of several is sorted, and its spare may be larger than half of it.
        let spare = List::<KvmSample>::bytes_for(2).saturating_mul(samples / 2);
        let bytes = [bytes_to_sort::<Batch<'_>>(samples), bytes_for::<KvmSample>(samples), spare];
        bytes.into_iter().fold(each.saturating_mul(samples.saturating_add(1)), usize::saturating_add)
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
            (first, unpaired) = (first + thread.samples.len() as u32, unpaired + job.unpaired);
        }
        Ok((Self(threads), unpaired))
    }

    pub(super) fn find(&self, task: Task) -> Option<&'a KvmThread<'a>> {
        self.0.get(self.0.partition_point(|thread| thread.task < task)).filter(|thread| thread.task == task)
    }

    /// The thread of the sample with this number, and where that lies among its own.
    #[inline]
    pub(super) fn locate(&self, number: u32) -> Option<(&'a KvmThread<'a>, usize)> {
        let thread = self.0.get(self.0.partition_point(|thread| thread.first <= number).checked_sub(1)?)?;
        Some((thread, (number - thread.first) as usize)).filter(|(_, at)| *at < thread.samples.len())
    }

    #[inline]
    pub(super) fn sample(&self, number: u32) -> Option<(Task, &'a KvmSample)> {
        let (thread, at) = self.locate(number)?;
        Some((thread.task, thread.samples.get(at)?))
    }

    pub(super) fn count(&self) -> usize {
        self.0.last().map_or(0, |last| last.first as usize + last.samples.len())
    }

    /// From the first sample to the last.
    pub(super) fn extent(&self) -> Option<Interval> {
        let lists = self.0.iter().flat_map(|thread| [thread.samples, thread.sleeps]);
        lists
            .filter_map(|list| Some(Interval { start: list.first()?.time, end: list.last()?.time }))
            .reduce(Interval::hull)
    }
}

impl<'a> ThreadJob<'a> {
    fn run(&mut self, room: &impl Room<'a>) -> Result<(), NoRoom> {
        let awake = self.batches.partition_point(|batch| !batch.key.1);
        let (others, sleeps) = self.batches.split_at_checked(awake).unwrap_or_default();
        self.thread = KvmThread {
            task: self.batches.first().map(|batch| batch.key.0).unwrap_or_default(),
            vcpu_id: others.iter().find_map(|batch| batch.vcpu_id),
            first: 0,
            samples: in_order(others, room)?,
            sleeps: in_order(sleeps, room)?,
        };
        self.unpaired = count_unpaired(self.thread.samples);
        Ok(())
    }
}

fn in_order<'a>(batches: &[Batch<'a>], room: &impl Room<'a>) -> Result<&'a [KvmSample], NoRoom> {
    let mut each = batches.iter().flat_map(|batch| batch.samples);
    let count = batches.iter().map(|batch| batch.samples.len()).sum();
    let samples = room.lend_with(count, |_| each.next().copied().unwrap_or(KvmSample::EMPTY))?;
    merge_sort(samples, room, |sample| sample.time)?;
    Ok(samples)
}

/// A recording may well begin with an exit.
fn count_unpaired(samples: &[KvmSample]) -> u64 {
    let Some(first) = samples.iter().position(KvmSample::is_transition) else { return 0 };
    let (mut was_exit, mut count) = (samples.get(first).is_some_and(KvmSample::is_exit), 0);
    // With no branch, as details come at random.
    for sample in samples.iter().skip(first + 1) {
        count += u64::from((sample.is_exit() & was_exit) | (sample.is_entry() & !was_exit));
        was_exit = sample.is_exit() | (was_exit & !sample.is_entry());
    }
    count
}
