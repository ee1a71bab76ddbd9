//! Three packet decoders, each adding up the payloads of TNT, IP, CYC, MTC and TSC packets.

use std::convert::Infallible;
use std::num::{NonZero, Wrapping};

use iptr_decoder::{DecodeOptions, DecoderContext, HandlePacket, IpReconstructionPattern as Pattern};
use ptcorr_core::packet::{Damage, Decoded, Decoder, Packet};

#[inline]
fn payload(item: Result<Decoded, Damage>) -> u64 {
    match item.map(|decoded| decoded.packet) {
        Ok(Packet::Tnt { bits, count }) => u64::from(bits + count),
        Ok(Packet::LongTnt { bits, count }) => bits + u64::from(count),
        Ok(Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip)) => ip.payload(),
        Ok(Packet::Cyc(value) | Packet::Tsc(value)) => value,
        Ok(Packet::Mtc(ctc)) => ctc.into(),
        _ => 0,
    }
}

pub fn ptcorr_by_fold(trace: &[u8]) -> u64 {
    Decoder::new().packets(trace).map(payload).fold(0, u64::wrapping_add)
}

pub fn ptcorr_by_next(trace: &[u8]) -> u64 {
    let mut sum: u64 = 0;
    for item in Decoder::new().packets(trace) {
        sum = sum.wrapping_add(payload(item));
    }
    sum
}

pub fn libipt(trace: &[u8]) -> u64 {
    unsafe extern "C" {
        fn libipt_checksum(trace: *const u8, len: usize) -> u64;
    }
    // SAFETY: libipt's decoder only reads the bytes, and is gone when the call returns.
    unsafe { libipt_checksum(trace.as_ptr(), trace.len()) }
}

pub fn iptr(trace: &[u8]) -> u64 {
    let mut sum = Sum(Wrapping(0));
    iptr_decoder::decode(trace, DecodeOptions::default(), &mut sum).expect("the trace is intact");
    sum.0.0
}

struct Sum(Wrapping<u64>);

type Handled = Result<(), Infallible>;

impl Sum {
    fn add(&mut self, value: u64) -> Handled {
        self.0 += value;
        Ok(())
    }

    /// `bits` has its stop bit above the outcomes.
    fn add_branches(&mut self, bits: u64, count: u32) -> Handled {
        self.add((bits ^ 1 << count) + u64::from(count))
    }

    fn add_ip(&mut self, pattern: Pattern) -> Handled {
        self.add(match pattern {
            Pattern::OutOfContext => 0,
            Pattern::TwoBytesWithLastIp(ip) => ip.into(),
            Pattern::FourBytesWithLastIp(ip) => ip.into(),
            Pattern::SixBytesExtended(ip) | Pattern::SixBytesWithLastIp(ip) | Pattern::EightBytes(ip) => ip,
        })
    }
}

impl HandlePacket for Sum {
    type Error = Infallible;

    fn at_decode_begin(&mut self) -> Handled {
        Ok(())
    }

    fn on_short_tnt_packet(&mut self, _: &DecoderContext, byte: NonZero<u8>, highest_bit: u32) -> Handled {
        self.add_branches((byte.get() >> 1).into(), highest_bit)
    }

    fn on_long_tnt_packet(&mut self, _: &DecoderContext, bits: NonZero<u64>, _: u32) -> Handled {
        self.add_branches(bits.get(), bits.ilog2())
    }

    fn on_tip_packet(&mut self, _: &DecoderContext, pattern: Pattern) -> Handled {
        self.add_ip(pattern)
    }

    fn on_tip_pgd_packet(&mut self, _: &DecoderContext, pattern: Pattern) -> Handled {
        self.add_ip(pattern)
    }

    fn on_tip_pge_packet(&mut self, _: &DecoderContext, pattern: Pattern) -> Handled {
        self.add_ip(pattern)
    }

    fn on_fup_packet(&mut self, _: &DecoderContext, pattern: Pattern) -> Handled {
        self.add_ip(pattern)
    }

    fn on_cyc_packet(&mut self, _: &DecoderContext, bytes: &[u8]) -> Handled {
        let high = bytes[1..].iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte >> 1));
        self.add(high << 5 | u64::from(bytes[0] >> 3))
    }

    fn on_mtc_packet(&mut self, _: &DecoderContext, ctc: u8) -> Handled {
        self.add(ctc.into())
    }

    fn on_tsc_packet(&mut self, _: &DecoderContext, tsc: u64) -> Handled {
        self.add(tsc)
    }
}
