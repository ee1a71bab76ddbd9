//! The code that ran: which file lay at an address, in the host or in a guest, at a time.
//!
//! Nothing is read until it is asked for. A file that is cut short, or is not the one that ran, is not used and
//! gets a note.

mod catalog;
mod elf;
mod guest_processes;
mod kallsyms;
mod kaslr;
mod kernel;
mod kernel_files;
mod mapped;
mod notes;
mod overlays;
mod paths;
mod pokes;
mod processes;
mod records;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

pub(crate) use catalog::Catalog;
pub(crate) use elf::Elf;
use elf::bytes_from;
pub(crate) use kallsyms::{Kallsyms, PAGE};
pub(crate) use kaslr::{AddressCounts, KERNEL_AREA};
pub(crate) use kernel::{KERNEL_HALF, Kernel, Vmlinux};
pub(crate) use notes::Notes;
pub use paths::ImagePaths;
pub(crate) use processes::Mapping;
pub use processes::{Machine, Process};

use ptcorr_core::recording::Recording;

use crate::input::Input;

/// Gives the guest's address at each exit, with the pid of its VM.
type GuestExits<'a> = Box<dyn Fn() -> Vec<(Option<u32>, u64)> + Send + Sync + 'a>;

pub(crate) struct Images<'a> {
    input: &'a Input,
    recording: Recording<'a>,
    paths: ImagePaths,
    catalog: OnceLock<Catalog>,
    pub(crate) guest_exits: GuestExits<'a>,
    exits_by_vm: OnceLock<HashMap<Option<u32>, AddressCounts>>,
    pub(crate) notes: Notes,
}

impl<'a> Images<'a> {
    pub(crate) fn new(input: &'a Input, recording: Recording<'a>, paths: ImagePaths) -> Self {
        Self {
            input,
            recording,
            paths,
            catalog: OnceLock::new(),
            guest_exits: Box::new(Vec::new),
            exits_by_vm: OnceLock::new(),
            notes: Notes::default(),
        }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        self.catalog.get_or_init(|| Catalog::new(self.input, &self.recording, &self.paths, &self.notes))
    }

    pub(crate) fn vmlinux<'k>(&self, kernel: &'k Kernel) -> Option<&'k Vmlinux> {
        kernel.vmlinux(&self.notes, &|| match kernel.machine {
            Machine::Guest(pid) => self.guest_addresses(pid),
            _ => AddressCounts::new(),
        })
    }

    fn count_exits(&self) -> HashMap<Option<u32>, AddressCounts> {
        let mut counts = HashMap::<_, AddressCounts>::new();
        for (pid, address) in (self.guest_exits)().into_iter().filter(|(_, at)| KERNEL_AREA.contains(at)) {
            *counts.entry(pid).or_default().entry(address).or_default() += 1;
        }
        counts
    }

    /// Where the kernel of the VM with a pid exited. With no pid, that of any VM.
    pub(crate) fn guest_addresses(&self, pid: Option<u32>) -> AddressCounts {
        let mut counts = AddressCounts::new();
        let by_vm = self.exits_by_vm.get_or_init(|| self.count_exits());
        let wanted = by_vm.iter().filter(|(own, _)| pid.is_none() || **own == pid);
        for (address, count) in wanted.flat_map(|(_, counts)| counts) {
            *counts.entry(*address).or_default() += count;
        }
        counts
    }

    pub(crate) fn elf(&self, file: usize) -> Option<&Elf> {
        self.catalog().files[file].elf(&self.paths, &self.notes)
    }

    pub(crate) fn debug_elf(&self, file: usize) -> Option<Elf> {
        self.catalog().files[file].debug_elf(&self.paths, &self.notes)
    }

    /// The process whose mappings hold for `process`.
    fn owner_of_mappings(&self, process: Process) -> Process {
        match process.machine {
            Machine::Guest(pid) if self.paths.guest_code => Process { machine: Machine::Host, pid },
            _ => process,
        }
    }

    pub(crate) fn mapping(&self, process: Process, address: u64, tsc: u64) -> Option<Mapping> {
        self.catalog().processes.mapping(self.owner_of_mappings(process), address, tsc)
    }

    /// The times around `tsc` between which the mappings of a process did not change.
    pub(crate) fn unchanged(&self, process: Process, tsc: u64) -> Range<u64> {
        self.catalog().processes.unchanged(self.owner_of_mappings(process), tsc)
    }

    pub(crate) fn kernel(&self, machine: Machine) -> &Kernel {
        &self.catalog().kernels[self.catalog().kernel_of(machine)]
    }

    /// The path under which the file at an address was recorded.
    pub(crate) fn file_name(&self, process: Process, address: u64, tsc: u64) -> Option<&[u8]> {
        let modules = &self.kernel(process.machine).records.modules;
        let module =
            modules.iter().find(|module| module.addresses.contains(&address)).map(|module| module.file);
        let file = module.or_else(|| Some(self.mapping(process, address, tsc)?.file))?;
        Some(&self.catalog().files[file].recorded.name)
    }

    /// Some of the code from an address on, in the kernel or in a file that lies everywhere.
    pub(crate) fn shared_code(&self, machine: Machine, address: u64, tsc: u64) -> &[u8] {
        let (catalog, kernel) = (self.catalog(), self.kernel(machine));
        let mut raw = catalog.raw_files.iter().rev();
        let mut placed = catalog.elf_files.iter().rev();
        let given = raw.find_map(|(bytes, start)| bytes_from(bytes, *start, address));
        given
            .or_else(|| placed.find_map(|file| file.elf.code_at(address.wrapping_sub(file.shift))))
            .unwrap_or_else(|| {
                if !kernel.may_hold(address) {
                    return &[];
                }
                let saved = kernel.kcore(&self.notes).and_then(|kcore| kcore.code_at(address));
                let linked = || {
                    self.vmlinux(kernel).and_then(|file| file.elf.code_at(address.wrapping_sub(file.shift)))
                };
                kernel.records.pokes.apply(saved.or_else(linked).unwrap_or_default(), address, tsc)
            })
    }

    /// Some of the code from an address on, in a file that a process has mapped.
    pub(crate) fn mapped_code(&self, process: Process, address: u64, tsc: u64) -> &[u8] {
        let code = self.mapping(process, address, tsc).and_then(|mapping| {
            let mapped = self.elf(mapping.file)?.bytes.get(usize::try_from(mapping.file_offset).ok()?..)?;
            let length = (mapping.addresses.end - mapping.addresses.start).min(mapped.len() as u64);
            bytes_from(&mapped[..length as usize], mapping.addresses.start, address)
        });
        code.unwrap_or_default()
    }
}
