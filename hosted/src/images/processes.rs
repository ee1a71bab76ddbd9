//! Which file each process had at an address, and from when.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use super::overlays::Overlays;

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

/// The changes to one address space, with their times as host TSC values.
#[derive(Default)]
struct MappingHistory {
    changes: Vec<(u64, MappingChange)>,
    /// Where in `changes` a fork or exec replaced every mapping.
    beginnings: Vec<usize>,
    /// Most processes never run in the trace, and need none.
    overlays: OnceLock<Overlays>,
}

impl MappingHistory {
    fn count_until(&self, tsc: u64) -> usize {
        self.changes.partition_point(|(time, _)| *time <= tsc)
    }

    fn mapping(&self, index: usize) -> Option<&Mapping> {
        if let MappingChange::Mapped(mapping) = &self.changes[index].1 { Some(mapping) } else { None }
    }

    fn overlays(&self) -> &Overlays {
        let range = |index| Some((index, self.mapping(index)?.addresses.clone()));
        self.overlays.get_or_init(|| Overlays::new((0..self.changes.len()).filter_map(range)))
    }
}

#[derive(Default)]
pub(super) struct Processes(HashMap<Process, MappingHistory>);

impl Processes {
    pub(super) fn add(&mut self, process: Process, tsc: u64, change: MappingChange) {
        self.0.entry(process).or_default().changes.push((tsc, change));
    }

    /// Records are in order only within a CPU.
    pub(super) fn sort(&mut self) {
        for history in self.0.values_mut() {
            history.changes.sort_by_key(|(tsc, _)| *tsc);
            history.beginnings =
                (0..history.changes.len()).filter(|index| history.mapping(*index).is_none()).collect();
        }
    }

    pub(super) fn contains(&self, process: Process) -> bool {
        self.0.contains_key(&process)
    }

    /// The times around `tsc` between which nothing changed.
    pub(super) fn unchanged(&self, process: Process, tsc: u64) -> Range<u64> {
        let Some(history) = self.0.get(&process) else { return 0..u64::MAX };
        let (past, future) = history.changes.split_at(history.count_until(tsc));
        past.last().map_or(0, |(time, _)| *time)..future.first().map_or(u64::MAX, |(time, _)| *time)
    }

    /// The mapping at an address, cut off before a later one might cover it.
    pub(super) fn mapping(&self, process: Process, address: u64, tsc: u64) -> Option<Mapping> {
        let own = self.0.get(&process)?;
        let (mut history, mut time, mut end) = (own, tsc, u64::MAX);
        for _ in 0..MAX_FORK_DEPTH {
            let count = history.count_until(time);
            let beginning = history.beginnings[..history.beginnings.partition_point(|at| *at < count)].last();
            end = end.min(history.overlays().even_until(address));
            let (latest, _) = history.overlays().around(address, count);
            if let Some(index) = latest.filter(|index| Some(index) > beginning) {
                return Some(history.mapping(index)?.until(end));
            }
            let Some((when, MappingChange::ForkedFrom(pid))) = beginning.map(|at| &history.changes[*at])
            else {
                break;
            };
            let Some(parent) = self.0.get(&Process { pid: Some(*pid), ..process }) else { break };
            (history, time) = (parent, *when);
        }
        // The trace's time is that of its last timing packet, so it may still be before the mmap.
        let (_, next) = own.overlays().around(address, own.count_until(tsc));
        Some(own.mapping(next?)?.until(end))
    }
}

impl Mapping {
    fn until(&self, end: u64) -> Self {
        Self { addresses: self.addresses.start..self.addresses.end.min(end), ..*self }
    }
}
