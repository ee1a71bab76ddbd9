//! The files of a recording: found, locked and mapped.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, IsTerminal, Read, Seek};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use ptcorr_core::perf_data;

use super::expand::Expansion;
use super::format::{RAW_PROBE_BYTES, may_be_trace};
use super::live;
use super::map::map_file;
use super::spool::Spool;
use crate::room::{Arena, HeapRoom};
use crate::text::shown;

/// The name of the perf.data inside a folder that perf recorded.
pub const MAIN_FILE: &str = "data";

/// Whether a file of a folder holds bare records, as the `data.N` of `perf record --threads` do.
pub(crate) fn is_record_file(name: &OsStr) -> bool {
    record_file_number(name).is_some()
}

fn record_file_number(name: &OsStr) -> Option<u32> {
    name.to_str()?.strip_prefix("data.")?.parse().ok()
}

/// What the files are opened for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Purpose {
    /// Reading, beside other readers.
    Read,
    /// Reading bytes that have no mark to know them by, so that a stream of any length is taken.
    ReadDump,
    /// Writing, with nobody else at them.
    Change,
}

/// One mapped file of an [`Input`].
pub struct InputFile {
    /// Its name within the folder; empty for a lone file.
    pub name: PathBuf,
    /// It holds the lock.
    pub handle: File,
    map: Mmap,
}

impl InputFile {
    fn new(name: PathBuf, handle: File) -> io::Result<Self> {
        Ok(Self { name, map: map_file(&handle)?, handle })
    }

    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        &self.map
    }
}

/// What the user named as IN: a file, a folder or `-`. It stays locked while this lives.
pub struct Input {
    path: PathBuf,
    /// Where it lies, with links resolved; `None` for a stream.
    location: Option<PathBuf>,
    is_folder: bool,
    /// The main file, then any `data.N`.
    files: Vec<InputFile>,
    rest: Option<File>,
    /// The tables that core makes of it.
    arena: Arena,
    /// What its compressed records hold.
    pub(super) expansion: OnceLock<Expansion>,
}

impl Input {
    /// Opens without regard to any undo file.
    pub(crate) fn open_for(path: &Path, purpose: Purpose) -> Result<Self> {
        let mut input = Self::empty(path);
        let verb = if purpose != Purpose::Change { "read" } else { "change" };
        let opened =
            if path == Path::new("-") { input.open_stdin(purpose) } else { input.open_path(purpose) };
        opened.with_context(|| format!("cannot {verb} {}", input.name()))?;
        ensure!(
            !input.bytes().is_empty(),
            "{} is empty: the recorder wrote nothing; record again",
            input.name()
        );
        Ok(input)
    }

