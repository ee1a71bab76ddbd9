//! Packets as text: the SDM's name, then the payload.

use core::fmt::{self, Display, Formatter, Write};

use super::{Ip, Packet};

/// ` name` if the flag is set.
fn flag(set: bool, name: &str) -> impl Display {
    fmt::from_fn(move |f| if set { write!(f, " {name}") } else { Ok(()) })
}

fn branches(f: &mut Formatter<'_>, bits: u64, count: u8) -> fmt::Result {
    f.write_str("TNT ")?;
    (0..count.min(64))
        .rev()
        .try_for_each(|index| f.write_char(if bits >> index & 1 == 1 { 'T' } else { 'N' }))
}

impl Display for Ip {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.payload_len() {
            0 => f.write_str("no-ip"),
            len => write!(f, "{:#0width$x}", self.payload, width = 2 + 2 * len),
        }
    }
}

impl Display for Packet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pad => f.write_str("PAD"),
            Self::Tnt { bits, count } => branches(f, bits.into(), count),
            Self::LongTnt { bits, count } => branches(f, bits, count),
            Self::Tip(ip) => write!(f, "TIP {ip}"),
            Self::TipPge(ip) => write!(f, "TIP.PGE {ip}"),
            Self::TipPgd(ip) => write!(f, "TIP.PGD {ip}"),
            Self::Fup(ip) => write!(f, "FUP {ip}"),
            Self::Cyc(cycles) => write!(f, "CYC {cycles:#x}"),
            Self::Tsc(tsc) => write!(f, "TSC {tsc:#x}"),
            Self::Mtc(ctc) => write!(f, "MTC {ctc:#x}"),
            Self::Tma { ctc, fast_counter } => write!(f, "TMA ctc={ctc:#x} fc={fast_counter:#x}"),
            Self::SpoiledTma(_) => f.write_str("TMA spoiled (erratum SKZ84)"),
            Self::Cbr(ratio) => write!(f, "CBR {ratio:#x}"),
            Self::ModeExec { long, default_32, interrupts } => {
                let bits = if long { 64 } else { 16 << u8::from(default_32) };
                write!(f, "MODE.Exec {bits}-bit{}", flag(interrupts, "if"))
            }
            Self::ModeTsx { in_transaction, abort } => {
                write!(f, "MODE.TSX intx={} abort={}", u8::from(in_transaction), u8::from(abort))
            }
            Self::Psb => f.write_str("PSB"),
            Self::PsbEnd => f.write_str("PSBEND"),
            Self::Pip { cr3, non_root } => write!(f, "PIP cr3={cr3:#x} nr={}", u8::from(non_root)),
            Self::Vmcs(vmcs) => write!(f, "VMCS {vmcs:#x}"),
            Self::Ovf => f.write_str("OVF"),
            Self::TraceStop => f.write_str("TraceStop"),
            Self::Mnt(payload) => write!(f, "MNT {payload:#x}"),
            Self::Ptw { payload, fup, .. } => write!(f, "PTW {payload:#x}{}", flag(fup, "fup")),
            Self::ExStop { fup } => write!(f, "EXSTOP{}", flag(fup, "fup")),
            Self::Mwait { hints, extensions } => write!(f, "MWAIT hints={hints:#x} ext={extensions:#x}"),
            Self::Pwre(payload) => write!(f, "PWRE {payload:#x}"),
            Self::Pwrx(payload) => write!(f, "PWRX {payload:#x}"),
            Self::Cfe { kind, vector, fup } => {
                write!(f, "CFE type={kind:#x} vector={vector:#x}{}", flag(fup, "fup"))
            }
            Self::Evd { kind, payload } => write!(f, "EVD type={kind:#x} {payload:#x}"),
            Self::Bbp { kind, wide } => write!(f, "BBP type={kind:#x} size={}", 4 << u8::from(wide)),
            Self::Bip { id, payload, .. } => write!(f, "BIP id={id:#x} {payload:#x}"),
            Self::Bep { fup } => write!(f, "BEP{}", flag(fup, "fup")),
            Self::Trig { vector, count, multiple, fup } => {
                write!(f, "TRIG vector={vector:#x}{}{}", flag(multiple, "mult"), flag(fup, "fup"))?;
                count.map_or(Ok(()), |count| write!(f, " count={count}"))
            }
        }
    }
}
