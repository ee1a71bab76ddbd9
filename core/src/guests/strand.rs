//! One thread's samples in order of time.
//!
//! They stay in the batches in which they were read. Only where two batches overlap in time are some copied.

use super::batcher::{Batch, count_repeats};
use super::interval::Interval;
use super::ordered::{bytes_to_sort, merge_sort};
use super::sample::KvmSample;
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::search::prefetch;

const PREFETCH_BYTES: usize = 768;

/// Samples that lie side by side. There is at least one.
#[derive(Clone, Copy, Debug)]
struct Segment<'a> {
    samples: &'a [KvmSample],
    /// How many samples the strand has up to its end.
    end: usize,
    /// Its entries and exits are known to take turns.
    alternates: bool,
}

/// Samples in order, which are taken from the front.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Strand<'a> {
    /// Empty only at the end.
    near: &'a [KvmSample],
    near_end: usize,
    later: &'a [Segment<'a>],
}

impl<'a> Strand<'a> {
    /// The most bytes of a fixed room that all strands take, for so many batches and samples in all.
    pub(super) fn bytes_for(batches: usize, samples: usize) -> usize {
        let each = List::<Segment<'_>>::bytes_for(2) + List::<KvmSample>::bytes_for(0);
        // A sample may be copied into a seam, and then with all.
        let copies = bytes_for::<KvmSample>(samples).saturating_add(bytes_to_sort::<KvmSample>(samples));
        each.saturating_mul(batches).saturating_add(copies)
    }

    /// Each batch is in order. It also counts the entries and exits that follow one of their own kind.
    pub(super) fn of(batches: &[Batch<'a>], room: &impl Room<'a>) -> Result<(Self, u64), NoRoom> {
        let count = batches.iter().map(|batch| batch.samples.len()).sum();
        let (mut segments, mut may_copy) = (List::default(), count);
        for batch in batches {
            if !append(&mut segments, batch, &mut may_copy, room)? {
                segments.truncate(0);
                let mut each = batches.iter().flat_map(|batch| batch.samples);
                let samples = room.lend_with(count, |_| each.next().copied().unwrap_or(KvmSample::EMPTY))?;
                merge_sort(samples, room, |sample| sample.time)?;
                push(&mut segments, samples, false, room)?;
                break;
            }
        }
        let ends = segments.iter().filter_map(|segment| {
            let mut transitions = segment.samples.iter().filter(|sample| sample.is_transition());
            let inner = if segment.alternates { 0 } else { count_repeats(segment.samples) };
            Some((transitions.clone().next()?.is_exit(), transitions.next_back()?.is_exit(), inner))
        });
        let (_, repeats) = ends.fold((None, 0), |(before, count), (first, last, inner)| {
            (Some(last), count + inner + u64::from(before == Some(first)))
        });
        let mut strand = Self { later: segments.into_slice(), ..Self::default() };
        strand.refill();
        Ok((strand, repeats))
    }

    #[inline(always)]
    fn refill(&mut self) {
        if let Some(segment) = self.later.split_off_first() {
            (self.near, self.near_end) = (segment.samples, segment.end);
        }
    }

    /// How many samples have been taken.
    #[inline(always)]
    pub(super) const fn position(&self) -> usize {
        self.near_end - self.near.len()
    }

    /// With those that have been taken.
    pub(super) fn total(&self) -> usize {
        self.later.last().map_or(self.near_end, |last| last.end)
    }

    /// Without the samples before a position.
    pub(super) fn from(mut self, position: usize) -> Self {
        if position >= self.near_end {
            let before = self.later.partition_point(|segment| segment.end <= position);
            (self.near, self.later) = (&[], self.later.get(before..).unwrap_or_default());
            self.refill();
        }
        self.near = self.near.get(position.saturating_sub(self.position())..).unwrap_or_default();
        self
    }

    #[inline(always)]
    pub(super) const fn peek(&self) -> Option<&'a KvmSample> {
        self.near.first()
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<&'a KvmSample> {
        // Branches on what each sample is keep the CPU from running ahead by itself.
        prefetch(self.near, PREFETCH_BYTES);
        let sample = self.near.split_off_first()?;
        if self.near.is_empty() {
            self.refill();
            if let Some(next) = self.later.first() {
                (0..PREFETCH_BYTES).step_by(64).for_each(|ahead| prefetch(next.samples, ahead));
            }
        }
        Some(sample)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &'a KvmSample> + use<'a> {
        self.near.iter().chain(self.later.iter().flat_map(|segment| segment.samples))
    }

    pub(super) fn extent(&self) -> Option<Interval> {
        let last = self.later.last().map_or(self.near, |last| last.samples).last()?;
        Some(Interval { start: self.peek()?.time, end: last.time })
    }
}

/// Returns false if that would copy more samples than it may, as where a file has one CPU after another.
fn append<'a>(
    segments: &mut List<'a, Segment<'a>>,
    &Batch { samples: mut batch, alternates, .. }: &Batch<'a>,
    may_copy: &mut usize,
    room: &impl Room<'a>,
) -> Result<bool, NoRoom> {
    let last_time = |segment: &Segment<'_>| segment.samples.last().map_or(0, |last| last.time);
    let (start, end) =
        (batch.first().map_or(u64::MAX, |first| first.time), segments.last().map_or(0, last_time));
    let untouched = segments.partition_point(|segment| last_time(segment) <= start);
    if let Some([first, others @ ..]) = segments.get(untouched..) {
        let mut tail = first.samples;
        let kept = tail.split_off(..tail.partition_point(|sample| sample.time <= start)).unwrap_or_default();
        let head = batch.split_off(..batch.partition_point(|sample| sample.time < end)).unwrap_or_default();
        let count = tail.len() + others.last().map_or(0, |last| last.end - first.end) + head.len();
        let Some(left) = may_copy.checked_sub(count) else { return Ok(false) };
        let (mut earlier, mut later) =
            (tail.iter().chain(others.iter().flat_map(|other| other.samples)), head);
        let mut next = earlier.next();
        let seam = room.lend_with(count, |_| {
            let is_later_due = later.first().is_some_and(|own| next.is_none_or(|next| own.time < next.time));
            let due = if is_later_due {
                later.split_off_first()
            } else {
                core::mem::replace(&mut next, earlier.next())
            };
            due.copied().unwrap_or(KvmSample::EMPTY)
        })?;
        let kept_alternate = first.alternates;
        *may_copy = left;
        segments.truncate(untouched);
        push(segments, kept, kept_alternate, room)?;
        push(segments, seam, false, room)?;
    }
    push(segments, batch, alternates, room).map(|()| true)
}

fn push<'a>(
    segments: &mut List<'a, Segment<'a>>,
    samples: &'a [KvmSample],
    alternates: bool,
    room: &impl Room<'a>,
) -> Result<(), NoRoom> {
    let end = segments.last().map_or(0, |last| last.end) + samples.len();
    if samples.is_empty() { Ok(()) } else { segments.push(room, Segment { samples, end, alternates }) }
}
