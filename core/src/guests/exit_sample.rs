//! The `kvm_exit` samples beside a trace, and which of them an exit in the trace can have.

use super::error::NONE;
use super::interval::Interval;
use super::mark::{Has, Mark, earliest, latest};
use super::ordered::merge_sort;
use super::schedule::Schedule;
use super::threads::{KvmThread, KvmThreads};
use super::told::Told;
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room};
use crate::tracepoint::{ExitReason, KvmExit};
use crate::vmx::Kind;

/// The ticks by which CYC packets and the rounding of perf's time can put an exit after its `kvm_exit`.
pub(super) const CLOCK_SLACK: u64 = 128;

/// Unless the next entry follows with no gap, `kvm_exit` is looked for until this many ticks after the exit.
const LONGEST_DELAY: u64 = 1 << 18;

/// The most samples that one exit chooses among.
pub(super) const MAX_CANDIDATES: usize = 64;

/// A `kvm_exit`.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExitSample<'a> {
    pub(super) owner: Owner,
    pub(super) task: Task,
    pub(super) time: u64,
    pub(super) ip: Option<u64>,
    pub(super) reason: Option<ExitReason>,
    pub(super) told: Told<'a>,
    /// Its index among all, by owner and then by time.
    pub(super) sample: u32,
}

/// Every `kvm_exit` that can be of an exit in the trace.
pub(super) fn exit_samples<'a>(
    threads: KvmThreads<'a>,
    schedule: &Schedule<'_>,
    room: &impl Room<'a>,
) -> Result<&'a [ExitSample<'a>], NoRoom> {
    let mut all = List::default();
    for &KvmThread { task, mut samples, .. } in threads.0 {
        while let Some(sample) = samples.take() {
            if !sample.is_exit() {
                continue;
            }
            let told = Told::read(sample, &mut samples, task, schedule);
            let (KvmExit { ip, reason, .. }, owner) = (told.exit(), sample.owner(task));
            // After a failed entry the guest has not run, and the trace shows nothing.
            if !reason.is_some_and(ExitReason::is_failed_entry) {
                let found = ExitSample { owner, task, time: sample.time, ip, reason, told, sample: NONE };
                if all.is_empty() && !room.is_fixed() {
                    // Most exits also have an entry.
                    all.reserve(room, threads.count() / 2, found)?;
                }
                all.push(room, found)?;
            }
        }
    }
    merge_sort(&mut all, room, |found| (found.owner, found.time))?;
    all.iter_mut().zip(0..u32::MAX).for_each(|(found, index)| found.sample = index);
    Ok(all.into_slice())
}

/// When the `kvm_exit` of an exit can have fired.
pub(super) fn bounds(marks: &[Mark], index: usize) -> Option<Interval> {
    let time = marks.get(index)?.time()?;
    let later = marks.iter().enumerate().skip(index + 1).filter(|(_, mark)| !mark.is(Kind::VmcsLoad));
    let (_, after) = later.clone().next()?;
    let mut near = later.take(MAX_CANDIDATES).take_while(|(_, mark)| mark.kind.is_some());
    let by_entry = near.find(|(_, mark)| mark.opens_stay()).and_then(|(entry, _)| latest(marks, entry));
    let mut end = by_entry.map_or(u64::MAX, |bound| bound.saturating_sub(CLOCK_SLACK));
    if by_entry.is_none() || !after.is(Kind::Entry) {
        let about = if after.has.contains(Has::ESTIMATE) { u64::MAX } else { after.time().unwrap_or(time) };
        end = end.min(about.min(latest(marks, index).unwrap_or(u64::MAX)).saturating_add(LONGEST_DELAY));
    }
    Some(Interval { start: earliest(marks, index)?.saturating_sub(CLOCK_SLACK), end })
}

/// The tracepoint gives RIP and the trace may give a linear address, which differ only outside 64-bit mode.
pub(super) fn may_be_same_ip(traced: Option<u64>, sampled: Option<u64>) -> bool {
    traced.zip(sampled).is_none_or(|(traced, sampled)| traced == sampled || (traced | sampled) >> 32 == 0)
}
