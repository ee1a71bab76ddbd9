//! The code and symbol files of one kernel, checked against the recording and against each other.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};

use super::elf::Elf;
use super::kallsyms::{Kallsyms, PAGE, read_modules};
use super::kaslr::{AddressCounts, find_shift};
use super::kernel_files::KernelFiles;
use super::notes::Notes;
use super::processes::Machine;
use super::records::{KernelRecords, RunTimeSymbol};
use crate::text::{Escaped, shown};

/// On x86-64 and arm64, the kernel has the upper half.
pub(crate) const KERNEL_HALF: u64 = 1 << 63;

/// A vmlinux, and how far KASLR moved it.
pub(crate) struct Vmlinux {
    pub(crate) elf: Elf,
    pub(crate) shift: u64,
}

/// Each file is opened when it is first needed: counting instructions needs no symbols, nor a name code.
pub(crate) struct Kernel {
    pub(crate) machine: Machine,
    pub(crate) records: KernelRecords,
    pub(super) files: KernelFiles,
    kcore: OnceLock<Option<Elf>>,
    kallsyms: OnceLock<Option<Kallsyms>>,
    vmlinux: OnceLock<Option<Vmlinux>>,
}

fn first_usable<T>(paths: &[PathBuf], notes: &Notes, load: impl Fn(&Path) -> Result<T>) -> Option<T> {
    paths.iter().find_map(|path| notes.accept(path, load(path)))
}

impl Kernel {
    pub(super) fn new(machine: Machine, records: KernelRecords, files: KernelFiles) -> Self {
        let (kcore, kallsyms, vmlinux) = Default::default();
        Self { machine, records, files, kcore, kallsyms, vmlinux }
    }

    /// Whether its files are worth opening for this address. A guest's kernel may lie anywhere.
    pub(crate) fn may_hold(&self, address: u64) -> bool {
        let start = self.records.text.as_ref().map_or(KERNEL_HALF, |text| text.address.min(KERNEL_HALF));
        self.machine != Machine::Host || address >= start
    }

    /// The times around `tsc` between which neither its code nor its symbols changed.
    pub(crate) fn unchanged(&self, tsc: u64) -> Range<u64> {
        let changes = &self.records.changes;
        let (past, future) = changes.split_at(changes.partition_point(|time| *time <= tsc));
        past.last().copied().unwrap_or(0)..future.first().copied().unwrap_or(u64::MAX)
    }

    pub(crate) fn run_time_symbol(&self, address: u64, tsc: u64) -> Option<&RunTimeSymbol> {
        let symbols = &self.records.run_time_symbols;
        let count = symbols.partition_point(|symbol| symbol.tsc <= tsc);
        Some(&symbols[self.records.run_time_overlays.around(address, count).0?])
            .filter(|symbol| !symbol.is_removed)
    }

    pub(crate) fn kcore(&self, notes: &Notes) -> Option<&Elf> {
        self.kcore
            .get_or_init(|| first_usable(&self.files.kcore, notes, |path| self.load_kcore(path)))
            .as_ref()
    }

    pub(crate) fn kallsyms(&self, notes: &Notes) -> Option<&Kallsyms> {
        let load = || first_usable(&self.files.kallsyms, notes, |path| self.load_kallsyms(path, notes));
        self.kallsyms.get_or_init(load).as_ref()
    }

    /// `seen` gives addresses at which the kernel ran, in case no file says where it lay.
    pub(crate) fn vmlinux(&self, notes: &Notes, seen: &dyn Fn() -> AddressCounts) -> Option<&Vmlinux> {
        let load = || first_usable(&self.files.vmlinux, notes, |path| self.load_vmlinux(path, notes, seen));
        self.vmlinux.get_or_init(load).as_ref()
    }

    fn load_kcore(&self, path: &Path) -> Result<Elf> {
        let kcore = Elf::open(path)?;
        if let Some(text) = &self.records.text {
            // Another boot's may overlap this one's, but does not start with it.
            let starts_there = |start: u64| (start & !(PAGE - 1)) == (text.address & !(PAGE - 1));
            ensure!(
                kcore.code().any(|(start, _)| starts_there(start)),
                "it is from another kernel or boot: the recorded kernel starts at {:#x}",
                text.address
            );
        }
        Ok(kcore)
    }

