//! The calls of libipt.c.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use ptcorr_core::clock::Timing;

use crate::workload::Segment;

unsafe extern "C" {
    fn libipt_open(peer: *mut Libipt);
    fn libipt_add(
        peer: *mut Libipt,
        file: *const c_char,
        offset: u64,
        size: u64,
        address: u64,
        in_guest: c_int,
    ) -> c_int;
    fn libipt_close(peer: *mut Libipt);
    fn libipt_count(
        peer: *mut Libipt,
        trace: *const u8,
        len: usize,
        timing: &[u32; 4],
        branches: c_int,
    ) -> u64;
}

/// libipt with the code loaded, and nothing decoded yet.
#[repr(C)]
pub struct Libipt([*mut c_void; 3]);

impl Libipt {
    pub fn load(segments: &[Segment]) -> Self {
        let mut peer = Self([std::ptr::null_mut(); 3]);
        // SAFETY: it fills in the pointers.
        unsafe { libipt_open(&mut peer) };
        for Segment { file, offset, size, address, in_guest } in segments {
            let name = CString::new(file.as_os_str().as_bytes()).expect("a path");
            // SAFETY: the peer is open, and the name ends in a zero.
            assert!(
                unsafe { libipt_add(&mut peer, name.as_ptr(), *offset, *size, *address, (*in_guest).into()) }
                    >= 0
            );
        }
        peer
    }

    pub fn count(&mut self, trace: &[u8], timing: &Timing, branches: bool) -> u64 {
        let (tsc, ctc) = timing.tsc_ctc.expect("MTC packets").terms();
        let timing = [tsc, ctc, timing.mtc_period.unwrap_or(0).into(), timing.max_non_turbo_ratio.into()];
        // SAFETY: the peer is open, and libipt only reads the trace.
        unsafe { libipt_count(self, trace.as_ptr(), trace.len(), &timing, branches.into()) }
    }
}

impl Drop for Libipt {
    fn drop(&mut self) {
        // SAFETY: the peer is open, and is not used again.
        unsafe { libipt_close(self) }
    }
}
