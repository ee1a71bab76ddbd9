//! Numbers the VMs that have timestamps, without decoding the trace.
//!
//! The full model starts from these numbers, so a VM has the same one in every report.

use super::decode::owner_of;
use super::error::{GuestsError, MAX_VCPUS};
use super::interval::Interval;
use super::ordered::{SmallMap, bytes_to_sort, merge_sort};
use super::record_counts::RecordCounts;
use super::schedule::{Schedule, is_real, pid_of};
use super::sideband::{Sideband, SidebandRequest};
use crate::clock::ticks_between;
use crate::correlate::{Buffer, Certainty, DISTINCTIVE, GuestClock, Stretch};
use crate::recording::{Correlated, Recording};
use crate::room::{List, NoRoom, Room};

/// A stretch of stamps that has a clock, and the VM that made it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Member {
    /// The VM's number, from 1.
    pub vm: u32,
    /// The VM's process.
    pub pid: Option<u32>,
    /// The stamps.
    pub stretch: Stretch,
    group: Kinship,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Kinship {
    Process(u32),
    /// It has no known process. This is the index of its first member.
    Nameless(usize),
}

/// The VMs that have timestamps: first those whose process is known, by pid, and then the others, by VMCS.
#[derive(Clone, Copy, Debug, Default)]
pub struct Roster<'a> {
    members: &'a [Member],
}

impl<'a> Roster<'a> {
    /// Takes one light pass over the records, if there is a guest stamp at all.
    pub fn new(correlated: &Correlated<'a>, room: &impl Room<'a>) -> Result<Self, GuestsError> {
        let (recording, members) = (&correlated.recording, members(correlated, room)?);
        if members.is_empty() {
            return Ok(Self::default());
        }
        let moments =
            members.iter().filter_map(|member| first_moment(&member.stretch)).reduce(Interval::hull);
        let moments = moments.unwrap_or_default();
        let request =
            SidebandRequest { clock: recording.time_conv, trace_end: moments.end, only_turns: Some(moments) };
        let schedule = Sideband::read(recording, request, room)?.schedule;
        Ok(Self::group(members, recording, &schedule, room)?)
    }

    /// The most bytes of a fixed room that [`new`](Self::new) takes on so many threads.
    pub fn bytes_for(correlated: &Correlated<'_>, threads: usize) -> usize {
        let recording = &correlated.recording;
        Self::own_bytes(correlated)
            .saturating_add(RecordCounts::of(recording).without_samples().bytes(recording, threads))
    }

    pub(super) fn own_bytes(correlated: &Correlated<'_>) -> usize {
        let count = correlated.solution.stretches().count();
        bytes_to_sort::<Member>(count).saturating_add(List::<(ClockKey, Option<Kinship>)>::bytes_for(count))
    }

    /// The same, from records that have been read already.
    pub(super) fn with(
        correlated: &Correlated<'a>,
        schedule: &Schedule<'a>,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        Self::group(members(correlated, room)?, &correlated.recording, schedule, room)
    }

    /// Every stretch that has a clock, by VM, then by VMCS and time.
    pub const fn members(&self) -> &'a [Member] {
        self.members
    }

    /// Each VM's members, in the order of the VMs' numbers.
    pub fn vms(&self) -> impl Iterator<Item = &'a [Member]> + use<'a> {
        let mut rest = self.members;
        core::iter::from_fn(move || {
            let vm = rest.first()?.vm;
            rest.split_off(..rest.partition_point(|member| member.vm == vm))
        })
    }

    fn group(
        members: &'a mut [Member],
        recording: &Recording<'a>,
        schedule: &Schedule<'a>,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let may_be_scaled = shows_scaling(members);
        for Member { pid, stretch, .. } in members.iter_mut() {
            let has_bounds = !(may_be_scaled && stretch.interval.is_some());
            *pid = pid_at(stretch, recording, schedule, has_bounds);
        }
        let knows_threads = schedule.has_switches() || members.iter().any(|member| member.pid.is_some());
        let mut clocks = SmallMap::new(MAX_VCPUS);
        for member in members.iter() {
            if let Some((clock, pid)) = own_clock(&member.stretch, knows_threads).zip(member.pid) {
                // A clock that two processes have tells nothing.
                let owner = Some(Kinship::Process(pid));
                clocks
                    .entry(room, clock, owner)?
                    .into_iter()
                    .for_each(|known| *known = known.filter(|_| *known == owner));
            }
        }
        let (mut rest, mut index) = (&mut *members, 0);
        while let Some(vmcs) = rest.first().map(|member| member.stretch.vmcs) {
            let count =
                rest.iter().take_while(|member| vmcs.is_some() && member.stretch.vmcs == vmcs).count().max(1);
            let Some((vcpu, later)) = rest.split_at_mut_checked(count) else { break };
            let proven = |member: &Member, clocks: &SmallMap<'_, _, _>| {
                member
                    .pid
                    .map(Kinship::Process)
                    .or_else(|| clocks.get(own_clock(&member.stretch, knows_threads)?).copied()?)
            };
            // With no evidence of its own, a stretch is its VMCS's last or first user's.
            let mut group =
                vcpu.iter().find_map(|member| proven(member, &clocks)).unwrap_or(Kinship::Nameless(index));
            for member in vcpu {
                group = proven(member, &clocks).unwrap_or(group);
                member.group = group;
                if let Some(clock) = own_clock(&member.stretch, knows_threads) {
                    clocks.entry(room, clock, Some(group))?;
                }
            }
            (rest, index) = (later, index + count);
        }
        merge_sort(members, room, |member| member.group)?;
        let (mut number, mut last) = (0, None);
        for member in members.iter_mut() {
            number += u32::from(last.replace(member.group) != Some(member.group));
            member.vm = number;
            member.pid = if let Kinship::Process(pid) = member.group { Some(pid) } else { None };
        }
        Ok(Self { members })
    }
}

