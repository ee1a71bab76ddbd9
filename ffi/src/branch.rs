//! perf's flags for a branch.

use ptcorr_core::vmx::Branch;

use crate::args::{Out, array};
use crate::status::{PTCORR_E_RANGE, ptcorr_status, status_of};

/// The branch is a transaction's abort.
pub const PTCORR_BRANCH_IS_ABORT: u32 = 1 << 0;
/// The branch is asynchronous: a FUP and its TIP or TIP.PGD.
pub const PTCORR_BRANCH_IS_ASYNC: u32 = 1 << 1;
/// The trace says where the asynchronous branch went.
pub const PTCORR_BRANCH_HAS_TARGET: u32 = 1 << 2;
/// PIP.NR was 1 before the branch.
pub const PTCORR_BRANCH_FROM_GUEST: u32 = 1 << 3;
/// PIP.NR is 1 after the branch.
pub const PTCORR_BRANCH_TO_GUEST: u32 = 1 << 4;

/// Any branch. As perf's `PERF_IP_FLAG_BRANCH`.
pub const PTCORR_IP_FLAG_BRANCH: u32 = 1 << 0;
/// A call, or something that acts like one. As perf's `PERF_IP_FLAG_CALL`.
pub const PTCORR_IP_FLAG_CALL: u32 = 1 << 1;
/// A return. As perf's `PERF_IP_FLAG_RETURN`.
pub const PTCORR_IP_FLAG_RETURN: u32 = 1 << 2;
/// A conditional branch. As perf's `PERF_IP_FLAG_CONDITIONAL`.
pub const PTCORR_IP_FLAG_CONDITIONAL: u32 = 1 << 3;
/// A system call or its return. As perf's `PERF_IP_FLAG_SYSCALLRET`.
pub const PTCORR_IP_FLAG_SYSCALLRET: u32 = 1 << 4;
/// No instruction asked for the branch. As perf's `PERF_IP_FLAG_ASYNC`.
pub const PTCORR_IP_FLAG_ASYNC: u32 = 1 << 5;
/// An interrupt or exception, or the return from one. As perf's `PERF_IP_FLAG_INTERRUPT`.
pub const PTCORR_IP_FLAG_INTERRUPT: u32 = 1 << 6;
/// A transaction aborted. As perf's `PERF_IP_FLAG_TX_ABORT`.
pub const PTCORR_IP_FLAG_TX_ABORT: u32 = 1 << 7;
/// Tracing begins. As perf's `PERF_IP_FLAG_TRACE_BEGIN`.
pub const PTCORR_IP_FLAG_TRACE_BEGIN: u32 = 1 << 8;
/// Tracing ends. As perf's `PERF_IP_FLAG_TRACE_END`.
pub const PTCORR_IP_FLAG_TRACE_END: u32 = 1 << 9;
/// Inside a transaction. As perf's `PERF_IP_FLAG_IN_TX`.
pub const PTCORR_IP_FLAG_IN_TX: u32 = 1 << 10;
/// A VM entry, whether or not it succeeded. As perf's `PERF_IP_FLAG_VMENTRY`.
pub const PTCORR_IP_FLAG_VMENTRY: u32 = 1 << 11;
/// A VM exit. As perf's `PERF_IP_FLAG_VMEXIT`.
pub const PTCORR_IP_FLAG_VMEXIT: u32 = 1 << 12;
/// Interrupts are disabled. As perf's `PERF_IP_FLAG_INTR_DISABLE`.
pub const PTCORR_IP_FLAG_INTR_DISABLE: u32 = 1 << 13;
/// The interrupt flag changed. As perf's `PERF_IP_FLAG_INTR_TOGGLE`.
pub const PTCORR_IP_FLAG_INTR_TOGGLE: u32 = 1 << 14;

/// Gives perf's flags, `PTCORR_IP_FLAG_*`, for a branch that the caller's instruction decoder found.
///
/// `facts` is a set of `PTCORR_BRANCH_*`. Unless it is an abort or asynchronous, the branch is the
/// instruction that starts at `instruction`; the flags are then 0 for any but VMLAUNCH and VMRESUME, which
/// are entries even when they fail. Returns `PTCORR_E_RANGE` for an unknown fact. Borrows nothing after it
/// returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_branch_classify(
    facts: u32,
    instruction: *const u8,
    length: usize,
    flags: *mut u32,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for both pointers.
        let (instruction, out) = unsafe { (array(instruction, length)?, Out::new(flags)?) };
        if facts >= PTCORR_BRANCH_TO_GUEST << 1 {
            return Err(PTCORR_E_RANGE);
        }
        let holds = |fact| facts & fact != 0;
        let branch = if holds(PTCORR_BRANCH_IS_ABORT) {
            Branch::TransactionAbort
        } else if holds(PTCORR_BRANCH_IS_ASYNC) {
            Branch::Asynchronous {
                has_target: holds(PTCORR_BRANCH_HAS_TARGET),
                from_guest: holds(PTCORR_BRANCH_FROM_GUEST),
                to_guest: holds(PTCORR_BRANCH_TO_GUEST),
            }
        } else {
            Branch::Instruction(instruction)
        };
        out.set(branch.flags().bits());
        Ok(())
    })
}
