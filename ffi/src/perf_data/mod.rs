//! The perf.data container.
//!
//! Places are given as offsets, never as pointers, so that the structs are alike on every target and a caller
//! can patch what it reads.

use core::ffi::c_char;

use ptcorr_core::perf_data::{Error, ErrorKind};

use crate::args::{Growable, Out, SizedOut};
use crate::status::{PTCORR_E_FORMAT, PTCORR_E_UNSUPPORTED, PTCORR_NEED_MORE, ptcorr_status};

mod file;
mod reader;
mod sample;
mod trace;

pub use file::*;
pub use reader::*;
pub use sample::*;
pub use trace::*;

/// A CPU, thread or event that the recording does not name.
pub const PTCORR_PERF_NONE: u32 = 0xffff_ffff;

fn status_for(error: Error) -> ptcorr_status {
    match error.kind {
        ErrorKind::CutHeader | ErrorKind::CutRecord => PTCORR_NEED_MORE,
        ErrorKind::ObsoleteFormat | ErrorKind::TooManyEvents => PTCORR_E_UNSUPPORTED,
        _ => PTCORR_E_FORMAT,
    }
}

/// The bits whose condition holds.
fn flags_of<const N: usize>(flags: [(bool, u32); N]) -> u32 {
    flags.iter().fold(0, |all, &(is_set, bit)| if is_set { all | bit } else { all })
}

/// Where `part` lies, given that `whole`, which holds it, lies at `offset`. 0 if it is empty.
fn offset_within(part: &[u8], whole: &[u8], offset: u64) -> u64 {
    if part.is_empty() {
        0
    } else {
        offset.wrapping_add(part.as_ptr().addr().wrapping_sub(whole.as_ptr().addr()) as u64)
    }
}

/// A name as a C string, cut to fit.
fn c_name<const N: usize>(name: Option<&str>) -> [c_char; N] {
    let mut text = [0; N];
    for (slot, byte) in text.iter_mut().take(N.saturating_sub(1)).zip(name.unwrap_or("").bytes()) {
        *slot = byte as c_char;
    }
    text
}

// SAFETY: an integer.
unsafe impl Growable for u64 {
    const FIRST_SIZE: usize = 8;
}

/// Writes as many `items` as fit, and their full number to `count`. With no room, `out` may be null.
unsafe fn export_list<T: Growable>(
    items: impl Iterator<Item = T>,
    out: *mut T,
    stride: usize,
    capacity: usize,
    count: *mut usize,
) -> Result<(), ptcorr_status> {
    // SAFETY: the caller vouches for the pointers.
    let (count, out) = unsafe {
        (Out::new(count)?, (capacity != 0).then(|| SizedOut::array(out, stride, capacity)).transpose()?)
    };
    let mut total = 0usize;
    for item in items {
        if let Some(out) = &out {
            out.set_at(total, item);
        }
        total = total.wrapping_add(1);
    }
    count.set(total);
    Ok(())
}
