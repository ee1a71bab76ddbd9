//! Names for the addresses of a host and its guests.
//!
//! ```no_run
//! use ptcorr_hosted::images::ImagePaths;
//! use ptcorr_hosted::symbols::Symbols;
//!
//! let input = ptcorr_hosted::open("perf.data")?;
//! let recording = input.recording()?;
//! let paths = ImagePaths { guest_kernels: vec![(Some(444), "guests/web".into())], ..ImagePaths::default() };
//! let symbols = Symbols::new(&input, &recording, paths);
//! if let Some(symbol) = symbols.guest(Some(444), 0xffff_ffff_bb89_b6d8, None) {
//!     println!("{symbol}");
//! }
//! # anyhow::Ok(())
//! ```

mod kernel;
mod name;
mod table;

use std::sync::OnceLock;

use kernel::KernelTables;
pub use name::Symbol;
pub(crate) use name::readable;
use ptcorr_core::recording::Recording;
pub(crate) use table::Function;
use table::FunctionTable;

use crate::images::{ImagePaths, Images, KERNEL_HALF, Machine, Process};
use crate::input::Input;

/// One for each entry of the same list of the images' catalog.
struct Tables {
    kernels: Vec<KernelTables>,
    files: Vec<OnceLock<FunctionTable>>,
    elf_files: Vec<OnceLock<FunctionTable>>,
}

/// Costs nothing until it is asked, and then reads only the files that the answer needs. Threads can share it.
pub struct Symbols<'a> {
    pub(crate) images: Images<'a>,
    tables: OnceLock<Tables>,
}

impl<'a> Symbols<'a> {
    /// For the recording of an input.
    pub fn new(input: &'a Input, recording: &Recording<'a>, paths: ImagePaths) -> Self {
        Self { images: Images::new(input, recording.clone(), paths), tables: OnceLock::new() }
    }

    /// Lets a guest's files be checked against where it ran, and a lone vmlinux be found where KASLR put it.
    /// `exits` is called at most once, and gives the pid of each exit's VM and the guest's address.
    pub fn with_guest_addresses(
        mut self,
        exits: impl Fn() -> Vec<(Option<u32>, u64)> + Send + Sync + 'a,
    ) -> Self {
        self.images.guest_exits = Box::new(exits);
        self
    }

    /// Names an address of the host. One in user space needs the process. `tsc` is the host's time.
    pub fn host(&self, pid: Option<u32>, address: u64, tsc: Option<u64>) -> Option<Symbol> {
        self.at(Process { machine: Machine::Host, pid }, address, tsc)
    }

    /// Names an address of the VM whose hypervisor has this pid.
    pub fn guest(&self, vm_pid: Option<u32>, address: u64, tsc: Option<u64>) -> Option<Symbol> {
        self.at(Process { machine: Machine::Guest(vm_pid), pid: None }, address, tsc)
    }

    /// Names an address of any process. With no time, its last mapping there counts.
    pub fn at(&self, process: Process, address: u64, tsc: Option<u64>) -> Option<Symbol> {
        let function = self.function(process, address, tsc.unwrap_or(u64::MAX - 1))?;
        Some(Symbol { name: readable(function.name), offset: address - function.addresses.start })
    }

    /// A sentence for each file that was needed so far and is of no use.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.images.notes.all();
        if let Some(tables) = self.tables.get() {
            notes.extend(tables.kernels.iter().filter_map(KernelTables::note));
        }
        notes
    }

    fn tables(&self) -> &Tables {
        fn empty<T: Default, U>(like: &[U]) -> Vec<T> {
            like.iter().map(|_| T::default()).collect()
        }
        self.tables.get_or_init(|| {
            let catalog = self.images.catalog();
            Tables {
                kernels: empty(&catalog.kernels),
                files: empty(&catalog.files),
                elf_files: empty(&catalog.elf_files),
            }
        })
    }

    pub(crate) fn function(&self, process: Process, address: u64, tsc: u64) -> Option<Function<'_>> {
        let (catalog, tables) = (self.images.catalog(), self.tables());
        for (placed, table) in catalog.elf_files.iter().zip(&tables.elf_files).rev() {
            if placed.elf.has_code_at(address.wrapping_sub(placed.shift)) {
                let table = table.get_or_init(|| FunctionTable::of_elf(&placed.elf));
                return table.find(&table.names, address, placed.shift);
            }
        }
        if address < KERNEL_HALF
            && let Some(mapping) = self.images.mapping(process, address, tsc)
        {
            let offset = mapping.file_offset.wrapping_add(address - mapping.addresses.start);
            let own = self.images.elf(mapping.file)?.address_at(offset)?;
            return self.in_file(mapping.file, address, address.wrapping_sub(own));
        }
        let index = catalog.kernel_of(process.machine);
        let kernel = &catalog.kernels[index];
        if !kernel.may_hold(address) {
            return None;
        }
        tables.kernels[index].find(&self.images, kernel, process.machine, address, tsc).or_else(|| {
            let module = kernel.records.modules.iter().find(|module| module.addresses.contains(&address))?;
            self.in_file(module.file, address, module.addresses.start)
        })
    }

    fn in_file(&self, file: usize, address: u64, shift: u64) -> Option<Function<'_>> {
        let table = self.tables().files[file].get_or_init(|| {
            let separate = self.images.debug_elf(file).as_ref().map(FunctionTable::of_elf);
            let own = || self.images.elf(file).map(FunctionTable::of_elf);
            separate.filter(|table| !table.is_empty()).or_else(own).unwrap_or_default()
        });
        table.find(&table.names, address, shift)
    }
}
