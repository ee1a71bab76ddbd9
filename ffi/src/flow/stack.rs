//! The call stack of one thread.

use ptcorr_core::flow::{CallFrame, CallStack, Callee, StackObserver, Transfer};
use ptcorr_core::vmx::BranchFlags;

use super::record::{PTCORR_FLOW_BRANCH, PTCORR_FLOW_IS_GAP, ptcorr_flow_record};
use crate::args::{Out, check};
use crate::state::{self, Storage};
use crate::status::{PTCORR_E_RANGE, PTCORR_END, ptcorr_status, status_of};

/// The most frames that a `ptcorr_call_stack` holds. Deeper calls belong to the top frame.
pub const PTCORR_CALL_STACK_FRAMES: usize = 200;

/// A symbol holds the branch's target, so `function` is given.
pub const PTCORR_CALLEE_KNOWN: u32 = 1 << 0;
/// The target is that function's first address.
pub const PTCORR_CALLEE_START: u32 = 1 << 1;
/// That function only passes control on, as a retpoline does, and gets no frame.
pub const PTCORR_CALLEE_THUNK: u32 = 1 << 2;

/// A call stack that does not drift over thunks, tail calls, interrupts or `longjmp`.
///
/// Keep one for each thread, and one for each vCPU's guest. It may be moved or copied.
#[repr(C)]
pub struct ptcorr_call_stack {
    /// Private.
    pub opaque: [u64; 1280],
}

impl Storage for ptcorr_call_stack {
    type Value = CallStack<[CallFrame; PTCORR_CALL_STACK_FRAMES]>;
    const TAG: [u8; 4] = *b"cstk";
}

/// Counts the frames that no change has touched.
struct Untouched {
    depth: usize,
    lowest: usize,
}

impl StackObserver for Untouched {
    fn enter(&mut self, _: &CallFrame) {
        self.depth = self.depth.saturating_add(1);
    }

    fn leave(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        self.lowest = self.lowest.min(self.depth);
    }
}

/// Makes an empty stack. `size` is `sizeof(ptcorr_call_stack)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_call_stack_init(stack: *mut ptcorr_call_stack, size: usize) -> ptcorr_status {
    // SAFETY: the caller vouches for the storage.
    status_of(|| unsafe {
        state::init(stack, size, CallStack::new([CallFrame::default(); PTCORR_CALL_STACK_FRAMES]))
    })
}

/// Follows a record. Give a VM entry or exit to the stack that it leads to. A gap empties the stack.
///
/// `callee` has the `PTCORR_CALLEE_*` that hold for the record's target, and `function` is any number that is the
/// same throughout one function. With no symbols, give 0 for both. `kept` says how many of the outermost frames
/// stay: the others have returned, and any that lie above them now are new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_call_stack_follow(
    stack: *mut ptcorr_call_stack,
    record: *const ptcorr_flow_record,
    callee: u32,
    function: u32,
    kept: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        check(record)?;
        // SAFETY: the caller vouches for the pointers.
        let (stack, record, kept) = unsafe { (state::get_mut(stack)?, record.read(), Out::new(kept)?) };
        if callee & !(PTCORR_CALLEE_KNOWN | PTCORR_CALLEE_START | PTCORR_CALLEE_THUNK) != 0 {
            return Err(PTCORR_E_RANGE);
        }
        if record.flags & PTCORR_FLOW_IS_GAP != 0 {
            stack.forget();
        }
        let depth = stack.frames().count();
        let mut untouched = Untouched { depth, lowest: depth };
        if record.kind == PTCORR_FLOW_BRANCH {
            let (flags, has) =
                (BranchFlags::from_bits_retain(record.branch_flags), |flag| callee & flag != 0);
            let (is_start, is_thunk) = (has(PTCORR_CALLEE_START), has(PTCORR_CALLEE_THUNK));
            let callee = has(PTCORR_CALLEE_KNOWN).then_some(Callee { function, is_start, is_thunk });
            let transfer = Transfer::of(flags, record.from.wrapping_add(record.length.into()));
            let to = (!flags.contains(BranchFlags::TRACE_END)).then_some(record.to);
            stack.follow(transfer, to, callee, &mut untouched);
        }
        kept.set(untouched.lowest);
        Ok(())
    })
}

/// Gives the address at which a frame's function was entered, or first seen. Frame 0 is the outermost.
///
/// Returns `PTCORR_END` above the top frame.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_call_stack_frame(
    stack: *const ptcorr_call_stack,
    index: usize,
    address: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (stack, address) = unsafe { (state::get(stack)?, Out::new(address)?) };
        address.set(stack.frames().nth(index).ok_or(PTCORR_END)?.address());
        Ok(())
    })
}
