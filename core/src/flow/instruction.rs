//! The length of an x86 instruction, and whether it branches: Intel SDM, volume 2, "Instruction Format".

use super::opcodes;
use crate::vmx::BranchFlags;

/// The default size of addresses, from MODE.Exec.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs, reason = "the names say it")]
pub enum ExecMode {
    Bits16 = 16,
    Bits32 = 32,
    #[default]
    Bits64 = 64,
}

/// What an instruction means to a trace.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Class {
    /// Jcc, JCXZ or LOOP.
    Conditional,
    /// A direct JMP.
    Jump,
    /// A direct CALL.
    Call,
    /// A near RET.
    Return,
    /// None of the others.
    Other,
    /// MOV to CR3.
    LoadCr3,
    /// PTWRITE.
    Ptwrite,
    /// An indirect near JMP, or JMPABS, which is traced like one.
    IndirectJump,
    /// An indirect near CALL.
    IndirectCall,
    /// A far JMP.
    FarJump,
    /// A far CALL.
    FarCall,
    /// A far RET, or RSM.
    FarReturn,
    /// INT n, INT1 or INT3.
    Interrupt,
    /// IRET, UIRET, ERETS or ERETU.
    InterruptReturn,
    /// SYSCALL or SYSENTER.
    Syscall,
    /// SYSRET or SYSEXIT.
    Sysret,
    /// VMLAUNCH or VMRESUME.
    VmEntry,
}

impl Class {
    /// In the order of their values.
    pub(super) const ALL: [Self; 17] = {
        use Class::*;
        [
            Conditional,
            Jump,
            Call,
            Return,
            Other,
            LoadCr3,
            Ptwrite,
            IndirectJump,
            IndirectCall,
            FarJump,
            FarCall,
            FarReturn,
            Interrupt,
            InterruptReturn,
            Syscall,
            Sysret,
            VmEntry,
        ]
    };

    /// The flags that perf gives such a branch. They are empty if it is none.
    #[inline]
    pub const fn flags(self) -> BranchFlags {
        use BranchFlags as Flags;
        Flags::BRANCH.union(match self {
            Self::Other | Self::LoadCr3 | Self::Ptwrite => return Flags::empty(),
            Self::Conditional => Flags::CONDITIONAL,
            Self::Jump | Self::IndirectJump | Self::FarJump => Flags::empty(),
            Self::Call | Self::IndirectCall | Self::FarCall => Flags::CALL,
            Self::Return | Self::FarReturn => Flags::RETURN,
            Self::Interrupt => Flags::CALL.union(Flags::INTERRUPT),
            Self::InterruptReturn => Flags::RETURN.union(Flags::INTERRUPT),
            Self::Syscall => Flags::CALL.union(Flags::SYSCALLRET),
            Self::Sysret => Flags::RETURN.union(Flags::SYSCALLRET),
            Self::VmEntry => Flags::CALL.union(Flags::VMENTRY),
        })
    }

    /// Whether only the trace can say what runs next.
    pub(super) const fn needs_trace(self) -> bool {
        !matches!(self, Self::Jump | Self::Call | Self::Other | Self::LoadCr3 | Self::Ptwrite)
    }

    /// Whether it can change the address space.
    pub(super) const fn is_far(self) -> bool {
        self as u8 >= Self::FarJump as u8
    }
}

/// Why bytes give no instruction.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Undecodable {
    /// They end inside it.
    Short,
    /// They hold no opcode, or make an instruction of more than 15 bytes.
    Invalid,
}

/// As much of an instruction as following a trace takes. Operands are not checked.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Instruction {
    /// Its length in bytes.
    pub len: u8,
    /// What it does.
    pub class: Class,
    /// For a direct or conditional branch, from its end to its target.
    pub displacement: i32,
}

const REX_W: u8 = 8;
const REX_R: u8 = 4;

/// All that comes before the operands.
#[derive(Default)]
struct Opcode {
    map: u8,
    byte: u8,
    /// The letter for it in [`opcodes`].
    operands: u8,
    rex: u8,
    has_rex2: bool,
    /// The last of `F2` and `F3`.
    repeat: u8,
    flips_operand_size: bool,
    flips_address_size: bool,
}

