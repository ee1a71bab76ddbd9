//! What `--overwrite` may delete from a recording's folder.

use std::fs::{self, File, FileType};
use std::io::Read;
use std::path::Path;

use ptcorr_core::perf_data;

use crate::input::{MAIN_FILE, is_record_file, map_file};
use crate::saved::VMS_FILE;

/// What `perf record --kcore` saves, and `perf inject --guest-data` for each guest.
const KERNEL_FOLDER: &str = "kcore_dir";
const KERNEL_FILES: [&str; 3] = ["kcore", "kallsyms", "modules"];

/// Whether the entry `inner` of `folder` is part of a recording as perf or `ptcorr record` makes it. Names alone do not decide, since
/// `data` and `data.2024` are common ones.
pub fn is_perfs(folder: &Path, inner: &Path, kind: FileType) -> bool {
    let names: Option<Vec<_>> = inner.iter().map(|name| name.to_str()).collect();
    let fits = match names.as_deref() {
        Some([MAIN_FILE | VMS_FILE]) => kind.is_file(),
        Some([name]) if is_record_file(name.as_ref()) => kind.is_file() && holds_records(&folder.join(name)),
        Some([name]) => kind.is_dir() && is_kernel_folder(name),
        Some([parent, name]) => kind.is_file() && is_kernel_folder(parent) && KERNEL_FILES.contains(name),
        _ => false,
    };
    fits && is_recording_folder(folder)
}

pub(super) fn is_recording_folder(folder: &Path) -> bool {
    let main = folder.join(MAIN_FILE);
    main.is_file() && head(&main).is_some_and(|head| perf_data::File::has_magic(&head))
}

/// Whether `entry` has nothing that is not also in `source`.
pub(super) fn is_copy(entry: &Path, source: &Path, kind: FileType) -> bool {
    let contents = |path| File::open(path).and_then(|file| map_file(&file)).ok();
    fs::symlink_metadata(source).is_ok_and(|it| it.file_type() == kind)
        && (kind.is_dir()
            || (kind.is_symlink() && fs::read_link(entry).ok() == fs::read_link(source).ok())
            || (kind.is_file() && contents(entry).zip(contents(source)).is_some_and(|(a, b)| a[..] == b[..])))
}

fn is_kernel_folder(name: &str) -> bool {
    name.strip_prefix(KERNEL_FOLDER).is_some_and(|rest| {
        rest.is_empty() || rest.strip_prefix("__").is_some_and(|pid| pid.parse::<u32>().is_ok())
    })
}

/// A record starts with its kind: a small number in four bytes, of either order.
fn holds_records(path: &Path) -> bool {
    matches!(head(path).as_deref(), Some([] | [1..=u8::MAX, 0, 0, 0, ..] | [0, 0, 0, 1..=u8::MAX, ..]))
}

fn head(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path).ok()?.take(size_of::<u64>() as u64).read_to_end(&mut head).ok()?;
    Some(head)
}
