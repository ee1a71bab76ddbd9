//! Every kernel and file that may be needed. None is read yet.

use std::collections::BTreeMap;
use std::path::Path;

use memmap2::Mmap;
use ptcorr_core::perf_data::Feature;
use ptcorr_core::recording::Recording;

use super::elf::{Elf, map_path};
use super::guest_processes::GuestProcesses;
use super::kallsyms::PAGE;
use super::kernel::Kernel;
use super::kernel_files::{KernelFiles, entries};
use super::mapped::MappedFile;
use super::notes::Notes;
use super::paths::ImagePaths;
use super::processes::{Machine, Process, Processes};
use super::records::{CodeRecords, KernelRecords};
use crate::input::{Input, MAIN_FILE};
use crate::text::shown;

/// A file of `--elf`.
pub(crate) struct PlacedElf {
    pub(crate) elf: Elf,
    pub(crate) shift: u64,
}

pub(crate) struct Catalog {
    /// The host's comes first, then that of any guest that has none of its own.
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) files: Vec<MappedFile>,
    pub(crate) elf_files: Vec<PlacedElf>,
    pub(super) raw_files: Vec<(Mmap, u64)>,
    pub(super) processes: Processes,
    pub(crate) guest_processes: GuestProcesses,
}

impl Catalog {
    pub(super) fn new(input: &Input, recording: &Recording<'_>, paths: &ImagePaths, notes: &Notes) -> Self {
        let CodeRecords { kernels: mut records, files, processes, guest_processes, pids } =
            CodeRecords::read(recording);

        let mut found = kernel_files(input, paths, notes);
        for (machine, kernel) in &records {
            if let Some(build_id) = kernel.build_id.as_ref().filter(|_| *machine != Machine::Guest(None)) {
                let release = if *machine == Machine::Host { release(recording) } else { None };
                found.entry(*machine).or_default().add_installed(paths, build_id, release);
            }
        }
        for (pid, path) in &paths.guest_kernels {
            let process = Process { machine: Machine::Host, pid: *pid };
            if let Some(pid) =
                pid.filter(|pid| !pids.is_empty() && !pids.contains(pid) && !processes.contains(process))
            {
                notes.add(format!(
                    "{} is given for pid {pid}, and the recording has no such process",
                    shown(path)
                ));
            }
        }

        // What perf noted of its default guest may be true of another VM than the one that files are given for.
        let default = records.remove(&Machine::Guest(None)).and_then(|kernel| kernel.text);
        let default_text = default.map(|text| text.address);
        let default_files = found.entry(Machine::Guest(None)).or_default().clone();
        found.entry(Machine::Host).or_default();
        found.entry(Machine::Nested).or_default();
        for machine in records.keys() {
            let files = found.entry(*machine).or_default();
            if files.is_empty() && *machine != Machine::Host {
                *files = default_files.clone();
            }
        }
        let kernels = found.into_iter().map(|(machine, files)| {
            let default_text = default_text.filter(|_| machine != Machine::Host);
            Kernel::new(
                machine,
                KernelRecords { default_text, ..records.remove(&machine).unwrap_or_default() },
                files,
            )
        });

        let elf_files = paths.elf_files.iter().filter_map(|(path, base)| {
            let elf = notes.accept(path, Elf::open(path))?;
            let lowest = elf.segments.iter().map(|segment| segment.address & !(PAGE - 1)).min().unwrap_or(0);
            Some(PlacedElf { elf, shift: base.map_or(0, |base| base.wrapping_sub(lowest)) })
        });
        let raw_files = paths.raw_files.iter();
        Self {
            kernels: kernels.collect(),
            files: files.into_iter().map(MappedFile::new).collect(),
            elf_files: elf_files.collect(),
            raw_files: raw_files
                .filter_map(|(path, at)| Some((notes.accept(path, map_path(path))?, *at)))
                .collect(),
            processes,
            guest_processes,
        }
    }

    /// The index in [`kernels`](Self::kernels).
    pub(crate) fn kernel_of(&self, machine: Machine) -> usize {
        self.kernels.binary_search_by_key(&machine, |kernel| kernel.machine).unwrap_or(1)
    }
}

fn release<'a>(recording: &Recording<'a>) -> Option<&'a str> {
    str::from_utf8(recording.data.as_ref()?.feature_text(Feature::OSRELEASE)?).ok()
}

/// The number that follows `prefix` in a folder's name.
fn pid_in(path: &Path, prefix: &str) -> Option<Machine> {
    Some(Machine::Guest(Some(path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()?)))
}

/// What the user gave, then what perf saved with the recording.
fn kernel_files(input: &Input, paths: &ImagePaths, notes: &Notes) -> BTreeMap<Machine, KernelFiles> {
    let mut found = BTreeMap::<Machine, KernelFiles>::new();
    let host = paths.kallsyms.iter().chain(&paths.vmlinux).map(|path| (Machine::Host, path));
    for (machine, path) in
        host.chain(paths.guest_kernels.iter().map(|(pid, path)| (Machine::Guest(*pid), path)))
    {
        notes.accept(path, found.entry(machine).or_default().add(path));
    }
    if let Some(modules) = &paths.guest_modules {
        found.entry(Machine::Guest(None)).or_default().modules.insert(0, modules.clone());
    }
    if let Some(mount) = &paths.guest_mount {
        let roots = entries(mount).into_iter().filter_map(|root| Some((pid_in(&root, "")?, root)));
        let mut is_used = false;
        for (machine, root) in roots {
            is_used = true;
            notes.accept(&root, found.entry(machine).or_default().add(&root));
        }
        if !is_used {
            notes.add(format!("{} is not used: it has no folder that is named for a VM's pid", shown(mount)));
        }
    }
    // The folder's `data` may have been named alone.
    let folder = input.location().and_then(|location| match location {
        folder if input.is_folder() => Some(folder),
        file => file.parent().filter(|_| file.ends_with(MAIN_FILE)),
    });
    for saved in folder.map(entries).unwrap_or_default() {
        let machine =
            if saved.ends_with("kcore_dir") { Some(Machine::Host) } else { pid_in(&saved, "kcore_dir__") };
        if let Some(machine) = machine {
            found.entry(machine).or_default().add_folder(&saved);
        }
    }
    found
}
