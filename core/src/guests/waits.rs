//! When each vCPU's thread was on no CPU, and why.

use super::facts::{Turn, Vcpu, Wait, WaitCause};
use super::identity::Draft;
use super::interval::{Interval, touching};
use super::mark::Mark;
use super::ordered::{SmallMap, bytes_to_sort, merge_sort, with_key};
use super::schedule::Schedule;
use super::threads::KvmThread;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::vmx::Kind;

/// Where a vCPU with no switch records is.
#[derive(Clone, Copy, Default)]
struct Residence {
    owner: Option<Owner>,
    /// When another vCPU took its CPU, and how many gaps the trace had had by then.
    displaced: Option<(u64, u64)>,
    /// The index of the wait that ended with its arrival there.
    arrival: Option<usize>,
}

/// Collects the waits of all vCPUs.
#[derive(Default)]
pub(super) struct Waits<'a>(List<'a, Wait>);

impl<'a> Waits<'a> {
    /// The most bytes of a fixed room for so many turns, vCPUs, queues, and marks or samples.
    pub(super) fn bytes_for(turns: usize, vcpus: usize, queues: usize, events: usize) -> usize {
        // A wait has up to three causes, and each vCPU has two more at each end.
        let waits = turns.saturating_mul(3).saturating_add(vcpus.saturating_mul(10)).saturating_add(events);
        let tables = bytes_to_sort::<u32>(vcpus)
            + bytes_for::<Residence>(vcpus)
            + List::<(Owner, u32)>::bytes_for(queues);
        bytes_to_sort::<Wait>(waits).saturating_add(bytes_to_sort::<Turn>(turns)).saturating_add(tables)
    }

