//! Finds the `kvm_exit` of each exit in the trace.
//!
//! It fires on the same CPU, after the exit and before the next entry. The trace's times run early, so the
//! two are matched by order within those bounds, and the guest's IP settles any doubt.

use super::coverage::{Coverage, covering};
use super::facts::Unmatched;
use super::interval::Interval;
use super::mark::{Mark, earliest, latest};
use super::ordered::{merge_sort, with_key};
use super::sample::KvmSample;
use super::schedule::Schedule;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room};
use crate::vmx::Kind;

/// The ticks by which CYC packets and the rounding of perf's time can put an exit after its `kvm_exit`.
const CLOCK_SLACK: u64 = 128;

/// Where no later entry bounds it, `kvm_exit` is looked for until this many ticks after the exit.
const LONGEST_DELAY: u64 = 1 << 18;

/// The most samples that one exit chooses among.
const MAX_CANDIDATES: usize = 64;

/// A `kvm_exit`.
#[derive(Clone, Copy)]
pub(super) struct ExitSample {
    owner: Owner,
    time: u64,
    ip: Option<u64>,
    sample: u32,
}

/// Sets each exit's sample.
pub(super) fn join<'a>(
    marks: &mut [Mark],
    samples: &[KvmSample],
    coverages: &[Coverage],
    schedule: &Schedule<'_>,
    room: &impl Room<'a>,
) -> Result<Unmatched, NoRoom> {
    let mut all = List::default();
    for (sample, index) in samples.iter().zip(0..u32::MAX) {
        // After a failed entry the guest has not run, and the trace shows nothing.
        if let Some(exit) =
            sample.exit().filter(|exit| !exit.reason.is_some_and(|reason| reason.is_failed_entry()))
        {
            all.push(
                room,
                ExitSample { owner: sample.owner(), time: sample.time, ip: exit.ip, sample: index },
            )?;
        }
    }
    merge_sort(&mut all, room, |candidate| candidate.owner)?;
    let strays = |passed: &[ExitSample]| {
        passed
            .iter()
            .filter(|stray| !covering(coverages, stray.owner, Interval::at(stray.time)).is_empty())
            .count() as u64
    };
    let (mut unmatched, mut waiting, mut is_in_step) = (Unmatched::default(), None, false);
    for index in 0..marks.len() {
        let Some(mark) = marks.get(index) else { break };
        let waiting_here =
            waiting.get_or_insert_with(|| with_key(&all, mark.owner, |candidate| candidate.owner));
        if mark.kind.is_none() {
            unmatched.tracepoints += strays(waiting_here);
            (waiting, is_in_step) = (None, false);
        } else if mark.is_gap() {
            is_in_step = false;
        } else if mark.is(Kind::Exit) {
            let bounds = bounds(marks, index);
            let early = bounds
                .map_or(0, |time| waiting_here.iter().take_while(|other| other.time < time.start).count());
            unmatched.tracepoints += strays(waiting_here.split_off(..early).unwrap_or_default());
            let chosen = bounds.and_then(|time| choose(marks, index, waiting_here, time.end, is_in_step));
            // Its own may be among those lost, and this one that of an exit which the trace does not show.
            let follows_loss = |at: &usize| {
                let since = bounds.zip(waiting_here.get(*at));
                since.is_some_and(|(time, own)| {
                    schedule.has_loss(own.owner, Interval { end: own.time, ..time })
                })
            };
            let chosen = chosen.filter(|at| !follows_loss(at) || next_entry_by(marks, index).is_some());
            match chosen.and_then(|at| waiting_here.split_off(..at + 1)).zip(marks.get_mut(index)) {
                Some(([passed @ .., chosen], mark)) => {
                    unmatched.tracepoints += strays(passed);
                    (mark.sample, is_in_step) = (chosen.sample, true);
                }
                _ => unmatched.exits += 1,
            }
        }
    }
    Ok(unmatched)
}

fn mark_after(marks: &[Mark], index: usize) -> Option<(usize, &Mark)> {
    marks.iter().enumerate().skip(index + 1).find(|(_, mark)| !mark.is(Kind::VmcsLoad))
}

/// A time that the entry after an exit is surely before, if no gap lies between the two.
pub(super) fn next_entry_by(marks: &[Mark], index: usize) -> Option<u64> {
    let (next, _) = mark_after(marks, index).filter(|(_, mark)| mark.is(Kind::Entry))?;
    latest(marks, next)
}

/// When the `kvm_exit` of an exit can have fired.
fn bounds(marks: &[Mark], index: usize) -> Option<Interval> {
    let time = marks.get(index)?.time()?;
    let (after, by_entry) = (mark_after(marks, index)?.1, next_entry_by(marks, index));
    let by_delay = || {
        after
            .time()
            .unwrap_or(time)
            .min(latest(marks, index).unwrap_or(u64::MAX))
            .saturating_add(LONGEST_DELAY)
    };
    Some(Interval {
        start: earliest(marks, index)?.saturating_sub(CLOCK_SLACK),
        end: by_entry.map_or_else(by_delay, |bound| bound.saturating_sub(CLOCK_SLACK)),
    })
}

/// The index of an exit's own among the samples that are not too early for it.
fn choose(
    marks: &[Mark],
    index: usize,
    waiting: &[ExitSample],
    until: u64,
    is_in_step: bool,
) -> Option<usize> {
    let count = waiting.iter().take(MAX_CANDIDATES).take_while(|other| other.time <= until).count();
    let (exit, candidates) = (marks.get(index)?, waiting.get(..count)?);
    let (first, has_ip_of) = (candidates.first()?, |other: &ExitSample, mark: &Mark| {
        other.ip.is_some() && other.ip == mark.guest_ip()
    });
    let mut alike =
        candidates.iter().enumerate().filter(|(_, other)| has_ip_of(other, exit)).map(|(at, _)| at);
    // A timing packet in the guest puts the samples of all earlier exits before the exit's time.
    let entry = marks.get(index.wrapping_sub(1)).filter(|mark| mark.opens_stay());
    let is_first_due =
        entry.and_then(Mark::time).zip(exit.sure_time()).is_some_and(|(entry, exit)| entry < exit);
    if !(is_in_step || is_first_due) {
        return alike.next().filter(|_| alike.next().is_none() && count < MAX_CANDIDATES);
    }
    if has_ip_of(first, exit) || first.ip.is_none() || exit.guest_ip().is_none() {
        return Some(0);
    }
    let mut later = marks.iter().skip(index + 1).take(MAX_CANDIDATES).take_while(|mark| mark.kind.is_some());
    let next_exit = later
        .find(|mark| mark.is(Kind::Exit))
        .filter(|next| next.ticks <= first.time.saturating_add(CLOCK_SLACK));
    if next_exit.is_some_and(|next| has_ip_of(first, next)) {
        return None;
    }
    // The tracepoint gives RIP and the trace may give a linear address, which differ outside 64-bit mode.
    alike.next().or((is_first_due && count == 1).then_some(0))
}
