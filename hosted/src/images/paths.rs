//! Where the user says that code and symbols lie.

use std::path::PathBuf;

/// Files to use beside those that the recording names. The default adds none.
#[derive(Clone, Debug, Default)]
pub struct ImagePaths {
    /// The host's kernel.
    pub vmlinux: Option<PathBuf>,
    /// A copy of the host's /proc/kallsyms.
    pub kallsyms: Option<PathBuf>,
    /// Guests' kernels, each for the VM with that pid, or for any other. Each is a vmlinux, kcore or kallsyms,
    /// or a folder that holds some of them.
    pub guest_kernels: Vec<(Option<u32>, PathBuf)>,
    /// A copy of /proc/modules, for the VMs that have no kernel of their own in `guest_kernels`.
    pub guest_modules: Option<PathBuf>,
    /// A folder with the root of each VM, under its pid.
    pub guest_mount: Option<PathBuf>,
    /// A guest runs the code of its hypervisor's process, at the same addresses.
    pub guest_code: bool,
    /// A folder that stands for the host's root.
    pub symfs: Option<PathBuf>,
    /// perf's build-id cache, if it is neither `$PERF_BUILDID_DIR` nor ~/.debug.
    pub build_id_cache: Option<PathBuf>,
    /// ELF files that lie in every address space, each with the address of its first segment if it was moved.
    pub elf_files: Vec<(PathBuf, Option<u64>)>,
    /// Bare code that lies in every address space, each with its address.
    pub raw_files: Vec<(PathBuf, u64)>,
}

impl ImagePaths {
    /// The folder in perf's cache for a build ID. Before perf 4.8 it is the file itself.
    pub(super) fn cached(&self, build_id: &[u8]) -> Option<PathBuf> {
        Some(self.cache()?.join(by_build_id(build_id)?))
    }

    pub(super) fn cache(&self) -> Option<PathBuf> {
        let from_environment = || std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let at_home = || Some(std::env::home_dir()?.join(".debug"));
        self.build_id_cache.clone().or_else(from_environment).or_else(at_home)
    }

    /// Where a distribution installs the symbols that it strips from a file.
    pub(super) fn debug_file(&self, build_id: &[u8]) -> Option<PathBuf> {
        Some(self.host_root().join("usr/lib/debug").join(by_build_id(build_id)? + ".debug"))
    }

    pub(super) fn host_root(&self) -> PathBuf {
        self.symfs.clone().unwrap_or_else(|| "/".into())
    }
}

fn by_build_id(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", hex(rest)))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
