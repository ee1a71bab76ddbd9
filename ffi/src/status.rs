//! Status codes.
//!
//! A released code never changes its number.

use core::ffi::c_char;

/// Zero is success, a positive value asks the caller to act, and a negative value is an error.
pub type ptcorr_status = i32;

/// Success.
pub const PTCORR_OK: ptcorr_status = 0;
/// Nothing is left to read.
pub const PTCORR_END: ptcorr_status = 1;
/// The input ends inside an item: supply more bytes.
pub const PTCORR_NEED_MORE: ptcorr_status = 2;
/// The output array is full: take its contents and call again.
pub const PTCORR_AGAIN: ptcorr_status = 3;
/// What was asked for is not there.
pub const PTCORR_ABSENT: ptcorr_status = 4;
/// A required pointer is null.
pub const PTCORR_E_NULL: ptcorr_status = -1;
/// A pointer is not aligned for its type.
pub const PTCORR_E_ALIGN: ptcorr_status = -2;
/// A struct, state or buffer is too small.
pub const PTCORR_E_SIZE: ptcorr_status = -3;
/// An argument is out of range.
pub const PTCORR_E_RANGE: ptcorr_status = -4;
/// The state was not initialised, or the call is out of turn.
pub const PTCORR_E_STATE: ptcorr_status = -5;
/// The bytes are not valid trace.
pub const PTCORR_E_TRACE: ptcorr_status = -6;
/// The container or text is malformed.
pub const PTCORR_E_FORMAT: ptcorr_status = -7;
/// The input is valid but of a kind that the library cannot handle.
pub const PTCORR_E_UNSUPPORTED: ptcorr_status = -8;
/// A caller-supplied table has no free entry.
pub const PTCORR_E_TABLE_FULL: ptcorr_status = -9;
/// The trace contradicts a given offset.
pub const PTCORR_E_CONTRADICTED: ptcorr_status = -10;
/// A callback asked to stop.
pub const PTCORR_E_STOPPED: ptcorr_status = -11;

/// Describes any status in a static string. Borrows nothing; any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn ptcorr_status_string(status: ptcorr_status) -> *const c_char {
    let text = match status {
        PTCORR_OK => c"success",
        PTCORR_END => c"end of input",
        PTCORR_NEED_MORE => c"more input is needed",
        PTCORR_AGAIN => c"the output is full; call again",
        PTCORR_ABSENT => c"not present",
        PTCORR_E_NULL => c"a required pointer is null",
        PTCORR_E_ALIGN => c"a pointer is misaligned",
        PTCORR_E_SIZE => c"a struct, state or buffer is too small",
        PTCORR_E_RANGE => c"an argument is out of range",
        PTCORR_E_STATE => c"the state is not initialised, or the call is out of turn",
        PTCORR_E_TRACE => c"the bytes are not valid trace",
        PTCORR_E_FORMAT => c"the input is malformed",
        PTCORR_E_UNSUPPORTED => c"this kind of input is not supported",
        PTCORR_E_TABLE_FULL => c"a table is full",
        PTCORR_E_CONTRADICTED => c"the trace contradicts a given offset",
        PTCORR_E_STOPPED => c"stopped by a callback",
        _ => c"unknown status",
    };
    text.as_ptr()
}

/// Runs a function body that leaves early with `?`.
pub(crate) fn status_of(body: impl FnOnce() -> Result<(), ptcorr_status>) -> ptcorr_status {
    body().err().unwrap_or(PTCORR_OK)
}
