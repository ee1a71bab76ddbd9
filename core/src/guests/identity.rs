//! Who the vCPUs are. Each pair of a VMCS and a thread is a sighting, and a thread's sightings make its vCPU.

use super::error::{MAX_VCPUS, NONE};
use super::exit_sample::ExitSample;
use super::facts::Vcpu;
use super::interval::Interval;
use super::mark::{Mark, earliest, latest};
use super::ordered::{SmallMap, bytes_to_sort, find, merge_sort, with_key};
use super::schedule::Schedule;
use super::tenures::{Tenure, Tenures};
use super::witness::{StayMarks, stays};
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room};
use crate::tracepoint::ExitReason;
use crate::vmx::Kind;

/// VMX's exit reasons for VMLAUNCH and VMRESUME.
const STARTS_NESTED_GUEST: [u32; 2] = [20, 24];

/// A VMCS and a thread or, with neither, where the stay was.
type Key = (Option<u64>, Option<Task>, Option<Owner>);

#[derive(Clone, Copy)]
struct Sighting {
    stays: u64,
    /// From its first timed stay to its last.
    life: Option<Interval>,
    /// A `kvm_exit` names its thread, so that rests on no time.
    is_sampled: bool,
    /// It has asked to run a guest of its own.
    is_hypervisor: bool,
    /// Where it resumes after its thread has run another VMCS. A hypervisor always resumes at one address.
    return_ip: Option<u64>,
    returns_anywhere: bool,
    /// An index into the drafts, or `NONE` if its stays go to another sighting.
    draft: u32,
}

impl Sighting {
    const NEW: Self = Self {
        stays: 0,
        life: None,
        is_sampled: false,
        is_hypervisor: false,
        return_ip: None,
        returns_anywhere: false,
        draft: NONE,
    };
}

/// A vCPU that has no VM yet.
#[derive(Clone, Copy)]
pub(super) struct Draft<'a> {
    pub(super) vcpu: Vcpu<'a>,
    pub(super) task: Option<Task>,
    /// When its thread is its own. A thread may run one vCPU after another.
    pub(super) era: Interval,
    /// Its index among the vCPUs, once that is known.
    pub(super) place: u32,
    /// It stands for stays on a VMCS that several VMs used, where the recording does not tell whose they are.
    pub(super) is_disputed: bool,
    life: Option<Interval>,
    /// Of the sighting that `vcpu.vmcs` is from: lower is more like a hypervisor.
    rank: (bool, bool),
}

pub(super) struct Sightings<'a>(SmallMap<'a, Key, Sighting>);

impl<'a> Sightings<'a> {
    /// The most bytes of a fixed room that are taken for so many stays, up to and with [`assign`](Self::assign).
    pub(super) fn bytes_for(stays: usize) -> usize {
        let count = stays.min(MAX_VCPUS);
        let lists = List::<(Key, Sighting)>::bytes_for(count) + List::<Draft<'_>>::bytes_for(count);
        lists
            + bytes_to_sort::<(Key, Sighting)>(count)
            + bytes_to_sort::<Tenure>(count)
            + List::<(u64, u32)>::bytes_for(count)
    }

    pub(super) fn of_threads(
        tasks: impl Iterator<Item = Task>,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let mut map = SmallMap::new(MAX_VCPUS);
        for task in tasks {
            map.entry(room, (None, Some(task), None), Sighting::NEW)?;
        }
        Ok(Self(map))
    }

