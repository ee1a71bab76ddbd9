//! The undo file of a recording: finding it, proving that it belongs, and applying it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::destination::sync_folder;
use super::journal::{self, Applied, Direction};
use super::undo_file::{UndoFile, undo_path};
use crate::input::{Input, MAIN_FILE, Purpose};
use crate::text::shown;

/// Fails if an in-place run stopped part way through the input, which then mixes two kinds of time.
pub(crate) fn refuse_if_interrupted(input: &Input) -> Result<()> {
    let Some(location) = input.location() else { return Ok(()) };
    let unfinished =
        |location| UndoFile::open(&undo_path(location), false).ok().filter(|it| !UndoFile::is_done(it));
    if let Some(folder) = location.parent().filter(|_| location.ends_with(MAIN_FILE))
        && unfinished(folder).is_some()
    {
        refuse_if_interrupted(&Input::open_for(folder, Purpose::Read)?)?;
    }
    let Some(file) = unfinished(location) else { return Ok(()) };
    let undo = read_undo_file(&file, &undo_path(location))
        .with_context(|| format!("an in-place run may have left {} half corrected", input.name()))?;
    // The undo file may be left from an earlier recording of the same name, so the bytes decide.
    if undo.has_sizes_of(input) && journal::how_far(undo.changes(), input) == Some(Applied::Some) {
        let name = shown(if input.path() == "-" { location } else { input.path() });
        bail!(
            "an in-place run on {name} was interrupted, so it is half corrected; finish with `ptcorr correlate \
             {name} --in-place`, or go back with `ptcorr undo {name}`"
        );
    }
    Ok(())
}

fn read_undo_file(file: &File, path: &Path) -> Result<UndoFile> {
    UndoFile::read(file).map_err(|error| {
        anyhow!(
            "cannot use the undo file {}: {error}; nothing was changed; to do without it, move it away",
            shown(path)
        )
    })
}

/// An undo file that is proven to belong to the input.
pub(super) struct WayBack {
    pub(super) file: File,
    pub(super) contents: UndoFile,
    pub(super) applied: Applied,
}

impl WayBack {
    pub(super) fn find(path: &Path, input: &Input) -> Result<Option<Self>> {
        let file = match UndoFile::open(path, true) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(|| format!("cannot open the undo file {}", shown(path)))?,
        };
        let contents = read_undo_file(&file, path)?;
        let applied = journal::how_far(contents.changes(), input)
            .filter(|_| contents.has_sizes_of(input))
            .filter(|_| journal::original_hash(contents.changes(), input) == contents.hash);
        let Some(applied) = applied else {
            bail!(
                "the undo file {} belongs to another recording than {}; nothing was changed; move it beside \
                 its own recording, or delete it if that is gone",
                shown(path),
                input.name()
            );
        };
        Ok(Some(Self { file, contents, applied }))
    }

    /// For an undo file that is known to belong, and whose changes are not in the recording.
    pub(super) fn unapplied(file: &File) -> Result<Self> {
        Ok(Self { contents: UndoFile::read(file)?, file: file.try_clone()?, applied: Applied::None })
    }

    /// A run that wrote its last byte but never said so counts too: the user has not seen it succeed, and
    /// will repeat it with offsets that are meant for the original.
    pub(super) fn is_interrupted(&self) -> bool {
        self.applied == Applied::Some || (self.applied == Applied::All && !UndoFile::is_done(&self.file))
    }

    pub(super) fn restore(&self, files: &[File]) -> io::Result<()> {
        UndoFile::set_done(&self.file, false)?;
        journal::write(self.contents.changes(), Direction::Back, files, |_, _| Ok(()))
    }

    /// Applies the changes again, after [`restore`](Self::restore).
    pub(super) fn redo(&self, files: &[File]) -> io::Result<()> {
        journal::write(self.contents.changes(), Direction::Forward, files, |_, _| Ok(()))?;
        UndoFile::set_done(&self.file, true)
    }
}

pub(super) fn remove_undo_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    path.parent().map_or(Ok(()), sync_folder)
}
