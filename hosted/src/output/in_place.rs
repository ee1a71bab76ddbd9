//! Changing a recording where it lies, with a way back.
//!
//! The undo file is durable before the first byte changes, and is removed only after the original is durable
//! again. So at every moment each byte of the recording is either the original or one that the undo file lists.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{iter, mem};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ptcorr_core::perf_data::{self, Feature};

use super::destination::{Destination, sync_folder};
use super::interrupt::Deferred;
use super::journal::{self, Applied, Direction};
use super::undo_file::{UndoFile, undo_path};
use super::{Edit, OutputFile, edit, shown, write_error};
use crate::input::{Access, Input, MAIN_FILE};

/// Fails if an in-place run stopped part way through the input, which then mixes two kinds of time.
pub(crate) fn refuse_if_interrupted(input: &Input) -> Result<()> {
    let Some(location) = input.location() else { return Ok(()) };
    let unfinished =
        |location| UndoFile::open(&undo_path(location), false).ok().filter(|it| !UndoFile::is_done(it));
    if let Some(folder) = location.parent().filter(|_| location.ends_with(MAIN_FILE))
        && unfinished(folder).is_some()
    {
        refuse_if_interrupted(&Input::open_for(folder, Access::Shared)?)?;
    }
    let Some(file) = unfinished(location) else { return Ok(()) };
    let undo = read_undo_file(&file, &undo_path(location))
        .with_context(|| format!("an in-place run may have left {} half corrected", input.name()))?;
    // The undo file may be left from an earlier recording of the same name, so the bytes decide.
    if undo.has_sizes_of(input) && journal::how_far(undo.changes(), input) == Some(Applied::Some) {
        let name = quoted(if input.path() == "-" { location } else { input.path() });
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
struct WayBack {
    file: File,
    contents: UndoFile,
    applied: Applied,
}

impl WayBack {
    fn find(path: &Path, input: &Input) -> Result<Option<Self>> {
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

    /// A run that wrote its last byte but never said so counts too: the user has not seen it succeed, and
    /// will repeat it with offsets that are meant for the original.
    fn is_interrupted(&self) -> bool {
        self.applied == Applied::Some || (self.applied == Applied::All && !UndoFile::is_done(&self.file))
    }

    fn restore(&self, files: &[File]) -> io::Result<()> {
        UndoFile::set_done(&self.file, false)?;
        journal::write(self.contents.changes(), Direction::Back, files, |_, _| Ok(()))
    }
}

/// Locks the recording, and says where its undo file belongs.
fn open_exclusively(path: &Path) -> Result<(Input, PathBuf)> {
    let input = Input::open_for(path, Access::Exclusive)?;
    let location = input.location().with_context(|| format!("{} lies in no folder", input.name()))?;
    let is_part_of_folder = !input.is_folder()
        && location.ends_with(MAIN_FILE)
        && perf_data::File::parse(input.bytes())
            .is_ok_and(|file| file.feature(Feature::DIR_FORMAT).is_some());
    ensure!(!is_part_of_folder, "{} is part of a recording; name its folder instead", input.name());
    let undo_path = undo_path(location);
    Ok((input, undo_path))
}

fn remove_undo_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    path.parent().map_or(Ok(()), sync_folder)
}

/// A recording that is locked for `--in-place`, and is consistent.
pub struct InPlace {
    input: Input,
    undo_path: PathBuf,
    earlier: Option<WayBack>,
    next_undo: OutputFile,
}

impl InPlace {
    /// Use this instead of [`open`](crate::open). If an earlier run was interrupted, its changes are first taken back.
    pub fn begin(path: &Path) -> Result<Self> {
        let (mut input, undo_path) = open_exclusively(path)?;
        let mut earlier = WayBack::find(&undo_path, &input)?;
        let next_undo = OutputFile::at(Destination::chosen(&undo_path, earlier.is_some()))
            .context("--in-place needs an undo file beside the recording (-o does not)")?;
        if let Some(way_back) = earlier.as_mut().filter(|it| it.is_interrupted()) {
            let name = input.name();
            input = input
                .rewritten(|files| way_back.restore(files))
                .with_context(|| format!("cannot take back the interrupted run on {name}"))?;
            way_back.applied = Applied::None;
            // Said at once, because it holds even if this run goes on to fail.
            let _ = writeln!(
                io::stderr(),
                "ptcorr: an earlier run on {name} was interrupted; starting from the original"
            );
        }
        Ok(Self { input, undo_path, earlier, next_undo })
    }

    /// The recording.
    pub fn input(&self) -> &Input {
        &self.input
    }

    /// Applies sorted `edits`. `progress` gets each count of the input's bytes that is passed.
    ///
    /// Returns the undo file, if the recording now differs from the original. After an error, the recording is
    /// the original or as this run found it, unless the error says otherwise.
    pub fn apply(self, edits: &[Edit], mut progress: impl FnMut(u64)) -> Result<Option<PathBuf>> {
        edit::check(edits, &self.input)?;
        if journal::changes_of(edits, &self.input).next().is_none() {
            return self.leave_as_it_is();
        }
        let next = self.write_next_undo(edits)?;
        let Self { input, undo_path, earlier, next_undo } = self;
        let (path, sizes) =
            (input.path().to_owned(), input.files().iter().map(|file| file.bytes().len() as u64));
        let starts: Vec<u64> = sizes.scan(0, |sum, size| Some(mem::replace(sum, *sum + size))).collect();
        let files = input.into_handles();

        let deferred = Deferred::begin();
        if let Some(way_back) = &earlier {
            // The new undo file knows the original and the new bytes, not those in between.
            way_back.restore(&files).with_context(|| half_done(&path))?;
        }
        next_undo.commit()?;
        let mut reached = 0;
        let written = journal::write(next.contents.changes(), Direction::Forward, &files, |file, offset| {
            let place = starts[file as usize] + offset;
            progress(place - mem::replace(&mut reached, place));
            if deferred.signal_waits() { Err(io::Error::other("interrupted")) } else { Ok(()) }
        });
        if let Err(error) = written {
            next.restore(&files).with_context(|| half_done(&path))?;
            remove_undo_file(&undo_path)?;
            bail!("{}; the original recording is intact", write_error(&path, &error));
        }
        // If this fails, readers look at the bytes and find the run complete.
        let _ = UndoFile::set_done(&next.file, true);
        Ok(Some(undo_path))
    }

    /// The earlier run, if its changes are in the recording.
    fn in_force(&self) -> Option<&WayBack> {
        self.earlier.as_ref().filter(|it| it.applied == Applied::All)
    }

    fn leave_as_it_is(self) -> Result<Option<PathBuf>> {
        if self.in_force().is_some() {
            return Ok(Some(self.undo_path));
        }
        if self.earlier.is_some() {
            // An `undo` may have been killed before its writes were durable.
            self.input.into_handles().iter().try_for_each(File::sync_data)?;
            remove_undo_file(&self.undo_path)?;
        }
        Ok(None)
    }

    /// Writes the way back from `edits` to the first original. It has no name yet.
    fn write_next_undo(&self, edits: &[Edit]) -> Result<WayBack> {
        let hash = match &self.earlier {
            Some(way_back) => way_back.contents.hash,
            None => journal::original_hash(iter::empty(), &self.input),
        };
        let before = self.in_force().into_iter().flat_map(|it| it.contents.changes());
        let changes = journal::combine(before, journal::changes_of(edits, &self.input));
        let OutputFile { file, destination, .. } = &self.next_undo;
        let written = UndoFile::write(file, &self.input, hash, changes).and_then(|()| file.sync_all());
        written.map_err(|error| destination.error(&error))?;
        Ok(WayBack { contents: UndoFile::read(file)?, file: file.try_clone()?, applied: Applied::None })
    }
}

/// A path as it can be pasted into a shell.
fn quoted(path: &Path) -> String {
    let name = shown(path);
    shlex::try_quote(&name).map_or_else(|_| name.clone(), Cow::into_owned)
}

fn half_done(path: &Path) -> String {
    let name = quoted(path);
    format!("{name} may be half corrected; when the cause is mended, `ptcorr undo {name}` restores it")
}

/// Restores the original of a recording and removes its undo file. Returns how many bytes had been changed.
pub fn undo(path: &Path) -> Result<u64> {
    let (input, undo_path) = open_exclusively(path)?;
    let name = input.name();
    let Some(way_back) = WayBack::find(&undo_path, &input)? else {
        bail!(
            "{name} has no undo file {}: no in-place run has changed it, or it was moved without that file",
            shown(&undo_path)
        );
    };
    let is_changed =
        |it: &journal::Change| input.files()[it.file as usize].bytes()[it.offset as usize] == it.new;
    let changed = way_back.contents.changes().filter(is_changed).count();
    let files = input.into_handles();
    let _deferred = Deferred::begin();
    way_back.restore(&files).with_context(|| half_done(path))?;
    remove_undo_file(&undo_path)
        .with_context(|| format!("{name} is restored, but {} cannot be removed", shown(&undo_path)))?;
    Ok(changed as u64)
}
