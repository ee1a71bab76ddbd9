//! The undo file's format, which docs/safe-writes.md describes. Every release must read every earlier version.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::iter;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use memmap2::Mmap;
use rustix::fs::OFlags;

use super::journal::ByteChange;
use crate::input::{self, Input};

const MAGIC: &[u8; 11] = b"ptcorr-undo";
const VERSION: u32 = 1;
/// The one byte that changes after the file is written, and so the one that the checksum leaves out.
const STATE_AT: usize = MAGIC.len();
const STATE_WRITING: u8 = b'w';
const STATE_DONE: u8 = b'd';

/// An undo file whose checksum and structure are sound.
pub(super) struct UndoFile {
    map: Mmap,
    /// The hash of the original recording.
    pub(super) hash: u128,
    sizes: Vec<u64>,
    runs_at: usize,
}

impl UndoFile {
    /// Opens without waiting, even if a FIFO has the name.
    pub(super) fn open(path: &Path, write: bool) -> io::Result<File> {
        File::options().read(true).write(write).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)
    }

    /// Whether the file says that no run was under way when it was last touched.
    pub(super) fn is_done(file: &File) -> bool {
        let mut state = [0];
        file.read_exact_at(&mut state, STATE_AT as u64).is_ok() && state == [STATE_DONE]
    }

    pub(super) fn set_done(file: &File, is_done: bool) -> io::Result<()> {
        // A full disk may refuse even this byte, so it is written only if it changes.
        if Self::is_done(file) != is_done {
            file.write_all_at(&[if is_done { STATE_DONE } else { STATE_WRITING }], STATE_AT as u64)?;
        }
        file.sync_data()
    }

    pub(super) fn read(file: &File) -> Result<Self> {
        ensure!(file.metadata()?.is_file(), "it is not an undo file");
        let map = input::map_file(file)?;
        ensure!(map.starts_with(MAGIC), "it is not an undo file");
        let Some((mut fields, checksum)) = map.get(STATE_AT + 1..).and_then(<[u8]>::split_last_chunk) else {
            bail!("it is cut short");
        };
        let (is_sound, version) =
            (crc32fast::hash(fields) == u32::from_le_bytes(*checksum), take(&mut fields));
        if let Some(version) = version.map(u32::from_le_bytes).filter(|&version| version > VERSION) {
            bail!("it is of version {version}, and this ptcorr reads up to version {VERSION}");
        }
        ensure!(is_sound, "it is damaged (its checksum is wrong)");
        let Some((hash, sizes)) = read_identity(&mut fields) else { bail!("it is damaged") };
        let runs_at = map.len() - size_of::<u32>() - fields.len();
        let mut runs = Runs { rest: fields, file: 0, offset: 0 };
        while !runs.rest.is_empty() {
            let is_inside =
                runs.next().is_some() && sizes.get(runs.file as usize).is_some_and(|&it| runs.offset <= it);
            ensure!(is_inside, "it is damaged");
        }
        Ok(Self { map, hash, sizes, runs_at })
    }

    pub(super) fn has_sizes_of(&self, input: &Input) -> bool {
        input.files().iter().map(|file| file.bytes().len() as u64).eq(self.sizes.iter().copied())
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = ByteChange> {
        Runs { rest: &self.map[self.runs_at..self.map.len() - size_of::<u32>()], file: 0, offset: 0 }
            .flat_map(|run| {
                let ChangeRun { file, offset, pairs } = run;
                iter::zip(offset.., pairs).map(move |(offset, &[original, new])| ByteChange {
                    file,
                    offset,
                    original,
                    new,
                })
            })
    }

    /// Writes a new undo file, in the state of a run that is under way.
    pub(super) fn write(
        out: impl Write,
        input: &Input,
        hash: u128,
        changes: impl Iterator<Item = ByteChange>,
    ) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        out.write_all(MAGIC)?;
        out.write_all(&[STATE_WRITING])?;
        let mut checksum = crc32fast::Hasher::new();
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            out.write_all(bytes)
        };
        put(&VERSION.to_le_bytes())?;
        put(&hash.to_le_bytes())?;
        put(&(input.files().len() as u32).to_le_bytes())?;
        input.files().iter().try_for_each(|file| put(&(file.bytes().len() as u64).to_le_bytes()))?;

        let mut changes = changes.peekable();
        let (mut file, mut end, mut run) = (0, 0, Vec::new());
        while let Some(&first) = changes.peek() {
            run.clear();
            if first.file != file {
                // A run of no bytes steps to the next file.
                (file, end) = (file + 1, 0);
                put(&[0])?;
                continue;
            }
            run.push(0);
            leb128::write::unsigned(&mut run, first.offset - end)?;
            end = first.offset;
            while run[0] < u8::MAX
                && let Some(change) = changes.next_if(|next| (next.file, next.offset) == (file, end))
            {
                run.extend([change.original, change.new]);
                (run[0], end) = (run[0] + 1, end + 1);
            }
            put(&run)?;
        }
        out.write_all(&checksum.finalize().to_le_bytes())?;
        out.flush()
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn read_identity(fields: &mut &[u8]) -> Option<(u128, Vec<u64>)> {
    let hash = u128::from_le_bytes(take(fields)?);
    let count = u32::from_le_bytes(take(fields)?);
    Some((hash, (0..count).map(|_| take(fields).map(u64::from_le_bytes)).collect::<Option<_>>()?))
}

/// Neighbouring changed bytes, each as its original and its new value.
struct ChangeRun<'a> {
    file: u32,
    offset: u64,
    pairs: &'a [[u8; 2]],
}

struct Runs<'a> {
    rest: &'a [u8],
    /// Where the last run ended.
    file: u32,
    offset: u64,
}

impl<'a> Iterator for Runs<'a> {
    type Item = ChangeRun<'a>;

    fn next(&mut self) -> Option<ChangeRun<'a>> {
        let [length] = take(&mut self.rest)?;
        if length == 0 {
            (self.file, self.offset) = (self.file.checked_add(1)?, 0);
            return Some(ChangeRun { file: self.file, offset: 0, pairs: &[] });
        }
        let offset = self.offset.checked_add(leb128::read::unsigned(&mut self.rest).ok()?)?;
        self.offset = offset.checked_add(length.into())?;
        let (pairs, _) = self.rest.split_off(..2 * usize::from(length))?.as_chunks();
        Some(ChangeRun { file: self.file, offset, pairs })
    }
}

/// Where the undo file of the recording at `location` lies.
pub(super) fn undo_path(location: &Path) -> PathBuf {
    let mut path = location.as_os_str().to_owned();
    path.push(".ptcorr-undo");
    path.into()
}
