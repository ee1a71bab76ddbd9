//! Random code, and a random run of it.

use fastrand::Rng;
use ptcorr_core::flow::{Class, ExecMode, Instruction};
use ptcorr_core::packet::PSB;

use super::tracer::{Habits, Tracer};

const PLAIN: [&[u8]; 4] =
    [&[0x90], &[0x48, 0x01, 0xd8], &[0xb8, 1, 2, 3, 4], &[0xc5, 0xf9, 0x70, 0xc1, 0xc3]];
const INDIRECT: [&[u8]; 7] =
    [&[0xc3], &[0xc3], &[0xc3], &[0xff, 0xd0], &[0xff, 0xe0], &[0x0f, 0x05], &[0x48, 0xcf]];

/// Code, and what happened when it ran.
pub struct Program {
    /// The code, at [`Program::BASE`].
    pub code: Vec<u8>,
    /// The trace of the run.
    pub trace: Vec<u8>,
    /// The address of each instruction that ran, and the TSC as it ended.
    pub ran: Vec<(u64, u64)>,
}

impl Program {
    /// Where the code lies.
    pub const BASE: u64 = 0xffff_ffff_8100_ff00;

    /// Runs so many instructions, with interrupts, and returns that miss their calls, among them.
    pub fn run(rng: &mut Rng, habits: Habits, instructions: usize) -> Self {
        let (code, starts) = write_code(rng);
        let (mut tracer, mut ran) = (Tracer::new(habits, Self::BASE), Vec::new());
        let (mut address, mut stack) = (Self::BASE, Vec::new());
        while ran.len() < instructions {
            let anywhere = Self::BASE + starts[rng.usize(..starts.len())] as u64;
            if rng.u8(..) == 0 {
                tracer.interrupt(std::mem::replace(&mut address, anywhere), anywhere);
                continue;
            }
            let bytes = &code[(address - Self::BASE) as usize..];
            let instruction = Instruction::decode(bytes, ExecMode::Bits64).expect("an instruction");
            let end = address + u64::from(instruction.len);
            let next = match instruction.class {
                Class::Conditional if rng.bool() => end,
                Class::Other | Class::Conditional | Class::Jump | Class::Call => {
                    end.wrapping_add_signed(instruction.displacement.into())
                }
                Class::Return => stack.pop().filter(|_| rng.u8(..16) > 0).unwrap_or(anywhere),
                _ => anywhere,
            };
            if matches!(instruction.class, Class::Call | Class::IndirectCall) {
                stack.push(end);
            }
            tracer.execute(address, instruction, next);
            ran.push((std::mem::replace(&mut address, next), tracer.tsc));
        }
        Self { code, trace: tracer.finish(address), ran }
    }

    /// In the form that [`any_bytes`](super::any_bytes) takes.
    pub fn as_fuzz_input(&self) -> Vec<u8> {
        let len = (self.code.len() as u16).to_le_bytes();
        [&[200, 100, 5, 0, 0, 0][..], &len, &self.code, &self.trace[PSB.len()..]].concat()
    }
}

/// The code, and where its instructions start. Only conditionals lead back, so every loop uses trace.
fn write_code(rng: &mut Rng) -> (Vec<u8>, Vec<usize>) {
    let (mut code, mut starts, mut branches) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..rng.usize(20..400) {
        starts.push(code.len());
        match rng.u8(..16) {
            0..4 => {
                let opcode: &[u8] = [&[0x0f, 0x84][..], &[0x0f, 0x85], &[0xe8], &[0xe9]][rng.usize(..4)];
                code.extend(opcode.iter().chain(&[0; 4]));
                branches.push((code.len(), if opcode.len() == 2 { 0 } else { index + 1 }));
            }
            4 | 5 => code.extend(INDIRECT[rng.usize(..INDIRECT.len())]),
            _ => code.extend(PLAIN[rng.usize(..PLAIN.len())]),
        }
    }
    starts.push(code.len());
    code.push(0xc3);
    for (end, first_target) in branches {
        let displacement = starts[rng.usize(first_target..starts.len())] as i32 - end as i32;
        code[end - 4..end].copy_from_slice(&displacement.to_le_bytes());
    }
    (code, starts)
}
