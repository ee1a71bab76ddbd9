//! The heap and the cores, lent to core.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::thread;

use bumpalo::Bump;
use ptcorr_core::room::{NoRoom, Room};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use thread_local::ThreadLocal;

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
}

impl<'a> HeapRoom<'a> {
    /// With `threads` threads, or one for each core.
    pub fn new(arena: &'a Arena, threads: Option<NonZeroUsize>) -> Self {
        Self { arena, threads, pool: OnceLock::new() }
    }
}

impl<'a> Room<'a> for HeapRoom<'a> {
    fn lend_with<T>(&self, count: usize, make: impl FnMut(usize) -> T) -> Result<&'a mut [T], NoRoom> {
        let bump = self.arena.0.get_or_default();
        #[cfg(target_os = "linux")]
        grow_in_huge_pages(bump, ptcorr_core::room::bytes_for::<T>(count));
        bump.try_alloc_slice_fill_with(count, make).map_err(|_| NoRoom)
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
}

/// If a large arena lacks `bytes`, gives it a new chunk and asks for huge pages there. It is only a hint.
#[cfg(target_os = "linux")]
fn grow_in_huge_pages(bump: &Bump, bytes: usize) {
    /// From this size on, faulting memory in a small page at a time takes longer than the work on it.
    const LARGE_BYTES: usize = 4 << 20;
    if bytes <= bump.chunk_capacity() || bump.allocated_bytes().saturating_add(bytes) < LARGE_BYTES {
        return;
    }
    // Dropping the last allocation hands its space back.
    let mut space = bumpalo::collections::Vec::<u8>::new_in(bump);
    if space.try_reserve_exact(bytes.max(bump.allocated_bytes())).is_ok() {
        let skipped = space.as_ptr().align_offset(rustix::param::page_size()).min(space.capacity());
        let (start, length) = (space.as_mut_ptr().wrapping_add(skipped), space.capacity() - skipped);
        // SAFETY: the range lies in a mapping of ours, and this advice changes no byte of it.
        unsafe { libc::madvise(start.cast(), length, libc::MADV_HUGEPAGE) };
    }
}
