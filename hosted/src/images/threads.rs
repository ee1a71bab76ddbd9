//! Which thread ran where, which says whose code an address is, and whose call stack.

use std::collections::HashMap;
use std::ops::Range;

use ptcorr_core::perf_data::{Switch, Task};

use super::processes::Machine;

/// Something that runs one thread at a time.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Seat {
    /// One of the host's CPUs.
    Cpu(u32),
    /// A vCPU, by the host's thread that runs it.
    Vcpu(u32),
}

#[derive(Default)]
pub(crate) struct Threads {
    /// Who ran from each host TSC on. `None` until a later record tells.
    turns: HashMap<Seat, Vec<(u64, Option<Task>)>>,
    /// Each thread's process and last name.
    known: HashMap<(Machine, u32), (u32, Vec<u8>)>,
}

impl Threads {
    pub(super) fn name(&mut self, machine: Machine, task: Task, name: &[u8]) {
        self.known.insert((machine, task.tid), (task.pid, name.to_vec()));
    }

    pub(super) fn fork(&mut self, machine: Machine, task: Task, parent: Task) {
        let name = self.name_of(machine, parent.tid).unwrap_or_default().to_vec();
        self.known.entry((machine, task.tid)).or_insert((task.pid, name));
    }

    pub(super) fn started(&mut self, seat: Option<Seat>, tsc: u64, task: Task) {
        self.add(seat, tsc, Some(task));
    }

    pub(super) fn switched(&mut self, seat: Option<Seat>, tsc: u64, own: Option<Task>, switch: &Switch) {
        let is_first = seat.is_some_and(|seat| !self.turns.contains_key(&seat));
        let (before, after) = if switch.out { (own, switch.other) } else { (switch.other, own) };
        if is_first {
            self.add(seat, 0, before);
        }
        self.add(seat, tsc, after);
    }

    fn add(&mut self, seat: Option<Seat>, tsc: u64, task: Option<Task>) {
        if let Some(seat) = seat {
            self.turns.entry(seat).or_default().push((tsc, task.filter(|task| task.tid != u32::MAX)));
        }
    }

    /// Makes one turn of each switch, from its first record on. Where only some threads are recorded, nothing is
    /// traced between one's leaving and the next one's coming, so that time may as well be the next one's.
    pub(super) fn sort(&mut self) {
        for turns in self.turns.values_mut() {
            turns.sort_by_key(|(tsc, _)| *tsc);
            let mut next = None;
            for (_, task) in turns.iter_mut().rev() {
                next = task.or(next);
                *task = next;
            }
            turns.retain(|(_, task)| task.is_some());
            turns.dedup_by_key(|(_, task)| *task);
        }
    }

    /// The thread at a time, and the times between which it had the seat.
    pub(crate) fn turn(&self, seat: Seat, tsc: u64) -> (Option<Task>, Range<u64>) {
        let turns = self.turns.get(&seat).map_or(&[][..], Vec::as_slice);
        let index = turns.partition_point(|(from, _)| *from <= tsc).saturating_sub(1);
        let Some(&(from, task)) = turns.get(index) else { return (None, 0..u64::MAX) };
        (task, if index == 0 { 0 } else { from }..turns.get(index + 1).map_or(u64::MAX, |(until, _)| *until))
    }

    /// Whether the host's threads are known, and none is of this process.
    pub(super) fn is_stranger(&self, pid: u32) -> bool {
        !self.known.is_empty() && !self.known.values().any(|(own, _)| *own == pid)
    }

    pub(crate) fn process_of(&self, machine: Machine, tid: u32) -> Option<u32> {
        self.known.get(&(machine, tid)).map(|(pid, _)| *pid)
    }

    pub(crate) fn name_of(&self, machine: Machine, tid: u32) -> Option<&[u8]> {
        self.known.get(&(machine, tid)).map(|(_, name)| name.as_slice()).filter(|name| !name.is_empty())
    }
}
