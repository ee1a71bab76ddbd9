//! Mapping files.

use std::fs::File;
use std::io;

use memmap2::Mmap;

/// Maps a whole file for reading. Pages are read only when they are touched.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: the bytes must not change while they are borrowed. Our locks keep other runs of ptcorr out, and
    // an in-place run gives up its mapping before it writes. Other programs are beyond our control.
    unsafe { Mmap::map(file) }
}
