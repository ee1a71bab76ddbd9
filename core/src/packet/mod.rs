//! Intel PT packets: bytes to values and back. Terms follow the Intel SDM, volume 3C.

mod boundary;
mod decoder;
mod display;
mod encode;
pub(crate) mod parse;
mod psb;
pub(crate) mod routine;

pub(crate) use boundary::boundary_from;
pub use decoder::{Damage, Decoded, Decoder, Packets};
pub use encode::Encoded;
pub use parse::Fault;
pub(crate) use psb::run_len as psb_run_len;
pub use psb::{PSB, find_psb, rfind_psb};

/// The bits of a timestamp that a TSC packet holds.
pub const TSC_MASK: u64 = (1 << 56) - 1;

/// The payload of a VMCS packet when no VMCS is loaded.
pub const NO_VMCS: u64 = (1 << 40) - 1;

/// One packet. `fup` says that a FUP packet follows and belongs to it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "fields are described with their packet")]
pub enum Packet {
    /// Padding.
    Pad,
    /// Up to 6 branch outcomes, the oldest in bit `count - 1`.
    Tnt { bits: u8, count: u8 },
    /// Up to 47 branch outcomes, the oldest in bit `count - 1`.
    LongTnt { bits: u64, count: u8 },
    /// A branch target.
    Tip(Ip),
    /// Tracing starts at this address.
    TipPge(Ip),
    /// Tracing stops.
    TipPgd(Ip),
    /// The source of an asynchronous event.
    Fup(Ip),
    /// Core cycles since the last CYC.
    Cyc(u64),
    /// Bits 55:0 of the time-stamp counter, in guest time inside a guest.
    Tsc(u64),
    /// Eight bits of the crystal clock.
    Mtc(u8),
    /// Bits 15:0 of the crystal clock at the last TSC packet, and the TSC ticks since that tick.
    Tma { ctc: u16, fast_counter: u16 },
    /// A TMA with reserved bits set, and the stray byte after it (erratum SKZ84).
    SpoiledTma([u8; 6]),
    /// The core:bus frequency ratio.
    Cbr(u8),
    /// The execution mode: CS.L, CS.D and the interrupt flag.
    ModeExec { long: bool, default_32: bool, interrupts: bool },
    /// The transaction state.
    ModeTsx { in_transaction: bool, abort: bool },
    /// A synchronisation point. The packets up to PSBEND restate the state.
    Psb,
    /// The end of PSB+.
    PsbEnd,
    /// The page table address, and whether a guest runs (NR).
    Pip { cr3: u64, non_root: bool },
    /// Bits 51:12 of the loaded VMCS's address, as perf prints them; see [`NO_VMCS`].
    Vmcs(u64),
    /// Packets were dropped.
    Ovf,
    /// Tracing reached a stop region.
    TraceStop,
    /// A model-specific maintenance payload.
    Mnt(u64),
    /// The operand of PTWRITE, 8 bytes if `wide` and else 4.
    Ptw { payload: u64, wide: bool, fup: bool },
    /// Execution stopped.
    ExStop { fup: bool },
    /// The operands of MWAIT.
    Mwait { hints: u32, extensions: u32 },
    /// Entry to a sleep state; the raw payload.
    Pwre(u16),
    /// Exit from a sleep state; the raw payload of 5 bytes.
    Pwrx(u64),
    /// A control flow event.
    Cfe { kind: u8, vector: u8, fup: bool },
    /// Data for the next control flow event.
    Evd { kind: u8, payload: u64 },
    /// The start of a PEBS block whose items have 8 bytes if `wide` and else 4.
    Bbp { kind: u8, wide: bool },
    /// An item of a PEBS block.
    Bip { id: u8, payload: u64, wide: bool },
    /// The end of a PEBS block.
    Bep { fup: bool },
    /// A trigger event, with an instruction count if one was sent.
    Trig { vector: u8, count: Option<u16>, multiple: bool, fup: bool },
}

/// An address as a packet holds it: only the bytes that differ from the last one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ip {
    /// The header's IPBytes field.
    compression: u8,
    payload: u64,
}

impl Ip {
    /// From a header's IPBytes field, unless that is invalid. Excess bytes of `payload` are dropped.
    pub const fn new(compression: u8, payload: u64) -> Option<Self> {
        let len = Self { compression, payload }.payload_len();
        if matches!(compression, 0..=4 | 6) {
            Some(Self { compression, payload: payload & low_bytes(len) })
        } else {
            None
        }
    }

    /// The header's IPBytes field.
    pub const fn compression(self) -> u8 {
        self.compression
    }

    /// A whole address.
    pub const fn full(ip: u64) -> Self {
        Self { compression: 6, payload: ip }
    }

    /// The bytes that the packet holds.
    pub const fn payload(self) -> u64 {
        self.payload
    }

    /// The address, given the last one that any packet held. PSB resets that to 0.
    pub const fn expand(self, last_ip: u64) -> Option<u64> {
        match self.compression {
            0 => None,
            3 => Some(((self.payload << 16).cast_signed() >> 16).cast_unsigned()),
            _ => Some(last_ip & !low_bytes(self.payload_len()) | self.payload),
        }
    }

    const fn payload_len(self) -> usize {
        // One nibble for each value of IPBytes; 5 and 7 are invalid.
        (0x0806_6420_u32 >> ((self.compression & 7) * 4) & 15) as usize
    }
}

/// A mask of the low `count` bytes, for `count` up to 8.
const fn low_bytes(count: usize) -> u64 {
    // Two shifts, since one of 64 bits is not defined.
    !(u64::MAX << (count * 4) << (count * 4))
}
