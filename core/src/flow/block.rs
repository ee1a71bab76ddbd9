//! A basic block: instructions up to the first that a trace may have to say something about.

use super::instruction::{Class, ExecMode, Instruction, Undecodable};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Block {
    pub(super) start: u64,
    /// In bytes.
    pub(super) size: u8,
    pub(super) instructions: u8,
    pub(super) last: Instruction,
}

impl Block {
    /// Decodes instructions until one is not plain, or `most` bytes are covered, or the bytes give out.
    pub(super) fn decode(start: u64, bytes: &[u8], mode: ExecMode, most: usize) -> Result<Self, Undecodable> {
        let most = most.min(usize::from(u8::MAX) - Instruction::LONGEST);
        let mut block = Self { start, size: 0, instructions: 0, last: PLAIN };
        while block.last.class == Class::Other && usize::from(block.size) < most {
            match Instruction::decode(bytes.get(block.size.into()..).unwrap_or_default(), mode) {
                Ok(last) => {
                    let size = block.size.wrapping_add(last.len);
                    block = Self { start, size, instructions: block.instructions.wrapping_add(1), last };
                }
                Err(error) if block.size == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(block)
    }

    pub(super) fn end(&self) -> u64 {
        self.start.wrapping_add(self.size.into())
    }

    pub(super) fn last_address(&self) -> u64 {
        self.end().wrapping_sub(self.last.len.into())
    }

    /// Where a direct branch leads, or else the next instruction.
    pub(super) fn target(&self, mode: ExecMode) -> u64 {
        let target = self.end().wrapping_add_signed(self.last.displacement.into());
        match mode {
            ExecMode::Bits64 => target,
            // A far-reaching branch wraps in its segment. The trace lacks the base; it is most often aligned.
            ExecMode::Bits16 if (128..=0x8000).contains(&self.last.displacement.unsigned_abs()) => {
                self.last_address() & !0xffff | target & 0xffff
            }
            _ => target & 0xffff_ffff,
        }
    }

    /// Whether the CPU keeps its return address. A CALL of the next instruction only reads the IP.
    pub(super) fn pushes_return(&self) -> bool {
        self.last.class == Class::IndirectCall
            || self.last.class == Class::Call && self.last.displacement != 0
    }
}

const PLAIN: Instruction = Instruction { len: 0, class: Class::Other, displacement: 0 };
