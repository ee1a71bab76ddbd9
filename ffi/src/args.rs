//! Checked conversions of what C passes in and takes out.
//!
//! Each function checks what can be checked. Its caller vouches for the rest: that a non-null
//! pointer is valid for the stated length, for as long as the result is used.

use core::{ptr, slice};

use crate::status::{PTCORR_E_ALIGN, PTCORR_E_NULL, PTCORR_E_RANGE, PTCORR_E_SIZE, ptcorr_status};

/// Rejects a null or misaligned pointer.
pub(crate) fn check<T>(pointer: *const T) -> Result<(), ptcorr_status> {
    if pointer.is_null() {
        Err(PTCORR_E_NULL)
    } else if pointer.is_aligned() {
        Ok(())
    } else {
        Err(PTCORR_E_ALIGN)
    }
}

fn check_array<T>(pointer: *const T, count: usize, stride: usize) -> Result<(), ptcorr_status> {
    check(pointer)?;
    match count.checked_mul(stride) {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(()),
        _ => Err(PTCORR_E_RANGE),
    }
}

/// Borrows an array, which may be null when it is empty.
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize) -> Result<&'a [T], ptcorr_status> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(items, count, size_of::<T>())?;
    // SAFETY: non-null, aligned and not oversized; the caller vouches for the memory.
    Ok(unsafe { slice::from_raw_parts(items, count) })
}

/// Borrows an array for writing. Use `MaybeUninit<T>` where C may not have filled it.
pub(crate) unsafe fn array_mut<'a, T>(items: *mut T, count: usize) -> Result<&'a mut [T], ptcorr_status> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(items, count, size_of::<T>())?;
    // SAFETY: non-null, aligned and not oversized; the caller vouches for sole access.
    Ok(unsafe { slice::from_raw_parts_mut(items, count) })
}

/// A place for one result, checked before any work is done and never read.
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    pub(crate) unsafe fn new(place: *mut T) -> Result<Self, ptcorr_status> {
        check(place).map(|()| Self(place))
    }

    pub(crate) fn set(&self, value: T) {
        // SAFETY: `new` checked the pointer and its caller vouched for the memory.
        unsafe { self.0.write(value) }
    }
}

/// A `repr(C)` struct that later releases may extend at its end.
///
/// # Safety
/// It has no implicit padding, and all-zero bytes are a valid value.
pub(crate) unsafe trait Growable: Copy {
    /// Its size when it was first released: the least that a caller may declare.
    const FIRST_SIZE: usize;
}

/// Reads an input struct whose first field is its own size as a `u32`. Missing fields are zero.
pub(crate) unsafe fn read_sized<T: Growable>(input: *const T) -> Result<T, ptcorr_status> {
    check(input)?;
    // SAFETY: every input struct starts with this field.
    let declared = unsafe { input.cast::<u32>().read() } as usize;
    if declared < T::FIRST_SIZE {
        return Err(PTCORR_E_SIZE);
    }
    // SAFETY: the caller vouches for the size that the struct declares.
    Ok(unsafe { read_prefix(input.cast(), declared) })
}

/// Reads an array of input structs, whose stride is the size that the first declares.
pub(crate) unsafe fn sized_array<T: Growable>(
    first: *const T,
    count: usize,
) -> Result<impl Iterator<Item = T> + Clone, ptcorr_status> {
    let mut stride = 0;
    if count > 0 {
        // SAFETY: the caller vouches for the first struct, which `read_sized` checks.
        stride = unsafe { read_sized(first).map(|_| first.cast::<u32>().read()) }? as usize;
        check_array(first, count, stride)?;
    }
    // SAFETY: the caller vouches for `count * stride` bytes.
    Ok((0..count).map(move |index| unsafe { read_prefix(first.cast::<u8>().add(index * stride), stride) }))
}

unsafe fn read_prefix<T: Growable>(input: *const u8, declared: usize) -> T {
    // SAFETY: zero is a valid `T`, and no more is copied than both sides hold.
    unsafe {
        let mut value: T = core::mem::zeroed();
        ptr::copy_nonoverlapping(input, (&raw mut value).cast(), declared.min(size_of::<T>()));
        value
    }
}

/// Room for output structs, each of the size that the caller was compiled with.
pub(crate) struct SizedOut<T> {
    first: *mut T,
    stride: usize,
    capacity: usize,
}

impl<T: Growable> SizedOut<T> {
    pub(crate) unsafe fn one(place: *mut T, size: usize) -> Result<Self, ptcorr_status> {
        // SAFETY: the same promise as this function's caller made.
        unsafe { Self::array(place, size, 1) }
    }

    pub(crate) unsafe fn array(first: *mut T, stride: usize, capacity: usize) -> Result<Self, ptcorr_status> {
        check_array(first, capacity, stride)?;
        if stride < T::FIRST_SIZE {
            return Err(PTCORR_E_SIZE);
        }
        Ok(Self { first, stride, capacity })
    }

    /// As `array`, for callers that may first ask only for the count.
    pub(crate) unsafe fn optional(
        first: *mut T,
        stride: usize,
        capacity: usize,
    ) -> Result<Self, ptcorr_status> {
        if capacity == 0 {
            return Ok(Self { first, stride, capacity });
        }
        // SAFETY: the same promise as this function's caller made.
        unsafe { Self::array(first, stride, capacity) }
    }

    pub(crate) fn set(&self, value: T) {
        self.set_at(0, value);
    }

    /// Writes as much of `value` as fits and zeroes any excess. An index past the end does nothing.
    pub(crate) fn set_at(&self, index: usize, value: T) {
        if index >= self.capacity {
            return;
        }
        let known = self.stride.min(size_of::<T>());
        // SAFETY: the constructor's caller vouched for `capacity * stride` bytes.
        unsafe {
            let place = self.first.cast::<u8>().add(index * self.stride);
            ptr::copy_nonoverlapping((&raw const value).cast(), place, known);
            place.add(known).write_bytes(0, self.stride - known);
        }
    }
}
