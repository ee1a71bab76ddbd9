//! Whose code a record is in.

use std::collections::HashMap;
use std::ops::Range;

use ptcorr_core::flow::Space;
use ptcorr_core::guests::{Guests, Interval};
use ptcorr_core::perf_data::Task;
use ptcorr_core::recording::Owner;
use ptcorr_core::stream::Side;

use crate::images::{Images, Machine, Process};

/// Who runs on a CPU.
#[derive(Clone, Debug)]
pub struct Context {
    /// The address space.
    pub process: Process,
    /// The host's thread.
    pub task: Option<Task>,
    /// The vCPU that runs, or whose thread does, as an index into the model's.
    pub vcpu: Option<usize>,
    /// For as long as its space stays, this holds between these times, and so do the process's mappings.
    pub(super) valid: Range<u64>,
}

pub(super) fn shared(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

pub(super) struct Locator<'f, 'a> {
    pub(super) guests: &'f Guests<'a>,
    pub(super) images: &'f Images<'a>,
    /// The first vCPU of each thread.
    pub(super) vcpus_by_thread: HashMap<u32, usize>,
}

impl<'f, 'a> Locator<'f, 'a> {
    pub(super) fn new(guests: &'f Guests<'a>, images: &'f Images<'a>) -> Self {
        let vcpus = guests.vcpus().iter().enumerate().rev();
        Self {
            guests,
            images,
            vcpus_by_thread: vcpus.filter_map(|(index, vcpu)| Some((vcpu.tid?, index))).collect(),
        }
    }

    /// Between two turns, as a switch or where other threads are not traced, the time is the later one's.
    fn task(&self, owner: Owner, tsc: u64) -> (Option<Task>, Range<u64>) {
        let schedule = self.guests.schedule();
        if let Owner::Thread(_) = owner {
            return (schedule.task_at(owner, tsc), 0..u64::MAX);
        }
        let later = schedule.turns_on(owner, Interval { start: tsc, end: u64::MAX });
        match later.first() {
            Some(turn) => (Some(turn.task), turn.time.start.min(tsc)..turn.time.end.saturating_add(1)),
            None => (schedule.turns_on(owner, Interval::ALL).last().map(|turn| turn.task), tsc..u64::MAX),
        }
    }

    /// Where the trace does not show the side, as in user mode alone, it is taken for the host's.
    pub(super) fn context(&self, owner: Owner, space: Space, time: Option<u64>) -> Context {
        let tsc = time.unwrap_or(u64::MAX - 1);
        let (task, mut valid) = self.task(owner, tsc);
        let of_thread = task.and_then(|task| self.vcpus_by_thread.get(&task.tid).copied());
        let loaded = space.vmcs.and_then(|vmcs| self.guests.vcpu_at(vmcs, time));
        let is_own = |vcpu: &usize| self.guests.vcpus()[*vcpu].tid == task.map(|task| task.tid);

        let (process, vcpu) = if space.side == Some(Side::Guest) {
            let vcpu = loaded.or(of_thread);
            let known = vcpu.map(|vcpu| &self.guests.vcpus()[vcpu]);
            let vm_pid = known.and_then(|vcpu| self.guests.vms()[vcpu.vm].pid);
            let turn =
                known.and_then(|vcpu| vcpu.tid).map(|tid| self.images.catalog().guest_processes.at(tid, tsc));
            let (pid, turn) = turn.unwrap_or((None, 0..u64::MAX));
            valid = shared(&valid, &turn);
            let is_nested = space.vmcs.is_some() && known.is_some_and(|vcpu| vcpu.nested_vmcs == space.vmcs);
            (Process { machine: if is_nested { Machine::Nested } else { Machine::Guest(vm_pid) }, pid }, vcpu)
        } else {
            (
                Process { machine: Machine::Host, pid: task.map(|task| task.pid) },
                loaded.filter(is_own).or(of_thread),
            )
        };
        Context { process, task, vcpu, valid: shared(&valid, &self.images.unchanged(process, tsc)) }
    }
}
