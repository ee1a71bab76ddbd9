//! A vCPU's stays in its guest, one by one, each with what is told of its exit.
//!
//! The trace's are stored. With tracepoints alone they are read off the thread's samples, and take no memory.

use super::error::NONE;
use super::interval::Interval;
use super::mark::Mark;
use super::model::Guests;
use super::sample::KvmSample;
use super::stays::{Known, Stay};
use super::strand::Strand;
use super::threads::KvmThread;
use super::told::Told;
use crate::search::prefetch;

#[derive(Clone, Copy)]
pub(super) struct Lap<'a> {
    pub(super) stay: Stay,
    /// Its exit's [`Exit::id`](super::Exit::id).
    pub(super) id: usize,
    /// The mark that tells most of it.
    pub(super) mark: Option<&'a Mark>,
    pub(super) told: Option<Told<'a>>,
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
            let until = next.filter(is_bare).map_or(u64::MAX, |next| next.time.end);
            let sample = mark.and_then(|mark| self.samples.get(mark.sample as usize));
            let told = sample.map(|sample| sample.told.keeping(|detail| detail.time <= until));
            let id = core::mem::replace(&mut id, stay.next as usize);
            Some(Lap { stay, id, mark, told })
        })
    }

    /// The stays that a thread's samples show, of which `rest` is all or the end.
    #[inline(always)]
    pub(super) fn sampled_laps<'g>(
        &'g self,
        thread: &'a KvmThread<'a>,
        vcpu: u32,
        rest: Strand<'a>,
    ) -> SampledLaps<'g, 'a> {
        SampledLaps { guests: self, thread, vcpu, rest }
    }
}

pub(super) struct SampledLaps<'g, 'a> {
    guests: &'g Guests<'a>,
    thread: &'a KvmThread<'a>,
    vcpu: u32,
    rest: Strand<'a>,
}

impl<'a> SampledLaps<'_, 'a> {
    /// Passes over all before the next entry or exit.
    #[inline(always)]
    fn peek_transition(&mut self) -> Option<&'a KvmSample> {
        while !self.rest.peek()?.is_transition() {
            self.rest.take();
        }
        self.rest.peek()
    }
}

impl<'a> Iterator for SampledLaps<'_, 'a> {
    type Item = Lap<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Lap<'a>> {
        let (task, schedule) = (self.thread.task, &self.guests.schedule);
        let first = self.peek_transition().and_then(|_| self.rest.take())?;
        let (mut last, mut known) = (first, Known::TIME);
        if first.is_entry() {
            known |= Known::ENTRY;
            if let Some(exit) = self.peek_transition()
                && exit.is_exit()
                && !schedule.has_loss(first.owner(task), Interval { start: first.time, end: exit.time })
            {
                last = exit;
                self.rest.take();
            }
        }
        let number = self.thread.first as usize + self.rest.position() - 1;
        // An entry with no exit still ends the handling of the exit before it.
        let mut told = None;
        if last.is_exit() {
            let told = told.insert(Told::read(last, &mut self.rest, task, schedule));
            known |= Known::EXIT | Known::of_reason(told.exit().reason);
        }
        let stay =
            Stay::new(self.vcpu, last.owner(task), Interval { start: first.time, end: last.time }, known);
        let id = self.guests.ranks.get(number).map_or(number, |rank| *rank as usize);
        Some(Lap { stay, id, mark: None, told })
    }
}
