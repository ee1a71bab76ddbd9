//! Storage and threads that the caller lends.
//!
//! Work on a whole recording needs tables whose sizes only the recording tells. Core asks a [`Room`] for each,
//! so the same code runs on a heap and on one fixed workspace.

mod list;
mod sort;

use core::fmt;

pub use list::List;
pub use sort::sort_by_key;

/// The caller's memory and threads. What is lent stays valid for `'a`, and is never given back.
pub trait Room<'a>: Sync {
    /// Lends `count` items, each made from its index. They are never dropped. Jobs may call it too.
    fn lend_with<T>(&self, count: usize, make: impl FnMut(usize) -> T) -> Result<&'a mut [T], NoRoom>;

    /// Lends `count` copies of `fill`.
    fn lend<T: Clone>(&self, count: usize, fill: T) -> Result<&'a mut [T], NoRoom> {
        self.lend_with(count, |_| fill.clone())
    }

    /// Whether its size is fixed, so that nothing should be borrowed on a guess.
    fn is_fixed(&self) -> bool;

    /// How many jobs can run at once.
    fn threads(&self) -> usize {
        1
    }

    /// Runs `work` once on each job, in any order and on any thread, and returns when all are done.
    fn share<T: Send>(&self, jobs: &mut [T], work: impl Fn(&mut T) + Sync) {
        jobs.iter_mut().for_each(work);
    }
}

/// A [`Room`] has too little left.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct NoRoom;

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl core::error::Error for NoRoom {}

/// The most bytes of a fixed room that a loan of `count` items takes, with its alignment.
pub const fn bytes_for<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>()).saturating_add(align_of::<T>())
}
