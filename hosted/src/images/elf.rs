//! ELF files: programs, libraries, modules, vmlinux and kcore.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use object::{Object, ObjectKind, ObjectSegment, ObjectSymbol, SegmentFlags, elf};

use super::paths::hex;
use crate::input::map_file;

/// Maps a regular file. A recording may name anything, and to open a device or a pipe could block.
pub(super) fn map_path(path: &Path) -> Result<Mmap> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    Ok(map_file(&File::open(path)?)?)
}

/// Bytes of a file that are loaded at an address.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) in_file: Range<u64>,
    is_code: bool,
}

pub(crate) struct Elf {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Mmap,
    pub(crate) segments: Vec<Segment>,
    pub(super) build_id: Option<Vec<u8>>,
    pub(super) is_core: bool,
}

impl Elf {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let bytes = map_path(path)?;
        ensure!(bytes.starts_with(&elf::ELFMAG), "it is no ELF file (if it is compressed, unpack it)");
        let file = object::File::parse(&*bytes).context("it is cut short or damaged")?;
        let mut segments = Vec::new();
        for segment in file.segments() {
            let (offset, size) = segment.file_range();
            let end = offset.saturating_add(size);
            ensure!(end <= bytes.len() as u64, "it is cut short, at {} of at least {end} bytes", bytes.len());
            let is_code =
                matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0);
            segments.push(Segment { address: segment.address(), in_file: offset..end, is_code });
        }
        let build_id = file.build_id().ok().flatten().map(<[u8]>::to_vec);
        let is_core = file.kind() == ObjectKind::Core;
        Ok(Self { path: path.to_owned(), bytes, segments, build_id, is_core })
    }

    /// Opens a file that must be the one with this build ID, if there is one.
    pub(super) fn open_matching(path: &Path, recorded: Option<&[u8]>) -> Result<Self> {
        let elf = Self::open(path)?;
        if let Some(recorded) = recorded {
            let own = elf.build_id.as_deref().unwrap_or_default();
            ensure!(
                same_build_id(own, recorded),
                "it is not the file that ran: its build ID is {}, and the recording has {}",
                if own.is_empty() { "missing".to_owned() } else { hex(own) },
                hex(recorded)
            );
        }
        Ok(elf)
    }

    pub(crate) fn parsed(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    pub(super) fn address_of(&self, name: &[u8]) -> Option<u64> {
        Some(self.parsed()?.symbol_by_name_bytes(name)?.address())
    }

    /// The address, as the file was linked, of the byte at this offset.
    pub(crate) fn address_at(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.in_file.contains(&offset))?;
        Some(segment.address.wrapping_add(offset - segment.in_file.start))
    }

    /// Each segment of code, with its address as linked.
    pub(super) fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let segments = self.segments.iter().filter(|segment| segment.is_code);
        segments.map(|at| (at.address, &self.bytes[at.in_file.start as usize..at.in_file.end as usize]))
    }

    pub(super) fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.code().find_map(|(start, bytes)| bytes_from(bytes, start, address))
    }

    pub(crate) fn has_code_at(&self, address: u64) -> bool {
        self.code_at(address).is_some()
    }
}

/// Of bytes that lie at `start`, those from `address` on, if there are any.
pub(super) fn bytes_from(bytes: &[u8], start: u64, address: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..).filter(|rest| !rest.is_empty())
}

/// Older versions of perf pad a short ID with zeros, and all cut a long one to 20 bytes.
pub(super) fn same_build_id(own: &[u8], recorded: &[u8]) -> bool {
    let (shared, padding) = recorded.split_at(own.len().min(recorded.len()));
    !own.is_empty() && own.starts_with(shared) && padding.iter().all(|&byte| byte == 0)
}