/// The bytes of one instruction, and how many have been read.
struct Bytes<'a> {
    all: &'a [u8],
    len: usize,
}

impl Bytes<'_> {
    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.all.get(self.len).copied()
    }

    #[inline(always)]
    fn take(&mut self) -> Option<u8> {
        self.len += 1;
        self.all.get(self.len - 1).copied()
    }
}

impl Instruction {
    /// No instruction has more bytes.
    pub const LONGEST: usize = 15;

    /// Decodes the instruction at the start of `bytes`, as an Intel processor would.
    #[inline]
    pub fn decode(bytes: &[u8], mode: ExecMode) -> Result<Self, Undecodable> {
        let mut bytes = Bytes { all: bytes.get(..Self::LONGEST).unwrap_or(bytes), len: 0 };
        let decoded = match read_opcode(&mut bytes, mode) {
            Some(Opcode { operands: b'-', .. }) => return Err(Undecodable::Invalid),
            Some(opcode) => read_operands(&mut bytes, mode, &opcode),
            None => None,
        };
        decoded.ok_or(if bytes.all.len() < Self::LONGEST { Undecodable::Short } else { Undecodable::Invalid })
    }
}

#[inline(always)]
fn read_opcode(bytes: &mut Bytes<'_>, mode: ExecMode) -> Option<Opcode> {
    let is_long = mode == ExecMode::Bits64;
    let mut opcode = Opcode::default();
    let mut byte = loop {
        match bytes.take()? {
            rex @ 0x40..=0x4f if is_long => {
                opcode.rex = rex;
                continue;
            }
            0x66 => opcode.flips_operand_size = true,
            0x67 => opcode.flips_address_size = true,
            repeat @ (0xf2 | 0xf3) => opcode.repeat = repeat,
            0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0xf0 => {}
            other => break other,
        }
        // REX counts only just before the opcode.
        opcode.rex = 0;
    };
    match byte {
        0x0f => (opcode.map, byte) = (1, bytes.take()?),
        0xd5 if is_long => {
            (opcode.rex, opcode.has_rex2) = (bytes.take()?, true);
            (opcode.map, byte) = (opcode.rex >> 7, bytes.take()?);
        }
        // Outside 64-bit mode these are BOUND, LES and LDS, unless the operand would be a register.
        0x62 | 0xc4 | 0xc5 if is_long || bytes.peek()? >= 0xc0 => return read_extended(bytes, byte, opcode),
        _ => {}
    }
    let table = if opcode.map == 0 { &opcodes::ONE_BYTE } else { &opcodes::TWO_BYTE };
    (opcode.byte, opcode.operands) = (byte, *table.get(usize::from(byte))?);
    match (opcode.map, byte) {
        (0, _) if is_long && opcodes::is_legacy(byte) => opcode.operands = b'-',
        (1, 0x38) => (opcode.map, opcode.byte, opcode.operands) = (2, bytes.take()?, b'm'),
        (1, 0x3a) => (opcode.map, opcode.byte, opcode.operands) = (3, bytes.take()?, b'B'),
        _ => {}
    }
    Some(opcode)
}

/// VEX and EVEX. None of these branches, so the map is given as one that holds no branch.
fn read_extended(bytes: &mut Bytes<'_>, escape: u8, mut opcode: Opcode) -> Option<Opcode> {
    let first = bytes.take()?;
    let (map, sizes) = match escape {
        0xc5 => (1, 0),
        0xc4 => (first & 0x1f, bytes.take()?),
        _ => (first & 7, bytes.take().zip(bytes.take())?.0),
    };
    (opcode.rex, opcode.flips_operand_size) = (sizes >> 4 & REX_W, sizes & 3 == 1);
    Some(Opcode { map: 2, operands: opcodes::extended(map, bytes.take()?), ..opcode })
}

