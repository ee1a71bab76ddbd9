//! What a recording says about code: mappings, build IDs, changes to the kernel's text, and who ran.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use ptcorr_core::perf_data::{Body, BuildId, Feature, Mmap, RecordKind, Task};
use ptcorr_core::recording::{Entry, Recording};

use super::guest_processes::GuestProcesses;
use super::overlays::Overlays;
use super::pokes::Pokes;
use super::processes::{Machine, Mapping, MappingChange, Process, Processes};

/// Where the kernel's text lay.
#[derive(Clone)]
pub(super) struct KernelText {
    /// `_text` or `_stext`.
    pub(super) symbol: Vec<u8>,
    pub(super) address: u64,
    pub(super) length: u64,
}

#[derive(Clone)]
pub(crate) struct Module {
    /// As kallsyms spells it.
    pub(crate) name: Vec<u8>,
    pub(crate) addresses: Range<u64>,
    /// Its index in [`CodeRecords::files`].
    pub(crate) file: usize,
}

/// Code that the kernel made at run time: a BPF program or a trampoline.
#[derive(Clone)]
pub(crate) struct RunTimeSymbol {
    pub(crate) name: Vec<u8>,
    pub(crate) addresses: Range<u64>,
    pub(super) tsc: u64,
    /// From `tsc` on, it is gone.
    pub(super) is_removed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct KernelRecords {
    pub(super) text: Option<KernelText>,
    /// For a guest: where perf found `_text` in the files that it was given for no VM in particular.
    pub(super) default_text: Option<u64>,
    pub(super) build_id: Option<Vec<u8>>,
    pub(crate) modules: Vec<Module>,
    /// In order of time.
    pub(super) run_time_symbols: Vec<RunTimeSymbol>,
    pub(super) run_time_overlays: Overlays,
    pub(super) pokes: Pokes,
    /// The host TSC of each change to its code or symbols, in order.
    pub(super) changes: Vec<u64>,
}

/// A file that something mapped.
#[derive(Clone, Eq, Hash, PartialEq)]
pub(crate) struct RecordedFile {
    pub(crate) machine: Machine,
    pub(crate) name: Vec<u8>,
    pub(super) build_id: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct CodeRecords {
    pub(super) kernels: BTreeMap<Machine, KernelRecords>,
    pub(super) files: Vec<RecordedFile>,
    pub(super) processes: Processes,
    pub(super) guest_processes: GuestProcesses,
    /// The host's processes that have a name.
    pub(super) pids: HashSet<u32>,
}

#[derive(Default)]
struct CodeRecordReader {
    records: CodeRecords,
    file_indices: HashMap<RecordedFile, usize>,
    build_ids: HashMap<(Machine, Vec<u8>), Vec<u8>>,
}

impl CodeRecords {
    pub(super) fn read(recording: &Recording<'_>) -> Self {
        let (mut reader, Some(data)) = (CodeRecordReader::default(), &recording.data) else {
            return Self::default();
        };
        for build_id in data.header.feature(Feature::BUILD_ID).iter().flat_map(Feature::build_ids) {
            reader.build_id(&build_id);
        }
        data.entries_of(|kind| ![RecordKind::SAMPLE, RecordKind::FINISHED_ROUND].contains(&kind))
            .for_each(|entry| reader.visit(recording, &entry));

        let CodeRecordReader { mut records, build_ids, .. } = reader;
        for file in records.files.iter_mut().filter(|file| file.build_id.is_none()) {
            file.build_id = build_ids.get(&(file.machine, file.name.clone())).cloned();
        }
        for kernel in records.kernels.values_mut() {
            kernel.pokes.sort();
            kernel.changes.sort_unstable();
            kernel.run_time_symbols.sort_by_key(|symbol| symbol.tsc);
            let ranges = kernel.run_time_symbols.iter().map(|symbol| symbol.addresses.clone());
            kernel.run_time_overlays = Overlays::new(ranges.enumerate());
        }
        records.processes.sort();
        records.guest_processes.sort();
        records
    }
}

/// What follows the brackets of `[kernel.kallsyms]_text` or `[guest.kernel.kallsyms.444]_text`.
fn after_kernel_name(name: &[u8]) -> Option<&[u8]> {
    let rest =
        name.strip_prefix(b"[kernel.kallsyms").or_else(|| name.strip_prefix(b"[guest.kernel.kallsyms"))?;
    rest.splitn(2, |&byte| byte == b']').nth(1)
}

/// `kvm_intel`, from `[kvm_intel]` or `/lib/modules/.../kvm-intel.ko.xz`.
fn module_name(name: &[u8]) -> Option<Vec<u8>> {
    let name = match name {
        [b'[', name @ .., b']'] => name,
        _ => {
            let file = name.rsplit(|&byte| byte == b'/').next()?;
            &file[..memchr::memmem::rfind(file, b".ko")?]
        }
    };
    Some(name.iter().map(|&byte| if byte == b'-' { b'_' } else { byte }).collect())
}

/// perf calls the guest of `--guestkallsyms` machine 0.
fn guest(pid: u32) -> Machine {
    Machine::Guest((pid != 0 && pid != u32::MAX).then_some(pid))
}

impl CodeRecordReader {
    fn kernel(&mut self, machine: Machine) -> &mut KernelRecords {
        self.records.kernels.entry(machine).or_default()
    }

