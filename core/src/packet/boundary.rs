//! Finding a packet boundary without parsing from the last one.
//!
//! One of any 11 bytes in a row starts a packet. So walk from all 11: where the walks have merged, that
//! is the true one. A payload, which a guest controls, can spell any packet but cannot mislead this.

use super::parse::LONGEST_CYC;

/// The longest packet but PSB.
const LONGEST_PACKET: u32 = 11;
/// How far back to start the walks. The first nearly always suffices.
const RUN_UPS: [usize; 3] = [18, 64, 256];

/// A set of lengths: bit `n` stands for `n + 1` bytes.
type Lengths = u16;

const fn one(len: u32) -> Lengths {
    1 << (len - 1)
}

/// By the first byte; for a long CYC and for `02`, the next bytes decide.
const fn plain_lengths(header: u8) -> Lengths {
    match (header & 0x1f, header >> 5) {
        _ if header & 1 == 0 || header & 7 == 3 => one(1),
        (0x01 | 0x0d | 0x11 | 0x1d, 0) => one(1),
        (0x01 | 0x0d | 0x11 | 0x1d, 1) => one(3),
        (0x01 | 0x0d | 0x11 | 0x1d, 2) => one(5),
        (0x01 | 0x0d | 0x11 | 0x1d, 3 | 4) => one(7),
        (0x01 | 0x0d | 0x11 | 0x1d, 6) => one(9),
        (0x19, 0) => one(8),
        (0x19, 2 | 4) => one(2),
        (0x19, 6) => one(3) | one(5),
        _ => 0,
    }
}

/// By the byte after `02`.
const fn extended_lengths(opcode: u8) -> Lengths {
    match opcode {
        0x23 | 0xf3 | 0x83 | 0x62 | 0xe2 | 0x33 | 0xb3 => one(2),
        0x63 => one(3),
        0x03 | 0x22 | 0x13 => one(4),
        0x12 | 0x92 => one(6),
        0xc8 | 0xa2 => one(7),
        0x73 => one(7) | one(8),
        0x43 | 0xa3 => one(8),
        0x32 | 0xb2 | 0xc2 => one(10),
        0xc3 | 0x53 => one(11),
        _ => 0,
    }
}

#[allow(clippy::indexing_slicing, reason = "runs at compile time")]
static LENGTHS: [[Lengths; 256]; 2] = {
    let (mut tables, mut byte) = ([[0; 256]; 2], 0);
    while byte < 256 {
        tables[0][byte] = plain_lengths(byte as u8);
        tables[1][byte] = extended_lengths(byte as u8);
        byte += 1;
    }
    tables
};

/// The lengths that a packet which starts with these bytes may have. It has no branch to mispredict.
#[inline(always)]
fn lengths(&[header, second, third]: &[u8; 3]) -> Lengths {
    const LONGER_CYC: Lengths = (1 << LONGEST_CYC) - one(4);
    /// By how many of the next two bytes in a row say that another follows.
    const CYC: u64 = one(2) as u64 | (one(3) as u64) << 16 | (LONGER_CYC as u64) << 32;
    let [plain, extended] = &LENGTHS;
    let look_up = |table: &[Lengths; 256], byte: u8| table.get(usize::from(byte)).copied().unwrap_or(0);
    let select = core::hint::select_unpredictable;
    let cyc = (CYC >> (16 * ((second & 1) + (second & third & 1)))) as Lengths;
    select(header == 2, look_up(extended, second), select(header & 7 == 7, cyc, look_up(plain, header)))
}

/// The first packet boundary from `target` on, unless the walks fail to merge.
///
/// `bytes` starts at a boundary, and up to `target` it has no PSB and no PEBS block.
pub(crate) fn boundary_from(bytes: &[u8], target: usize) -> Option<usize> {
    for run_up in RUN_UPS {
        let start = target.saturating_sub(run_up);
        // Bit n: a walk has reached n bytes beyond the present one. A walk ends at a bad packet.
        let mut walks: Lengths = if start == 0 { 1 } else { (1 << LONGEST_PACKET) - 1 };
        for window in bytes.get(start..target + 2)?.array_windows() {
            walks = walks >> 1 | lengths(window) & (walks & 1).wrapping_neg();
        }
        if walks.is_power_of_two() {
            return Some(target + walks.trailing_zeros() as usize);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::parse::{PebsBlock, parse};

    #[test]
    fn every_length_that_the_parser_finds_is_listed() {
        for [header, second] in (0..=u16::MAX).map(u16::to_le_bytes) {
            for rest in [0, 1, 0x88] {
                let mut bytes = [rest; 16];
                (bytes[0], bytes[1], bytes[8]) = (header, second, 0);
                if let (Ok(packet), len) = parse(&bytes, PebsBlock::None) {
                    assert_ne!(lengths(&[header, second, rest]) & one(len as u32), 0, "{packet}");
                }
            }
        }
    }
}
