//! Changing a recording where it lies, with a way back.
//!
//! The undo file is durable before the first byte changes, and is removed only after the original is durable
//! again. So at every moment each byte of the recording is either the original or one that the undo file lists.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ptcorr_core::perf_data::{self, Feature};

use super::destination::{Destination, sync_folder};
use super::interrupt::Deferred;
use super::journal::{self, Applied, Direction};
use super::undo_file::UndoFile;
use super::{Edit, OutputFile, edit, shown};
use crate::input::{Access, Input, MAIN_FILE};

/// Where the undo file of the recording at `location` lies.
pub(super) fn undo_path(location: &Path) -> PathBuf {
    let mut path = location.as_os_str().to_owned();
    path.push(".ptcorr-undo");
    path.into()
}

/// Fails if an in-place run stopped part way through the input, which then mixes two kinds of time.
pub(crate) fn refuse_if_interrupted(input: &Input) -> Result<()> {
    let Some(location) = input.location() else { return Ok(()) };
    let unfinished =
        |location| UndoFile::open(&undo_path(location), false).ok().filter(|it| !UndoFile::is_done(it));
    if let Some(folder) = location.parent().filter(|_| location.ends_with(MAIN_FILE))
        && unfinished(folder).is_some()
    {
        Input::open(folder)?;
    }
    // The undo file may be left from an earlier recording of the same name, so the bytes decide.
    if let Some(undo) = unfinished(location).and_then(|file| UndoFile::read(&file).ok())
        && undo.has_sizes_of(input)
        && journal::how_far(undo.changes(), input) == Some(Applied::Some)
    {
        let name = shown(if input.path() == "-" { location } else { input.path() });
        bail!(
            "an in-place run on {name} was interrupted, so it is half corrected; finish with `ptcorr correlate \
             {name} --in-place`, or go back with `ptcorr undo {name}`"
        );
    }
    Ok(())
}

/// An undo file that is proven to belong to the input.
struct WayBack {
    file: File,
    contents: UndoFile,
    applied: Applied,
}

impl WayBack {
    fn find(path: &Path, input: &Input) -> Result<Option<Self>> {
        let cannot_use = || format!("cannot use the undo file {}", shown(path));
        let file = match UndoFile::open(path, true) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(cannot_use)?,
        };
        let contents = UndoFile::read(&file)
            .map_err(|error| anyhow!("{error}; nothing was changed; to do without it, move it away"))
            .with_context(cannot_use)?;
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
pub(crate) struct InPlace {
    input: Input,
    undo_path: PathBuf,
    earlier: Option<WayBack>,
    next_undo: OutputFile,
    resumed: bool,
}

impl InPlace {
    /// Use this instead of [`Input::open`]. If an earlier run was interrupted, its changes are first taken back.
    pub(crate) fn begin(path: &Path) -> Result<Self> {
        let (mut input, undo_path) = open_exclusively(path)?;
        let mut earlier = WayBack::find(&undo_path, &input)?;
        let next_undo = OutputFile::at(Destination::chosen(&undo_path, earlier.is_some()))
            .context("--in-place needs an undo file beside the recording (-o does not)")?;
        let mut resumed = false;
        if let Some(way_back) = earlier.as_mut().filter(|it| it.applied == Applied::Some) {
            let name = input.name();
            input = input
                .rewritten(|files| way_back.restore(files))
                .with_context(|| format!("cannot take back the interrupted run on {name}"))?;
            (way_back.applied, resumed) = (Applied::None, true);
        }
        Ok(Self { input, undo_path, earlier, next_undo, resumed })
    }

    pub(crate) fn input(&self) -> &Input {
        &self.input
    }

    /// Whether [`begin`](Self::begin) found an interrupted run.
    pub(crate) fn resumed(&self) -> bool {
        self.resumed
    }

    /// Applies sorted `edits`. `progress` gets each count of the input's bytes that is passed.
    ///
    /// Returns the undo file, if the recording now differs from the original. After an error, the recording is
    /// the original or as this run found it, unless the error says otherwise.
    pub(crate) fn apply(self, edits: &[Edit], mut progress: impl FnMut(u64)) -> Result<Option<PathBuf>> {
        let Self { input, undo_path, earlier, mut next_undo, .. } = self;
        edit::check(edits, &input)?;
        let (name, sizes) = (input.name(), input.files().iter().map(|file| file.bytes().len() as u64));
        let starts: Vec<u64> = sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size))).collect();
        let in_force = earlier.as_ref().filter(|it| it.applied == Applied::All);

        if journal::changes_of(edits, &input).next().is_none() {
            if let Some(way_back) = in_force {
                // The earlier run may have been killed before its writes were durable.
                input.into_handles().iter().try_for_each(File::sync_data)?;
                UndoFile::set_done(&way_back.file, true)?;
                return Ok(Some(undo_path));
            }
            if earlier.is_some() {
                input.into_handles().iter().try_for_each(File::sync_data)?;
                remove_undo_file(&undo_path)?;
            }
            return Ok(None);
        }

        let hash = earlier
            .as_ref()
            .map_or_else(|| journal::original_hash([].into_iter(), &input), |it| it.contents.hash);
        let before = in_force.into_iter().flat_map(|it| it.contents.changes());
        UndoFile::write(
            &mut next_undo,
            &input,
            hash,
            journal::combine(before, journal::changes_of(edits, &input)),
        )?;
        next_undo.file.sync_all().map_err(|error| next_undo.destination.error(&error))?;
        let file = next_undo.file.try_clone()?;
        let next = WayBack { contents: UndoFile::read(&file)?, file, applied: Applied::None };

        let files = input.into_handles();
        if let Some(way_back) = &earlier {
            // The new undo file knows the original and the new bytes, not those in between.
            way_back.restore(&files).with_context(|| half_done(&name))?;
        }
        next_undo.commit()?;

        let deferred = Deferred::begin();
        let mut reached = 0;
        let written = journal::write(next.contents.changes(), Direction::Forward, &files, |file, offset| {
            let place = starts[file as usize] + offset;
            progress(place - std::mem::replace(&mut reached, place));
            if deferred.signal_waits() { Err(io::Error::other("interrupted")) } else { Ok(()) }
        });
        if let Err(error) = written {
            next.restore(&files).with_context(|| format!("{error}; {}", half_done(&name)))?;
            remove_undo_file(&undo_path)?;
            let error = super::write_error(Path::new(&name), &error);
            bail!("{error}; the original recording is intact");
        }
        // If this fails, readers look at the bytes and find the run complete.
        let _ = UndoFile::set_done(&next.file, true);
        Ok(Some(undo_path))
    }
}

fn half_done(name: &str) -> String {
    format!("{name} may be half corrected; when the cause is mended, `ptcorr undo {name}` restores it")
}

/// Restores the original of a recording and removes its undo file. Returns how many bytes had been changed.
pub(crate) fn undo(path: &Path) -> Result<u64> {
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
    way_back.restore(&files).with_context(|| half_done(&name))?;
    remove_undo_file(&undo_path)
        .with_context(|| format!("{name} is restored, but {} cannot be removed", shown(&undo_path)))?;
    Ok(changed as u64)
}
