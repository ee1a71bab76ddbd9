//! Packets as flat C fields, and back.

use core::ffi::CStr;

use ptcorr_core::packet::{Ip, Packet};

use super::ptcorr_packet;

/// No packet: `detail` is a `PTCORR_FAULT_*`. Decoding resumes at the next PSB.
pub const PTCORR_PACKET_DAMAGE: u8 = 1;
/// Padding.
pub const PTCORR_PACKET_PAD: u8 = 2;
/// `detail` branch outcomes in `value`, the oldest highest. `PTCORR_PACKET_WIDE` marks the long form.
pub const PTCORR_PACKET_TNT: u8 = 3;
/// A branch target. `detail` is the IPBytes field, and `value` the bytes that it calls for.
pub const PTCORR_PACKET_TIP: u8 = 4;
/// Tracing starts; fields as for TIP.
pub const PTCORR_PACKET_TIP_PGE: u8 = 5;
/// Tracing stops; fields as for TIP.
pub const PTCORR_PACKET_TIP_PGD: u8 = 6;
/// The source of an asynchronous event; fields as for TIP.
pub const PTCORR_PACKET_FUP: u8 = 7;
/// `value` core cycles.
pub const PTCORR_PACKET_CYC: u8 = 8;
/// `value` is bits 55:0 of the TSC.
pub const PTCORR_PACKET_TSC: u8 = 9;
/// `value` is eight bits of the crystal clock.
pub const PTCORR_PACKET_MTC: u8 = 10;
/// `value` is bits 15:0 of the crystal clock, and `detail` the fast counter.
pub const PTCORR_PACKET_TMA: u8 = 11;
/// A TMA that erratum SKZ84 spoiled: `value` is its five bytes and the stray one.
pub const PTCORR_PACKET_SPOILED_TMA: u8 = 12;
/// `value` is the core:bus ratio.
pub const PTCORR_PACKET_CBR: u8 = 13;
/// Bits 0 to 2 of `value` are CS.L, CS.D and IF.
pub const PTCORR_PACKET_MODE_EXEC: u8 = 14;
/// Bits 0 and 1 of `value` are InTX and TXAbort.
pub const PTCORR_PACKET_MODE_TSX: u8 = 15;
/// A synchronisation point.
pub const PTCORR_PACKET_PSB: u8 = 16;
/// The end of PSB+.
pub const PTCORR_PACKET_PSBEND: u8 = 17;
/// `value` is CR3, and `detail` is NR.
pub const PTCORR_PACKET_PIP: u8 = 18;
/// `value` is the VMCS's address divided by 4096.
pub const PTCORR_PACKET_VMCS: u8 = 19;
/// Packets were dropped.
pub const PTCORR_PACKET_OVF: u8 = 20;
/// Tracing reached a stop region.
pub const PTCORR_PACKET_TRACE_STOP: u8 = 21;
/// `value` is a maintenance payload.
pub const PTCORR_PACKET_MNT: u8 = 22;
/// `value` is the operand of PTWRITE.
pub const PTCORR_PACKET_PTW: u8 = 23;
/// Execution stopped.
pub const PTCORR_PACKET_EXSTOP: u8 = 24;
/// `value` is the hints, and `detail` the extensions.
pub const PTCORR_PACKET_MWAIT: u8 = 25;
/// `value` is the payload of a sleep state's entry.
pub const PTCORR_PACKET_PWRE: u8 = 26;
/// `value` is the payload of a sleep state's exit.
pub const PTCORR_PACKET_PWRX: u8 = 27;
/// A control flow event of type `detail`, with the vector in `value`.
pub const PTCORR_PACKET_CFE: u8 = 28;
/// Event data of type `detail`.
pub const PTCORR_PACKET_EVD: u8 = 29;
/// The start of a PEBS block of type `detail`.
pub const PTCORR_PACKET_BBP: u8 = 30;
/// The PEBS item with ID `detail`.
pub const PTCORR_PACKET_BIP: u8 = 31;
/// The end of a PEBS block.
pub const PTCORR_PACKET_BEP: u8 = 32;
/// A trigger with the vector in `value`. With `PTCORR_PACKET_WIDE`, `detail` is an instruction count.
pub const PTCORR_PACKET_TRIG: u8 = 33;

