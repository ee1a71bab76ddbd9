//! Where a guest's kernel lay, when all that there is of it is a vmlinux.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail};
use object::{Object, ObjectSymbol, SymbolKind};

use super::elf::Elf;

/// How often a guest exited at each address.
pub(crate) type AddressCounts = BTreeMap<u64, u64>;

/// x86-64 Linux lies in the gigabyte from here, and KASLR moves it in steps of 2 MiB.
pub(crate) const KERNEL_AREA: std::ops::Range<u64> = 0xffff_ffff_8000_0000..0xffff_ffff_c000_0000;
const STEP: u64 = 2 << 20;
/// Rarer addresses are mostly those at which an interrupt happened to come.
const MOST_FREQUENT: usize = 32;
/// A fit counts for about as many bits as it is unlikely at a wrong shift.
const BITS_PER_BYTE: u32 = 6;
/// How far the best of the 512 shifts must be ahead of the next.
const LEAD_BITS: u32 = 12;

/// Opcodes at which a guest exits: HLT, IN and OUT with DX, CPUID, WRMSR, RDMSR, VMCALL, VMMCALL and PAUSE.
const EXITING: [&[u8]; 11] = [
    b"\xf4",
    b"\xec",
    b"\xed",
    b"\xee",
    b"\xef",
    b"\x0f\xa2",
    b"\x0f\x30",
    b"\x0f\x32",
    b"\x0f\x01\xc1",
    b"\x0f\x01\xd9",
    b"\xf3\x90",
];

/// The shift that puts by far the most of the counted addresses at the start of a function or at an
/// instruction that exits. Failing that, the one to `recorded_text`, which perf noted for no VM in particular.
pub(super) fn find_shift(vmlinux: &Elf, counts: &AddressCounts, recorded_text: Option<u64>) -> Result<u64> {
    let mut seen: Vec<u64> = counts.keys().copied().collect();
    seen.sort_unstable_by_key(|address| (Reverse(counts[address]), *address));
    seen.truncate(MOST_FREQUENT);
    let Some((text, code)) = vmlinux.code().find(|(address, _)| KERNEL_AREA.contains(address)) else {
        return Ok(0);
    };
    let file = vmlinux.parsed();
    let functions =
        file.iter().flat_map(|file| file.symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
    let starts: HashSet<u64> = functions.map(|symbol| symbol.address()).collect();

    let mut votes = HashMap::<u64, u32>::new();
    for address in &seen {
        for offset in (address.wrapping_sub(text) % STEP..code.len() as u64).step_by(STEP as usize) {
            let opcode = EXITING.iter().find(|opcode| code[offset as usize..].starts_with(opcode));
            let bytes =
                opcode.map_or(starts.contains(&text.wrapping_add(offset)).into(), |opcode| opcode.len());
            *votes.entry(address.wrapping_sub(text).wrapping_sub(offset)).or_default() +=
                BITS_PER_BYTE * bytes as u32;
        }
    }
    let mut votes: Vec<_> = votes.into_iter().map(|(shift, count)| (count, shift)).collect();
    votes.sort_unstable();
    let best = votes.pop().unwrap_or_default();
    let second = votes.pop().unwrap_or_default();
    match recorded_text {
        _ if best.0 >= second.0 + LEAD_BITS => Ok(best.1),
        Some(recorded) => Ok(recorded.wrapping_sub(vmlinux.address_of(b"_text").unwrap_or(text))),
        None if seen.is_empty() || (best.1 == 0 && best.0 > second.0) => Ok(0),
        None => bail!(
            "the guest's addresses do not show where KASLR put it, or it is another kernel; put it in a folder \
             with a copy of the guest's /proc/kallsyms"
        ),
    }
}
