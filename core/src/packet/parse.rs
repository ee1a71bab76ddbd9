//! One packet from its bytes.

use core::fmt;

use super::{Ip, PSB, Packet, low_bytes};

/// No packet is longer than this, so a window of this size needs no further bounds checks.
pub(crate) const WINDOW: usize = 16;

pub(super) const LONGEST_CYC: usize = 10;

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Fault {
    /// No packet starts with these bytes.
    UnknownOpcode,
    /// A known packet holds a reserved value.
    BadPayload,
    /// A PSB is incomplete.
    BrokenPsb,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownOpcode => "unknown opcode",
            Self::BadPayload => "reserved value in a packet",
            Self::BrokenPsb => "incomplete PSB",
        })
    }
}

/// The open PEBS block, in which some TNT bytes start items instead.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum PebsBlock {
    #[default]
    None,
    Narrow,
    Wide,
}

impl PebsBlock {
    #[inline(always)]
    pub(crate) fn after(self, packet: &Packet) -> Self {
        match packet {
            Packet::Bbp { wide: true, .. } => Self::Wide,
            Packet::Bbp { wide: false, .. } => Self::Narrow,
            Packet::Bip { .. }
            | Packet::Pad
            | Packet::Tsc(_)
            | Packet::Tma { .. }
            | Packet::SpoiledTma(_)
            | Packet::Mtc(_)
            | Packet::Fup(_)
            | Packet::Cyc(_)
            | Packet::Cbr(_)
            | Packet::Mnt(_)
            | Packet::ExStop { .. }
            | Packet::Pwre(_)
            | Packet::Pwrx(_) => self,
            _ => Self::None,
        }
    }
}

/// A packet or a fault, with the number of bytes that the verdict rests on.
pub(crate) type Parsed = (Result<Packet, Fault>, usize);

/// Parses the packet at the start of `bytes`.
#[inline(always)]
pub(crate) fn parse(bytes: &[u8; WINDOW], block: PebsBlock) -> Parsed {
    let header = bytes[0];
    if block != PebsBlock::None && header & 7 == 4 {
        let wide = block == PebsBlock::Wide;
        let len = if wide { 8 } else { 4 };
        return (Ok(Packet::Bip { id: header >> 3, payload: field::<1>(bytes, len), wide }), 1 + len);
    }
    match parse_common(bytes) {
        (Some(packet), len) => (Ok(packet), len),
        (None, 0) => uncommon(bytes),
        (None, len) => (Err(Fault::BadPayload), len),
    }
}

/// Outside a block, parses the packets that make up nearly all trace, the most common first.
///
/// With no packet, the length is that of a bad one, or else 0.
#[inline(always)]
pub(crate) fn parse_common(bytes: &[u8; WINDOW]) -> (Option<Packet>, usize) {
    let header = bytes[0];
    if header & 1 == 0 && header != 2 {
        return (Some(short_tnt_or_pad(header)), 1);
    }
    if header & 0x1f == 0x0d {
        return ip_packet(bytes, Packet::Tip);
    }
    if header & 3 == 3 {
        return cyc(bytes);
    }
    match header & 0x1f {
        _ if header == 0x59 => (Some(Packet::Mtc(bytes[1])), 2),
        0x1d => ip_packet(bytes, Packet::Fup),
        0x11 => ip_packet(bytes, Packet::TipPge),
        0x01 => ip_packet(bytes, Packet::TipPgd),
        _ => (None, 0),
    }
}

/// The little-endian number of `len` bytes at `AT`.
#[inline(always)]
fn field<const AT: usize>(bytes: &[u8; WINDOW], len: usize) -> u64 {
    let word = bytes.get(AT..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word));
    word & low_bytes(len)
}

#[inline(always)]
fn short_tnt_or_pad(header: u8) -> Packet {
    match (header >> 1).checked_ilog2() {
        Some(count) => Packet::Tnt { bits: (header >> 1) ^ (1 << count), count: count as u8 },
        None => Packet::Pad,
    }
}

#[inline(always)]
fn ip_packet(bytes: &[u8; WINDOW], packet: impl FnOnce(Ip) -> Packet) -> (Option<Packet>, usize) {
    let mut ip = Ip { compression: bytes[0] >> 5, payload: 0 };
    if ip.compression & 5 == 5 {
        return (None, 1);
    }
    ip.payload = field::<1>(bytes, ip.payload_len());
    (Some(packet(ip)), 1 + ip.payload_len())
}

