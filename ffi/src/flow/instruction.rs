//! One instruction, for listing a record's addresses.

use ptcorr_core::flow::{ExecMode, Instruction, Undecodable};

use crate::args::{Out, array};
use crate::status::{PTCORR_E_FORMAT, PTCORR_E_RANGE, PTCORR_NEED_MORE, ptcorr_status, status_of};

/// Gives the length of the instruction that starts at `bytes`, in a `mode` of 16, 32 or 64.
///
/// Returns `PTCORR_NEED_MORE` if the bytes end inside it, and `PTCORR_E_FORMAT` if they are none. Borrows
/// nothing after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_instruction_length(
    bytes: *const u8,
    available: usize,
    mode: u32,
    length: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for both pointers.
        let (bytes, out) = unsafe { (array(bytes, available)?, Out::new(length)?) };
        let mode = [ExecMode::Bits16, ExecMode::Bits32, ExecMode::Bits64]
            .into_iter()
            .find(|known| *known as u32 == mode);
        match Instruction::decode(bytes, mode.ok_or(PTCORR_E_RANGE)?) {
            Ok(instruction) => out.set(instruction.len.into()),
            Err(Undecodable::Short) => return Err(PTCORR_NEED_MORE),
            Err(Undecodable::Invalid) => return Err(PTCORR_E_FORMAT),
        }
        Ok(())
    })
}
