//! A folder that appears whole or not at all.

use std::fs::{self, DirBuilder, File, FileType};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::destination::{Destination, sync_folder};
use super::file::create_new;
use super::interrupt::{Deferred, Scratch};
use crate::input::Input;
use crate::text::shown;

/// Whether an entry, given by its path within the folder, is one that the command wrote on an earlier run.
type IsOurs = Box<dyn Fn(&Path, FileType) -> bool + Send + Sync>;

/// An output folder that has a hidden name until [`commit`](Self::commit).
pub struct OutputFolder {
    destination: Destination,
    scratch: Scratch,
    is_ours: IsOurs,
}

impl OutputFolder {
    /// Checks `path` and starts the folder. This is cheap: call it before the long work.
    ///
    /// An empty folder may be there already. With `overwrite` it may also hold what `is_ours` takes for the work
    /// of an earlier run, but nothing else: a slip must not cost someone their files. `is_ours` is asked about
    /// every entry at any depth, by its path within the folder.
    pub fn create<'a>(
        path: &Path,
        input: impl Into<Option<&'a Input>>,
        overwrite: bool,
        is_ours: impl Fn(&Path, FileType) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let (destination, is_ours): (_, IsOurs) =
            (Destination::new(path, input.into(), overwrite)?, Box::new(is_ours));
        ensure_may_take(&destination, &is_ours)?;
        let created = Scratch::create(destination.folder(), create_private_folder);
        let (scratch, ()) = created.map_err(|error| destination.error(&error))?;
        Ok(Self { destination, scratch, is_ours })
    }

    /// Where the folder lies until it gets its name.
    pub fn unfinished_path(&self) -> &Path {
        self.scratch.path()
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
        self.try_commit()
    }

    /// As [`commit`](Self::commit), for what cannot be made again: after a failure it stays, and the error says where.
    pub fn commit_or_keep(self) -> Result<()> {
        let committed = self.try_commit();
        committed.map_err(|error| {
            anyhow!("{error:#}; what was written is kept in {}", shown(&self.scratch.keep()))
        })
    }

    fn try_commit(&self) -> Result<()> {
        sync_tree(self.scratch.path()).map_err(|error| self.write_error(&error))?;
        // The user may have saved something there while the command ran.
        ensure_may_take(&self.destination, &self.is_ours)?;
        Ok(self.publish().map_err(|error| self.write_error(&error))?)
    }

    fn publish(&self) -> io::Result<()> {
        let (finished, target) = (self.scratch.path(), &self.destination.path);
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

fn ensure_may_take(destination: &Destination, is_ours: &IsOurs) -> Result<()> {
    let Some(existing) = destination.existing() else { return Ok(()) };
    let name = destination.name();
    ensure!(existing.is_dir(), "{name} exists and is not a folder; remove it, or name another output");
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in
            fs::read_dir(destination.path.join(&folder)).map_err(|error| destination.error(&error))?
        {
            let entry = entry?;
            let (inner, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            destination.ensure_may_replace()?;
            if !is_ours(&inner, kind) {
                bail!("{name} holds {}, which --overwrite would delete; name another output", shown(&inner));
            }
            folders.extend(kind.is_dir().then_some(inner));
        }
    }
    Ok(())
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
