//! Who the vCPUs are. Each pair of a VMCS and a thread is a sighting, and a thread's sightings make its vCPU.

use super::error::{MAX_VCPUS, NONE};
use super::facts::Vcpu;
use super::interval::Interval;
use super::mark::Mark;
use super::ordered::{SmallMap, bytes_to_sort, find, merge_sort, with_key};
use super::sample::KvmSample;
use super::schedule::Schedule;
use super::witness::{StayMarks, Witness};
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room};
use crate::tracepoint::{ExitReason, Isa};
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
    life: Option<Interval>,
    /// Of the sighting that `vcpu.vmcs` is from: lower is more like a hypervisor.
    rank: (bool, bool),
}

/// When a VMCS was one vCPU's.
#[derive(Clone, Copy)]
struct Tenure {
    vmcs: u64,
    life: Interval,
    draft: u32,
}

pub(super) struct Sightings<'a>(SmallMap<'a, Key, Sighting>);

impl<'a> Sightings<'a> {
    /// The most bytes of a fixed room that are taken for so many stays, up to and with [`assign`](Self::assign).
    pub(super) fn bytes_for(stays: usize) -> usize {
        let count = stays.min(MAX_VCPUS);
        let lists = List::<(Key, Sighting)>::bytes_for(count) + List::<Draft<'_>>::bytes_for(count);
        lists + bytes_to_sort::<(Key, Sighting)>(count) + bytes_to_sort::<Tenure>(count)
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
        samples: &[KvmSample],
        schedule: &Schedule<'a>,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let (mut map, mut witness, mut last) =
            (SmallMap::new(MAX_VCPUS), Witness::new(samples, schedule), None::<Key>);
        for stay in (0..marks.len()).filter_map(|index| StayMarks::ending_at(marks, index)) {
            let key = key_of(&stay, witness.task(marks, &stay));
            let has_crossed = last.replace(key).is_some_and(|last| last.1 == key.1 && last.0 != key.0);
            let Some(sighting) = map.entry(room, key, Sighting::NEW)? else { continue };
            sighting.stays += 1;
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

    pub(super) fn drafts(&mut self, room: &impl Room<'a>) -> Result<&'a mut [Draft<'a>], NoRoom> {
        let mut standing = List::default();
        for entry in self.0.entries.iter().filter(|entry| self.stands(entry)) {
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
                drafts.push(room, Draft { vcpu, task, era, place: NONE, life: seen.life, rank })?;
            }
            if let Some(sighting) = self.0.entry(room, key, seen)? {
                sighting.draft = drafts.len().wrapping_sub(1) as u32;
            }
        }
        Ok(drafts.into_slice())
    }

    /// Whether a sighting counts. One VMCS cannot serve two processes at once, so there the rarer is an error of time.
    fn stands(&self, &((vmcs, task, _), seen): &(Key, Sighting)) -> bool {
        let mut rivals = with_key(&self.0.entries, vmcs, |((vmcs, ..), _)| *vmcs).iter();
        let overrules = |((_, other_task, _), other): &(Key, Sighting)| match (task, other_task) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(task), Some(other_task)) => {
                let overlap = seen.life.zip(other.life).and_then(|(own, other)| own.clip(other));
                other_task.pid != task.pid && other.stays > seen.stays && overlap.is_some()
            }
        };
        vmcs.is_none() || !rivals.any(overrules)
    }

    /// Gives each transition and each load of a VMCS its vCPU.
    pub(super) fn assign(
        &self,
        marks: &mut [Mark],
        drafts: &[Draft<'a>],
        mut witness: Witness<'_, 'a>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        let mut tenures = List::default();
        for &((vmcs, ..), Sighting { life, draft, .. }) in self.0.entries.iter() {
            if let Some(vmcs) = vmcs.filter(|_| draft != NONE) {
                tenures.push(room, Tenure { vmcs, life: life.unwrap_or_default(), draft })?;
            }
        }
        merge_sort(&mut tenures, room, |tenure| (tenure.vmcs, tenure.life.start))?;
        let of_vmcs = |vmcs: Option<u64>| with_key(&tenures, vmcs, |tenure| Some(tenure.vmcs));
        let place = |draft: Option<u32>| {
            draft.and_then(|draft| drafts.get(draft as usize)).map_or(NONE, |draft| draft.place)
        };
        for index in 0..marks.len() {
            if let Some(stay) = StayMarks::ending_at(marks, index) {
                let draft = match of_vmcs(stay.trusted_vmcs()) {
                    [only] => Some(only.draft),
                    _ => {
                        let own = find(&self.0.entries, key_of(&stay, witness.task(marks, &stay)));
                        let own = own.map(|seen| seen.draft).filter(|draft| *draft != NONE);
                        own.or_else(|| nearest(of_vmcs(stay.chief.vmcs()), stay.chief.ticks))
                    }
                };
                let first = index - usize::from(stay.opening.is_some());
                let end = index + usize::from(stay.closing.is(Kind::Exit));
                marks
                    .get_mut(first..end)
                    .unwrap_or_default()
                    .iter_mut()
                    .for_each(|mark| mark.vcpu = place(draft));
            }
            if let Some(load) =
                marks.get_mut(index).filter(|mark| mark.is(Kind::VmcsLoad) || mark.is(Kind::InHost))
            {
                load.vcpu = place(nearest(of_vmcs(load.vmcs()), load.ticks));
            }
        }
        Ok(())
    }
}

impl Draft<'_> {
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

/// Of the users of one VMCS in order, the one that is nearest in time.
fn nearest(tenures: &[Tenure], time: u64) -> Option<u32> {
    let next = tenures.partition_point(|tenure| tenure.life.start <= time);
    let distance =
        |tenure: &&Tenure| tenure.life.start.saturating_sub(time).max(time.saturating_sub(tenure.life.end));
    tenures.iter().skip(next.saturating_sub(1)).take(2).min_by_key(distance).map(|tenure| tenure.draft)
}

/// An exit's reason, from Event Trace or else from its `kvm_exit`.
pub(super) fn reason_of(exit: &Mark, samples: &[KvmSample]) -> Option<ExitReason> {
    let traced = exit.reason().map(|code| ExitReason { isa: Isa::Vmx, code });
    traced.or_else(|| samples.get(exit.sample as usize)?.exit()?.reason)
}