#[inline(always)]
fn read_operands(bytes: &mut Bytes<'_>, mode: ExecMode, opcode: &Opcode) -> Option<Instruction> {
    let is_wide = opcode.rex & REX_W != 0;
    let word = if !is_wide && (mode == ExecMode::Bits16) != opcode.flips_operand_size { 2 } else { 4 };
    let address = match (mode, opcode.flips_address_size) {
        (ExecMode::Bits64, false) => 8,
        (ExecMode::Bits16, false) | (ExecMode::Bits32, true) => 2,
        _ => 4,
    };
    let modrm = match opcode.operands {
        b'm' | b'B' | b'Z' | b'D' | b't' | b'T' => read_modrm(bytes, address == 2)?,
        b'r' => bytes.take()?,
        _ => 0,
    };
    let is_test = modrm >> 3 & 7 < 2;
    let immediate = match opcode.operands {
        b'b' | b'B' => 1,
        b't' if is_test => 1,
        b'w' => 2,
        b'e' => 3,
        b'D' => 4,
        b'j' if mode == ExecMode::Bits64 => 4,
        b'v' if is_wide => 8,
        b'z' | b'Z' | b'j' | b'v' => word,
        b'T' if is_test => word,
        b'a' => address,
        b'p' => word + 2,
        _ => 0,
    };
    let len = bytes.len + immediate;
    let class = classify(opcode, modrm);
    let displacement = match (class, bytes.all.get(bytes.len..len)?) {
        (Class::Conditional | Class::Jump | Class::Call, immediate) => match *immediate {
            [byte] => byte.cast_signed().into(),
            [low, high] => i16::from_le_bytes([low, high]).into(),
            _ => i32::from_le_bytes(*immediate.first_chunk()?),
        },
        _ => 0,
    };
    Some(Instruction { len: len as u8, class, displacement })
}

/// Gives the ModRM byte, and passes over the SIB and displacement that it asks for.
#[inline(always)]
fn read_modrm(bytes: &mut Bytes<'_>, has_16_bit_address: bool) -> Option<u8> {
    let modrm = bytes.take()?;
    let (form, mut base) = (modrm >> 6, modrm & 7);
    if form != 3 && base == 4 && !has_16_bit_address {
        base = bytes.take()? & 7;
    }
    let (no_base, full) = if has_16_bit_address { (6, 2) } else { (5, 4) };
    bytes.len += match form {
        0 if base == no_base => full,
        1 => 1,
        2 => full,
        _ => 0,
    };
    Some(modrm)
}

#[inline(always)]
fn classify(opcode: &Opcode, modrm: u8) -> Class {
    let register = modrm >> 3 & 7;
    match (opcode.map, opcode.byte) {
        (0, 0x70..=0x7f | 0xe0..=0xe3) | (1, 0x80..=0x8f) => Class::Conditional,
        (0, 0xe8) => Class::Call,
        (0, 0xe9 | 0xeb) => Class::Jump,
        (0, 0xc2 | 0xc3) => Class::Return,
        (0, 0xff) => match register {
            2 => Class::IndirectCall,
            3 => Class::FarCall,
            4 => Class::IndirectJump,
            5 => Class::FarJump,
            _ => Class::Other,
        },
        (0, 0xa1) if opcode.has_rex2 => Class::IndirectJump,
        (0, 0x9a) => Class::FarCall,
        (0, 0xea) => Class::FarJump,
        (0, 0xca | 0xcb) | (1, 0xaa) => Class::FarReturn,
        (0, 0xcc | 0xcd | 0xf1) => Class::Interrupt,
        (0, 0xcf) => Class::InterruptReturn,
        (1, 0x05 | 0x34) => Class::Syscall,
        (1, 0x07 | 0x35) => Class::Sysret,
        (1, 0x01) => match (modrm, opcode.repeat) {
            (0xc2 | 0xc3, _) => Class::VmEntry,
            (0xca, 0xf2 | 0xf3) | (0xec, 0xf3) => Class::InterruptReturn,
            _ => Class::Other,
        },
        (1, 0x22) if register == 3 && opcode.rex & REX_R == 0 => Class::LoadCr3,
        (1, 0xae) if register == 4 && opcode.repeat == 0xf3 => Class::Ptwrite,
        _ => Class::Other,
    }
}
