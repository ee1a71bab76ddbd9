//! Whether a recording is ours alone to change.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use ptcorr_core::perf_data::{self, Completeness};

use crate::input::Input;

/// In /proc, the link for a file descriptor has this permission if the file is open for writing.
const OWNER_WRITE: u32 = 0o200;

/// Refuses a recording whose change would reach a backup, or would have no way back once the file has grown.
pub(super) fn ensure_may_change(input: &Input) -> Result<()> {
    for (file, index) in input.files().iter().zip(0..) {
        ensure!(
            file.handle.metadata()?.nlink() <= 1,
            "{} has another hard link, perhaps a backup, which would change too; write a copy with -o",
            input.file_name(index)
        );
    }
    let name = input.name();
    ensure!(
        !perf_data::File::parse(input.bytes()).is_ok_and(|it| it.completeness() == Completeness::Unfinished),
        "{name} is still being written, or its recorder was killed; let the recorder finish, or write a copy \
         with -o"
    );
    let is_part = |path: &Path| {
        let inner = input.location().and_then(|location| path.strip_prefix(location).ok());
        inner.is_some_and(|inner| input.files().iter().any(|file| file.name == inner))
    };
    if let Some(pid) = other_writer(is_part) {
        bail!("{name} is still being written, by process {pid}; let that finish, or write a copy with -o");
    }
    Ok(())
}

/// Catches a writer that /proc does not show, such as one on another machine.
pub(super) fn ensure_same_size(input: &Input) -> Result<()> {
    for (file, index) in input.files().iter().zip(0..) {
        ensure!(
            file.handle.metadata()?.len() == file.bytes().len() as u64,
            "{} is still being written; let that finish, or write a copy with -o",
            input.file_name(index)
        );
    }
    Ok(())
}

/// A process that has one of these files open for writing. A raw stream has no header that would tell.
fn other_writer(is_wanted: impl Fn(&Path) -> bool) -> Option<u32> {
    let processes = fs::read_dir("/proc").ok()?.flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let writes_it = |descriptor: fs::DirEntry| {
        fs::read_link(descriptor.path()).is_ok_and(|target| is_wanted(&target))
            && descriptor.metadata().is_ok_and(|link| link.mode() & OWNER_WRITE != 0)
    };
    pids.filter(|&pid| pid != std::process::id())
        .find(|pid| fs::read_dir(format!("/proc/{pid}/fd")).is_ok_and(|open| open.flatten().any(writes_it)))
}
