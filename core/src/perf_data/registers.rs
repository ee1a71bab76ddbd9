//! Sampled registers and their names.

use super::bytes::{Cursor, Words};

const X86: [&str; 24] = [
    "AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS", "CS", "SS", "DS", "ES", "FS", "GS", "R8",
    "R9", "R10", "R11", "R12", "R13", "R14", "R15",
];
/// Each takes two bits of the mask, from bit 32.
const X86_VECTOR: [&str; 32] = [
    "XMM0.lo", "XMM0.hi", "XMM1.lo", "XMM1.hi", "XMM2.lo", "XMM2.hi", "XMM3.lo", "XMM3.hi", "XMM4.lo",
    "XMM4.hi", "XMM5.lo", "XMM5.hi", "XMM6.lo", "XMM6.hi", "XMM7.lo", "XMM7.hi", "XMM8.lo", "XMM8.hi",
    "XMM9.lo", "XMM9.hi", "XMM10.lo", "XMM10.hi", "XMM11.lo", "XMM11.hi", "XMM12.lo", "XMM12.hi", "XMM13.lo",
    "XMM13.hi", "XMM14.lo", "XMM14.hi", "XMM15.lo", "XMM15.hi",
];
const ARM64: [&str; 33] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
    "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "lr",
    "sp", "pc",
];
const ARM64_VECTOR_GRANULE: usize = 46;

/// An architecture whose registers have names here.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Arch {
    /// x86-64, and 32-bit x86, whose registers are numbered alike.
    X86,
    /// 64-bit Arm.
    Arm64,
}

impl Arch {
    /// Reads the text of [`Feature::ARCH`](super::Feature::ARCH).
    pub fn parse(name: &[u8]) -> Option<Self> {
        match name {
            b"x86_64" | b"x86" | [b'i', b'3'..=b'6', b'8', b'6'] => Some(Self::X86),
            b"aarch64" | b"aarch64_be" | b"arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// The name of the register at this bit of a register mask.
    pub fn register_name(self, number: u32) -> Option<&'static str> {
        let number = number as usize;
        match self {
            Self::X86 => X86.get(number).or_else(|| X86_VECTOR.get(number.checked_sub(32)?)).copied(),
            Self::Arm64 if number == ARM64_VECTOR_GRANULE => Some("vg"),
            Self::Arm64 => ARM64.get(number).copied(),
        }
    }
}

/// The registers of a sample.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Registers<'a> {
    /// 0 if there are none, as in a kernel thread; 1 for 32-bit code; 2 for 64-bit code.
    pub abi: u64,
    /// Which registers are here.
    pub mask: u64,
    values: Words<'a>,
}

impl<'a> Registers<'a> {
    pub(super) fn read(fields: &mut Cursor<'a>, mask: u64) -> Option<Self> {
        let abi = fields.u64()?;
        let mask = if abi == 0 { 0 } else { mask };
        Some(Self { abi, mask, values: fields.words(mask.count_ones().into())? })
    }

    /// Each register's number, for [`Arch::register_name`], and its value.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> + use<'a> {
        let mask = self.mask;
        (0..u64::BITS).filter(move |number| mask >> number & 1 != 0).zip(self.values.clone())
    }
}
