//! Changing a recording where it lies, with a way back.
//!
//! The undo file is durable before the first byte changes, and is removed only after the original is durable
//! again. So at every moment each byte of the recording is either the original or one that the undo file lists.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{iter, mem};

use anyhow::{Context, Result, bail, ensure};
use ptcorr_core::perf_data::{self, Feature};

use super::destination::Destination;
use super::interrupt::Deferred;
use super::journal::{self, Applied, Direction};
use super::undo_file::{UndoFile, undo_path};
use super::way_back::{WayBack, remove_undo_file};
use super::{Edit, OutputFile, edit, exclusive, write_error};
use crate::input::{Input, MAIN_FILE, Purpose};
use crate::text::shown;

/// Locks the recording, and says where its undo file belongs.
fn open_exclusively(path: &Path) -> Result<(Input, PathBuf)> {
    let input = Input::open_for(path, Purpose::Change)?;
    let location = input.location().with_context(|| format!("{} lies in no folder", input.name()))?;
    let is_part_of_folder = !input.is_folder()
        && location.ends_with(MAIN_FILE)
        && perf_data::File::parse(input.bytes())
            .is_ok_and(|file| file.feature(Feature::DIR_FORMAT).is_some());
    ensure!(!is_part_of_folder, "{} is part of a recording; name its folder instead", input.name());
    let undo_path = undo_path(location);
    Ok((input, undo_path))
}

/// What a run starts from, if an earlier one has changed the recording.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Start {
    /// The recording with those changes.
    AsItIs,
    /// The original, as offsets from the user need: they describe guest time, not an earlier estimate of host time.
    Original,
}

/// An earlier run that was taken back for this one's sake. Unless this one gets to write, it is put back.
struct TakenBack {
    run: Option<WayBack>,
    files: Vec<File>,
}

impl Drop for TakenBack {
    fn drop(&mut self) {
        if let Some(run) = &self.run {
            let _deferred = Deferred::begin();
            // If this fails, the undo file still shows how far it got.
            let _ = run.redo(&self.files);
        }
    }
}

/// A recording that is locked for `--in-place`, and is consistent.
pub struct InPlace {
    input: Input,
    undo_path: PathBuf,
    earlier: Option<WayBack>,
    next_undo: OutputFile,
    /// After `input`, whose mapping must be gone before this writes.
    taken_back: TakenBack,
}

impl InPlace {
    /// Use this instead of [`open`](crate::open). If an earlier run was interrupted, its changes are first taken back.
    pub fn begin(path: &Path, start: Start) -> Result<Self> {
        let (mut input, undo_path) = open_exclusively(path)?;
        exclusive::ensure_may_change(&input)?;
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
        let mut taken_back = TakenBack { run: None, files: Vec::new() };
        if let Some(way_back) =
            earlier.as_mut().filter(|it| start == Start::Original && it.applied == Applied::All)
        {
            taken_back.files =
                input.files().iter().map(|it| it.handle.try_clone()).collect::<io::Result<_>>()?;
            taken_back.run = Some(WayBack::unapplied(&way_back.file)?);
            let _deferred = Deferred::begin();
            input = input.rewritten(|files| way_back.restore(files)).with_context(|| half_done(path))?;
            way_back.applied = Applied::None;
        }
        Ok(Self { input, undo_path, earlier, next_undo, taken_back })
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
        exclusive::ensure_same_size(&self.input)?;
        let Self { input, undo_path, earlier, next_undo, mut taken_back } = self;
        taken_back.run = None;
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

    fn leave_as_it_is(mut self) -> Result<Option<PathBuf>> {
        self.taken_back.run = None;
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
        WayBack::unapplied(file)
    }
}

fn half_done(path: &Path) -> String {
    let name = shown(path);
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
        |it: &journal::ByteChange| input.files()[it.file as usize].bytes()[it.offset as usize] == it.new;
    let changed = way_back.contents.changes().filter(is_changed).count();
    let files = input.into_handles();
    let _deferred = Deferred::begin();
    way_back.restore(&files).with_context(|| half_done(path))?;
    remove_undo_file(&undo_path)
        .with_context(|| format!("{name} is restored, but {} cannot be removed", shown(&undo_path)))?;
    Ok(changed as u64)
}
