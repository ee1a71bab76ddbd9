//! Which vCPUs make up a VM. The trace does not say; their process does, or else a clock that they share.

use super::error::MAX_VCPUS;
use super::facts::{Vcpu, Vm};
use super::identity::Draft;
use super::ordered::{SmallMap, bytes_to_sort, merge_sort, with_key};
use super::roster::{Member, Roster, own_clock};
use super::schedule::pid_of;
use super::sideband::Sideband;
use crate::room::{List, NoRoom, Room, bytes_for};

/// What makes vCPUs one VM, best evidence first.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Bond {
    Process(u32),
    /// The roster's VM with this number.
    Clock(u32),
    /// Only the draft with this index.
    Alone(usize),
}

#[derive(Clone, Copy)]
struct Placing {
    bond: Bond,
    number: u32,
    draft: usize,
}

/// The most bytes of a fixed room that [`arrange`] takes.
pub(super) fn bytes_to_arrange(vcpus: usize, members: usize) -> usize {
    let maps = List::<(Bond, u32)>::bytes_for(vcpus.saturating_mul(2))
        + List::<(u32, u32)>::bytes_for(vcpus)
        + List::<(u64, u32)>::bytes_for(vcpus);
    let results = bytes_for::<Vm<'_>>(vcpus) + bytes_for::<Vcpu<'_>>(vcpus);
    (maps + results + 2 * bytes_to_sort::<Placing>(vcpus)).saturating_add(bytes_to_sort::<Member>(members))
}

/// Puts the drafts in VMs, and tells each its place among the vCPUs.
pub(super) fn arrange<'a>(
    drafts: &mut [Draft<'a>],
    roster: &Roster<'a>,
    sideband: &Sideband<'a>,
    room: &impl Room<'a>,
) -> Result<(&'a [Vm<'a>], &'a mut [Vcpu<'a>]), NoRoom> {
    let placings = number(drafts, roster, room)?;
    let order = |placing: &Placing| drafts.get(placing.draft).map(|draft| (draft.vcpu.tid, draft.vcpu.vmcs));
    merge_sort(placings, room, |placing| (placing.number, order(placing)))?;
    let pairs = placings.iter().zip(placings.iter().skip(1));
    let vm_count =
        pairs.filter(|(one, next)| one.number != next.number).count() + usize::from(!placings.is_empty());
    let (vms, vcpus) = (room.lend(vm_count, Vm::default())?, room.lend(placings.len(), Vcpu::default())?);
    let mut vm_index = 0;
    for (place, (placing, vcpu)) in placings.iter().zip(vcpus.iter_mut()).enumerate() {
        vm_index +=
            usize::from(vms.get(vm_index).is_some_and(|vm| ![0, placing.number].contains(&vm.number)));
        let Some((vm, draft)) = vms.get_mut(vm_index).zip(drafts.get_mut(placing.draft)) else { break };
        if vm.number == 0 {
            let pid = if let Bond::Process(pid) = placing.bond { Some(pid) } else { None };
            let name = pid.and_then(|pid| sideband.schedule.name(pid));
            *vm = Vm { number: placing.number, pid, name, vcpus: place..place };
        }
        (vm.vcpus.end, draft.place) = (place + 1, place as u32);
        *vcpu = Vcpu {
            vm: vm_index,
            name: draft.vcpu.tid.and_then(|tid| sideband.schedule.name(tid)),
            id: draft.task.and_then(|task| sideband.threads.find(task)?.vcpu_id),
            ..draft.vcpu
        };
    }
    Ok((vms, vcpus))
}

/// A VM that the roster has keeps its number. The others come after those.
fn number<'a>(
    drafts: &[Draft<'a>],
    roster: &Roster<'a>,
    room: &impl Room<'a>,
) -> Result<&'a mut [Placing], NoRoom> {
    let mut by_vmcs = List::default();
    by_vmcs.extend(room, roster.members())?;
    let first_stamp = |member: &Member| member.stretch.span.map_or(0, |(first, _)| first);
    merge_sort(&mut by_vmcs, room, |member| (member.stretch.vmcs, first_stamp(member)))?;
    // A VMCS may have served several VMs. A thread's is the last that began before it was last seen.
    let member_of = |draft: &Draft<'_>| {
        let own = with_key(&by_vmcs, Some(draft.vcpu.vmcs.filter(|_| !draft.is_disputed)?), |member| {
            member.stretch.vmcs
        });
        if draft.task.is_none() && own.iter().zip(own.iter().skip(1)).any(|(one, next)| one.vm != next.vm) {
            return None;
        }
        own.get(own.partition_point(|member| first_stamp(member) <= draft.life().end).saturating_sub(1))
    };
    let own_pid = |draft: &Draft<'_>| pid_of(draft.task?);
    // The processes of the roster's VMs that had none.
    let mut learned = SmallMap::new(MAX_VCPUS);
    for draft in drafts {
        if let Some((member, pid)) =
            member_of(draft).filter(|member| member.pid.is_none()).zip(own_pid(draft))
        {
            learned.entry(room, member.vm, pid)?;
        }
    }
    let bond_of = |member: &Member| {
        member.pid.or(learned.get(member.vm).copied()).map_or(Bond::Clock(member.vm), Bond::Process)
    };
    let mut users = SmallMap::new(MAX_VCPUS);
    for vmcs in drafts.iter().filter_map(|draft| draft.task.and(draft.vcpu.vmcs)) {
        users.entry(room, vmcs, 0_u32)?.into_iter().for_each(|count| *count += 1);
    }
    let mut placings = List::default();
    for (index, draft) in drafts.iter().enumerate() {
        // Two threads on one VMCS are two VMs', and only the stamps' times could say which made them.
        let is_sole = draft.task.is_none() || draft.vcpu.vmcs.is_some_and(|vmcs| users.get(vmcs) == Some(&1));
        let is_telling = |member: &&Member| {
            member.pid.is_some()
                || learned.get(member.vm).is_none()
                || own_clock(&member.stretch, true).is_some()
        };
        let by_stamps = member_of(draft).filter(|_| is_sole).filter(is_telling).map(bond_of);
        let bond = own_pid(draft).map(Bond::Process).or(by_stamps).unwrap_or(Bond::Alone(index));
        placings.push(room, Placing { bond, number: 0, draft: index })?;
    }
    let mut numbers = SmallMap::new(MAX_VCPUS);
    for placing in placings.iter() {
        numbers.entry(room, placing.bond, 0)?;
    }
    for member in roster.members() {
        if numbers.get(bond_of(member)) == Some(&0) {
            numbers.entry(room, bond_of(member), 0)?.into_iter().for_each(|number| *number = member.vm);
        }
    }
    let mut last = roster.members().last().map_or(0, |member| member.vm);
    for (_, number) in numbers.entries.iter_mut().filter(|(_, number)| *number == 0) {
        last = last.saturating_add(1);
        *number = last;
    }
    placings.iter_mut().for_each(|placing| placing.number = numbers.get(placing.bond).copied().unwrap_or(0));
    Ok(placings.into_slice())
}
