//! What the decoder gives.

use core::ffi::c_char;

use ptcorr_core::flow::{FlowKind, FlowRecord, Space};
use ptcorr_core::stream::Side;

use crate::args::{Growable, Out};
use crate::status::{PTCORR_ABSENT, ptcorr_status, status_of};

/// A taken branch, an asynchronous one, or the beginning or end of tracing: see `branch_flags`.
pub const PTCORR_FLOW_BRANCH: u8 = 1;
/// A PSB, whose address is the one that the decoder has reached. `to` is its stream offset.
pub const PTCORR_FLOW_SYNC: u8 = 2;
/// The page tables change with no branch.
pub const PTCORR_FLOW_PAGING: u8 = 3;
/// A PTWRITE. `to` is its operand.
pub const PTCORR_FLOW_PTWRITE: u8 = 4;
/// A transaction begins.
pub const PTCORR_FLOW_TRANSACTION_BEGIN: u8 = 5;
/// A transaction commits. An abort is a branch.
pub const PTCORR_FLOW_TRANSACTION_COMMIT: u8 = 6;
/// The stream ends while tracing is on.
pub const PTCORR_FLOW_END: u8 = 7;
/// A gap: the CPU dropped packets.
pub const PTCORR_FLOW_OVERFLOW: u8 = 8;
/// A gap: trace is missing.
pub const PTCORR_FLOW_LOST: u8 = 9;
/// A gap: bytes of the trace are no packet.
pub const PTCORR_FLOW_DAMAGE: u8 = 10;
/// A gap: there is no code for `from`.
pub const PTCORR_FLOW_NO_CODE: u8 = 11;
/// A gap: the code at `from` is no instruction.
pub const PTCORR_FLOW_BAD_INSTRUCTION: u8 = 12;
/// A gap: the trace does not fit the code, which is then probably not the code that ran.
pub const PTCORR_FLOW_MISMATCH: u8 = 13;
/// A gap: from `from` on, the code would loop for ever without using the trace.
pub const PTCORR_FLOW_ENDLESS_LOOP: u8 = 14;
/// A gap: a compressed return goes back to a call that lies in an earlier gap.
pub const PTCORR_FLOW_UNKNOWN_RETURN: u8 = 15;

/// The host runs. A trace of user mode alone may not show who does.
pub const PTCORR_FLOW_IN_HOST: u32 = 1 << 0;
/// A guest runs.
pub const PTCORR_FLOW_IN_GUEST: u32 = 1 << 1;
/// `vmcs` is known.
pub const PTCORR_FLOW_HAS_VMCS: u32 = 1 << 2;
/// `cr3` is known.
pub const PTCORR_FLOW_HAS_CR3: u32 = 1 << 3;
/// `tsc` is known.
pub const PTCORR_FLOW_HAS_TSC: u32 = 1 << 4;
/// An overflow came after the last TSC packet, so `tsc` may be whole MTC wraps too early.
pub const PTCORR_FLOW_TSC_IS_LOWER_BOUND: u32 = 1 << 5;
/// `tsc` rests on a guest's stamp whose host time is only bounded.
pub const PTCORR_FLOW_TSC_IS_ESTIMATE: u32 = 1 << 6;
/// The host runs after the record.
pub const PTCORR_FLOW_TO_HOST: u32 = 1 << 7;
/// A guest runs after the record.
pub const PTCORR_FLOW_TO_GUEST: u32 = 1 << 8;
/// Instructions are missing from here to the next branch. `to` is how far the stream had been read.
pub const PTCORR_FLOW_IS_GAP: u32 = 1 << 9;

/// A run of consecutive instructions, and the branch or event that ends it. What is not known is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct ptcorr_flow_record {
    /// The address of the first instruction, if there is any.
    pub start: u64,
    /// The address of the branch or PTWRITE instruction. With a `length` of 0, that of the next one to run.
    pub from: u64,
    /// A branch's target. The other kinds say what it is for them.
    pub to: u64,
    /// The host's TSC. A direct branch sends no packet, and has the time of the last branch that did.
    pub tsc: u64,
    /// Bits 51:12 of the loaded VMCS's address, as perf prints them.
    pub vmcs: u64,
    /// The address of the page tables under which the instructions ran.
    pub cr3: u64,
    /// How many instructions ran, with the branch instruction.
    pub instructions: u32,
    /// `PTCORR_FLOW_IN_*`, `PTCORR_FLOW_HAS_*`, `PTCORR_FLOW_TSC_*`, `PTCORR_FLOW_TO_*` and `PTCORR_FLOW_IS_GAP`.
    pub flags: u32,
    /// perf's flags, `PTCORR_IP_FLAG_*`.
    pub branch_flags: u32,
    /// From `PTCORR_FLOW_BRANCH` to `PTCORR_FLOW_UNKNOWN_RETURN`. Later releases may add kinds.
    pub kind: u8,
    /// The length of the instruction at `from`, or 0 if that did not run. A call returns to `from + length`.
    pub length: u8,
    /// The instructions' mode: 16, 32 or 64.
    pub mode: u16,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_flow_record {
    const FIRST_SIZE: usize = 64;
}

fn flag_if(condition: bool, flag: u32) -> u32 {
    u32::from(condition) * flag
}

pub(super) fn space_flags(space: Space) -> u32 {
    flag_if(space.side == Some(Side::Host), PTCORR_FLOW_IN_HOST)
        | flag_if(space.side == Some(Side::Guest), PTCORR_FLOW_IN_GUEST)
        | flag_if(space.vmcs.is_some(), PTCORR_FLOW_HAS_VMCS)
        | flag_if(space.cr3.is_some(), PTCORR_FLOW_HAS_CR3)
}

impl ptcorr_flow_record {
    #[inline]
    pub(super) fn export(record: &FlowRecord) -> Self {
        let space = record.space();
        Self {
            start: record.start,
            from: record.from,
            to: record.to,
            tsc: record.tsc().unwrap_or(0),
            vmcs: space.vmcs.unwrap_or(0),
            cr3: space.cr3.unwrap_or(0),
            instructions: record.instructions,
            flags: space_flags(space)
                | flag_if(record.tsc().is_some(), PTCORR_FLOW_HAS_TSC)
                | flag_if(record.tsc_is_lower_bound, PTCORR_FLOW_TSC_IS_LOWER_BOUND)
                | flag_if(record.tsc_is_estimate, PTCORR_FLOW_TSC_IS_ESTIMATE)
                | flag_if(record.target_side() == Some(Side::Host), PTCORR_FLOW_TO_HOST)
                | flag_if(record.target_side() == Some(Side::Guest), PTCORR_FLOW_TO_GUEST)
                | flag_if(record.kind.is_gap(), PTCORR_FLOW_IS_GAP),
            branch_flags: record.flags.bits(),
            kind: record.kind as u8,
            length: record.len,
            mode: record.mode as u16,
        }
    }
}

/// Gives a static name for a record's kind, such as "no-code", or returns `PTCORR_ABSENT`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_kind_name(kind: u32, name: *mut *const c_char) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(name) }?;
        out.set(
            FlowKind::ALL.iter().find(|known| **known as u32 == kind).ok_or(PTCORR_ABSENT)?.name().as_ptr(),
        );
        Ok(())
    })
}