    /// Adds the waits of each vCPU whose thread has switch records. With its turns they fill all of time.
    pub(super) fn add_recorded(
        &mut self,
        drafts: &[Draft<'a>],
        vcpus: &mut [Vcpu<'a>],
        schedule: &Schedule<'a>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let Some(extent) = schedule.extent() else { return Ok(()) };
        let (mut tids, mut turns) = (List::default(), List::default());
        vcpus.iter().filter_map(|vcpu| vcpu.tid).try_for_each(|tid| tids.push(room, tid))?;
        merge_sort(&mut tids, room, |tid| *tid)?;
        for turn in
            schedule.turns().iter().filter(|turn| !with_key(&tids, turn.task.tid, |tid| *tid).is_empty())
        {
            turns.push(room, *turn)?;
        }
        merge_sort(&mut turns, room, |turn| (turn.task.tid, turn.time.start))?;
        for draft in drafts {
            let Some((vcpu, tid)) = vcpus.get_mut(draft.place as usize).zip(draft.vcpu.tid) else { continue };
            let own = touching(with_key(&turns, tid, |turn| turn.task.tid), draft.era, |turn| turn.time);
            vcpu.has_switches = !own.is_empty();
            let known = [schedule.life(tid), draft.era].into_iter().try_fold(extent, Interval::clip);
            let mut thread =
                ThreadWaits { list: &mut self.0, schedule, room, vcpu: draft.place as usize, tid };
            thread.add_all(own, known.unwrap_or_default())?;
        }
        Ok(())
    }

    /// For a vCPU with no switch records: it waits from when another's VMCS is used on its CPU until its own is.
    pub(super) fn add_displaced<'m>(
        &mut self,
        marks_in_order: impl Iterator<Item = &'m Mark>,
        vcpus: &[Vcpu<'a>],
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        if vcpus.iter().all(|vcpu| vcpu.has_switches) {
            return Ok(());
        }
        let (places, mut gaps) = (room.lend(vcpus.len(), Residence::default())?, 0);
        let mut residents = SmallMap::new(usize::MAX);
        let lacks_switches = |vcpu: usize| vcpus.get(vcpu).is_some_and(|vcpu| !vcpu.has_switches);
        for mark in marks_in_order {
            gaps += u64::from(mark.is_gap());
            let (vcpu, owner) = (mark.vcpu as usize, mark.owner);
            if mark.is(Kind::Exit)
                && let Some(place) = places.get(vcpu).filter(|place| place.owner != Some(owner))
            {
                self.delay_move(place.arrival, mark);
            }
            let arrives = (mark.opens_stay() || mark.is(Kind::VmcsLoad)) && vcpu < vcpus.len();
            let Some(now) = mark.time().filter(|_| arrives) else { continue };
            let Some(resident) = residents.entry(room, owner, mark.vcpu)? else { continue };
            let ousted = core::mem::replace(resident, mark.vcpu) as usize;
            if let Some(place) =
                places.get_mut(ousted).filter(|place| ousted != vcpu && place.owner == Some(owner))
            {
                place.displaced = place.displaced.or(Some((now, gaps)));
            }
            let Some(place) = places.get_mut(vcpu) else { continue };
            let (left, displaced) = (place.owner.replace(owner), place.displaced.take());
            if let Some(left) =
                left.filter(|left| lacks_switches(vcpu) && (*left != owner || displaced.is_some()))
            {
                let (since, gaps_then) = displaced.unwrap_or((now, gaps));
                place.arrival = Some(self.0.len());
                let cause = (gaps_then == gaps).then_some(WaitCause::Unspecified);
                self.0.push(
                    room,
                    Wait {
                        vcpu,
                        cause,
                        time: Interval { start: since, end: now },
                        owner: left,
                        next_owner: owner,
                    },
                )?;
            }
        }
        for (vcpu, place) in places.iter().enumerate().filter(|(vcpu, _)| lacks_switches(*vcpu)) {
            if let Some((owner, (start, gaps_then))) = place.owner.zip(place.displaced) {
                let cause = (gaps_then == gaps).then_some(WaitCause::Unspecified);
                self.0.push(
                    room,
                    Wait { vcpu, cause, time: Interval { start, end: u64::MAX }, owner, next_owner: owner },
                )?;
            }
        }
        Ok(())
    }

    /// Times run early, so a vCPU can seem to arrive on one CPU before its exit on the last.
    fn delay_move(&mut self, wait: Option<usize>, exit: &Mark) {
        let wait = wait.and_then(|index| self.0.get_mut(index)).filter(|wait| wait.owner == exit.owner);
        if let Some((wait, time)) = wait.zip(exit.time()) {
            wait.time = Interval::at(time.max(wait.time.end));
        }
    }

    /// Makes space for so many more at once, unless the room is fixed.
    pub(super) fn expect(&mut self, count: usize, room: &impl Room<'a>) -> Result<(), NoRoom> {
        let (time, owner) = (Interval::default(), Owner::Cpu(0));
        let fill = Wait { vcpu: 0, cause: None, time, owner, next_owner: owner };
        self.0.reserve(room, if room.is_fixed() { 0 } else { self.0.len() + count }, fill)
    }

    /// For a vCPU with no switch records: the halts that `kvm_vcpu_wakeup` tells of. Ticks are nanoseconds.
    pub(super) fn add_halts(
        &mut self,
        vcpu: usize,
        thread: &KvmThread<'_>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let mut sleeps = thread.halts.iter().filter_map(|end| Some((end.sleep()?, end.owner(thread.task))));
        sleeps.try_for_each(|(time, owner)| {
            self.0.push(room, Wait { vcpu, cause: Some(WaitCause::Halted), time, owner, next_owner: owner })
        })
    }

    /// By vCPU, then by time.
    pub(super) fn finish(mut self, room: &impl Room<'a>) -> Result<&'a [Wait], NoRoom> {
        merge_sort(&mut self.0, room, |wait| wait.vcpu)?;
        Ok(self.0.into_slice())
    }
}

/// Adds the waits of one thread.
struct ThreadWaits<'w, 'a, R> {
    list: &'w mut List<'a, Wait>,
    schedule: &'w Schedule<'a>,
    room: &'w R,
    vcpu: usize,
    tid: u32,
}

impl<'a, R: Room<'a>> ThreadWaits<'_, 'a, R> {
    /// The first and last wait stand for the time before and after `known`.
    fn add_all(&mut self, turns: &[Turn], known: Interval) -> Result<(), NoRoom> {
        let Some((first, rest)) = turns.split_first() else { return Ok(()) };
        let within = |time: u64| time.max(known.start).min(known.end);
        self.add(None, 0, known.start, first.owner, first.owner)?;
        self.add_sound(
            WaitCause::Unspecified,
            Interval { start: known.start, end: within(first.time.start) },
            first.owner,
            first.owner,
        )?;
        let (mut last, mut since) = (first, within(first.time.end));
        for next in rest {
            let until = within(next.time.start);
            self.add_after(last, Interval { start: since.min(until), end: until }, next.owner)?;
            (last, since) = (next, since.max(within(next.time.end)));
        }
        self.add_after(last, Interval { start: since, end: known.end }, last.owner)?;
        self.add(None, known.end, u64::MAX, last.owner, last.owner)
    }

    fn add_after(&mut self, turn: &Turn, time: Interval, next_owner: Owner) -> Result<(), NoRoom> {
        if turn.preempted {
            return self.add_sound(WaitCause::Preempted, time, turn.owner, next_owner);
        }
        let wakeups = self.schedule.wakeups;
        let wakeup = wakeups.get(wakeups.partition_point(|wakeup| *wakeup < (self.tid, time.start)));
        match wakeup.filter(|(tid, woken)| *tid == self.tid && *woken < time.end) {
            Some(&(_, woken)) if self.schedule.first_loss(time).is_none() => {
                self.add(Some(WaitCause::Halted), time.start, woken, turn.owner, next_owner)?;
                self.add(Some(WaitCause::Woken), woken, time.end, next_owner, next_owner)
            }
            _ => self.add_sound(WaitCause::Halted, time, turn.owner, next_owner),
        }
    }

    /// Once records are lost on any CPU, the thread may have run there.
    fn add_sound(
        &mut self,
        cause: WaitCause,
        time: Interval,
        owner: Owner,
        next_owner: Owner,
    ) -> Result<(), NoRoom> {
        let loss = self.schedule.first_loss(time);
        if loss.is_none_or(|loss| loss > time.start) && (time.length() > 0 || owner != next_owner) {
            self.add(Some(cause), time.start, loss.unwrap_or(time.end), owner, next_owner)?;
        }
        loss.map_or(Ok(()), |loss| self.add(None, loss, time.end, owner, next_owner))
    }

    fn add(
        &mut self,
        cause: Option<WaitCause>,
        start: u64,
        end: u64,
        owner: Owner,
        next_owner: Owner,
    ) -> Result<(), NoRoom> {
        self.list.push(
            self.room,
            Wait { vcpu: self.vcpu, cause, time: Interval { start, end }, owner, next_owner },
        )
    }
}