/// The packet's `tsc` is known.
pub const PTCORR_PACKET_HAS_TSC: u16 = 1 << 0;
/// Packets were dropped since the last TSC, so more time may have passed.
pub const PTCORR_PACKET_TSC_IS_LOWER_BOUND: u16 = 1 << 1;
/// A FUP packet follows and belongs to this one.
pub const PTCORR_PACKET_FUP_FOLLOWS: u16 = 1 << 2;
/// The packet has the longer of two forms; for BBP, its items have.
pub const PTCORR_PACKET_WIDE: u16 = 1 << 3;
/// A TRIG stands for more than one event.
pub const PTCORR_PACKET_MULTIPLE: u16 = 1 << 4;

pub(super) fn name(kind: u8) -> Option<&'static CStr> {
    Some(match kind {
        PTCORR_PACKET_DAMAGE => c"damage",
        PTCORR_PACKET_PAD => c"PAD",
        PTCORR_PACKET_TNT => c"TNT",
        PTCORR_PACKET_TIP => c"TIP",
        PTCORR_PACKET_TIP_PGE => c"TIP.PGE",
        PTCORR_PACKET_TIP_PGD => c"TIP.PGD",
        PTCORR_PACKET_FUP => c"FUP",
        PTCORR_PACKET_CYC => c"CYC",
        PTCORR_PACKET_TSC => c"TSC",
        PTCORR_PACKET_MTC => c"MTC",
        PTCORR_PACKET_TMA => c"TMA",
        PTCORR_PACKET_SPOILED_TMA => c"TMA spoiled",
        PTCORR_PACKET_CBR => c"CBR",
        PTCORR_PACKET_MODE_EXEC => c"MODE.Exec",
        PTCORR_PACKET_MODE_TSX => c"MODE.TSX",
        PTCORR_PACKET_PSB => c"PSB",
        PTCORR_PACKET_PSBEND => c"PSBEND",
        PTCORR_PACKET_PIP => c"PIP",
        PTCORR_PACKET_VMCS => c"VMCS",
        PTCORR_PACKET_OVF => c"OVF",
        PTCORR_PACKET_TRACE_STOP => c"TraceStop",
        PTCORR_PACKET_MNT => c"MNT",
        PTCORR_PACKET_PTW => c"PTW",
        PTCORR_PACKET_EXSTOP => c"EXSTOP",
        PTCORR_PACKET_MWAIT => c"MWAIT",
        PTCORR_PACKET_PWRE => c"PWRE",
        PTCORR_PACKET_PWRX => c"PWRX",
        PTCORR_PACKET_CFE => c"CFE",
        PTCORR_PACKET_EVD => c"EVD",
        PTCORR_PACKET_BBP => c"BBP",
        PTCORR_PACKET_BIP => c"BIP",
        PTCORR_PACKET_BEP => c"BEP",
        PTCORR_PACKET_TRIG => c"TRIG",
        _ => return None,
    })
}

