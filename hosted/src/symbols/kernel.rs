//! The functions of a kernel.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::table::{Function, FunctionTable};
use crate::images::{Images, KERNEL_AREA, Kernel, Machine};
use crate::text::shown;

/// No kernel's text is longer, and no module lies nearer to it.
const MAX_TEXT_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct KernelTables {
    kallsyms: OnceLock<FunctionTable>,
    vmlinux: OnceLock<FunctionTable>,
    /// The lowest address that only a kernel's own text can have, and that its file lacks; and that file.
    stray: Mutex<Option<(u64, String)>>,
    /// Whether the files fit each VM that has been asked about.
    fits: Mutex<HashMap<Option<u32>, bool>>,
}

impl KernelTables {
    pub(super) fn find<'s>(
        &'s self,
        images: &Images<'_>,
        kernel: &'s Kernel,
        machine: Machine,
        address: u64,
        tsc: u64,
    ) -> Option<Function<'s>> {
        if let Some(symbol) = kernel.run_time_symbol(address, tsc) {
            return Some(Function {
                name: &symbol.name,
                addresses: symbol.addresses.clone(),
                is_thunk: false,
            });
        }
        let function = self.in_files(images, kernel, address)??;
        let Machine::Guest(pid) = machine else { return Some(function) };
        let mut fits = self.fits.lock().unwrap_or_else(PoisonError::into_inner);
        fits.entry(pid).or_insert_with(|| self.fits_guest(images, kernel, pid)).then_some(function)
    }

    /// KASLR may put another boot's text partly over this one's. The guest then also runs just outside it.
    fn fits_guest(&self, images: &Images<'_>, kernel: &Kernel, pid: Option<u32>) -> bool {
        let held = |address| (address, self.in_files(images, kernel, address).is_some());
        let seen: Vec<_> = images.guest_addresses(pid).into_keys().map(held).collect();
        seen.windows(2).all(|pair| pair[0].1 == pair[1].1 || pair[1].0 - pair[0].0 > MAX_TEXT_BYTES)
    }

    /// `None` if the files have no code at the address, and `Some(None)` if that lies in no function.
    fn in_files<'s>(
        &'s self,
        images: &Images<'_>,
        kernel: &'s Kernel,
        address: u64,
    ) -> Option<Option<Function<'s>>> {
        let mut source = None;
        if let Some(kallsyms) = kernel.kallsyms(&images.notes) {
            let table = self.kallsyms.get_or_init(|| FunctionTable::of_kallsyms(kallsyms));
            if let found @ Some(_) = table.find(&kallsyms.text, address, 0) {
                return Some(found);
            }
            source = Some(&kallsyms.path);
        }
        if let Some(vmlinux) = images.vmlinux(kernel) {
            let table = self.vmlinux.get_or_init(|| FunctionTable::of_elf(&vmlinux.elf));
            if vmlinux.elf.has_code_at(address.wrapping_sub(vmlinux.shift)) {
                return Some(table.find(&table.names, address, vmlinux.shift));
            }
            source = source.or(Some(&vmlinux.elf.path));
        }
        if let Some(path) = source.filter(|_| KERNEL_AREA.contains(&address)) {
            let mut stray = self.stray.lock().unwrap_or_else(PoisonError::into_inner);
            if stray.as_ref().is_none_or(|(lowest, _)| address < *lowest) {
                *stray = Some((address, shown(path)));
            }
        }
        None
    }

    pub(super) fn note(&self) -> Option<String> {
        let (address, path) = self.stray.lock().unwrap_or_else(PoisonError::into_inner).clone()?;
        Some(format!(
            "{path} has no code at {address:#x}, where a kernel ran: it is from another machine or boot"
        ))
    }
}