    pub(super) fn of_trace(
        marks: &[Mark],
        tasks: &[Option<Task>],
        samples: &[ExitSample<'_>],
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let (mut map, mut last) = (SmallMap::new(MAX_VCPUS), None::<Key>);
        for (stay, task) in stays(marks).zip(tasks) {
            let key = key_of(&stay, *task);
            let has_crossed = last.replace(key).is_some_and(|last| last.1 == key.1 && last.0 != key.0);
            let Some(sighting) = map.entry(room, key, Sighting::NEW)? else { continue };
            sighting.stays += 1;
            sighting.is_sampled |= stay.closing.sample != NONE;
            if let Some(time) = stay.chief.time() {
                sighting.life =
                    Some(sighting.life.map_or(Interval::at(time), |life| life.hull(Interval::at(time))));
            }
            let reason = reason_of(stay.closing, samples).map(ExitReason::number);
            sighting.is_hypervisor |= reason.is_some_and(|reason| STARTS_NESTED_GUEST.contains(&reason));
            if has_crossed && let Some(ip) = stay.opening.and_then(Mark::guest_ip) {
                sighting.returns_anywhere |= *sighting.return_ip.get_or_insert(ip) != ip;
            }
        }
        Ok(Self(map))
    }

    pub(super) const fn is_overfull(&self) -> bool {
        self.0.is_overfull
    }

    pub(super) fn drafts(
        &mut self,
        schedule: &Schedule<'_>,
        room: &impl Room<'a>,
    ) -> Result<List<'a, Draft<'a>>, NoRoom> {
        let mut standing = List::default();
        for entry in self.0.entries.iter().filter(|entry| self.stands(entry, schedule)) {
            standing.push(room, *entry)?;
        }
        merge_sort(&mut standing, room, |((vmcs, task, _), seen)| {
            (*task, vmcs.is_none(), seen.life.map(|life| life.start))
        })?;
        let mut drafts = List::<Draft<'a>>::default();
        for &(key @ (vmcs, task, seen_on), seen) in standing.iter() {
            let rank = (!seen.is_hypervisor, seen.returns_anywhere);
            let same_thread = drafts.last_mut().filter(|last| task.is_some() && last.task == task);
            let (mut era, mut is_new) = (Interval::ALL, true);
            match (same_thread, seen.life) {
                (Some(last), Some(life)) if last.is_followed_by(life, vmcs, rank) => {
                    (last.era.end, era.start) = (life.start, life.start);
                }
                (Some(last), _) => {
                    last.absorb(vmcs, seen.life, rank);
                    is_new = false;
                }
                (None, _) => {}
            }
            if is_new {
                let vcpu = Vcpu { vmcs, tid: task.map(|task| task.tid), seen_on, ..Vcpu::default() };
                drafts.push(
                    room,
                    Draft { vcpu, task, era, place: NONE, life: seen.life, rank, is_disputed: false },
                )?;
            }
            if let Some(sighting) = self.0.entry(room, key, seen)? {
                sighting.draft = drafts.len().wrapping_sub(1) as u32;
            }
        }
        Ok(drafts)
    }

    /// Whether a sighting counts. One VMCS cannot serve two threads at once, so there the rarer is an error of time.
    fn stands(&self, &((vmcs, task, _), seen): &(Key, Sighting), schedule: &Schedule<'_>) -> bool {
        let mut rivals = with_key(&self.0.entries, vmcs, |((vmcs, ..), _)| *vmcs).iter();
        let overrules = |((_, other_task, _), other): &(Key, Sighting)| match (task, other_task) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(task), Some(other_task)) => {
                // A VM that replaces another, or a thread that takes a vCPU over, is seen more than once.
                let is_fluke = seen.stays == 1 && !seen.is_sampled && schedule.has_switches();
                let held = if is_fluke { Some(schedule.life(other_task.tid)) } else { other.life };
                // A coarse clock gives one thread's last stay the time of the next one's first.
                let overlaps = |(own, held): (Interval, Interval)| match seen.is_sampled {
                    true => own.start < held.end && held.start < own.end,
                    false => own.clip(held).is_some(),
                };
                other_task.tid != task.tid
                    && other.stays > seen.stays
                    && seen.life.zip(held).is_some_and(overlaps)
            }
        };
        vmcs.is_none() || !rivals.any(overrules)
    }

    /// Gives each transition and each load of a VMCS the index of its draft. `tasks` has each stay's thread.
    ///
    /// Stays on a VMCS that may have been either of two VMs' get a draft of their own.
    pub(super) fn assign(
        &self,
        marks: &mut [Mark],
        tasks: &[Option<Task>],
        drafts: &mut List<'a, Draft<'a>>,
        schedule: &Schedule<'a>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let (tenures, mut disputed, mut tasks) =
            (self.tenures(schedule, room)?, SmallMap::new(MAX_VCPUS), tasks.iter());
        for index in 0..marks.len() {
            if let Some(stay) = StayMarks::ending_at(marks, index) {
                let own = find(&self.0.entries, key_of(&stay, tasks.next().copied().flatten()));
                let own = own.map(|seen| seen.draft).filter(|draft| *draft != NONE);
                let (first, end) = (
                    index - usize::from(stay.opening.is_some()),
                    index + usize::from(stay.closing.is(Kind::Exit)),
                );
                let vmcs = stay.chief.vmcs();
                let mut draft = own.or_else(|| tenures.user(vmcs?, || window(marks, end.wrapping_sub(1))));
                if let Some(vmcs) = vmcs.filter(|vmcs| draft.is_none() && tenures.knows(*vmcs)) {
                    if disputed.get(vmcs).is_none() && drafts.len() < MAX_VCPUS {
                        disputed.entry(room, vmcs, drafts.len() as u32)?;
                        drafts.push(room, Draft::disputed(vmcs))?;
                    }
                    draft = disputed.get(vmcs).copied();
                }
                marks
                    .get_mut(first..end)
                    .into_iter()
                    .flatten()
                    .for_each(|mark| mark.vcpu = draft.unwrap_or(NONE));
            }
            let loaded = marks.get(index).filter(|mark| mark.is(Kind::VmcsLoad) || mark.is(Kind::InHost));
            if let Some(draft) = loaded.and_then(|mark| tenures.user(mark.vmcs()?, || window(marks, index))) {
                marks.get_mut(index).into_iter().for_each(|mark| mark.vcpu = draft);
            }
        }
        Ok(())
    }

    fn tenures(&self, schedule: &Schedule<'a>, room: &impl Room<'a>) -> Result<Tenures<'a>, NoRoom> {
        let mut list = List::default();
        for &((vmcs, task, _), Sighting { life, draft, .. }) in self.0.entries.iter() {
            if let Some(vmcs) = vmcs.filter(|_| draft != NONE) {
                let reach = task.map_or(Interval::ALL, |task| schedule.life(task.tid));
                // Times run early, and estimates can be off either way.
                let seen = life.and_then(|life| life.clip(reach)).unwrap_or(Interval::at(reach.start));
                list.push(room, Tenure { vmcs, seen, reach, pid: task.map(|task| task.pid), draft })?;
            }
        }
        let tids = self.0.entries.iter().filter_map(|((_, task, _), _)| Some((*task)?.tid));
        Tenures::new(list, schedule, schedule.has_turnover(tids), room)
    }
}