pub(super) fn export(packet: Packet) -> ptcorr_packet {
    let fup = |set: bool| u16::from(set) * PTCORR_PACKET_FUP_FOLLOWS;
    let wide = |set: bool| u16::from(set) * PTCORR_PACKET_WIDE;
    let ip = |kind, ip: Ip| (kind, ip.payload(), ip.compression().into(), 0);
    let bits = |bits: &[bool]| bits.iter().rev().fold(0, |value, bit| value << 1 | u64::from(*bit));
    let (kind, value, detail, flags): (u8, u64, u32, u16) = match packet {
        Packet::Pad => (PTCORR_PACKET_PAD, 0, 0, 0),
        Packet::Tnt { bits, count } => (PTCORR_PACKET_TNT, bits.into(), count.into(), 0),
        Packet::LongTnt { bits, count } => (PTCORR_PACKET_TNT, bits, count.into(), wide(true)),
        Packet::Tip(target) => ip(PTCORR_PACKET_TIP, target),
        Packet::TipPge(target) => ip(PTCORR_PACKET_TIP_PGE, target),
        Packet::TipPgd(target) => ip(PTCORR_PACKET_TIP_PGD, target),
        Packet::Fup(source) => ip(PTCORR_PACKET_FUP, source),
        Packet::Cyc(cycles) => (PTCORR_PACKET_CYC, cycles, 0, 0),
        Packet::Tsc(tsc) => (PTCORR_PACKET_TSC, tsc, 0, 0),
        Packet::Mtc(ctc) => (PTCORR_PACKET_MTC, ctc.into(), 0, 0),
        Packet::Tma { ctc, fast_counter } => (PTCORR_PACKET_TMA, ctc.into(), fast_counter.into(), 0),
        Packet::SpoiledTma([a, b, c, d, e, f]) => {
            (PTCORR_PACKET_SPOILED_TMA, u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), 0, 0)
        }
        Packet::Cbr(ratio) => (PTCORR_PACKET_CBR, ratio.into(), 0, 0),
        Packet::ModeExec { long, default_32, interrupts } => {
            (PTCORR_PACKET_MODE_EXEC, bits(&[long, default_32, interrupts]), 0, 0)
        }
        Packet::ModeTsx { in_transaction, abort } => {
            (PTCORR_PACKET_MODE_TSX, bits(&[in_transaction, abort]), 0, 0)
        }
        Packet::Psb => (PTCORR_PACKET_PSB, 0, 0, 0),
        Packet::PsbEnd => (PTCORR_PACKET_PSBEND, 0, 0, 0),
        Packet::Pip { cr3, non_root } => (PTCORR_PACKET_PIP, cr3, non_root.into(), 0),
        Packet::Vmcs(vmcs) => (PTCORR_PACKET_VMCS, vmcs, 0, 0),
        Packet::Ovf => (PTCORR_PACKET_OVF, 0, 0, 0),
        Packet::TraceStop => (PTCORR_PACKET_TRACE_STOP, 0, 0, 0),
        Packet::Mnt(payload) => (PTCORR_PACKET_MNT, payload, 0, 0),
        Packet::Ptw { payload, wide: w, fup: f } => (PTCORR_PACKET_PTW, payload, 0, wide(w) | fup(f)),
        Packet::ExStop { fup: f } => (PTCORR_PACKET_EXSTOP, 0, 0, fup(f)),
        Packet::Mwait { hints, extensions } => (PTCORR_PACKET_MWAIT, hints.into(), extensions, 0),
        Packet::Pwre(payload) => (PTCORR_PACKET_PWRE, payload.into(), 0, 0),
        Packet::Pwrx(payload) => (PTCORR_PACKET_PWRX, payload, 0, 0),
        Packet::Cfe { kind, vector, fup: f } => (PTCORR_PACKET_CFE, vector.into(), kind.into(), fup(f)),
        Packet::Evd { kind, payload } => (PTCORR_PACKET_EVD, payload, kind.into(), 0),
        Packet::Bbp { kind, wide: w } => (PTCORR_PACKET_BBP, 0, kind.into(), wide(w)),
        Packet::Bip { id, payload, wide: w } => (PTCORR_PACKET_BIP, payload, id.into(), wide(w)),
        Packet::Bep { fup: f } => (PTCORR_PACKET_BEP, 0, 0, fup(f)),
        Packet::Trig { vector, count, multiple, fup: f } => {
            let flags = wide(count.is_some()) | fup(f) | (u16::from(multiple) * PTCORR_PACKET_MULTIPLE);
            (PTCORR_PACKET_TRIG, vector.into(), count.unwrap_or(0).into(), flags)
        }
        _ => (0, 0, 0, 0),
    };
    ptcorr_packet { kind, flags, detail, value, ..ptcorr_packet::default() }
}

