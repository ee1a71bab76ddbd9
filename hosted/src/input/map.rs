//! Mapping files.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Mmap, UncheckedAdvice};

/// For less than this, the system call costs more than it saves.
const WORTH_RELEASING: usize = 256 << 10;

/// Maps a whole file for reading. Pages are read only when they are touched.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: the bytes must not change while they are borrowed. Our locks keep other runs of ptcorr out, and
    // an in-place run gives up its mapping before it writes. Other programs are beyond our control.
    unsafe { Mmap::map(file) }
}

/// Unmaps pages that have been read. Threads can share that work now, where one would do it all at the end.
pub(super) fn release(map: &Mmap, range: Range<usize>) {
    if range.len() >= WORTH_RELEASING && range.end <= map.len() {
        // SAFETY: `map_file` maps shared and read-only, so the next touch brings the same bytes back.
        let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}
