//! Who the vCPUs are, and which VM each belongs to.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use ptcorr_core::perf_data::Task;
use ptcorr_core::vmx::{Event, Kind};
use ptcorr_hosted::input::Owner;
use ptcorr_hosted::text::Hex;

use super::merge::Item;
use super::sideband::Thread;
use super::source::Pt;
use crate::activity::filter::GuestId;

const MAX_VCPUS: usize = 16_384;

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum VcpuKey {
    Vmcs(u64),
    /// Whatever ran on this lane before a VMCS packet named it.
    Unnamed(usize),
}

impl VcpuKey {
    fn of(lane: usize, event: &Event) -> Self {
        event.vmcs.map_or(Self::Unnamed(lane), Self::Vmcs)
    }
}

pub(super) struct Vcpu {
    /// An index into [`Guests::vms`].
    pub(super) vm: usize,
    pub(super) vmcs: Option<u64>,
    pub(super) tid: Option<u32>,
    /// Its thread's name, escaped.
    pub(super) name: Option<String>,
    /// What to call it; no other in its VM has the same.
    pub(super) label: String,
    pub(super) is_selected: bool,
}

pub(super) struct Vm {
    pub(super) number: u32,
    pub(super) pid: Option<u32>,
    /// Its process's name, escaped.
    pub(super) name: Option<String>,
    vcpus: std::ops::Range<usize>,
}

impl Vm {
    /// `VM 1: qemu-system-x86 (pid 4242)`.
    pub(super) fn title(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(": {name}")).unwrap_or_default();
        let pid = self.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        format!("VM {}{name}{pid}", self.number)
    }
}

#[derive(Default)]
pub(super) struct Guests {
    pub(super) vms: Vec<Vm>,
    /// In the order of their VMs.
    pub(super) vcpus: Vec<Vcpu>,
    indices: HashMap<VcpuKey, usize>,
}

/// The thread that most of a vCPU's transitions fall in, by Boyer and Moore's vote.
///
/// One transition is not enough: its time is that of the last timing packet, which may precede a switch.
#[derive(Clone, Copy, Default)]
struct Vote {
    leader: Option<Task>,
    margin: u64,
}

impl Vote {
    fn cast(&mut self, task: Task) {
        if self.margin == 0 {
            self.leader = Some(task);
        }
        self.margin = if self.leader == Some(task) { self.margin + 1 } else { self.margin - 1 };
    }
}

/// What makes vCPUs one VM, best evidence first.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum VmKey {
    Process(u32),
    /// They share a TSC offset.
    Clock(usize),
    Alone(VcpuKey),
}