pub(super) fn import(kind: u8, flags: u16, value: u64, detail: u32) -> Option<Packet> {
    let (fup, wide) = (flags & PTCORR_PACKET_FUP_FOLLOWS != 0, flags & PTCORR_PACKET_WIDE != 0);
    let ip = || Ip::new(detail.try_into().ok()?, value);
    let bit = |number: u8| value >> number & 1 == 1;
    let [a, b, c, d, e, f, ..] = value.to_le_bytes();
    Some(match kind {
        PTCORR_PACKET_PAD => Packet::Pad,
        PTCORR_PACKET_TNT if wide => Packet::LongTnt { bits: value, count: detail as u8 },
        PTCORR_PACKET_TNT => Packet::Tnt { bits: a, count: detail as u8 },
        PTCORR_PACKET_TIP => Packet::Tip(ip()?),
        PTCORR_PACKET_TIP_PGE => Packet::TipPge(ip()?),
        PTCORR_PACKET_TIP_PGD => Packet::TipPgd(ip()?),
        PTCORR_PACKET_FUP => Packet::Fup(ip()?),
        PTCORR_PACKET_CYC => Packet::Cyc(value),
        PTCORR_PACKET_TSC => Packet::Tsc(value),
        PTCORR_PACKET_MTC => Packet::Mtc(a),
        PTCORR_PACKET_TMA => Packet::Tma { ctc: value as u16, fast_counter: detail as u16 },
        PTCORR_PACKET_SPOILED_TMA => Packet::SpoiledTma([a, b, c, d, e, f]),
        PTCORR_PACKET_CBR => Packet::Cbr(a),
        PTCORR_PACKET_MODE_EXEC => Packet::ModeExec { long: bit(0), default_32: bit(1), interrupts: bit(2) },
        PTCORR_PACKET_MODE_TSX => Packet::ModeTsx { in_transaction: bit(0), abort: bit(1) },
        PTCORR_PACKET_PSB => Packet::Psb,
        PTCORR_PACKET_PSBEND => Packet::PsbEnd,
        PTCORR_PACKET_PIP => Packet::Pip { cr3: value, non_root: detail != 0 },
        PTCORR_PACKET_VMCS => Packet::Vmcs(value),
        PTCORR_PACKET_OVF => Packet::Ovf,
        PTCORR_PACKET_TRACE_STOP => Packet::TraceStop,
        PTCORR_PACKET_MNT => Packet::Mnt(value),
        PTCORR_PACKET_PTW => Packet::Ptw { payload: value, wide, fup },
        PTCORR_PACKET_EXSTOP => Packet::ExStop { fup },
        PTCORR_PACKET_MWAIT => Packet::Mwait { hints: value as u32, extensions: detail },
        PTCORR_PACKET_PWRE => Packet::Pwre(value as u16),
        PTCORR_PACKET_PWRX => Packet::Pwrx(value),
        PTCORR_PACKET_CFE => Packet::Cfe { kind: detail as u8, vector: a, fup },
        PTCORR_PACKET_EVD => Packet::Evd { kind: detail as u8, payload: value },
        PTCORR_PACKET_BBP => Packet::Bbp { kind: detail as u8, wide },
        PTCORR_PACKET_BIP => Packet::Bip { id: detail as u8, payload: value, wide },
        PTCORR_PACKET_BEP => Packet::Bep { fup },
        PTCORR_PACKET_TRIG => Packet::Trig {
            vector: a,
            count: wide.then_some(detail as u16),
            multiple: flags & PTCORR_PACKET_MULTIPLE != 0,
            fup,
        },
        _ => return None,
    })
}