    fn load_kallsyms(&self, path: &Path, notes: &Notes) -> Result<Kallsyms> {
        let mut kallsyms = Kallsyms::read(path)?;
        let shift = self.shift_of_kallsyms(&kallsyms)?;
        if shift != 0 {
            notes.add(format!(
                "{} is from another boot; its symbols were moved to the recorded addresses, which is right only \
                 if it is of the same build",
                shown(path)
            ));
        }
        let recorded =
            self.records.modules.iter().map(|module| (module.name.clone(), module.addresses.start));
        let mut loaded: Vec<_> = recorded.collect();
        if loaded.is_empty() {
            loaded = first_usable(&self.files.modules, notes, read_modules).unwrap_or_default();
        }
        let mut shifts = vec![Some(shift)];
        for (name, start) in kallsyms.modules.iter().zip(kallsyms.module_starts()) {
            let address = loaded.iter().find(|(loaded, _)| loaded == name).map(|(_, address)| *address);
            shifts.push(if shift == 0 {
                Some(0)
            } else {
                address.map(|address| address.wrapping_sub(start))
            });
        }
        if let Some((missing, _)) = loaded.iter().find(|(name, _)| !kallsyms.modules.contains(name)) {
            let (path, missing) = (shown(path), Escaped(missing));
            notes.add(format!(
                "{path} lacks the module {missing}: it is cut short, or from before that was loaded"
            ));
            // A module's lines are in no order, so any of the last one's may be missing.
            if let [_, .., last] = &mut shifts[..] {
                *last = None;
            }
        }
        kallsyms.relocate(&shifts);
        Ok(kallsyms)
    }

    /// How far the kernel lay from where the file has it. Fails if the file is another kernel's.
    fn shift_of_kallsyms(&self, kallsyms: &Kallsyms) -> Result<u64> {
        let Some(text) = &self.records.text else { return self.check_against_kcore(kallsyms).map(|()| 0) };
        let Some(own) = kallsyms.address_of(&text.symbol).filter(|own| *own != text.address) else {
            return Ok(0);
        };
        let ends_there = |end: &[u8]| {
            kallsyms.address_of(end).is_some_and(|end| end.wrapping_sub(own).abs_diff(text.length) < PAGE)
        };
        let modules = &self.records.modules;
        let shares_modules = modules.is_empty()
            || kallsyms.modules.is_empty()
            || modules.iter().any(|module| kallsyms.modules.contains(&module.name));
        ensure!(
            shares_modules && (ends_there(b"_etext") || ends_there(b"_edata")),
            "it is from another machine or kernel: it has {} at {own:#x}, the recording has it at {:#x}, and \
             their sizes or modules differ",
            Escaped(&text.symbol),
            text.address
        );
        Ok(text.address.wrapping_sub(own))
    }

    fn check_against_kcore(&self, kallsyms: &Kallsyms) -> Result<()> {
        let kcore = self.files.kcore.first().and_then(|path| Elf::open(path).ok());
        if let Some((kcore, start)) =
            kcore.zip(kallsyms.address_of(b"_stext").or(kallsyms.address_of(b"_text")))
        {
            let last = kallsyms.address_of(b"_etext").map_or(start, |end| end.wrapping_sub(1));
            let holds_text = kcore.has_code_at(start) && kcore.has_code_at(last);
            ensure!(holds_text, "it is from another kernel or boot than {}", shown(&kcore.path));
        }
        Ok(())
    }

    fn load_vmlinux(&self, path: &Path, notes: &Notes, seen: &dyn Fn() -> AddressCounts) -> Result<Vmlinux> {
        let elf = Elf::open_matching(path, self.records.build_id.as_deref())?;
        let shift = if let Some(kallsyms) = self.kallsyms(notes) {
            let shift_at = |name: &[u8]| Some(kallsyms.address_of(name)?.wrapping_sub(elf.address_of(name)?));
            let mut shifts = LANDMARKS.into_iter().filter_map(shift_at);
            let shift =
                shifts.next().context("it has no symbol _text, so it is no kernel, or is stripped")?;
            ensure!(shifts.all(|other| other == shift), "it is another build than {}", shown(&kallsyms.path));
            shift
        } else if let Some(text) = &self.records.text {
            let Some(own) = elf.address_of(&text.symbol) else {
                bail!("it has no symbol {}, so it is no kernel, or is stripped", Escaped(&text.symbol))
            };
            text.address.wrapping_sub(own)
        } else {
            find_shift(&elf, &seen(), self.records.default_text)?
        };
        Ok(Vmlinux { elf, shift })
    }
}

/// Symbols from all over the text of any kernel, which lie equally far apart in two files of one build.
const LANDMARKS: [&[u8]; 5] = [b"_text", b"_stext", b"vfs_read", b"schedule", b"_etext"];