fn census(source: &Pt<'_>) -> Result<BTreeMap<VcpuKey, Vote>> {
    let own_thread = |lane| match source.owner(lane) {
        Owner::Thread(tid) => Some(Task { pid: u32::MAX, tid }),
        Owner::Cpu(_) => None,
    };
    let mut running: Vec<_> = (0..source.lane_count()).map(own_thread).collect();
    let mut votes = BTreeMap::<VcpuKey, Vote>::new();
    source.run(|lane, item| {
        match item {
            Item::Switch(switch) if own_thread(lane).is_none() => {
                running[lane] = (!switch.out).then_some(switch.task)
            }
            Item::Event(event @ Event { kind: Kind::Entry | Kind::Exit | Kind::InGuest, .. }) => {
                let vote = votes.entry(VcpuKey::of(lane, event)).or_default();
                let is_known = event.tsc.is_some() && event.vmcs.is_some();
                if let Some(task) = running[lane].filter(|task| is_known && !matches!(task.tid, 0 | u32::MAX))
                {
                    vote.cast(task);
                }
                ensure!(
                    votes.len() <= MAX_VCPUS,
                    "{} has more than {MAX_VCPUS} vCPUs, which suggests damage; `ptcorr events` lists them",
                    source.name()
                );
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(votes)
}

impl Guests {
    /// Takes one pass over the trace. Fails if `--vm` names a guest that is not there.
    pub(super) fn find(source: &Pt<'_>) -> Result<Self> {
        let votes = census(source)?;
        let tasks = votes.values().filter_map(|vote| vote.leader);
        let threads = source.threads(tasks.map(|task| task.tid))?;
        let pid_of = |task: Task| Some(task.pid).filter(|pid| *pid != u32::MAX).or(threads[&task.tid].pid);

        // A vCPU with no thread of its own joins a process whose clock it shares.
        let clocks = source.clocks();
        let clock_of = |key| if let VcpuKey::Vmcs(vmcs) = key { clocks.get(&vmcs).copied() } else { None };
        let clock_owners: HashMap<_, _> =
            votes.iter().filter_map(|(key, vote)| clock_of(*key).zip(vote.leader.and_then(pid_of))).collect();
        let mut members = BTreeMap::<VmKey, Vec<_>>::new();
        for (&key, vote) in &votes {
            let pid = vote.leader.and_then(pid_of).or_else(|| clock_owners.get(&clock_of(key)?).copied());
            let vm = pid.map(VmKey::Process).or(clock_of(key).map(VmKey::Clock)).unwrap_or(VmKey::Alone(key));
            members.entry(vm).or_default().push((vote.leader.map(|task| task.tid), key));
        }

        let pid = |key: &VmKey| if let VmKey::Process(pid) = key { Some(*pid) } else { None };
        let processes = source.threads(members.keys().filter_map(pid))?;
        let mut guests = Self::default();
        for (key, vcpus) in members {
            let name = pid(&key).and_then(|pid| processes[&pid].name.clone());
            guests.add_vm(source, pid(&key), name, vcpus, &threads);
        }
        guests.select(&source.filter.vm)?;
        Ok(guests)
    }

    fn add_vm(
        &mut self,
        source: &Pt<'_>,
        pid: Option<u32>,
        name: Option<String>,
        mut members: Vec<(Option<u32>, VcpuKey)>,
        threads: &HashMap<u32, Thread>,
    ) {
        members.sort_unstable();
        let name_of = |tid: Option<u32>| threads[&tid?].name.as_deref();
        let mut namesakes = HashMap::<_, usize>::new();
        members.iter().for_each(|(tid, _)| *namesakes.entry(name_of(*tid)).or_default() += 1);
        let first = self.vcpus.len();
        for (tid, key) in members {
            let (vmcs, identity) = match key {
                VcpuKey::Vmcs(vmcs) => (Some(vmcs), format!("VMCS {}", Hex(vmcs))),
                VcpuKey::Unnamed(lane) => (None, format!("unknown VMCS on {}", source.owner(lane))),
            };
            let label = match name_of(tid) {
                Some(name) if namesakes[&Some(name)] == 1 => name.to_owned(),
                Some(name) => format!("{name} ({identity})"),
                None => identity,
            };
            self.indices.insert(key, self.vcpus.len());
            let name = name_of(tid).map(str::to_owned);
            self.vcpus.push(Vcpu { vm: self.vms.len(), vmcs, tid, name, label, is_selected: true });
        }
        self.vms.push(Vm { number: self.vms.len() as u32 + 1, pid, name, vcpus: first..self.vcpus.len() });
    }

    fn select(&mut self, ids: &[GuestId]) -> Result<()> {
        let matches = |vcpu: &Vcpu, id: &GuestId| match *id {
            GuestId::Vmcs(vmcs) => vcpu.vmcs == Some(vmcs),
            GuestId::Number(number) => {
                let vm = &self.vms[vcpu.vm];
                [Some(vm.number), vm.pid, vcpu.tid].contains(&Some(number))
            }
        };
        if let Some(id) = ids.iter().find(|id| !self.vcpus.iter().any(|vcpu| matches(vcpu, id))) {
            bail!("--vm {id} matches no VM or vCPU in the trace; `ptcorr stats` without --vm lists them");
        }
        for vcpu in self.vcpus.iter_mut().filter(|_| !ids.is_empty()) {
            vcpu.is_selected = ids.iter().any(|id| matches(vcpu, id));
        }
        Ok(())
    }

    /// The index of the vCPU whose VMCS is loaded at an event, if that one ever runs.
    pub(super) fn index_of(&self, lane: usize, event: &Event) -> Option<usize> {
        self.indices.get(&VcpuKey::of(lane, event)).copied()
    }

    pub(super) fn selected_vcpus(&self, vm: &Vm) -> impl Iterator<Item = usize> {
        vm.vcpus.clone().filter(|vcpu| self.vcpus[*vcpu].is_selected)
    }

    pub(super) fn selected_vms(&self) -> impl Iterator<Item = &Vm> {
        self.vms.iter().filter(|vm| self.selected_vcpus(vm).next().is_some())
    }

    /// `VM 1 CPU 0/KVM`.
    pub(super) fn full_label(&self, vcpu: usize) -> String {
        format!("VM {} {}", self.vms[self.vcpus[vcpu].vm].number, self.vcpus[vcpu].label)
    }
}