#[inline(always)]
fn cyc(bytes: &[u8; WINDOW]) -> (Option<Packet>, usize) {
    let mut cycles = u64::from(bytes[0] >> 3);
    // Nearly all have one byte or two, and which is hard to predict.
    let more = bytes[0] >> 2 & 1;
    if more & bytes[1] == 0 {
        cycles |= (u64::from(bytes[1] >> 1) << 5) * u64::from(more);
        return (Some(Packet::Cyc(cycles)), 1 + usize::from(more));
    }
    for (index, byte) in bytes[1..LONGEST_CYC].iter().enumerate() {
        cycles |= u64::from(byte >> 1) << (5 + 7 * index);
        if byte & 1 == 0 {
            return (Some(Packet::Cyc(cycles)), index + 2);
        }
    }
    (None, LONGEST_CYC)
}

#[inline(always)]
fn uncommon(bytes: &[u8; WINDOW]) -> Parsed {
    let [header, second, third, ..] = *bytes;
    let bit = |number: u8| second >> number & 1 == 1;
    match header {
        0x02 => extended(bytes),
        0x19 => (Ok(Packet::Tsc(field::<1>(bytes, 7))), 8),
        0x99 => match second >> 5 {
            _ if second & 3 == 3 => (Err(Fault::BadPayload), 2),
            0 => (Ok(Packet::ModeExec { long: bit(0), default_32: bit(1), interrupts: bit(2) }), 2),
            1 => (Ok(Packet::ModeTsx { in_transaction: bit(0), abort: bit(1) }), 2),
            _ => (Err(Fault::BadPayload), 2),
        },
        0xd9 => {
            let count = bit(6).then(|| field::<3>(bytes, 2) as u16);
            (
                Ok(Packet::Trig { vector: third, count, multiple: bit(5), fup: bit(7) }),
                if bit(6) { 5 } else { 3 },
            )
        }
        _ => (Err(Fault::UnknownOpcode), 1),
    }
}

/// The packets that start with `02`.
#[inline(always)]
fn extended(bytes: &[u8; WINDOW]) -> Parsed {
    let [_, opcode, b2, b3, b4, b5, b6, b7, ..] = *bytes;
    let fup = opcode & 0x80 != 0;
    let payload = |len| field::<2>(bytes, len);
    let (packet, len) = match opcode {
        0x82 => match bytes.iter().zip(PSB).position(|(found, expected)| *found != expected) {
            Some(mismatch) => return (Err(Fault::BrokenPsb), mismatch + 1),
            None => (Packet::Psb, PSB.len()),
        },
        0x23 => (Packet::PsbEnd, 2),
        0x43 => (Packet::Pip { cr3: payload(6) >> 1 << 5, non_root: b2 & 1 == 1 }, 8),
        0xc8 => (Packet::Vmcs(payload(5)), 7),
        0x73 if b4 != 0 || b6 > 1 => (Packet::SpoiledTma([b2, b3, b4, b5, b6, b7]), 8),
        0x73 => (Packet::Tma { ctc: payload(2) as u16, fast_counter: u16::from_le_bytes([b5, b6]) }, 7),
        0x03 => (Packet::Cbr(b2), 4),
        0xa3 => match payload(6).checked_ilog2() {
            Some(count) => (Packet::LongTnt { bits: payload(6) ^ (1 << count), count: count as u8 }, 8),
            None => return (Err(Fault::BadPayload), 8),
        },
        0xf3 => (Packet::Ovf, 2),
        0x83 => (Packet::TraceStop, 2),
        0xc3 if b2 == 0x88 => (Packet::Mnt(field::<3>(bytes, 8)), 11),
        0xc3 => return (Err(Fault::UnknownOpcode), 3),
        0x12 | 0x92 => (Packet::Ptw { payload: payload(4), wide: false, fup }, 6),
        0x32 | 0xb2 => (Packet::Ptw { payload: payload(8), wide: true, fup }, 10),
        0x62 | 0xe2 => (Packet::ExStop { fup }, 2),
        0xc2 => (Packet::Mwait { hints: payload(4) as u32, extensions: field::<6>(bytes, 4) as u32 }, 10),
        0x22 => (Packet::Pwre(payload(2) as u16), 4),
        0xa2 => (Packet::Pwrx(payload(5)), 7),
        0x13 => (Packet::Cfe { kind: b2 & 0x1f, vector: b3, fup: b2 & 0x80 != 0 }, 4),
        0x53 => (Packet::Evd { kind: b2 & 0x3f, payload: field::<3>(bytes, 8) }, 11),
        0x63 => (Packet::Bbp { kind: b2 & 0x1f, wide: b2 & 0x80 == 0 }, 3),
        0x33 | 0xb3 => (Packet::Bep { fup }, 2),
        _ => return (Err(Fault::UnknownOpcode), 2),
    };
    (Ok(packet), len)
}
