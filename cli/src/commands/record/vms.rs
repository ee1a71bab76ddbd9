//! Finds the machine's VMs, with their names and their vCPUs' clocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ptcorr_core::correlate::GuestClock;
use ptcorr_hosted::saved::{SavedClock, SavedVcpu, SavedVm, SavedVms};

use super::system::System;

/// It has a folder `TID-FD` for each VM, and `vcpuN` in that.
pub(super) const DEBUGFS: &str = "sys/kernel/debug/kvm";

const MULTIPLIER_FRACTION_BITS: u32 = GuestClock::UNSCALED.ilog2();

pub(super) struct VmWatch<'a> {
    system: &'a System,
    /// The processes that are recorded; none for all.
    wanted: Vec<u32>,
    saved: SavedVms,
    /// For each folder of debugfs, how many of its vCPUs have been read; `None` for another's VM.
    read: BTreeMap<String, Option<usize>>,
}

impl<'a> VmWatch<'a> {
    pub(super) fn new(system: &'a System, pids: &[u32]) -> Self {
        let wanted = pids.iter().map(|pid| process_of(system, *pid).unwrap_or(*pid)).collect();
        Self { system, wanted, saved: SavedVms::default(), read: BTreeMap::new() }
    }

    pub(super) fn look_at_all(&mut self) {
        self.read.clear();
        self.look_for_new();
        if self.system.list(DEBUGFS).is_err() {
            for pid in self.system.list("proc").into_iter().flatten().filter_map(|name| name.parse().ok()) {
                if self.is_wanted(pid) && holds_vm(self.system, pid) == Some(true) {
                    self.vm(pid);
                }
            }
        }
    }

    /// Reads only VMs that have a vCPU yet to be read, so as to cost the recorded host little.
    pub(super) fn look_for_new(&mut self) {
        for name in self.system.list(DEBUGFS).into_iter().flatten() {
            let Some(creator) = name.split_once('-').and_then(|(tid, _)| tid.parse().ok()) else { continue };
            let (folder, read) = (Path::new(DEBUGFS).join(&name), self.read.get(&name).copied());
            if read == Some(None) {
                continue;
            }
            let entries = self.system.list(&folder).unwrap_or_default();
            let ids: Vec<u32> =
                entries.iter().filter_map(|entry| entry.strip_prefix("vcpu")?.parse().ok()).collect();
            if read != Some(Some(ids.len())) {
                let count = self.read_vm(&folder, creator, &ids);
                self.read.insert(name, count);
            }
        }
    }

    pub(super) fn into_saved(mut self) -> SavedVms {
        self.saved.vms.iter_mut().for_each(|vm| vm.vcpus.sort_by_key(|vcpu| vcpu.id));
        self.saved
    }

    fn is_wanted(&self, pid: u32) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&pid)
    }

    fn vm(&mut self, pid: u32) -> &mut SavedVm {
        let vms = &mut self.saved.vms;
        let index = vms.iter().position(|vm| vm.pid == pid).unwrap_or_else(|| {
            let command_line = fs::read(self.system.path(format!("proc/{pid}/cmdline"))).unwrap_or_default();
            vms.push(SavedVm {
                pid,
                name: qemu_name(&String::from_utf8_lossy(&command_line)),
                vcpus: Vec::new(),
            });
            vms.len() - 1
        });
        &mut vms[index]
    }

    /// Says how many vCPUs were read, unless the VM is not recorded.
    fn read_vm(&mut self, folder: &Path, creator: u32, ids: &[u32]) -> Option<usize> {
        let system = self.system;
        let vcpus: Vec<_> =
            ids.iter().filter_map(|id| read_vcpu(system, &folder.join(format!("vcpu{id}")), *id)).collect();
        // The thread that created the VM need not be its process's first, nor be alive.
        let mut threads = vcpus.iter().filter_map(|vcpu| vcpu.tid).chain([creator]);
        let pid = threads.find_map(|tid| process_of(system, tid)).unwrap_or(creator);
        if !self.is_wanted(pid) {
            return None;
        }
        let (count, vm) = (vcpus.len(), self.vm(pid));
        for vcpu in vcpus {
            match vm.vcpus.iter_mut().find(|known| (known.id, known.tid) == (vcpu.id, vcpu.tid)) {
                Some(known) if vcpu.clocks.iter().all(|clock| known.clocks.contains(clock)) => {}
                Some(known) => known.clocks.extend(vcpu.clocks),
                None => vm.vcpus.push(vcpu),
            }
        }
        Some(count)
    }
}

/// `None` until it has run, since its clock is still being set up.
fn read_vcpu(system: &System, folder: &Path, id: u32) -> Option<SavedVcpu> {
    // Older kernels do not tell the thread.
    let tid = system.value(folder.join("pid"));
    let clock = read_clock(system, folder);
    (tid != Some(0) && (tid.is_some() || clock.is_some())).then(|| SavedVcpu {
        id,
        tid,
        clocks: clock.map(SavedClock).into_iter().collect(),
    })
}

fn read_clock(system: &System, folder: &Path) -> Option<GuestClock> {
    let offset = system.value::<i64>(folder.join("tsc-offset"))?.cast_unsigned();
    let ratio = folder.join("tsc-scaling-ratio");
    // Only hardware that can scale has the files.
    if !system.path(&ratio).exists() {
        return Some(GuestClock::new(offset));
    }
    let fraction_bits = system.value(folder.join("tsc-scaling-ratio-frac-bits"))?;
    let widening = 1 << MULTIPLIER_FRACTION_BITS.checked_sub(fraction_bits)?;
    GuestClock::scaled(offset, system.value::<u64>(ratio)?.checked_mul(widening)?)
}

pub(super) fn process_of(system: &System, tid: u32) -> Option<u32> {
    system.field(format!("proc/{tid}/status"), "Tgid")?.parse().ok()
}

/// `None` if its open files cannot be seen.
pub(super) fn holds_vm(system: &System, pid: u32) -> Option<bool> {
    let mut files = fs::read_dir(system.path(format!("proc/{pid}/fd"))).ok()?.flatten();
    Some(
        files.any(|file| {
            fs::read_link(file.path()).is_ok_and(|target| target == Path::new("anon_inode:kvm-vm"))
        }),
    )
}

/// From `-name NAME[,...]` or `-name ...,guest=NAME`, where `,,` is a comma. The rest may hold secrets.
fn qemu_name(command_line: &str) -> Option<String> {
    let words: Vec<_> = command_line.split('\0').collect();
    let mut name = None;
    for pair in words.windows(2).filter(|pair| matches!(pair[0], "-name" | "--name")) {
        for (index, option) in pair[1].replace(",,", "\0").split(',').enumerate() {
            let value =
                option.strip_prefix("guest=").or((index == 0 && !option.contains('=')).then_some(option));
            name = value.map(|value| value.replace('\0', ",")).or(name);
        }
    }
    name.filter(|name| !name.is_empty())
}
