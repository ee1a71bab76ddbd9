//! A small guest program, and the trace of one run of it.

use ptcorr_core::packet::{Ip, Packet};

use crate::c_text;

const CODE: [&[u8]; 6] = [
    &[0xb9, 3, 0, 0, 0], // 1000: mov ecx, 3
    &[0xe8, 6, 0, 0, 0], // 1005: call 1010
    &[0xff, 0xc9],       // 100a: dec ecx
    &[0x75, 0xf7],       // 100c: jnz 1005
    &[0x0f, 0xa2],       // 100e: cpuid
    &[0xc3],             // 1010: ret
];

pub(crate) const PRINTED: &str = "\
last branches before the exit at 0x100e
  0x1010 -> 0x100a return
  0x100c -> 0x1005 jump
  0x1005 -> 0x1010 call
  0x1010 -> 0x100a return
";

/// The definitions of `guest_code` and `guest_run`.
pub(crate) fn source() -> String {
    let (pip, host) = (|non_root| Packet::Pip { cr3: 0x5000, non_root }, Ip::full(0xffff_ffff_8100_0000));
    let mode = Packet::ModeExec { long: true, default_32: false, interrupts: false };
    let psb = [Packet::Psb, mode, Packet::Fup(host), pip(false), Packet::Vmcs(7), Packet::PsbEnd];
    // Three compressed returns, each followed by the jump, which is not taken the last time.
    let run = [pip(true), Packet::Tip(Ip::full(0x1000)), Packet::Tnt { bits: 0b11_1110, count: 6 }];
    let exit = [Packet::Fup(Ip::full(0x100e)), pip(false), Packet::Tip(host)];
    let trace = psb.iter().chain(&run).chain(&exit).flat_map(|packet| packet.encode().to_vec());
    [
        c_text::array("static const uint8_t guest_bytes", CODE.concat()),
        "static const ptcorr_flow_section guest_code = {.address = 0x1000, .bytes = guest_bytes, \
         .length = sizeof guest_bytes, .flags = PTCORR_FLOW_IN_GUEST};\n"
            .to_owned(),
        c_text::array("static const uint8_t guest_run", trace),
    ]
    .concat()
}
