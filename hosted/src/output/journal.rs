//! Bytes that an in-place run changes: checking them against a recording, and writing them either way.

use std::fs::File;
use std::io;
use std::iter::{self, Peekable};
use std::os::unix::fs::FileExt;

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::Edit;
use crate::input::Input;

/// Files are hashed in pieces of this size. It is part of the undo file's format.
const HASH_PIECE: usize = 1 << 20;
/// Changes this close together go out in one write; the disk works in pages anyway.
const MAX_GAP: u64 = 8 << 10;
const MAX_WINDOW: u64 = 256 << 10;

/// One byte that differs from the original recording. Changes come sorted by place.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct ByteChange {
    pub(super) file: u32,
    pub(super) offset: u64,
    pub(super) original: u8,
    pub(super) new: u8,
}

impl ByteChange {
    fn place(&self) -> (u32, u64) {
        (self.file, self.offset)
    }
}

/// What `edits` change in the input as it is now.
pub(super) fn changes_of<'a>(edits: &'a [Edit], input: &'a Input) -> impl Iterator<Item = ByteChange> + 'a {
    edits.iter().flat_map(|edit| {
        let (file, now) = (edit.file, &input.files()[edit.file as usize].bytes()[edit.offset as usize..]);
        let pairs = iter::zip(now, edit.bytes()).zip(edit.offset..).filter(|((now, new), _)| now != new);
        pairs.map(move |((&original, &new), offset)| ByteChange { file, offset, original, new })
    })
}

/// The effect of two runs, one after the other.
pub(super) fn combine(
    first: impl Iterator<Item = ByteChange>,
    second: impl Iterator<Item = ByteChange>,
) -> impl Iterator<Item = ByteChange> {
    let (mut first, mut second) = (first.peekable(), second.peekable());
    let combined = iter::from_fn(move || match (first.peek(), second.peek()) {
        (Some(a), Some(b)) if a.place() == b.place() => {
            Some(ByteChange { new: second.next()?.new, ..first.next()? })
        }
        (Some(a), Some(b)) if a.place() > b.place() => second.next(),
        _ => first.next().or_else(|| second.next()),
    });
    combined.filter(|change| change.original != change.new)
}

/// How far a list of changes has been applied.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Applied {
    None,
    Some,
    All,
}

/// `None` if a byte is neither the original nor the new one, so that the changes are another recording's.
pub(super) fn how_far(changes: impl Iterator<Item = ByteChange>, input: &Input) -> Option<Applied> {
    let (mut any_original, mut any_new) = (false, false);
    for change in changes {
        match *input.files().get(change.file as usize)?.bytes().get(change.offset as usize)? {
            byte if byte == change.original => any_original = true,
            byte if byte == change.new => any_new = true,
            _ => return None,
        }
    }
    Some(match (any_original, any_new) {
        (_, false) => Applied::None,
        (true, true) => Applied::Some,
        (false, true) => Applied::All,
    })
}

/// The hash that the input would have with `changes` taken back: a hash of the hashes of its pieces.
pub(super) fn original_hash(changes: impl Iterator<Item = ByteChange>, input: &Input) -> u128 {
    let mut changes = changes.peekable();
    let (mut whole, mut restored) = (Xxh3::new(), Vec::new());
    for (source, file) in input.files().iter().zip(0..) {
        if changes.peek().is_none_or(|change| change.file != file) {
            let hashes: Vec<u128> = source.bytes().par_chunks(HASH_PIECE).map(xxh3_128).collect();
            hashes.iter().for_each(|hash| whole.update(&hash.to_le_bytes()));
            continue;
        }
        for (piece, start) in source.bytes().chunks(HASH_PIECE).zip((0..).step_by(HASH_PIECE)) {
            piece.clone_into(&mut restored);
            while let Some(change) = changes.next_if(|it| it.place() < (file, start + piece.len() as u64)) {
                restored[(change.offset - start) as usize] = change.original;
            }
            whole.update(&xxh3_128(&restored).to_le_bytes());
        }
    }
    whole.digest128()
}

/// Which value of each change to write.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    Forward,
    Back,
}

/// Writes the changes and makes them durable. `proceed` gets the place that is reached, and may stop the work.
///
/// Bytes that are right already are not written, so that going back needs no more of the disk than going
/// forward got.
pub(super) fn write(
    changes: impl Iterator<Item = ByteChange>,
    direction: Direction,
    files: &[File],
    mut proceed: impl FnMut(u32, u64) -> io::Result<()>,
) -> io::Result<()> {
    let mut changes = changes.peekable();
    let (mut batch, mut window) = (Vec::new(), Vec::new());
    while let Some((first, last)) = next_batch(&mut changes, &mut batch) {
        proceed(first.file, first.offset)?;
        let file = &files[first.file as usize];
        window.resize((last.offset - first.offset) as usize + 1, 0);
        file.read_exact_at(&mut window, first.offset)?;
        let mut dirty = None;
        for change in &batch {
            let at = (change.offset - first.offset) as usize;
            let wanted = match direction {
                Direction::Forward => change.new,
                Direction::Back => change.original,
            };
            if std::mem::replace(&mut window[at], wanted) != wanted {
                dirty = Some((dirty.map_or(at, |(start, _)| start), at));
            }
        }
        if let Some((start, end)) = dirty {
            file.write_all_at(&window[start..=end], first.offset + start as u64)?;
        }
    }
    files.iter().try_for_each(File::sync_data)
}

/// Fills `batch` with changes that lie close together, and returns its first and last.
fn next_batch(
    changes: &mut Peekable<impl Iterator<Item = ByteChange>>,
    batch: &mut Vec<ByteChange>,
) -> Option<(ByteChange, ByteChange)> {
    let first = changes.next()?;
    let mut last = first;
    batch.clear();
    batch.push(first);
    while let Some(change) = changes.next_if(|next| {
        next.file == first.file
            && next.offset - last.offset <= MAX_GAP
            && next.offset - first.offset < MAX_WINDOW
    }) {
        batch.push(change);
        last = change;
    }
    Some((first, last))
}
