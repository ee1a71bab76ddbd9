//! The kernel's files about a machine: /sys, /proc and /dev.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub(super) struct System {
    root: PathBuf,
}

/// A capability, as its bit.
#[derive(Clone, Copy)]
pub(super) enum Capability {
    IpcLock = 14,
    SysAdmin = 21,
    Perfmon = 38,
}

impl System {
    pub(super) fn under(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub(super) fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.root.join(file)
    }

    pub(super) fn lines(&self, file: impl AsRef<Path>) -> impl Iterator<Item = String> {
        // A task's name, in /proc/PID/status, need not be UTF-8.
        let lines =
            File::open(self.path(file)).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        lines.map_while(Result::ok).map(|line| String::from_utf8_lossy(&line).trim().to_owned())
    }

    /// The first line of a file.
    pub(super) fn value<T: FromStr>(&self, file: impl AsRef<Path>) -> Option<T> {
        self.lines(file).next()?.parse().ok()
    }

    /// What follows the first `key:` in a file such as /proc/cpuinfo.
    pub(super) fn field(&self, file: impl AsRef<Path>, key: &str) -> Option<String> {
        self.lines(file).find_map(|line| {
            let (name, value) = line.split_once(':')?;
            (name.trim() == key).then(|| value.trim().to_owned())
        })
    }

    /// The names in a folder, sorted.
    pub(super) fn list(&self, folder: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path(folder))?.flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    pub(super) fn cpu_field(&self, key: &str) -> String {
        self.field("proc/cpuinfo", key).unwrap_or_default()
    }

    pub(super) fn cpu_count(&self) -> u64 {
        self.lines("proc/cpuinfo").filter(|line| line.starts_with("processor")).count().max(1) as u64
    }

    pub(super) fn available_bytes(&self) -> Option<u64> {
        let kib: u64 = self.field("proc/meminfo", "MemAvailable")?.strip_suffix(" kB")?.parse().ok()?;
        kib.checked_mul(1024)
    }

    /// Needs root and the `msr` module.
    pub(super) fn msr(&self, index: u32) -> Option<u64> {
        let mut value = [0; 8];
        File::open(self.path("dev/cpu/0/msr")).ok()?.read_exact_at(&mut value, index.into()).ok()?;
        Some(u64::from_le_bytes(value))
    }

    pub(super) fn grants(&self, capability: Capability) -> bool {
        let bits =
            self.field("proc/self/status", "CapEff").and_then(|hex| u64::from_str_radix(&hex, 16).ok());
        bits.is_some_and(|bits| bits >> capability as u32 & 1 == 1)
    }

    /// `None` for a kernel without perf events.
    pub(super) fn paranoia(&self) -> Option<i32> {
        self.value("proc/sys/kernel/perf_event_paranoid")
    }

    /// The mode that is in brackets.
    pub(super) fn lockdown(&self) -> Option<String> {
        let modes: String = self.value("sys/kernel/security/lockdown")?;
        Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned())
    }
}
