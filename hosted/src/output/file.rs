//! A file that appears whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::destination::{Destination, sync_folder};
use super::interrupt::Scratch;
use crate::input::Input;

/// An output that has no name until [`commit`](Self::commit). It is not buffered, and its errors name it.
pub struct OutputFile {
    pub(super) file: File,
    pub(super) destination: Destination,
    /// Its temporary name, on file systems where a file must have one.
    scratch: Option<Scratch>,
}

impl OutputFile {
    /// Checks `path` and starts the file. This is cheap: call it before the long work.
    pub fn create<'a>(path: &Path, input: impl Into<Option<&'a Input>>, overwrite: bool) -> Result<Self> {
        Self::checked(Destination::new(path, input.into(), overwrite)?)
    }

    pub(super) fn checked(destination: Destination) -> Result<Self> {
        if let Some(existing) = destination.existing() {
            let name = destination.name();
            ensure!(!existing.is_dir(), "{name} is a folder; name a file");
            ensure!(existing.is_file(), "{name} is not a regular file; name another output");
            destination.ensure_may_replace()?;
        }
        Self::at(destination)
    }

    pub(super) fn at(destination: Destination) -> Result<Self> {
        if let Some(file) = create_unnamed(&destination) {
            return Ok(Self { file, destination, scratch: None });
        }
        let created = Scratch::create(destination.folder(), |path| create_new(path, destination.mode));
        let (scratch, file) = created.map_err(|error| destination.error(&error))?;
        Ok(Self { file, destination, scratch: Some(scratch) })
    }

    /// Makes the file durable and gives it its name.
    pub fn commit(self) -> Result<()> {
        Ok(self.publish().map_err(|error| self.destination.error(&error))?)
    }

    fn publish(&self) -> io::Result<()> {
        self.file.sync_all()?;
        let destination = &self.destination;
        let link = |path: &Path| {
            Ok(rustix::fs::linkat(CWD, descriptor_path(&self.file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
        };
        match &self.scratch {
            Some(scratch) => destination.take_file(scratch.path())?,
            None if destination.overwrite && destination.existing().is_some() => {
                destination.take_file(Scratch::create(destination.folder(), link)?.0.path())?;
            }
            None => link(&destination.path)?,
        }
        sync_folder(destination.folder())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.destination.error(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn create_new(path: &Path, mode: u32) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(mode).open(path)
}

/// A file without a name vanishes even if the process is killed.
fn create_unnamed(destination: &Destination) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(destination.folder(), flags, Mode::from(destination.mode)).ok()?);
    // Naming it later takes /proc.
    Path::new(&descriptor_path(&file)).exists().then_some(file)
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
