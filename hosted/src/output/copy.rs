//! A copy of a recording with edits applied.

use std::fs::{self, File};
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise, ioctl_ficlone};

use super::folder::create_private_folder;
use super::replaceable::{is_copy, is_perfs, is_recording_folder};
use super::{Edit, OutputFile, OutputFolder, edit};
use crate::input::{Input, InputFile};
use crate::text::shown;

/// Patched at a time: small enough to stay in the processor's cache between the copy and the write.
const CHUNK: usize = 256 << 10;
/// After this many bytes the disk is set to work, so that little is left for the final sync.
const WRITE_BACK: u64 = 8 << 20;

/// The OUT of `correlate -o`: a file, or a folder if the input is one.
pub enum PatchedCopy {
    /// The copy of a file.
    File(OutputFile),
    /// The copy of a folder.
    Folder(OutputFolder),
}

impl PatchedCopy {
    /// Checks `path`. This is cheap: call it before the long work. Dropping the result leaves nothing.
    pub fn create(path: &Path, input: &Input, overwrite: bool) -> Result<Self> {
        if !input.is_folder() {
            return OutputFile::create(path, input, overwrite).map(Self::File);
        }
        let (earlier, source) = (path.to_owned(), input.path().to_owned());
        let is_ours = move |inner: &Path, kind| {
            is_perfs(&earlier, inner, kind)
                || (is_recording_folder(&earlier) && is_copy(&earlier.join(inner), &source.join(inner), kind))
        };
        OutputFolder::create(path, input, overwrite, is_ours).map(Self::Folder)
    }

    /// Writes the copy. `edits` are sorted. `progress` gets each count of the input's bytes that is done.
    pub fn write(self, input: &Input, edits: &[Edit], mut progress: impl FnMut(u64)) -> Result<()> {
        edit::check(edits, input)?;
        match self {
            Self::File(output) => {
                let copied = copy_patched(&input.files()[0], edits, &output.file, &mut progress);
                copied.map_err(|error| output.destination.error(&error))?;
                output.commit()
            }
            Self::Folder(output) => {
                for (source, index) in input.files().iter().zip(0..) {
                    let target = output.create_file(&source.name)?;
                    let copied = copy_patched(source, edit::of_file(edits, index), &target, &mut progress);
                    copied.map_err(|error| output.write_error(&error))?;
                }
                copy_other_entries(input.path(), Path::new(""), &output)?;
                output.commit()
            }
        }
    }
}

fn copy_patched(
    source: &InputFile,
    mut edits: &[Edit],
    target: &File,
    progress: &mut impl FnMut(u64),
) -> io::Result<()> {
    // Where the file system can share blocks, only the chunks that change need writing.
    let is_clone = ioctl_ficlone(target, &source.handle).is_ok();
    let mut patched = Vec::with_capacity(CHUNK);
    for (chunk, start) in source.bytes().chunks(CHUNK).zip((0..).step_by(CHUNK)) {
        let end = start + chunk.len() as u64;
        edits = &edits[edits.partition_point(|edit| edit.end() <= start)..];
        let within = &edits[..edits.partition_point(|edit| edit.offset < end)];
        if !within.is_empty() {
            chunk.clone_into(&mut patched);
            within.iter().for_each(|edit| edit.apply(&mut patched, start));
            target.write_all_at(&patched, start)?;
        } else if !is_clone {
            target.write_all_at(chunk, start)?;
        }
        if end.is_multiple_of(WRITE_BACK) {
            // This advice starts the writing of dirty pages and does not wait for it. It is only a hint.
            let _ = fadvise(target, end - WRITE_BACK, NonZeroU64::new(WRITE_BACK), Advice::DontNeed);
        }
        progress(chunk.len() as u64);
    }
    Ok(())
}

/// Copies what a recording's folder holds besides records, such as `kcore_dir`.
fn copy_other_entries(root: &Path, inner: &Path, output: &OutputFolder) -> Result<()> {
    let cannot_read = |path: &Path| format!("cannot read {}", shown(path));
    let folder = root.join(inner);
    for entry in fs::read_dir(&folder).with_context(|| cannot_read(&folder))? {
        let entry = entry?;
        let (source, name, kind) = (entry.path(), inner.join(entry.file_name()), entry.file_type()?);
        let target = output.unfinished_path().join(&name);
        if target.exists() {
            continue;
        }
        if kind.is_dir() {
            create_private_folder(&target).map_err(|error| output.write_error(&error))?;
            copy_other_entries(root, &name, output)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(&source)?, &target).map_err(|error| output.write_error(&error))?;
        } else if kind.is_file() {
            let mut contents = File::open(&source).with_context(|| cannot_read(&source))?;
            io::copy(&mut contents, &mut output.create_file(&name)?)
                .map_err(|error| output.write_error(&error))?;
        }
    }
    Ok(())
}