impl Draft<'_> {
    fn disputed(vmcs: u64) -> Self {
        let vcpu = Vcpu { vmcs: Some(vmcs), ..Vcpu::default() };
        Self {
            vcpu,
            task: None,
            era: Interval::ALL,
            place: NONE,
            is_disputed: true,
            life: None,
            rank: (true, true),
        }
    }

    /// Whether another VMCS of its thread is a later vCPU, and not a nested guest's or its own.
    fn is_followed_by(&self, life: Interval, vmcs: Option<u64>, rank: (bool, bool)) -> bool {
        let has_hypervisor = !(self.rank.0 && rank.0);
        vmcs.is_some() && !has_hypervisor && self.life.is_some_and(|own| own.end < life.start)
    }

    fn absorb(&mut self, vmcs: Option<u64>, life: Option<Interval>, rank: (bool, bool)) {
        self.life = self.life.zip(life).map(|(own, other)| own.hull(other)).or(self.life).or(life);
        if vmcs.is_some() && rank < self.rank {
            (self.vcpu.nested_vmcs, self.vcpu.vmcs, self.rank) = (self.vcpu.vmcs, vmcs, rank);
        } else {
            self.vcpu.nested_vmcs = self.vcpu.nested_vmcs.or(vmcs);
        }
    }

    pub(super) fn life(&self) -> Interval {
        self.life.unwrap_or_default()
    }
}

fn key_of(stay: &StayMarks<'_>, task: Option<Task>) -> Key {
    match (task, stay.chief.vmcs()) {
        (Some(_), _) => (stay.trusted_vmcs(), task, None),
        (None, Some(vmcs)) => (Some(vmcs), None, None),
        (None, None) => (None, None, Some(stay.chief.owner)),
    }
}

/// An interval that surely holds the mark with this index.
fn window(marks: &[Mark], index: usize) -> Interval {
    Interval { start: earliest(marks, index).unwrap_or(0), end: latest(marks, index).unwrap_or(u64::MAX) }
}

/// An exit's reason, from Event Trace or else from its `kvm_exit`.
pub(super) fn reason_of(exit: &Mark, samples: &[ExitSample<'_>]) -> Option<ExitReason> {
    exit.traced_reason().or_else(|| samples.get(exit.sample as usize)?.reason)
}