fn members<'a>(correlated: &Correlated<'a>, room: &impl Room<'a>) -> Result<&'a mut [Member], NoRoom> {
    let mut members = List::default();
    for stretch in correlated.solution.stretches().filter(|stretch| stretch.clock.is_some()) {
        members.push(room, Member { vm: 0, pid: None, stretch, group: Kinship::Nameless(0) })?;
    }
    Ok(members.into_slice())
}

/// An offset and a multiplier.
pub(super) type ClockKey = (u64, u64);

/// A stretch's clock, if sharing it makes two vCPUs one VM.
///
/// Many VMs have an offset of 0, one choice within bounds serves all that it fits, and so may a small offset that no
/// TMA checks. Those count only for want of threads. A clock that the trace does not prove never counts.
pub(super) fn own_clock(stretch: &Stretch, knows_threads: bool) -> Option<ClockKey> {
    let clock = stretch.clock.filter(|_| stretch.certainty != Certainty::Estimated)?;
    let is_telling = match stretch.certainty {
        Certainty::Bounded => false,
        Certainty::Given => ticks_between(0, clock.offset()).abs() > DISTINCTIVE,
        _ => clock.offset() != 0,
    };
    (is_telling || !knows_threads).then(|| (clock.offset(), clock.multiplier()))
}

/// Whether a clock is scaled, or a vCPU needs several estimates, as a scaled one does. An interval then bounds
/// no time, since it holds only at the rate that was taken.
fn shows_scaling(members: &[Member]) -> bool {
    let is_scaled = |member: &Member| member.stretch.clock.is_some_and(GuestClock::is_scaled);
    let bounded = || {
        members
            .iter()
            .filter(|member| member.stretch.interval.is_some())
            .filter_map(|member| member.stretch.vmcs)
    };
    members.iter().any(is_scaled) || bounded().zip(bounded().skip(1)).any(|(one, next)| one == next)
}

/// When a stretch's first stamp was surely made.
fn first_moment(stretch: &Stretch) -> Option<Interval> {
    let doubt = stretch.interval.map_or(0, |(least, greatest)| greatest.wrapping_sub(least));
    let (time, _) = stretch.span.filter(|_| stretch.certainty != Certainty::Estimated)?;
    Some(Interval { start: time.saturating_sub(doubt), end: time.saturating_add(doubt) })
}

fn pid_at(
    stretch: &Stretch,
    recording: &Recording<'_>,
    schedule: &Schedule<'_>,
    has_bounds: bool,
) -> Option<u32> {
    let (buffer, _) = Buffer::locate(recording.buffers, stretch.position)?;
    let owner = owner_of(recording.queues.get(recording.queue_of(buffer))?);
    // The last thread on a CPU holds it for as long as there is trace, however long that is taken to be.
    let end = schedule.extent().filter(|_| recording.time_conv.is_some()).map(|extent| extent.end);
    let moment = first_moment(stretch).filter(|_| has_bounds).zip(end);
    let moment = moment.map(|(time, end)| Interval { start: time.start.min(end), end: time.end.min(end) });
    pid_of(schedule.task_throughout(owner, moment).filter(|task| is_real(*task))?)
}