    fn visit(&mut self, recording: &Recording<'_>, entry: &Entry<'_>) {
        // A record that is too short spoils only itself.
        let Ok(body) = entry.record.body() else { return };
        let time = entry.id.time.filter(|&time| time != 0);
        let tsc = time.zip(recording.time_conv).map_or(0, |(time, conv)| conv.to_tsc(time));
        let indexed = if entry.is_from_guest() { recording.indexed(entry) } else { None };
        let merged = indexed.and_then(|id| Some((id.guest?.0, id.tid)));
        let machine = match merged {
            Some((pid, _)) => guest(pid),
            None if entry.is_from_guest() => Machine::Guest(None),
            None => Machine::Host,
        };
        let process = |task: Task| Process { machine, pid: Some(task.pid) };
        match body {
            Body::BuildId(build_id) => self.build_id(&build_id),
            Body::Mmap(mmap) if entry.record.mode().is_kernel() => {
                let is_described = machine == Machine::Guest(None);
                self.kernel_mmap(if is_described { guest(mmap.task.pid) } else { machine }, &mmap);
            }
            Body::Mmap(mmap) if mmap.executable => {
                let addresses = mmap.address..mmap.address.saturating_add(mmap.length);
                let mapping =
                    Mapping { addresses, file_offset: mmap.file_offset, file: self.file(machine, &mmap) };
                self.records.processes.add(process(mmap.task), tsc, MappingChange::Mapped(mapping));
            }
            Body::Comm(comm) => {
                if machine == Machine::Host {
                    self.records.pids.insert(comm.task.pid);
                }
                if comm.exec {
                    self.records.processes.add(process(comm.task), tsc, MappingChange::Exec);
                }
            }
            // A process that was there before the recording has no time, and all its mappings are listed.
            Body::Fork { task, parent } if task.pid != parent.pid && time.is_some() => {
                self.records.processes.add(process(task), tsc, MappingChange::ForkedFrom(parent.pid));
            }
            Body::Switch(switch) => {
                if let Some((_, Some(vcpu_thread))) = merged {
                    self.records.guest_processes.switched(vcpu_thread, tsc, entry.id.task, &switch);
                }
            }
            Body::TextPoke(poke) => {
                let kernel = self.kernel(machine);
                kernel.pokes.add(tsc, &poke);
                kernel.changes.push(tsc);
            }
            Body::Ksymbol(symbol) => {
                let kernel = self.kernel(machine);
                let addresses = symbol.address..symbol.address.saturating_add(symbol.length.into());
                let (name, is_removed) = (symbol.name.to_vec(), symbol.removed);
                kernel.run_time_symbols.push(RunTimeSymbol { name, addresses, tsc, is_removed });
                kernel.changes.push(tsc);
            }
            _ => {}
        }
    }

    fn build_id(&mut self, record: &BuildId<'_>) {
        let machine = if record.mode.is_guest() { guest(record.pid) } else { Machine::Host };
        let is_vmlinux = record.mode.is_kernel() && module_name(record.name).is_none();
        if is_vmlinux || after_kernel_name(record.name).is_some() {
            self.kernel(machine).build_id = Some(record.id.to_vec());
        } else {
            self.build_ids.insert((machine, record.name.to_vec()), record.id.to_vec());
        }
    }

    fn file(&mut self, machine: Machine, mmap: &Mmap<'_>) -> usize {
        let file =
            RecordedFile { machine, name: mmap.name.to_vec(), build_id: mmap.build_id.map(<[u8]>::to_vec) };
        *self.file_indices.entry(file).or_insert_with_key(|file| {
            self.records.files.push(file.clone());
            self.records.files.len() - 1
        })
    }

    fn kernel_mmap(&mut self, machine: Machine, mmap: &Mmap<'_>) {
        if let Some(symbol) = after_kernel_name(mmap.name) {
            let kernel = self.kernel(machine);
            // The "file offset" is the symbol's address, which kptr_restrict may have hidden.
            let text = KernelText { symbol: symbol.to_vec(), address: mmap.file_offset, length: mmap.length };
            kernel.text = (text.address != 0 && !symbol.is_empty()).then_some(text);
            if let Some(build_id) = mmap.build_id {
                kernel.build_id = Some(build_id.to_vec());
            }
        } else if let Some(name) = module_name(mmap.name).filter(|_| mmap.address != 0) {
            let addresses = mmap.address..mmap.address.saturating_add(mmap.length);
            let module = Module { name, addresses, file: self.file(machine, mmap) };
            self.kernel(machine).modules.push(module);
        }
    }
}
