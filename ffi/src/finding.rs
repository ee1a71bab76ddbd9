//! What correlation says about places in a trace.

use core::ffi::c_void;

use ptcorr_core::correlate::Patch;
use ptcorr_core::packet::Fault;

use crate::args::Growable;

/// `len` bytes at `offset` are to be replaced by `bytes`.
pub const PTCORR_FINDING_PATCH: u32 = 1;
/// The timestamp at `offset` may be in guest time, and is left so. `len` is a `PTCORR_STAMP_*`.
pub const PTCORR_FINDING_UNSOLVED: u32 = 2;
/// The bytes at `offset` are no packet, for the reason in `fault`. Decoding resumes at the next PSB.
pub const PTCORR_FINDING_DAMAGE: u32 = 3;

/// The 7 bytes of a TSC packet's payload. Decoders take their time from it.
pub const PTCORR_STAMP_TSC: u16 = 7;
/// The 8 bytes of a PEBS timestamp, which no decoder's clock follows.
pub const PTCORR_STAMP_PEBS: u16 = 8;

/// No packet starts with these bytes.
pub const PTCORR_FAULT_OPCODE: u16 = 1;
/// A known packet holds a reserved value.
pub const PTCORR_FAULT_PAYLOAD: u16 = 2;
/// A PSB is incomplete.
pub const PTCORR_FAULT_PSB: u16 = 3;

/// A patch or a diagnostic.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_finding {
    /// A `PTCORR_FINDING_*`. Later releases may add kinds.
    pub kind: u32,
    /// For a patch: at most 8. For an unsolved stamp: a `PTCORR_STAMP_*`.
    pub len: u16,
    /// For damage: a `PTCORR_FAULT_*`.
    pub fault: u16,
    /// In a batch, the index of the buffer.
    pub buffer: u64,
    /// From the start of that buffer, or of a live stream.
    pub offset: u64,
    /// For a patch.
    pub bytes: [u8; 8],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_finding {
    const FIRST_SIZE: usize = 32;
}

/// Hears of a finding, which is valid during the call. It returns nonzero to hear of no more.
///
/// It may be null. It must not unwind, nor call the library on the same state.
pub type ptcorr_finding_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, finding: *const ptcorr_finding) -> i32>;

impl ptcorr_finding {
    pub(crate) fn patch(patch: &Patch) -> Self {
        let mut bytes = [0; 8];
        bytes.iter_mut().zip(patch.bytes()).for_each(|(slot, byte)| *slot = *byte);
        Self {
            kind: PTCORR_FINDING_PATCH,
            len: patch.bytes().len() as u16,
            offset: patch.offset(),
            bytes,
            ..Self::default()
        }
    }

    pub(crate) fn unsolved(offset: u64) -> Self {
        Self { kind: PTCORR_FINDING_UNSOLVED, offset, ..Self::default() }
    }

    pub(crate) fn unsolved_stamp(offset: u64, is_pebs: bool) -> Self {
        Self { len: if is_pebs { PTCORR_STAMP_PEBS } else { PTCORR_STAMP_TSC }, ..Self::unsolved(offset) }
    }

    pub(crate) fn damage(offset: u64, fault: Fault) -> Self {
        Self { kind: PTCORR_FINDING_DAMAGE, fault: fault_code(fault), offset, ..Self::default() }
    }
}

pub(crate) fn fault_code(fault: Fault) -> u16 {
    match fault {
        Fault::BadPayload => PTCORR_FAULT_PAYLOAD,
        Fault::BrokenPsb => PTCORR_FAULT_PSB,
        _ => PTCORR_FAULT_OPCODE,
    }
}

/// A caller's callback, until it asks to stop.
pub(crate) struct Listener {
    callback: ptcorr_finding_fn,
    context: *mut c_void,
    stopped: bool,
}

impl Listener {
    /// The caller vouches that the callback may be called with this context.
    pub(crate) unsafe fn new(callback: ptcorr_finding_fn, context: *mut c_void) -> Self {
        Self { callback, context, stopped: false }
    }

    pub(crate) fn tell(&mut self, finding: ptcorr_finding) {
        if let Some(callback) = self.callback.filter(|_| !self.stopped) {
            // SAFETY: `new`'s caller vouched for the callback, and the finding outlives the call.
            self.stopped = unsafe { callback(self.context, &raw const finding) } != 0;
        }
    }

    pub(crate) fn status(&self) -> Result<(), crate::status::ptcorr_status> {
        if self.stopped { Err(crate::status::PTCORR_E_STOPPED) } else { Ok(()) }
    }
}
