//! Which file each process had at an address, and from when.

use std::collections::HashMap;
use std::ops::Range;

/// A longer line of forks with no exec is a loop in damaged records.
const MAX_FORK_DEPTH: usize = 64;

/// The host, or a VM.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Machine {
    /// The machine that was recorded.
    Host,
    /// A VM, with the pid of its hypervisor's process if that is known.
    Guest(Option<u32>),
    /// A guest of a guest.
    Nested,
}

/// An address space.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Process {
    /// Where it runs.
    pub machine: Machine,
    /// Its pid on that machine. Without one, only the kernel's addresses mean anything.
    pub pid: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub(crate) addresses: Range<u64>,
    pub(crate) file_offset: u64,
    /// The index of the file among those of the recording.
    pub(crate) file: usize,
}

#[derive(Clone, Debug)]
pub(super) enum MappingChange {
    Mapped(Mapping),
    Exec,
    ForkedFrom(u32),
}

type Changes = [(u64, MappingChange)];

/// The changes to each address space, with their times as host TSC values.
#[derive(Default)]
pub(super) struct Processes(HashMap<Process, Vec<(u64, MappingChange)>>);

impl Processes {
    pub(super) fn add(&mut self, process: Process, tsc: u64, change: MappingChange) {
        self.0.entry(process).or_default().push((tsc, change));
    }

    /// Records are in order only within a CPU.
    pub(super) fn sort(&mut self) {
        self.0.values_mut().for_each(|changes| changes.sort_by_key(|(tsc, _)| *tsc));
    }

    pub(super) fn contains(&self, process: Process) -> bool {
        self.0.contains_key(&process)
    }

    fn split(&self, process: Process, tsc: u64) -> (&Changes, &Changes) {
        let changes = self.0.get(&process).map_or(&[][..], Vec::as_slice);
        changes.split_at(changes.partition_point(|(time, _)| *time <= tsc))
    }

    /// The times around `tsc` between which nothing changed.
    pub(super) fn unchanged(&self, process: Process, tsc: u64) -> Range<u64> {
        let (past, future) = self.split(process, tsc);
        past.last().map_or(0, |(time, _)| *time)..future.first().map_or(u64::MAX, |(time, _)| *time)
    }

    /// The mapping at an address, less what later ones cover.
    pub(super) fn mapping(&self, process: Process, address: u64, tsc: u64) -> Option<Mapping> {
        let mut clear = 0..u64::MAX;
        let (mut owner, mut time) = (process, tsc);
        for _ in 0..MAX_FORK_DEPTH {
            let mut parent = None;
            for (when, change) in self.split(owner, time).0.iter().rev() {
                match change {
                    MappingChange::Mapped(mapping) if mapping.addresses.contains(&address) => {
                        return Some(mapping.within(&clear));
                    }
                    MappingChange::Mapped(Mapping { addresses, .. }) if addresses.start > address => {
                        clear.end = clear.end.min(addresses.start);
                    }
                    MappingChange::Mapped(mapping) => clear.start = clear.start.max(mapping.addresses.end),
                    MappingChange::Exec => break,
                    MappingChange::ForkedFrom(pid) => {
                        parent = Some((Process { pid: Some(*pid), ..owner }, *when));
                        break;
                    }
                }
            }
            let Some(parent) = parent else { break };
            (owner, time) = parent;
        }
        // The trace's time is that of its last timing packet, so it may still be before the mmap.
        self.split(process, tsc).1.iter().find_map(|(_, change)| match change {
            MappingChange::Mapped(mapping) if mapping.addresses.contains(&address) => {
                Some(mapping.within(&clear))
            }
            _ => None,
        })
    }
}

impl Mapping {
    fn within(&self, range: &Range<u64>) -> Self {
        let addresses = self.addresses.start.max(range.start)..self.addresses.end.min(range.end);
        let file_offset = self.file_offset.wrapping_add(addresses.start - self.addresses.start);
        Self { addresses, file_offset, file: self.file }
    }
}
