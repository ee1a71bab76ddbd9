//! The top of the return stack while the fast path runs: slots, so that a return needs no search.

use super::cache::{Cache, UNLINKED};
use super::returns::{DEPTH, Returns};

/// The slots of a call's block and of the block that it returns to.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) slot: u32,
    pub(super) next: u32,
}

/// Callers lie from index 1 up to a depth, which the chain keeps in a register. Below them lie `older`.
pub(super) struct Calls<'a> {
    callers: [Caller; DEPTH as usize + 1],
    /// The greatest depth so far. The CPU has dropped older calls to make room for these.
    pub(super) deepest: usize,
    pub(super) older: &'a mut Returns,
}

impl<'a> Calls<'a> {
    pub(super) fn above(older: &'a mut Returns) -> Self {
        Self { callers: [Caller { slot: UNLINKED, next: UNLINKED }; _], deepest: 0, older }
    }

    /// The caller at a depth, which is unlinked at 0, and the place for the next, if there is room for one.
    #[inline(always)]
    pub(super) fn top(&mut self, depth: usize) -> Option<&mut [Caller; 2]> {
        (depth < DEPTH.into()).then(|| self.callers.get_mut(depth..)?.first_chunk_mut())?
    }

    /// Moves all callers to `older`.
    pub(super) fn flush(&mut self, depth: usize, cache: &Cache<'_>) {
        self.older.make_room(core::mem::take(&mut self.deepest) as u8);
        let callers = self.callers.iter().skip(1).take(depth);
        callers.filter_map(|caller| cache.slot(caller.slot)).for_each(|slot| self.older.push(slot.end()));
    }
}
