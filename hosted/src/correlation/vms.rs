//! Which vCPUs make up a VM. The trace does not say; the sideband or a shared clock does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use anyhow::Result;
use ptcorr_core::correlate::{Buffer, GuestClock, Stretch};
use ptcorr_core::perf_data::Body;

use super::Source;
use crate::input::{Entry, Owner};

/// The vCPUs of one process, or of one clock.
pub struct Vm {
    /// The process that ran it.
    pub pid: Option<u32>,
    /// By vCPU and then by time. Each has a clock.
    pub stretches: Vec<Stretch>,
}

impl Vm {
    /// The VMCS of each vCPU, in order.
    pub fn vcpus(&self) -> Vec<u64> {
        let mut vcpus: Vec<u64> = self.stretches.iter().filter_map(|stretch| stretch.vmcs).collect();
        vcpus.dedup();
        vcpus
    }
}

/// The VMs by pid and then by VMCS, and the stretches that have no clock.
pub(super) fn group(source: &Source<'_>, stretches: Vec<Stretch>) -> Result<(Vec<Vm>, Vec<Stretch>)> {
    let (stretches, loose): (Vec<Stretch>, _) =
        stretches.into_iter().partition(|stretch| stretch.clock.is_some());
    let pids = pids(source, &stretches)?;
    let mut vms: Vec<Vm> = Vec::new();
    let mut new_vm = |pid| {
        vms.push(Vm { pid, stretches: Vec::new() });
        vms.len() - 1
    };
    let mut by_pid: BTreeMap<u32, usize> = pids.iter().flatten().map(|pid| (*pid, 0)).collect();
    by_pid.iter_mut().for_each(|(pid, vm)| *vm = new_vm(Some(*pid)));

    let mut vm_of: Vec<Option<usize>> = pids.iter().map(|pid| Some(by_pid[&(*pid)?])).collect();
    let mut by_clock: HashMap<Option<GuestClock>, usize> =
        stretches.iter().zip(&vm_of).filter_map(|(stretch, vm)| Some((stretch.clock, (*vm)?))).collect();
    let mut first = 0;
    for vcpu in stretches.chunk_by(|one, other| one.vmcs == other.vmcs && one.vmcs.is_some()) {
        let vm_of = &mut vm_of[first..first + vcpu.len()];
        first += vcpu.len();
        let known = vm_of
            .iter()
            .find_map(|vm| *vm)
            .or_else(|| vcpu.iter().find_map(|stretch| by_clock.get(&stretch.clock).copied()));
        let fallback = known.unwrap_or_else(|| new_vm(None));
        for (stretch, vm) in vcpu.iter().zip(vm_of) {
            vm.get_or_insert(*by_clock.entry(stretch.clock).or_insert(fallback));
        }
    }
    for (stretch, vm) in stretches.into_iter().zip(vm_of.into_iter().flatten()) {
        vms[vm].stretches.push(stretch);
    }
    Ok((vms, loose))
}

/// The process that was running at each stretch's first stamp.
fn pids(source: &Source<'_>, stretches: &[Stretch]) -> Result<Vec<Option<u32>>> {
    let moment = |stretch: &Stretch| {
        let (buffer, _) = Buffer::locate(&source.buffers, stretch.position)?;
        Some((source.owner_of(buffer)?, source.nanoseconds(stretch.span?.0)?))
    };
    let moments: Vec<Option<(Owner, u64)>> = stretches.iter().map(moment).collect();
    // For each moment, the time and pid of the last switch since the moment before it.
    let mut switches: BTreeMap<(Owner, u64), Option<(u64, u32)>> =
        moments.iter().flatten().map(|at| (*at, None)).collect();
    // Each owner's records are in order of time, and most stretches start early, so the walk can end early.
    let mut waiting: BTreeSet<Owner> = switches.keys().map(|(owner, _)| *owner).collect();
    let mut visit = |entry: &Entry<'_>| {
        let task = match entry.record.body() {
            Ok(Body::Switch(switch)) if !switch.out => entry.id.task,
            Ok(Body::ItraceStart(task)) => Some(task),
            _ => None,
        };
        let Some((task, time)) = task.zip(entry.id.time) else { return Ok(()) };
        for owner in entry.id.cpu.map(Owner::Cpu).into_iter().chain([Owner::Thread(task.tid)]) {
            match switches.range_mut((owner, time)..=(owner, u64::MAX)).next() {
                Some((_, last)) => *last = Some((time, task.pid)).max(*last),
                None => _ = waiting.remove(&owner),
            }
        }
        if waiting.is_empty() { Err(Enough.into()) } else { Ok(()) }
    };
    if let Some(recording) = source.recording.as_ref().filter(|_| moments.iter().any(Option::is_some))
        && let Err(error) = recording.data.walk(&mut visit)
        && !error.is::<Enough>()
    {
        return Err(error);
    }
    let mut running = None;
    for ((owner, _), last) in &mut switches {
        *last = last.or(running.filter(|(same, _)| same == owner).and_then(|(_, last)| last));
        running = Some((*owner, *last));
    }
    let pid_at = |moment: &Option<(Owner, u64)>| {
        Some(switches[&(*moment)?]?.1).filter(|pid| ![0, u32::MAX].contains(pid))
    };
    Ok(moments.iter().map(pid_at).collect())
}

/// Ends a walk over the records that has found what it wanted.
#[derive(Debug)]
struct Enough;

impl fmt::Display for Enough {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no more records are wanted")
    }
}

impl std::error::Error for Enough {}
