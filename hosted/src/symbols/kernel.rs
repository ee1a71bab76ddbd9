//! The functions of a kernel.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::table::{Function, FunctionTable};
use crate::images::{Images, KERNEL_AREA, Kernel};
use crate::text::shown;

#[derive(Default)]
pub(super) struct KernelTables {
    kallsyms: OnceLock<FunctionTable>,
    vmlinux: OnceLock<FunctionTable>,
    /// The lowest address that only a kernel's own text can have, and that its file lacks; and that file.
    stray: Mutex<Option<(u64, String)>>,
}

impl KernelTables {
    pub(super) fn find<'s>(
        &'s self,
        images: &Images<'_>,
        kernel: &'s Kernel,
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
        let mut source = None;
        if let Some(kallsyms) = kernel.kallsyms(&images.notes) {
            let table = self.kallsyms.get_or_init(|| FunctionTable::of_kallsyms(kallsyms));
            if let found @ Some(_) = table.find(&kallsyms.text, address, 0) {
                return found;
            }
            source = Some(&kallsyms.path);
        }
        if let Some(vmlinux) = images.vmlinux(kernel) {
            let table = self.vmlinux.get_or_init(|| FunctionTable::of_elf(&vmlinux.elf));
            if vmlinux.elf.has_code_at(address.wrapping_sub(vmlinux.shift)) {
                return table.find(&table.names, address, vmlinux.shift);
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
