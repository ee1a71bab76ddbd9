//! The heap and the cores, lent to core.

use std::cell::RefCell;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::thread;

use bumpalo::Bump;
use ptcorr_core::room::{NoRoom, Room};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use thread_local::ThreadLocal;

/// Small enough to stay in a core's own cache between the kernel's copy and our search.
const READ_BYTES: usize = 256 << 10;

/// For less than this, a system call costs more than touching the pages does.
const WORTH_READING: usize = 16 << 10;

/// More threads than this only wait for memory.
const MAX_THREADS: usize = 256;

/// Memory that is all freed at once.
#[derive(Default)]
pub struct Arena(ThreadLocal<Bump>);

/// A [`Room`] that takes memory from an [`Arena`] as long as the system has any, and runs jobs on threads.
pub struct HeapRoom<'a> {
    arena: &'a Arena,
    threads: Option<NonZeroUsize>,
    /// Started by the first jobs that can use it. `None` inside if the system gives no threads.
    pool: OnceLock<Option<ThreadPool>>,
    /// Each mapped file with its mapping.
    files: Vec<(&'a File, &'a [u8])>,
}

impl<'a> HeapRoom<'a> {
    /// With `threads` threads, or one for each core.
    pub fn new(arena: &'a Arena, threads: Option<NonZeroUsize>) -> Self {
        Self { arena, threads, pool: OnceLock::new(), files: Vec::new() }
    }

    pub(crate) fn reading(self, files: Vec<(&'a File, &'a [u8])>) -> Self {
        Self { files, ..self }
    }

    /// The file that `bytes` are mapped from, and their offset in it.
    fn origin(&self, bytes: &[u8]) -> Option<(&File, u64)> {
        let (file, mapping) =
            self.files.iter().find(|(_, all)| all.as_ptr_range().contains(&bytes.as_ptr()))?;
        Some((file, (bytes.as_ptr().addr() - mapping.as_ptr().addr()) as u64))
    }
}

impl<'a> Room<'a> for HeapRoom<'a> {
    fn lend_with<T>(&self, count: usize, make: impl FnMut(usize) -> T) -> Result<&'a mut [T], NoRoom> {
        self.arena.0.get_or_default().try_alloc_slice_fill_with(count, make).map_err(|_| NoRoom)
    }

    fn is_fixed(&self) -> bool {
        false
    }

    fn threads(&self) -> usize {
        // Asking the system takes a dozen system calls.
        static CORES: OnceLock<usize> = OnceLock::new();
        let cores = || *CORES.get_or_init(|| thread::available_parallelism().map_or(1, usize::from));
        self.threads.map_or_else(cores, usize::from).min(MAX_THREADS)
    }

    fn share<T: Send>(&self, jobs: &mut [T], work: impl Fn(&mut T) + Sync) {
        let start = || ThreadPoolBuilder::new().num_threads(self.threads()).build().ok();
        let is_worth_sharing = jobs.len() > 1 && self.threads() > 1;
        match is_worth_sharing.then(|| self.pool.get_or_init(start)) {
            Some(Some(pool)) => pool.install(|| jobs.par_iter_mut().with_max_len(1).for_each(&work)),
            _ => jobs.iter_mut().for_each(work),
        }
    }

    fn read(&self, bytes: &[u8], each: &mut dyn FnMut(&[u8])) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let origin = if bytes.len() < WORTH_READING { None } else { self.origin(bytes) };
        let Some((file, start)) = origin else { return each(bytes) };
        let mut buffer = BUFFER.take();
        buffer.resize(READ_BYTES, 0);
        for (mapped, offset) in bytes.chunks(READ_BYTES).zip((start..).step_by(READ_BYTES)) {
            let copy = &mut buffer[..mapped.len()];
            each(if file.read_exact_at(copy, offset).is_ok() { copy } else { mapped });
        }
        BUFFER.set(buffer);
    }
}
