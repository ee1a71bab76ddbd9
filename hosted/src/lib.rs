#![doc = include_str!("../README.md")]

pub mod convert;
pub mod correlation;
pub mod flow;
pub mod guests;
pub mod images;
pub mod input;
pub mod output;
pub mod room;
pub mod saved;
pub mod symbols;
pub mod text;

use std::path::Path;

use input::{Input, Purpose};

/// Opens a file, a folder or `-` for reading.
///
/// Refuses an empty input, and one that an in-place run is changing or left half done.
pub fn open(path: impl AsRef<Path>) -> anyhow::Result<Input> {
    open_for(path.as_ref(), Purpose::Read)
}

/// As [`open`], for the dump of a CoreSight sink. Nothing marks one, so a stream is taken whatever it holds.
pub fn open_dump(path: impl AsRef<Path>) -> anyhow::Result<Input> {
    open_for(path.as_ref(), Purpose::ReadDump)
}

fn open_for(path: &Path, purpose: Purpose) -> anyhow::Result<Input> {
    let input = Input::open_for(path, purpose)?;
    output::refuse_if_interrupted(&input)?;
    Ok(input)
}
