//! Who held the CPUs, by VM or by the name of a host's process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use ptcorr_core::guests::Interval;
use ptcorr_core::perf_data::Task;
use ptcorr_core::recording::Owner;
use ptcorr_hosted::text::Escaped;
use serde::Serialize;

use super::source::Pt;

/// Ticks on a CPU, by pid and tid.
#[derive(Default)]
pub(super) struct Held(HashMap<(u32, u32), u64>);

impl Held {
    /// Adds those who held this CPU during `time`.
    pub(super) fn add(&mut self, source: &Pt<'_>, owner: Owner, time: Interval) {
        for (task, ticks) in source.guests.schedule().holders(owner, time) {
            *self.0.entry((task.pid, task.tid)).or_default() += ticks;
        }
    }
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum HolderKind {
    Vm,
    Recorder,
    Task,
    Idle,
}

/// All threads of a VM, or all host processes of one name.
#[derive(Clone, Serialize)]
pub(super) struct Holder {
    pub(super) kind: HolderKind,
    pub(super) name: String,
    pub(super) vm: Option<u32>,
    /// Unless several processes have the name.
    pid: Option<u32>,
    pub(super) time: u64,
}

/// Names those who held CPUs.
pub(super) struct HolderNames<'a> {
    source: &'a Pt<'a>,
    vm_by_pid: HashMap<u32, usize>,
}

impl<'a> HolderNames<'a> {
    pub(super) fn new(source: &'a Pt<'a>) -> Self {
        let vms = source.guests.vms().iter().enumerate();
        Self { source, vm_by_pid: vms.filter_map(|(index, vm)| Some((vm.pid?, index))).collect() }
    }

    /// Whoever held most comes first.
    pub(super) fn ranked<'b>(&self, parts: impl IntoIterator<Item = &'b Held>) -> Vec<Holder> {
        let mut totals = BTreeMap::new();
        for (&(pid, tid), &ticks) in parts.into_iter().flat_map(|held| &held.0) {
            let (only_pid, total) = totals.entry(self.identify(Task { pid, tid })).or_insert((Some(pid), 0));
            only_pid.take_if(|other| *other != pid);
            *total += ticks;
        }
        let holder = |((kind, vm, name), (pid, ticks))| Holder {
            kind,
            name,
            vm,
            pid,
            time: self.source.time_base.duration(ticks),
        };
        let mut holders: Vec<_> = totals.into_iter().map(holder).collect();
        holders.sort_by_key(|holder| Reverse(holder.time));
        holders
    }

    fn identify(&self, task: Task) -> (HolderKind, Option<u32>, String) {
        let guests = &self.source.guests;
        if task.tid == 0 {
            return (HolderKind::Idle, None, "idle".to_owned());
        }
        if let Some(&vm) = self.vm_by_pid.get(&task.pid) {
            return (HolderKind::Vm, Some(guests.vms()[vm].number), short_title(self.source, vm));
        }
        let schedule = guests.schedule();
        let name = match schedule.name(task.pid).or_else(|| schedule.name(task.tid)) {
            Some(name) => Escaped(name).to_string(),
            None if task.pid == u32::MAX => "a task that had ended".to_owned(),
            None => format!("pid {}", task.pid),
        };
        (if schedule.is_recorder(task) { HolderKind::Recorder } else { HolderKind::Task }, None, name)
    }
}

/// What a VM is called in a sentence: `VM 2 (web)` if it has a name of its own, or else `VM 2 (pid 444)`.
pub(super) fn short_title(source: &Pt<'_>, index: usize) -> String {
    let vm = &source.guests.vms()[index];
    match own_name(source, index).or_else(|| vm.pid.map(|pid| format!("pid {pid}"))) {
        Some(name) => format!("VM {} ({name})", vm.number),
        None => format!("VM {}", vm.number),
    }
}

/// The name that was saved for a VM, unless that is only its process's.
pub(super) fn own_name(source: &Pt<'_>, index: usize) -> Option<String> {
    let process = source.guests.vms()[index].name.map(|name| Escaped(name).to_string());
    source.vm_name(index).filter(|name| Some(name) != process.as_ref())
}
