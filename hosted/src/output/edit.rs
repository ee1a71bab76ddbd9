//! Small changes to the files of an input.

use anyhow::{Result, ensure};

use crate::input::Input;

/// New bytes for one place. Edits sort by file, then by offset.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Edit {
    pub(super) file: u32,
    pub(super) offset: u64,
    bytes: [u8; 8],
    length: u8,
}

const _: () = assert!(size_of::<Edit>() <= 24);

impl Edit {
    /// `file` is an index into [`Input::files`], and `bytes` are at most 8.
    pub fn new(file: u32, offset: u64, bytes: &[u8]) -> Self {
        let mut edit = Self { file, offset, bytes: [0; 8], length: bytes.len() as u8 };
        edit.bytes[..bytes.len()].copy_from_slice(bytes);
        edit
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub(super) fn end(&self) -> u64 {
        self.offset + u64::from(self.length)
    }

    /// Applies the part that falls into `window`, which lies at `start` in the file.
    pub(super) fn apply(&self, window: &mut [u8], start: u64) {
        for (offset, &byte) in (self.offset..).zip(self.bytes()) {
            if let Some(place) = offset.checked_sub(start).and_then(|at| window.get_mut(at as usize)) {
                *place = byte;
            }
        }
    }
}

/// Refuses edits that are out of order, overlap or lie outside the input, before any is written.
pub(super) fn check(edits: &[Edit], input: &Input) -> Result<()> {
    let is_inside = |edit: &Edit| {
        input.files().get(edit.file as usize).is_some_and(|it| edit.end() <= it.bytes().len() as u64)
    };
    let is_ordered = edits.is_sorted_by(|a, b| (a.file, a.end()) <= (b.file, b.offset));
    ensure!(is_ordered && edits.iter().all(is_inside), "the changes conflict; this is a bug in ptcorr");
    Ok(())
}

/// The edits of one file.
pub(super) fn of_file(edits: &[Edit], file: u32) -> &[Edit] {
    &edits[edits.partition_point(|edit| edit.file < file)..edits.partition_point(|edit| edit.file <= file)]
}
