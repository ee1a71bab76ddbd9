//! A folder that appears whole or not at all.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::destination::{Destination, sync_folder};
use super::file::create_new;
use super::interrupt::{Deferred, Scratch};
use super::shown;
use crate::input::Input;

/// An output folder that has a hidden name until [`commit`](Self::commit).
pub struct OutputFolder {
    pub(super) destination: Destination,
    pub(super) scratch: Scratch,
}

impl OutputFolder {
    /// Checks `path` and starts the folder. This is cheap: call it before the long work.
    ///
    /// An empty folder may be there already. With `overwrite` it may also hold entries that `is_ours` takes
    /// for those of an earlier run, but no others: a slip must not cost someone their home folder.
    pub fn create(
        path: &Path,
        input: &Input,
        overwrite: bool,
        is_ours: impl Fn(&OsStr) -> bool,
    ) -> Result<Self> {
        let destination = Destination::new(path, input, overwrite)?;
        if let Some(existing) = destination.existing() {
            let name = destination.name();
            ensure!(
                existing.is_dir(),
                "{name} exists and is not a folder; remove it, or name another output"
            );
            for entry in fs::read_dir(&destination.path).map_err(|error| destination.error(&error))? {
                let entry = entry?.file_name();
                destination.ensure_may_replace()?;
                if !is_ours(&entry) {
                    let entry = shown(entry.as_ref());
                    bail!("{name} holds {entry}, which --overwrite would delete; name another output");
                }
            }
        }
        let created = Scratch::create(destination.folder(), create_private_folder);
        let (scratch, ()) = created.map_err(|error| destination.error(&error))?;
        Ok(Self { destination, scratch })
    }

    /// Makes a new file in the folder. It is not buffered.
    pub fn create_file(&self, name: impl AsRef<Path>) -> Result<File> {
        let created = create_new(&self.scratch.path().join(name), self.destination.mode);
        Ok(created.map_err(|error| self.write_error(&error))?)
    }

    /// Adds the folder's name, and what to do, to an error from writing one of its files.
    pub fn write_error(&self, error: &io::Error) -> io::Error {
        self.destination.error(error)
    }

    /// Makes all in the folder durable and gives it its name.
    pub fn commit(self) -> Result<()> {
        Ok(self.publish().map_err(|error| self.write_error(&error))?)
    }

    fn publish(&self) -> io::Result<()> {
        let (finished, target) = (self.scratch.path(), &self.destination.path);
        sync_tree(finished)?;
        // A signal empties the folder, which must not get its name meanwhile.
        let _deferred = Deferred::begin();
        match fs::rename(finished, target) {
            Err(_) if self.destination.overwrite && self.destination.existing().is_some() => self.swap()?,
            renamed => renamed?,
        }
        sync_folder(self.destination.folder())
    }

    /// Leaves the old folder under a scratch name, with which it is removed.
    fn swap(&self) -> io::Result<()> {
        let (finished, target) = (self.scratch.path(), &self.destination.path);
        match renameat_with(CWD, finished, CWD, target, RenameFlags::EXCHANGE) {
            Err(Errno::INVAL | Errno::NOSYS) => {
                let (old, ()) = Scratch::create(self.destination.folder(), create_private_folder)?;
                fs::rename(target, old.path())?;
                fs::rename(finished, target).inspect_err(|_| _ = fs::rename(old.path(), target))
            }
            swapped => Ok(swapped?),
        }
    }
}

pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => sync_tree(&entry.path())?,
            kind if kind.is_file() => File::open(entry.path())?.sync_all()?,
            _ => {}
        }
    }
    sync_folder(folder)
}
