//! Typed arrays carved out of memory that the caller lends.

use core::ffi::c_void;
use core::mem::{self, MaybeUninit};
use core::slice;

use crate::args::array_mut;
use crate::status::ptcorr_status;

type Word = MaybeUninit<u64>;

pub(super) struct Workspace(&'static mut [Word]);

/// The bytes that an array takes up in a workspace.
pub(super) fn room_for<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>()).saturating_add(size_of::<Word>() - 1) / size_of::<Word>()
        * size_of::<Word>()
}

impl Workspace {
    /// The caller vouches for the memory, for as long as any array from it is used.
    pub(super) unsafe fn new(memory: *mut c_void, size: usize) -> Result<Self, ptcorr_status> {
        // SAFETY: the same promise as this function's caller made.
        unsafe { array_mut(memory.cast(), size / size_of::<Word>()) }.map(Self)
    }

    pub(super) fn take<T: Copy>(&mut self, count: usize, fill: T) -> Option<&'static mut [T]> {
        const { assert!(align_of::<T>() <= align_of::<Word>()) };
        let bytes = Some(room_for::<T>(count)).filter(|bytes| isize::try_from(*bytes).is_ok())?;
        let (words, rest) = mem::take(&mut self.0).split_at_mut_checked(bytes / size_of::<Word>())?;
        self.0 = rest;
        let first = words.as_mut_ptr().cast::<T>();
        // SAFETY: the words are aligned for `T` and hold `count` of them, each written before it is lent.
        unsafe {
            (0..count).for_each(|index| first.add(index).write(fill));
            Some(slice::from_raw_parts_mut(first, count))
        }
    }

    pub(super) fn take_rest<T: Copy>(&mut self, fill: T) -> &'static mut [T] {
        self.take(size_of_val(self.0).checked_div(size_of::<T>()).unwrap_or(0), fill).unwrap_or_default()
    }
}