    fn empty(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            location: None,
            is_folder: false,
            files: Vec::new(),
            rest: None,
            arena: Arena::default(),
            expansion: OnceLock::new(),
        }
    }

    fn open_stdin(&mut self, purpose: Purpose) -> Result<()> {
        ensure!(
            purpose != Purpose::Change,
            "it is a stream; save it to a file first, or write a copy with -o"
        );
        ensure!(!io::stdin().is_terminal(), "it is a terminal; pipe a recording in, or name a file");
        let mut handle = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let metadata = handle.metadata()?;
        if metadata.is_file() && metadata.len() > 0 && handle.stream_position()? == 0 {
            self.location = fs::canonicalize("/dev/stdin").ok();
            return self.add_file(PathBuf::new(), handle, purpose);
        }
        self.add_stream(handle, &metadata, purpose)
    }

    fn open_path(&mut self, purpose: Purpose) -> Result<()> {
        let metadata = fs::metadata(&self.path).map_err(with_advice)?;
        // A trace_pipe passes for an empty file.
        let may_be_live = metadata.len() == 0 && purpose != Purpose::Change;
        if !metadata.is_dir() && (!metadata.is_file() || may_be_live) {
            ensure!(purpose != Purpose::Change, "it is not a regular file; write a copy with -o");
            return self.add_stream(File::open(&self.path).map_err(with_advice)?, &metadata, purpose);
        }
        // A file that was unlinked but is still open, as /dev/fd/N, lies nowhere.
        self.location = fs::canonicalize(&self.path).ok();
        self.is_folder = metadata.is_dir();
        let names = if self.is_folder { folder_files(&self.path)? } else { vec![PathBuf::new()] };
        for name in names {
            let path = if self.is_folder { self.path.join(&name) } else { self.path.clone() };
            let handle = File::options().read(true).write(purpose == Purpose::Change).open(path);
            self.add_file(name, handle.map_err(with_advice)?, purpose)?;
        }
        Ok(())
    }

    fn add_file(&mut self, name: PathBuf, handle: File, purpose: Purpose) -> Result<()> {
        lock(&handle, purpose)?;
        self.files.push(InputFile::new(name, handle)?);
        Ok(())
    }

    fn add_stream(&mut self, stream: File, metadata: &Metadata, purpose: Purpose) -> Result<()> {
        let kind = metadata.file_type();
        // A device such as /dev/zero would fill the disk.
        ensure!(
            !kind.is_char_device() && !kind.is_block_device(),
            "it is a device; name a file or use a pipe"
        );
        let mut spool = Spool::new()?;
        let (head, is_live) = live::read_head(&stream)?;
        spool.append(&head)?;
        if is_live {
            self.rest = Some(stream);
        } else {
            let mut probe = (&stream).take(RAW_PROBE_BYTES.saturating_sub(head.len()) as u64);
            spool.append_stream(&mut probe)?;
            ensure!(
                probe.limit() > 0 || purpose == Purpose::ReadDump || may_be_trace(&spool.map()?),
                "it is not a trace: its first {} MiB have neither a perf.data header nor an Intel PT sync point \
                 (PSB), which is the limit for a stream; save it to a file first",
                RAW_PROBE_BYTES >> 20
            );
            spool.append_stream(stream)?;
        }
        self.files.push(InputFile::new(PathBuf::new(), spool.finish()?)?);
        Ok(())
    }

    /// The path as the user gave it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What to call it in a message.
    pub fn name(&self) -> String {
        if self.path == Path::new("-") { "standard input".to_owned() } else { shown(&self.path) }
    }

    /// What to call one of its [`files`](Self::files) in a message.
    pub fn file_name(&self, file: u32) -> String {
        if self.is_folder { shown(&self.path.join(&self.files[file as usize].name)) } else { self.name() }
    }

    /// The contents of the main file.
    pub fn bytes(&self) -> &[u8] {
        self.files[0].bytes()
    }

    /// What follows [`bytes`](Self::bytes) in a stream of pKVM text, which may never end.
    pub fn rest(&self) -> Option<&File> {
        self.rest.as_ref()
    }

    /// The length of all its [`files`](Self::files), which is what the progress of writing counts up to.
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.bytes().len() as u64).sum()
    }

    /// Whether it starts as a perf.data does.
    pub fn is_perf_data(&self) -> bool {
        perf_data::File::has_magic(self.bytes())
    }

    /// Whether it is a folder that perf recorded.
    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Its absolute path without links, unless it is a stream.
    pub fn location(&self) -> Option<&Path> {
        self.location.as_deref()
    }

    /// The files that hold records. The main one has index 0.
    pub fn files(&self) -> &[InputFile] {
        &self.files
    }

    /// Memory that lasts as long as it does, with `threads` threads or one for each core.
    pub fn room(&self, threads: Option<NonZeroUsize>) -> HeapRoom<'_> {
        HeapRoom::new(&self.arena, threads)
    }

    /// Gives up the mappings, so that the files may be written. The handles keep the locks.
    pub(crate) fn into_handles(self) -> Vec<File> {
        self.files.into_iter().map(|file| file.handle).collect()
    }

    /// Lets `write` change the files while they are unmapped but still locked.
    pub(crate) fn rewritten(mut self, write: impl FnOnce(&[File]) -> io::Result<()>) -> io::Result<Self> {
        let (names, handles): (Vec<_>, Vec<_>) = self.files.drain(..).map(|it| (it.name, it.handle)).unzip();
        write(&handles)?;
        let files = names.into_iter().zip(handles).map(|(name, handle)| InputFile::new(name, handle));
        Ok(Self { files: files.collect::<io::Result<_>>()?, ..self })
    }
}

fn folder_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(with_advice)? {
        let entry = entry?;
        let name = entry.file_name();
        if (name == MAIN_FILE || is_record_file(&name)) && entry.path().is_file() {
            names.push(name);
        }
    }
    names.sort_by_key(|name| (record_file_number(name), name.clone()));
    ensure!(
        names.first().is_some_and(|name| name == MAIN_FILE),
        "it is a folder without the file `{MAIN_FILE}` that perf record puts there; name the recording itself"
    );
    allow_open_files(names.len() as u64);
    Ok(names.into_iter().map(PathBuf::from).collect())
}

/// A large machine has more `data.N` files than the usual soft limit lets us hold open.
fn allow_open_files(count: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < count + 64) {
        // If this fails, opening the files says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    }
}

fn lock(handle: &File, purpose: Purpose) -> Result<()> {
    let locked = if purpose != Purpose::Change { handle.try_lock_shared() } else { handle.try_lock() };
    match (locked, purpose) {
        // Where there are no locks there are no in-place runs either, so reading is safe.
        (Ok(()), _) | (Err(TryLockError::Error(_)), Purpose::Read | Purpose::ReadDump) => Ok(()),
        (Err(TryLockError::WouldBlock), Purpose::Read | Purpose::ReadDump) => {
            bail!("another process has locked it to change it; try again when that has finished")
        }
        (Err(TryLockError::WouldBlock), Purpose::Change) => {
            bail!("another process has locked it and is using it; try again when that has finished")
        }
        (Err(TryLockError::Error(error)), Purpose::Change) => {
            bail!("its file system gives no lock ({error}); write a copy with -o")
        }
    }
}

fn with_advice(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{error}; check the path"),
        io::ErrorKind::PermissionDenied => {
            anyhow!(
                "{error}; perf keeps recordings private, so run as their owner or change their permissions"
            )
        }
        io::ErrorKind::ReadOnlyFilesystem => anyhow!("{error}; write a copy elsewhere with -o"),
        _ => error.into(),
    }
}
