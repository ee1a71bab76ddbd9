//! Finding the files of a kernel.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::elf::{Elf, same_build_id};
use super::paths::{ImagePaths, hex};

/// What may describe one kernel. Of each kind, the first that matches the recording is used.
#[derive(Clone, Default)]
pub(super) struct KernelFiles {
    pub(super) kcore: Vec<PathBuf>,
    pub(super) kallsyms: Vec<PathBuf>,
    pub(super) modules: Vec<PathBuf>,
    pub(super) vmlinux: Vec<PathBuf>,
}

impl KernelFiles {
    pub(super) fn is_empty(&self) -> bool {
        self.kcore.is_empty() && self.kallsyms.is_empty() && self.vmlinux.is_empty()
    }

    /// Adds a file, which is told by its content, or what a folder holds.
    pub(super) fn add(&mut self, path: &Path) -> Result<()> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            let found = ["", "kcore_dir", "proc"].into_iter().any(|inner| self.add_folder(&path.join(inner)));
            ensure!(found, "it holds no file named kcore, kallsyms or vmlinux");
            return Ok(());
        }
        let mut magic = Vec::new();
        // A pipe can be read only once, and only text is of use from one.
        if metadata.is_file() {
            File::open(path)?.take(4).read_to_end(&mut magic)?;
        }
        if magic != object::elf::ELFMAG {
            self.kallsyms.push(path.to_owned());
            // As perf does, take the code from beside a copy of kallsyms.
            if path.ends_with("kallsyms") {
                add_if_there(&mut self.kcore, path.with_file_name("kcore"));
                add_if_there(&mut self.modules, path.with_file_name("modules"));
            }
        } else if Elf::open(path)?.is_core {
            self.kcore.push(path.to_owned());
            add_if_there(&mut self.kallsyms, path.with_file_name("kallsyms"));
        } else {
            self.vmlinux.push(path.to_owned());
        }
        Ok(())
    }

    /// Says whether it holds code or symbols.
    pub(super) fn add_folder(&mut self, folder: &Path) -> bool {
        add_if_there(&mut self.modules, folder.join("modules"));
        add_if_there(&mut self.kcore, folder.join("kcore"))
            | add_if_there(&mut self.kallsyms, folder.join("kallsyms"))
            | add_if_there(&mut self.vmlinux, folder.join("vmlinux"))
    }

    /// Adds what perf's cache and this machine hold of the kernel with this build ID.
    pub(super) fn add_installed(&mut self, paths: &ImagePaths, build_id: &[u8], release: Option<&str>) {
        let copies = paths.cache().map(|cache| cache.join("[kernel.kcore]").join(hex(build_id)));
        let mut copies = copies.map(|folder| entries(&folder)).unwrap_or_default();
        // They are named by date.
        while let Some(newest) = copies.pop() {
            self.add_folder(&newest);
        }
        if let Some(cached) = paths.cached(build_id) {
            add_if_there(&mut self.kallsyms, cached.join("kallsyms"));
            add_if_there(&mut self.vmlinux, cached.join("elf"));
        }
        if let Some(debug_file) = paths.debug_file(build_id) {
            add_if_there(&mut self.vmlinux, debug_file);
        }
        if let Some(release) = release.filter(|release| !release.contains('/')) {
            for place in [
                "usr/lib/debug/boot/vmlinux-*",
                "usr/lib/debug/lib/modules/*/vmlinux",
                "lib/modules/*/build/vmlinux",
            ] {
                add_if_there(&mut self.vmlinux, paths.host_root().join(place.replace('*', release)));
            }
        }
        if self.kallsyms.is_empty() && paths.symfs.is_none() && is_running(build_id) {
            self.kallsyms.push("/proc/kallsyms".into());
        }
    }
}

/// The kernel's notes hold its build ID as it is.
fn is_running(build_id: &[u8]) -> bool {
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    !build_id.is_empty() && notes.windows(build_id.len()).any(|window| same_build_id(window, build_id))
}

fn add_if_there(list: &mut Vec<PathBuf>, path: PathBuf) -> bool {
    // A live /proc/kcore claims terabytes, and cannot be mapped.
    let is_live_kcore = || path.ends_with("proc/kcore") && Elf::open(&path).is_err();
    let is_there = path.is_file() && !is_live_kcore();
    if is_there && !list.contains(&path) {
        list.push(path);
    }
    is_there
}

/// Sorted; empty if it cannot be read.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
