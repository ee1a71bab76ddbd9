//! Memory and threads that the caller lends.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::{ptr, slice};

use ptcorr_core::room::{NoRoom, Room};

use crate::args::{Growable, array_mut, read_sized};
use crate::status::ptcorr_status;

/// More threads than this only wait for memory, and each costs workspace.
const MAX_THREADS: usize = 256;

/// One of several jobs that the library shares out.
pub type ptcorr_job_fn = Option<unsafe extern "C" fn(argument: *mut c_void, index: usize)>;

/// Calls `job(argument, index)` once for each index below `count`, in any order and on any threads, and
/// returns when all those calls have returned.
pub type ptcorr_parallel_fn = Option<
    unsafe extern "C" fn(context: *mut c_void, job: ptcorr_job_fn, argument: *mut c_void, count: usize),
>;

/// Memory, and threads if the caller has some.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_workspace {
    /// `sizeof(ptcorr_workspace)`.
    pub size: u32,
    /// How many jobs `parallel` can run at once. The results do not depend on it.
    pub threads: u32,
    /// Any memory, which need not be zeroed. It may be null if `len` is 0.
    pub memory: *mut c_void,
    /// Its length in bytes.
    pub len: usize,
    /// Shares work out. If it is null, all work is done on the calling thread.
    pub parallel: ptcorr_parallel_fn,
    /// The first argument of `parallel`.
    pub context: *mut c_void,
}

// SAFETY: integers and nullable pointers, laid out without padding for 32 and 64 bits.
unsafe impl Growable for ptcorr_workspace {
    const FIRST_SIZE: usize = 8 + 4 * size_of::<usize>();
}

/// A caller's workspace, handed out from its start.
pub(crate) struct LentRoom {
    lent: ptcorr_workspace,
    used: AtomicUsize,
}

// SAFETY: `used` gives each byte of the memory to one borrower, and only the calling thread uses the callback.
unsafe impl Sync for LentRoom {}

impl LentRoom {
    /// The caller vouches for the callback, and for the memory as long as anything that was lent is used.
    pub(crate) unsafe fn new(workspace: *const ptcorr_workspace) -> Result<Self, ptcorr_status> {
        // SAFETY: the same promise as this function's caller made.
        let lent = unsafe {
            let lent = read_sized(workspace)?;
            array_mut(lent.memory.cast::<MaybeUninit<u8>>(), lent.len)?;
            lent
        };
        Ok(Self { lent, used: AtomicUsize::new(0) })
    }

    /// What to ask for, given a size that should do: never less than a size that has just failed.
    pub(crate) fn to_ask_for(&self, enough: usize) -> usize {
        if enough > self.lent.len { enough } else { self.lent.len.saturating_mul(2) }
    }

    /// Sets bytes aside, and returns their offset.
    fn claim(&self, bytes: usize, align: usize) -> Option<usize> {
        let start = |used: usize| {
            let padding = self.lent.memory.addr().wrapping_add(used).wrapping_neg() & (align - 1);
            used.checked_add(padding)
        };
        let end = |used| start(used)?.checked_add(bytes).filter(|end| *end <= self.lent.len);
        #[cfg(target_has_atomic = "ptr")]
        let used = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, end).ok()?;
        #[cfg(not(target_has_atomic = "ptr"))]
        let used = {
            let used = self.used.load(Ordering::Relaxed);
            self.used.store(end(used)?, Ordering::Relaxed);
            used
        };
        start(used)
    }
}

impl Room<'static> for LentRoom {
    fn lend_with<T>(
        &self,
        count: usize,
        mut make: impl FnMut(usize) -> T,
    ) -> Result<&'static mut [T], NoRoom> {
        let first = match count.checked_mul(size_of::<T>()).ok_or(NoRoom)? {
            0 => ptr::dangling_mut::<T>(),
            bytes => {
                self.lent.memory.wrapping_byte_add(self.claim(bytes, align_of::<T>()).ok_or(NoRoom)?).cast()
            }
        };
        // SAFETY: the bytes are aligned for `T`, nobody else has them, and each item is written before it is lent.
        unsafe {
            (0..count).for_each(|index| first.add(index).write(make(index)));
            Ok(slice::from_raw_parts_mut(first, count))
        }
    }

    fn is_fixed(&self) -> bool {
        true
    }

    fn threads(&self) -> usize {
        let can_share = self.lent.parallel.is_some() && cfg!(target_has_atomic = "ptr");
        if can_share { (self.lent.threads as usize).clamp(1, MAX_THREADS) } else { 1 }
    }

    fn share<T: Send>(&self, jobs: &mut [T], work: impl Fn(&mut T) + Sync) {
        let Some(parallel) = self.lent.parallel.filter(|_| self.threads() > 1 && jobs.len() > 1) else {
            return jobs.iter_mut().for_each(work);
        };
        let shared = SharedJobs { first: jobs.as_mut_ptr(), count: jobs.len(), work: &work };
        // SAFETY: `new`'s caller vouched for the callback, which returns only when no job uses `shared`.
        unsafe {
            parallel(
                self.lent.context,
                Some(run_job::<T>),
                (&raw const shared).cast_mut().cast(),
                shared.count,
            )
        }
    }
}

struct SharedJobs<'a, T> {
    first: *mut T,
    count: usize,
    work: &'a (dyn Fn(&mut T) + Sync),
}

unsafe extern "C" fn run_job<T>(argument: *mut c_void, index: usize) {
    // SAFETY: the callback passes on the argument that `share` gave it, with each index once.
    unsafe {
        let shared = &*argument.cast::<SharedJobs<'_, T>>();
        if index < shared.count {
            (shared.work)(&mut *shared.first.add(index));
        }
    }
}
