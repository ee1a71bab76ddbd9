//! What follows each opcode: Intel SDM, volume 2, appendix A, "Opcode Map". A row has sixteen opcodes.
//!
//! |Letter|What follows|
//! |-|-|
//! |`.`|Nothing|
//! |`b`, `w`, `e`|One, two or three bytes|
//! |`z`|Two or four bytes, by operand size|
//! |`j`|The same, but always four in 64-bit mode|
//! |`v`|Two, four or eight bytes, by operand size|
//! |`a`|An address, by address size|
//! |`p`|A far pointer|
//! |`m`|ModRM, with its SIB and displacement|
//! |`B`, `Z`, `D`|ModRM, then `b`, `z` or four bytes|
//! |`t`, `T`|ModRM, then `b` or `z` if the instruction is TEST|
//! |`r`|A ModRM that always names registers|
//! |`-`|It is no opcode|

pub(super) static ONE_BYTE: [u8; 256] = *b"\
mmmmbz..mmmmbz.-\
mmmmbz..mmmmbz..\
mmmmbz-.mmmmbz-.\
mmmmbz-.mmmmbz-.\
................\
................\
..mm----zZbB....\
bbbbbbbbbbbbbbbb\
BZBBmmmmmmmmmmmm\
..........p.....\
aaaa....bz......\
bbbbbbbbvvvvvvvv\
BBw.mmBZe.w..b..\
mmmmbb..mmmmmmmm\
bbbbbbbbjjpb....\
-.--..tT......mm";

/// After `0F`.
pub(super) static TWO_BYTE: [u8; 256] = *b"\
mmmm-.....-.-m--\
mmmmmmmmmmmmmmmm\
rrrr----mmmmmmmm\
......-.--------\
mmmmmmmmmmmmmmmm\
mmmmmmmmmmmmmmmm\
mmmmmmmmmmmmmmmm\
BBBBmmm.mm--mmmm\
jjjjjjjjjjjjjjjj\
mmmmmmmmmmmmmmmm\
...mBm--...mBmmm\
mmmmmmmmmmBmmmmm\
mmBmBBBm........\
mmmmmmmmmmmmmmmm\
mmmmmmmmmmmmmmmm\
mmmmmmmmmmmmmmmm";

/// Whether 64-bit mode has dropped this one-byte opcode.
pub(super) const fn is_legacy(opcode: u8) -> bool {
    matches!(opcode, 0x06 | 0x07 | 0x0e | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f)
        || matches!(opcode, 0x60..=0x62 | 0x82 | 0x9a | 0xc4 | 0xc5 | 0xce | 0xd4..=0xd6 | 0xea)
}

/// For the maps that VEX and EVEX select. Map 4 holds the general instructions of APX.
pub(super) const fn extended(map: u8, opcode: u8) -> u8 {
    match (map, opcode) {
        (1, 0x77) => b'.',
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => b'B',
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => b'B',
        (4, 0x69 | 0x81) => b'Z',
        (4, 0xf6) => b't',
        (4, 0xf7) => b'T',
        (1 | 2 | 4..=6, _) => b'm',
        (7, _) => b'D',
        _ => b'-',
    }
}
