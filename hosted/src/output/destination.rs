//! Checks on OUT that are cheap enough to make before the long work.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{undo_file, write_error};
use crate::input::Input;
use crate::text::shown;

const PRIVATE_MODE: u32 = 0o600;

/// Where an output goes.
pub(super) struct Destination {
    /// As the user gave it.
    given: PathBuf,
    /// Absolute, with links resolved.
    pub(super) path: PathBuf,
    pub(super) overwrite: bool,
    /// The permissions of new files: for the owner alone, like perf's, and no more than the input's.
    pub(super) mode: u32,
}

impl Destination {
    /// Refuses a place where writing would harm `input`.
    pub(super) fn new(given: &Path, input: Option<&Input>, overwrite: bool) -> Result<Self> {
        Self::refuse_standard_output(given)?;
        let path = resolve(given).map_err(|error| write_error(given, &error))?;
        let mut destination = Self { given: given.to_owned(), path, overwrite, mode: PRIVATE_MODE };
        input.map(|input| destination.keep_clear_of(input)).transpose()?;
        Ok(destination)
    }

    pub(super) fn refuse_standard_output(given: &Path) -> Result<()> {
        ensure!(
            given != Path::new("-"),
            "cannot write to standard output, where the report goes; name a file"
        );
        Ok(())
    }

    fn keep_clear_of(&mut self, input: &Input) -> Result<()> {
        let (name, path) = (self.name(), &self.path);
        let existing = fs::metadata(path).ok();
        let is_existing = |other: &Metadata| {
            existing.as_ref().is_some_and(|it| (it.dev(), it.ino()) == (other.dev(), other.ino()))
        };
        let mut is_input = input.location() == Some(path);
        for file in input.files() {
            let metadata = file.handle.metadata()?;
            self.mode &= metadata.mode() | 0o400;
            is_input |= is_existing(&metadata);
        }
        ensure!(
            !is_input,
            "{name} is the input itself; name another output (only `correlate --in-place` changes IN)"
        );
        if let Some(location) = input.location() {
            ensure!(!path.starts_with(location), "{name} lies inside the input; name another output");
            ensure!(!location.starts_with(path), "{name} holds the input; name another output");
            ensure!(
                *path != undo_file::undo_path(location),
                "{name} is for the input's undo file; name another output"
            );
        }
        Ok(())
    }

    /// A place that needs no checks, as ptcorr chose it.
    pub(super) fn chosen(path: &Path, overwrite: bool) -> Self {
        Self { given: path.to_owned(), path: path.to_owned(), overwrite, mode: PRIVATE_MODE }
    }

    pub(super) fn name(&self) -> String {
        shown(&self.given)
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn existing(&self) -> Option<Metadata> {
        fs::symlink_metadata(&self.path).ok()
    }

    pub(super) fn ensure_may_replace(&self) -> Result<()> {
        ensure!(self.overwrite, "{} already exists; name another output, or add --overwrite", self.name());
        Ok(())
    }

    pub(super) fn error(&self, error: &io::Error) -> io::Error {
        write_error(&self.given, error)
    }

    /// Gives a finished file the destination's name.
    pub(super) fn take_file(&self, finished: &Path) -> io::Result<()> {
        if self.overwrite {
            return fs::rename(finished, &self.path);
        }
        match renameat_with(CWD, finished, CWD, &self.path, RenameFlags::NOREPLACE) {
            // NFS lacks the flag, but a link refuses to replace too.
            Err(Errno::INVAL | Errno::NOSYS) => match fs::hard_link(finished, &self.path) {
                Err(_) if self.existing().is_none() => fs::rename(finished, &self.path),
                linked => linked,
            },
            renamed => Ok(renamed?),
        }
    }
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(fs::canonicalize(Path::new(".").join(parent))?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

/// Makes a folder's entries durable, where it can be opened and its file system offers that.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        synced => synced,
    }
}
