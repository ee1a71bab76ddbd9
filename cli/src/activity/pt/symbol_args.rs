//! The options that say where symbols and code lie, which several commands share.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use ptcorr_hosted::images::ImagePaths;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Symbols and code")]
pub(crate) struct SymbolArgs {
    /// A guest's kernel: a vmlinux, or a folder with copies of its /proc/kcore, kallsyms and modules. With PID=,
    /// only for the VM of that process. May be repeated
    #[arg(long, value_name = "[PID=]PATH", value_parser = OsStringValueParser::new().map(guest_kernel))]
    guest_kernel: Vec<(Option<u32>, PathBuf)>,

    /// The host's vmlinux
    #[arg(long, short = 'k', value_name = "FILE")]
    vmlinux: Option<PathBuf>,

    /// A copy of the host's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,

    /// A copy of a guest's /proc/kallsyms, as in perf
    #[arg(long, value_name = "FILE")]
    guestkallsyms: Option<PathBuf>,

    /// A copy of a guest's /proc/modules, as in perf
    #[arg(long, value_name = "FILE")]
    guestmodules: Option<PathBuf>,

    /// A guest's vmlinux, as in perf
    #[arg(long, value_name = "FILE")]
    guestvmlinux: Option<PathBuf>,

    /// A folder with each VM's root under its pid, as in perf
    #[arg(long, value_name = "DIR")]
    guestmount: Option<PathBuf>,

    /// Guests run the code of their hypervisor's process, at the same addresses, as in perf
    #[arg(long)]
    guest_code: bool,

    /// Look for the host's programs and libraries below this folder, not below /
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,

    /// perf's build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,

    /// An ELF file that ran, such as that of a raw stream. BASE is where it was loaded. May be repeated
    #[arg(long, value_name = "FILE[:BASE]", value_parser = OsStringValueParser::new().map(|text| placed(&text)))]
    elf: Vec<(PathBuf, Option<u64>)>,

    /// A file of bare code, and its address. May be repeated
    #[arg(long, value_name = "FILE:ADDRESS", value_parser = OsStringValueParser::new().try_map(raw))]
    raw: Vec<(PathBuf, u64)>,
}

fn cut(text: &OsStr, at: usize) -> (&OsStr, &OsStr) {
    (OsStr::from_bytes(&text.as_bytes()[..at]), OsStr::from_bytes(&text.as_bytes()[at + 1..]))
}

fn guest_kernel(text: OsString) -> (Option<u32>, PathBuf) {
    let parts = text.as_bytes().iter().position(|&byte| byte == b'=').map(|at| cut(&text, at));
    let with_pid =
        parts.and_then(|(pid, path)| Some((Some(pid.to_str()?.trim().parse().ok()?), from_home(path))));
    with_pid.unwrap_or_else(|| (None, text.into()))
}

/// A shell leaves the `~` of `444=~/web` alone.
fn from_home(path: &OsStr) -> PathBuf {
    let path = PathBuf::from(path);
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.unwrap_or(path)
}

fn address(text: &str) -> Option<u64> {
    match text.trim().to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

fn placed(text: &OsStr) -> (PathBuf, Option<u64>) {
    let parts = text.as_bytes().iter().rposition(|&byte| byte == b':').map(|at| cut(text, at));
    let with_base = parts.and_then(|(path, base)| Some((path.into(), Some(address(base.to_str()?)?))));
    with_base.unwrap_or_else(|| (text.into(), None))
}

fn raw(text: OsString) -> Result<(PathBuf, u64), &'static str> {
    let (path, address) = placed(&text);
    Ok((path, address.ok_or("give the file, a colon and its address, such as boot.bin:0x7c00")?))
}

impl SymbolArgs {
    pub(crate) fn paths(&self) -> ImagePaths {
        let for_any_guest =
            self.guestkallsyms.iter().chain(&self.guestvmlinux).map(|path| (None, path.clone()));
        ImagePaths {
            vmlinux: self.vmlinux.clone(),
            kallsyms: self.kallsyms.clone(),
            guest_kernels: self.guest_kernel.iter().cloned().chain(for_any_guest).collect(),
            guest_modules: self.guestmodules.clone(),
            guest_mount: self.guestmount.clone(),
            guest_code: self.guest_code,
            symfs: self.symfs.clone(),
            build_id_cache: self.buildid_dir.clone(),
            elf_files: self.elf.clone(),
            raw_files: self.raw.clone(),
        }
    }
}
