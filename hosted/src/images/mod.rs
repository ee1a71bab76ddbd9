//! The code that ran: which file lay at an address, in the host or in a guest, at a time.
//!
//! Nothing is read until it is asked for. A file that is cut short, or is not the one that ran, is not used and
//! gets a note.

#![expect(dead_code, reason = "code is not read yet")]

mod catalog;
mod elf;
mod kallsyms;
mod kaslr;
mod kernel;
mod kernel_files;
mod mapped;
mod notes;
mod paths;
mod processes;
mod records;
mod threads;

use std::sync::OnceLock;

pub(crate) use catalog::Catalog;
pub(crate) use elf::Elf;
pub(crate) use kallsyms::{Kallsyms, PAGE};
pub(crate) use kaslr::KERNEL_AREA;
pub(crate) use kernel::{KERNEL_HALF, Kernel, Vmlinux};
pub(crate) use notes::Notes;
pub use paths::ImagePaths;
pub(crate) use processes::Mapping;
pub use processes::{Machine, Process};

use ptcorr_core::recording::Recording;

use crate::input::Input;

/// Gives addresses at which the VM with a pid ran. Without a pid, those of every VM.
pub(crate) type GuestAddresses<'a> = Box<dyn Fn(Option<u32>) -> Vec<u64> + Send + Sync + 'a>;

pub(crate) struct Images<'a> {
    input: &'a Input,
    recording: Recording<'a>,
    paths: ImagePaths,
    catalog: OnceLock<Catalog>,
    pub(crate) guest_addresses: Option<GuestAddresses<'a>>,
    pub(crate) notes: Notes,
}

impl<'a> Images<'a> {
    pub(crate) fn new(input: &'a Input, recording: Recording<'a>, paths: ImagePaths) -> Self {
        Self {
            input,
            recording,
            paths,
            catalog: OnceLock::new(),
            guest_addresses: None,
            notes: Notes::default(),
        }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        self.catalog.get_or_init(|| Catalog::new(self.input, &self.recording, &self.paths, &self.notes))
    }

    pub(crate) fn vmlinux<'k>(&self, kernel: &'k Kernel) -> Option<&'k Vmlinux> {
        kernel.vmlinux(&self.notes, &|| match (kernel.machine, &self.guest_addresses) {
            (Machine::Guest(pid), Some(addresses)) => addresses(pid),
            _ => Vec::new(),
        })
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
}
