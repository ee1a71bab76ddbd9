//! Which of a guest's processes ran on a vCPU, from the records that `perf inject --guest-data` merges in.

use std::collections::HashMap;
use std::ops::Range;

use ptcorr_core::perf_data::{Switch, Task};

/// For the host's thread of each vCPU, the guest's process from each host TSC on.
#[derive(Default)]
pub(crate) struct GuestProcesses(HashMap<u32, Vec<(u64, u32)>>);

impl GuestProcesses {
    pub(super) fn switched(&mut self, vcpu_thread: u32, tsc: u64, own: Option<Task>, switch: &Switch) {
        let turns = self.0.entry(vcpu_thread).or_default();
        let (before, after) = if switch.out { (own, switch.other) } else { (switch.other, own) };
        if turns.is_empty() {
            turns.extend(before.map(|task| (0, task.pid)));
        }
        turns.extend(after.map(|task| (tsc, task.pid)));
    }

    pub(super) fn sort(&mut self) {
        for turns in self.0.values_mut() {
            turns.sort_by_key(|(tsc, _)| *tsc);
            turns.dedup_by_key(|(_, pid)| *pid);
        }
    }

    /// The process at a time, and the times between which it had the vCPU.
    pub(crate) fn at(&self, vcpu_thread: u32, tsc: u64) -> (Option<u32>, Range<u64>) {
        let turns = self.0.get(&vcpu_thread).map_or(&[][..], Vec::as_slice);
        let (past, future) = turns.split_at(turns.partition_point(|(from, _)| *from <= tsc));
        let times =
            past.last().map_or(0, |(from, _)| *from)..future.first().map_or(u64::MAX, |(from, _)| *from);
        (past.last().map(|(_, pid)| *pid), times)
    }
}
