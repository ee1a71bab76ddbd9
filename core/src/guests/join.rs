//! Finds the `kvm_exit` of each exit in the trace.
//!
//! It fires on the same CPU, after the exit and before the next entry. The trace's times run early, so the
//! two are matched by order within those bounds, and the guest's IP settles any doubt.
//! Where samples are missing, [`forced_join`] takes over.

use super::coverage::{Coverage, covering};
use super::error::NONE;
use super::exit_sample::{ExitSample, MAX_CANDIDATES, bounds, may_be_same_ip};
use super::facts::Unmatched;
use super::forced_join::{self, Origin};
use super::interval::Interval;
use super::mark::Mark;
use super::ordered::{bytes_to_sort, leading, with_key};
use super::schedule::Schedule;
use crate::room::{List, NoRoom, Room};
use crate::vmx::Kind;

/// The most bytes of a fixed room that [`join`] takes, with its samples.
pub(super) const fn bytes_to_join(marks: usize, exits: usize) -> usize {
    bytes_to_sort::<ExitSample<'_>>(exits).saturating_add(List::<Origin>::bytes_for(marks.saturating_add(1)))
}

/// Sets each exit's sample.
pub(super) fn join<'a>(
    marks: &mut [Mark],
    all: &[ExitSample<'_>],
    coverages: &[Coverage],
    schedule: &Schedule<'_>,
    room: &impl Room<'a>,
) -> Result<Unmatched, NoRoom> {
    let own = |queue: &[Mark]| queue.first().map_or(&[][..], |mark| with_key(all, mark.owner, |it| it.owner));
    let is_whole =
        schedule.losses.is_empty() && queues_of(marks).all(|queue| join_in_order(queue, own(queue)));
    let (mut unmatched, mut origins) = (Unmatched::default(), List::default());
    for queue in queues_of(marks) {
        let samples = own(queue);
        if !is_whole {
            queue.iter_mut().for_each(|mark| mark.sample = NONE);
            forced_join::join_queue(queue, samples, &mut origins, room)?;
        }
        let exits = queue.iter().filter(|mark| mark.is(Kind::Exit));
        unmatched.exits += exits.clone().filter(|exit| exit.sample == NONE).count() as u64;
        let mut taken = exits.map(|exit| exit.sample).filter(|sample| *sample != NONE);
        let mut next = taken.next();
        for sample in samples {
            if next == Some(sample.sample) {
                next = taken.next();
            } else if !covering(coverages, sample.owner, Interval::at(sample.time)).is_empty() {
                unmatched.tracepoints += 1;
            }
        }
    }
    Ok(unmatched)
}

/// The marks of each queue, with its end.
fn queues_of(mut rest: &mut [Mark]) -> impl Iterator<Item = &mut [Mark]> {
    core::iter::from_fn(move || {
        let end = rest.iter().position(|mark| mark.kind.is_none())?;
        let (queue, later) = core::mem::take(&mut rest).split_at_mut_checked(end + 1)?;
        rest = later;
        Some(queue)
    })
}

/// Joins a queue as if every exit had a sample. It gives up, and returns false, at one that shows otherwise.
fn join_in_order(marks: &mut [Mark], samples: &[ExitSample<'_>]) -> bool {
    let (mut waiting, mut is_in_step) = (samples, false);
    for index in 0..marks.len() {
        let Some(mark) = marks.get(index) else { break };
        is_in_step &= !mark.is_gap();
        let Some(time) = mark.is(Kind::Exit).then(|| bounds(marks, index)).flatten() else { continue };
        waiting = waiting.get(leading(waiting, |other| other.time < time.start).len()..).unwrap_or_default();
        let is_due = is_in_step || is_after_timing_in_guest(marks, index);
        let chosen = choose(mark, waiting, time.end, is_due).and_then(|at| waiting.split_off(..at + 1));
        match chosen.zip(marks.get_mut(index)) {
            Some(([.., chosen], mark)) => (mark.sample, is_in_step) = (chosen.sample, true),
            // perf starts and stops its events one by one, so the trace may reach beyond the samples.
            _ if is_due && !waiting.is_empty() && waiting.len() < samples.len() => return false,
            _ => {}
        }
    }
    true
}

/// Whether a timing packet in the guest puts the samples of all earlier exits before this one's time.
fn is_after_timing_in_guest(marks: &[Mark], index: usize) -> bool {
    let entry = marks.get(index.wrapping_sub(1)).filter(|mark| mark.opens_stay()).and_then(Mark::time);
    entry.zip(marks.get(index).and_then(Mark::sure_time)).is_some_and(|(entry, exit)| entry < exit)
}

/// The index of an exit's own among the samples that are not too early for it. If it `is_due`, that is the first.
fn choose(exit: &Mark, waiting: &[ExitSample<'_>], until: u64, is_due: bool) -> Option<usize> {
    let candidates = waiting.iter().take(MAX_CANDIDATES).take_while(|other| other.time <= until);
    if is_due {
        return candidates.take(1).position(|first| may_be_same_ip(exit.guest_ip(), first.ip));
    }
    let is_short = candidates.clone().count() < MAX_CANDIDATES;
    let mut alike =
        candidates.enumerate().filter(|(_, other)| other.ip.is_some() && other.ip == exit.guest_ip());
    alike.next().filter(|_| alike.next().is_none() && is_short).map(|(at, _)| at)
}
