//! A vCPU's stays in its guest, one by one, each with what is told of its exit.
//!
//! The trace's are stored. With tracepoints alone they are read off the thread's samples, and take no memory.

use super::error::NONE;
use super::interval::Interval;
use super::mark::Mark;
use super::model::Guests;
use super::sample::{KvmSample, Told};
use super::stays::{Known, Stay};
use super::threads::KvmThread;
use crate::search::prefetch;

#[derive(Clone, Copy)]
pub(super) struct Lap<'a> {
    pub(super) stay: Stay,
    /// Its exit's [`Exit::id`](super::Exit::id).
    pub(super) id: usize,
    /// The mark that tells most of it.
    pub(super) mark: Option<&'a Mark>,
    pub(super) told: Told,
}

impl<'a> Guests<'a> {
    /// The stored stay with this index, and those of its vCPU after it.
    pub(super) fn traced_laps(&self, mut id: usize) -> impl Iterator<Item = Lap<'a>> {
        core::iter::from_fn(move || {
            let stay = *self.stays.get(id)?;
            let (mark, next) = (self.marks.get(stay.source as usize), self.stays.get(stay.next as usize));
            next.and_then(|next| self.stays.get(next.next as usize))
                .into_iter()
                .for_each(|later| prefetch(later, 0));
            // If the next exit's `kvm_exit` was lost, the samples that follow that exit seem to be of this one.
            let is_bare =
                |next: &&Stay| self.marks.get(next.source as usize).is_some_and(|mark| mark.sample == NONE);
            let told = mark.and_then(|mark| {
                let (thread, at) = self.threads.locate(mark.sample)?;
                let (exit, mut later) = thread.samples.get(at..)?.split_first()?;
                let until = next.filter(is_bare).map_or(u64::MAX, |next| next.time.end);
                Some(exit.tell(thread.task, &mut later, until, &self.schedule))
            });
            let id = core::mem::replace(&mut id, stay.next as usize);
            Some(Lap { stay, id, mark, told: told.unwrap_or_default() })
        })
    }

    /// The stays that a thread's samples show, from the one with this index among them.
    #[inline(always)]
    pub(super) fn sampled_laps<'g>(
        &'g self,
        thread: &'a KvmThread<'a>,
        vcpu: u32,
        from: usize,
    ) -> SampledLaps<'g, 'a> {
        SampledLaps { guests: self, thread, vcpu, rest: thread.samples.get(from..).unwrap_or_default() }
    }
}

pub(super) struct SampledLaps<'g, 'a> {
    guests: &'g Guests<'a>,
    thread: &'a KvmThread<'a>,
    vcpu: u32,
    rest: &'a [KvmSample],
}

impl<'a> SampledLaps<'_, 'a> {
    /// The next entry or exit, and the samples after it.
    #[inline(always)]
    fn transition(&self) -> Option<(&'a KvmSample, &'a [KvmSample])> {
        let mut rest = self.rest;
        loop {
            let sample = rest.split_off_first()?;
            if sample.is_transition() {
                return Some((sample, rest));
            }
        }
    }
}

impl<'a> Iterator for SampledLaps<'_, 'a> {
    type Item = Lap<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Lap<'a>> {
        let (task, schedule) = (self.thread.task, &self.guests.schedule);
        let first;
        (first, self.rest) = self.transition()?;
        let (mut last, mut known) = (first, Known::TIME);
        if first.is_entry() {
            known |= Known::ENTRY;
            if let Some((exit, later)) = self.transition()
                && exit.is_exit()
                && !schedule.has_loss(first.owner(task), Interval { start: first.time, end: exit.time })
            {
                (last, self.rest) = (exit, later);
            }
        }
        let number = self.thread.first as usize + self.thread.samples.len() - self.rest.len() - 1;
        // An entry with no exit still ends the handling of the exit before it.
        let mut told = Told::default();
        if last.is_exit() {
            told = last.tell(task, &mut self.rest, u64::MAX, schedule);
            known |= Known::EXIT | Known::of_reason(told.exit.reason);
        }
        let stay =
            Stay::new(self.vcpu, last.owner(task), Interval { start: first.time, end: last.time }, known);
        let id = self.guests.ranks.get(number).map_or(number, |rank| *rank as usize);
        Some(Lap { stay, id, mark: None, told })
    }
}
