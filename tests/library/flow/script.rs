//! A few instructions and packets, and the records that they give, as text.

use ptcorr_core::flow::{CodeSection, CodeSections, FlowConfig, FlowDecoder, FlowKind, FlowRecord};
use ptcorr_core::packet::{Ip, Packet};
use ptcorr_core::stream::Errata;
use ptcorr_core::vmx::BranchFlags;
use ptcorr_tests::flow::{Lent, Tracer};
use ptcorr_tests::ip;

pub(super) const NOP: u8 = 0x90;
pub(super) const RET: u8 = 0xc3;
pub(super) const JZ: u8 = 0x74;
pub(super) const JMP: u8 = 0xeb;
pub(super) const CALL: u8 = 0xe8;
pub(super) const JMP_RAX: &[u8] = &[0xff, 0xe0];
pub(super) const CALL_RAX: &[u8] = &[0xff, 0xd0];
pub(super) const MOV_CR3: &[u8] = &[0x0f, 0x22, 0xd8];
pub(super) const VMRESUME: &[u8] = &[0x0f, 0x01, 0xc3];

pub(super) const OFF: Packet = Packet::TipPgd(ip::SUPPRESSED);
pub(super) const ABORT: Packet = Packet::ModeTsx { in_transaction: false, abort: true };

/// Pieces of code, each with its address.
pub(super) type Pieces<'a> = &'a [(u64, &'a [u8])];

pub(super) fn tip(address: u64) -> Packet {
    Packet::Tip(Ip::full(address))
}

pub(super) fn fup(address: u64) -> Packet {
    Packet::Fup(Ip::full(address))
}

pub(super) fn on(address: u64) -> Packet {
    Packet::TipPge(Ip::full(address))
}

pub(super) fn off_to(address: u64) -> Packet {
    Packet::TipPgd(Ip::full(address))
}

/// `t` is taken, and `n` is not.
pub(super) fn tnt(outcomes: &str) -> Packet {
    let bits = outcomes.bytes().fold(0, |bits, outcome| bits << 1 | u64::from(outcome == b't'));
    match outcomes.len() as u8 {
        count @ ..=6 => Packet::Tnt { bits: bits as u8, count },
        count => Packet::LongTnt { bits, count },
    }
}

pub(super) fn encode(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.encode().to_vec()).collect()
}

/// The packets after an empty PSB+, and enough padding for the fast path to reach the last.
pub(super) fn trace(packets: &[Packet]) -> Vec<u8> {
    encode(&[&[Packet::Psb, Packet::PsbEnd], packets, &[Packet::Pad; 16]].concat())
}

pub(super) fn config(errata: Errata) -> FlowConfig {
    let mut config = FlowConfig::default();
    (config.errata, config.timing) = (errata, Tracer::timing());
    config
}

pub(super) fn sections(code: Pieces<'_>) -> Vec<CodeSection<'_>> {
    code.iter().map(|(address, bytes)| CodeSection::new(*address, bytes)).collect()
}

/// The records, which must not depend on what the decoder is lent.
pub(super) fn records(config: FlowConfig, sections: &[CodeSection<'_>], trace: &[u8]) -> Vec<FlowRecord> {
    let [least, ample] = [Lent::LEAST, Lent::AMPLE]
        .map(|lent| lent.decode(&mut FlowDecoder::new(config), trace, &mut CodeSections(sections)));
    assert_eq!(least, ample);
    ample
}

/// For each record: its number of instructions, `from`, a branch's target, and its flags or kind.
pub(super) fn text(records: &[FlowRecord]) -> String {
    let line = |record: &FlowRecord| {
        let FlowRecord { instructions, from, to, .. } = record;
        let flags = (record.flags - BranchFlags::BRANCH).iter_names();
        let flags: String = flags.map(|(name, _)| format!(" {}", name.to_lowercase())).collect();
        match record.kind {
            FlowKind::Branch if record.flags.contains(BranchFlags::TRACE_BEGIN) => format!("begin {to:x}"),
            FlowKind::Branch => format!("{instructions} {from:x}>{to:x}{}", flags.replace("trace_", "")),
            kind => format!("{instructions} {from:x} {}", kind.name().to_string_lossy()),
        }
    };
    records.iter().map(line).collect::<Vec<_>>().join("; ")
}

pub(super) fn flow_with(errata: Errata, code: Pieces<'_>, packets: &[Packet]) -> String {
    text(&records(config(errata), &sections(code), &trace(packets)))
}

/// On a CPU with no errata.
pub(super) fn flow(code: Pieces<'_>, packets: &[Packet]) -> String {
    flow_with(Errata::empty(), code, packets)
}
