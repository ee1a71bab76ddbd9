//! The formats of a recording's tracepoints.

use core::ffi::{CStr, c_char};

use ptcorr_core::perf_data::File;
use ptcorr_core::tracepoint::{FormatProblem, Formats};

use super::event::{c_text, ptcorr_tracepoint};
use crate::args::{Growable, SizedOut, array};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_E_FORMAT, ptcorr_status, status_of};

/// Tracepoints were recorded, but their formats were not.
pub const PTCORR_TRACEPOINT_PROBLEM_NO_DATA: u32 = 1;
/// The tracing data is cut or damaged at `offset`. The formats before that are used.
pub const PTCORR_TRACEPOINT_PROBLEM_DAMAGED: u32 = 2;
/// The format of `tracepoint` has no usable `field`.
pub const PTCORR_TRACEPOINT_PROBLEM_MISSING_FIELD: u32 = 3;

/// Where the fields of each known tracepoint lie in one recording. It borrows nothing; it may be moved or
/// copied, and shared between threads.
#[repr(C)]
pub struct ptcorr_tracepoint_formats {
    opaque: [u64; 256],
}

impl Storage for ptcorr_tracepoint_formats {
    type Value = Formats;
    const TAG: [u8; 4] = *b"tfmt";
}

/// Something that keeps tracepoints from being read in full.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_tracepoint_problem {
    /// `PTCORR_TRACEPOINT_PROBLEM_*`.
    pub kind: u32,
    /// Zero.
    pub reserved: u32,
    /// The place of damage in the tracing data.
    pub offset: u64,
    /// The tracepoint that lacks a field, such as "kvm:kvm_exit".
    pub tracepoint: [c_char; 32],
    /// That field's name.
    pub field: [c_char; 32],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_tracepoint_problem {
    const FIRST_SIZE: usize = 80;
}

/// Reads the formats that a whole perf.data carries, in file or pipe form. With no tracepoint there are none.
///
/// Returns `PTCORR_OK`, also if there are problems; or `PTCORR_E_FORMAT` if the bytes are no perf.data. Borrows
/// nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_tracepoint_formats_init(
    formats: *mut ptcorr_tracepoint_formats,
    formats_size: usize,
    bytes: *const u8,
    length: usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        state::clear(formats, formats_size)?;
        let file = File::parse(array(bytes, length)?).map_err(|_| PTCORR_E_FORMAT)?;
        state::init(formats, formats_size, Formats::of(&file))
    })
}

/// Reads the formats in perf's tracing data alone, as far as it is sound.
///
/// Returns `PTCORR_OK`, also if there are problems. Borrows nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_tracepoint_formats_init_tracing_data(
    formats: *mut ptcorr_tracepoint_formats,
    formats_size: usize,
    bytes: *const u8,
    length: usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        state::clear(formats, formats_size)?;
        state::init(formats, formats_size, Formats::parse(array(bytes, length)?))
    })
}

/// Gives the problem with this index.
///
/// Returns `PTCORR_OK`, or `PTCORR_ABSENT` past the last. Borrows nothing; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_tracepoint_formats_get_problem(
    formats: *const ptcorr_tracepoint_formats,
    index: u32,
    problem: *mut ptcorr_tracepoint_problem,
    problem_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (formats, out) = unsafe { (state::get(formats)?, SizedOut::one(problem, problem_size)?) };
        let (kind, offset, names) = match formats.problems().nth(index as usize).ok_or(PTCORR_ABSENT)? {
            FormatProblem::NoTracingData => (PTCORR_TRACEPOINT_PROBLEM_NO_DATA, 0, [c""; 2]),
            FormatProblem::Damaged { offset } => (PTCORR_TRACEPOINT_PROBLEM_DAMAGED, offset, [c""; 2]),
            FormatProblem::MissingField { kind, field } => {
                (PTCORR_TRACEPOINT_PROBLEM_MISSING_FIELD, 0, [kind.name(), field])
            }
        };
        let [tracepoint, field] = names.map(CStr::to_bytes).map(c_text);
        out.set(ptcorr_tracepoint_problem { kind, reserved: 0, offset, tracepoint, field });
        Ok(())
    })
}

/// Decodes a sample's raw data. `id` is the `config` of its event, whose type is `PERF_TYPE_TRACEPOINT`.
///
/// Returns `PTCORR_OK`; `PTCORR_ABSENT` for a tracepoint that the library does not read; or `PTCORR_E_FORMAT`
/// if the data or its format lacks a field that is needed. Borrows nothing; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_tracepoint_decode(
    formats: *const ptcorr_tracepoint_formats,
    id: u64,
    raw: *const u8,
    length: usize,
    tracepoint: *mut ptcorr_tracepoint,
    tracepoint_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (formats, raw, out) = unsafe {
            (state::get(formats)?, array(raw, length)?, SizedOut::one(tracepoint, tracepoint_size)?)
        };
        let kind = formats.kind_with_id(id).ok_or(PTCORR_ABSENT)?;
        out.set(formats.decode(kind, raw).ok_or(PTCORR_E_FORMAT)?.into());
        Ok(())
    })
}
