//! Keeping bytes that have no file of their own out of the heap.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, Result};
use memmap2::Mmap;

use super::map::map_file;

/// A temporary file without a name, so that nothing is left however the process ends.
pub(super) struct Spool {
    file: BufWriter<File>,
    length: usize,
}

impl Spool {
    pub(super) fn new() -> Result<Self> {
        let file = tempfile::tempfile().with_context(advice)?;
        Ok(Self { file: BufWriter::with_capacity(1 << 18, file), length: 0 })
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(advice)?;
        self.length += bytes.len();
        Ok(())
    }

    pub(super) fn append_stream(&mut self, mut stream: impl Read) -> Result<()> {
        self.length += io::copy(&mut stream, &mut self.file).with_context(advice)? as usize;
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    /// What it holds so far.
    pub(super) fn map(&mut self) -> Result<Mmap> {
        self.file.flush().with_context(advice)?;
        Ok(map_file(self.file.get_ref())?)
    }

    pub(super) fn finish(self) -> Result<File> {
        self.file.into_inner().map_err(io::IntoInnerError::into_error).with_context(advice)
    }
}

fn advice() -> String {
    let folder = std::env::temp_dir();
    format!("cannot keep a temporary copy in {} (set TMPDIR to a folder with room)", folder.display())
}
