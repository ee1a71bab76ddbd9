//! The bytes of one packet.

use core::ops::Deref;

use super::parse::WINDOW;
use super::{Ip, PSB, Packet};

/// An encoded packet; it dereferences to its bytes.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Encoded(heapless::Vec<u8, WINDOW>);

impl Encoded {
    fn new(bytes: &[u8]) -> Self {
        bytes.iter().fold(Self(heapless::Vec::new()), |encoded, &byte| encoded.with(byte.into(), 1))
    }

    /// Appends the low `len` bytes of `value`.
    fn with(mut self, value: u64, len: usize) -> Self {
        for byte in value.to_le_bytes().into_iter().take(len) {
            // The window holds the longest packet.
            let _ = self.0.push(byte);
        }
        self
    }

    fn ip(opcode: u8, ip: Ip) -> Self {
        Self::new(&[opcode | ip.compression << 5]).with(ip.payload, ip.payload_len())
    }

    /// Apart from [`Packet::encode`], so that firmware that mends a TMA links no other encoding.
    pub(crate) fn tma(ctc: u16, fast_counter: u16) -> Self {
        Self::new(&[2, 0x73]).with(ctc.into(), 3).with(u64::from(fast_counter & 0x1ff), 2)
    }

    fn cyc(cycles: u64) -> Self {
        let mut rest = cycles >> 5;
        let mut encoded = Self::new(&[(cycles as u8) << 3 | bit(rest != 0, 2) | 3]);
        while rest != 0 {
            encoded = encoded.with(rest << 1 | u64::from(rest > 127), 1);
            rest >>= 7;
        }
        encoded
    }
}

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

fn bit(set: bool, number: u8) -> u8 {
    u8::from(set) << number
}

fn below_stop_bit(bits: u64, count: u8) -> u64 {
    let stop = 1 << count;
    stop | bits & (stop - 1)
}

impl Packet {
    /// The packet's bytes. A value too large for its field loses its high bits.
    pub fn encode(&self) -> Encoded {
        let start = Encoded::new;
        let width = |wide| if wide { 8 } else { 4 };
        match *self {
            Self::Pad => start(&[0]),
            Self::Tnt { bits, count } => {
                start(&[(below_stop_bit(bits.into(), count.clamp(1, 6)) << 1) as u8])
            }
            Self::LongTnt { bits, count } => start(&[2, 0xa3]).with(below_stop_bit(bits, count.min(47)), 6),
            Self::Tip(ip) => Encoded::ip(0x0d, ip),
            Self::TipPge(ip) => Encoded::ip(0x11, ip),
            Self::TipPgd(ip) => Encoded::ip(0x01, ip),
            Self::Fup(ip) => Encoded::ip(0x1d, ip),
            Self::Cyc(cycles) => Encoded::cyc(cycles),
            Self::Tsc(tsc) => start(&[0x19]).with(tsc, 7),
            Self::Mtc(ctc) => start(&[0x59, ctc]),
            Self::Tma { ctc, fast_counter } => Encoded::tma(ctc, fast_counter),
            Self::SpoiledTma([a, b, c, d, e, f]) => start(&[2, 0x73, a, b, c, d, e, f]),
            Self::Cbr(ratio) => start(&[2, 0x03, ratio, 0]),
            Self::ModeExec { long, default_32, interrupts } => {
                start(&[0x99, bit(long, 0) | bit(default_32, 1) | bit(interrupts, 2)])
            }
            Self::ModeTsx { in_transaction, abort } => {
                start(&[0x99, 0x20 | bit(in_transaction, 0) | bit(abort, 1)])
            }
            Self::Psb => start(&PSB),
            Self::PsbEnd => start(&[2, 0x23]),
            Self::Pip { cr3, non_root } => start(&[2, 0x43]).with(cr3 >> 5 << 1 | u64::from(non_root), 6),
            Self::Vmcs(vmcs) => start(&[2, 0xc8]).with(vmcs, 5),
            Self::Ovf => start(&[2, 0xf3]),
            Self::TraceStop => start(&[2, 0x83]),
            Self::Mnt(payload) => start(&[2, 0xc3, 0x88]).with(payload, 8),
            Self::Ptw { payload, wide, fup } => {
                start(&[2, 0x12 | bit(wide, 5) | bit(fup, 7)]).with(payload, width(wide))
            }
            Self::ExStop { fup } => start(&[2, 0x62 | bit(fup, 7)]),
            Self::Mwait { hints, extensions } => {
                start(&[2, 0xc2]).with(hints.into(), 4).with(extensions.into(), 4)
            }
            Self::Pwre(payload) => start(&[2, 0x22]).with(payload.into(), 2),
            Self::Pwrx(payload) => start(&[2, 0xa2]).with(payload, 5),
            Self::Cfe { kind, vector, fup } => start(&[2, 0x13, kind & 0x1f | bit(fup, 7), vector]),
            Self::Evd { kind, payload } => start(&[2, 0x53, kind & 0x3f]).with(payload, 8),
            Self::Bbp { kind, wide } => start(&[2, 0x63, kind & 0x1f | bit(!wide, 7)]),
            Self::Bip { id, payload, wide } => start(&[id << 3 | 4]).with(payload, width(wide)),
            Self::Bep { fup } => start(&[2, 0x33 | bit(fup, 7)]),
            Self::Trig { vector, count, multiple, fup } => {
                let flags = bit(fup, 7) | bit(count.is_some(), 6) | bit(multiple, 5);
                count
                    .into_iter()
                    .fold(start(&[0xd9, flags, vector]), |bytes, count| bytes.with(count.into(), 2))
            }
        }
    }
}
