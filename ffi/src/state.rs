//! Rust values kept in opaque, fixed-size storage that C owns.

use crate::args::check;
use crate::status::{PTCORR_E_SIZE, PTCORR_E_STATE, ptcorr_status};

/// An opaque C struct and the value that lives in it. Its size is ABI, so it leaves room to grow.
pub(crate) trait Storage: Sized {
    type Value;
    /// Marks initialised storage of this type, so that zeroed or mistaken memory is refused.
    const TAG: [u8; 4];
}

#[repr(C)]
struct Tagged<V> {
    tag: [u8; 4],
    value: V,
}

/// Moves `value` into storage of `size` bytes, which the caller vouches for.
pub(crate) unsafe fn init<S: Storage>(
    storage: *mut S,
    size: usize,
    value: S::Value,
) -> Result<(), ptcorr_status> {
    // SAFETY: the same promise as this function's caller made.
    unsafe { init_with(storage, size, || value) }
}

/// As `init`, for a large value: the compiler can then build it in place, not on the stack.
pub(crate) unsafe fn init_with<S: Storage>(
    storage: *mut S,
    size: usize,
    make: impl FnOnce() -> S::Value,
) -> Result<(), ptcorr_status> {
    const {
        assert!(size_of::<Tagged<S::Value>>() <= size_of::<S>());
        assert!(align_of::<Tagged<S::Value>>() <= align_of::<S>());
    }
    // SAFETY: `clear` checks the pointer, and the assertions above show that the value fits.
    unsafe {
        clear(storage, size)?;
        let tagged = storage.cast::<Tagged<S::Value>>();
        (&raw mut (*tagged).value).write(make());
        (&raw mut (*tagged).tag).write(S::TAG);
    }
    Ok(())
}

/// Marks storage of `size` bytes, which the caller vouches for, as holding nothing.
pub(crate) unsafe fn clear<S: Storage>(storage: *mut S, size: usize) -> Result<(), ptcorr_status> {
    check(storage)?;
    if size < size_of::<S>() {
        return Err(PTCORR_E_SIZE);
    }
    // SAFETY: the pointer is checked, and the tag comes first.
    unsafe { storage.cast::<[u8; 4]>().write([0; 4]) };
    Ok(())
}

/// Borrows the value that `init` stored.
pub(crate) unsafe fn get<'a, S: Storage>(storage: *const S) -> Result<&'a S::Value, ptcorr_status> {
    check(storage)?;
    // SAFETY: the caller vouches for the memory, and the tag shows that `init` filled it.
    unsafe {
        if storage.cast::<[u8; 4]>().read() != S::TAG {
            return Err(PTCORR_E_STATE);
        }
        Ok(&(*storage.cast::<Tagged<S::Value>>()).value)
    }
}

/// Borrows the value that `init` stored, for a caller with sole access.
pub(crate) unsafe fn get_mut<'a, S: Storage>(storage: *mut S) -> Result<&'a mut S::Value, ptcorr_status> {
    // SAFETY: `get` checks the pointer and the tag.
    unsafe {
        get(storage)?;
        Ok(&mut (*storage.cast::<Tagged<S::Value>>()).value)
    }
}
