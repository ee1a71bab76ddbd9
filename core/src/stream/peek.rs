//! Questions about a few bytes of trace that need no state.

use crate::packet::{Decoder, Packet};

/// The cycles that the CYC packets among these routine packets count.
#[cfg(feature = "vmx")]
pub(crate) fn cycles_in(mut routine: &[u8]) -> u64 {
    let mut total = 0_u64;
    while !routine.is_empty() {
        let mut window = [0; 16];
        let window = routine.first_chunk().unwrap_or_else(|| {
            window.iter_mut().zip(routine).for_each(|(slot, byte)| *slot = *byte);
            &window
        });
        let (packet, len) = crate::packet::parse::parse_common(window);
        if let Some(Packet::Cyc(cycles)) = packet {
            total = total.saturating_add(cycles);
        }
        routine = routine.get(len.max(1)..).unwrap_or_default();
    }
    total
}

/// Whether the bytes start as the CPU's do when tracing is switched on again: with the time, and no PSB.
pub(crate) fn starts_with_time(mut bytes: &[u8]) -> bool {
    /// Padding, a CYC and an MTC may come first.
    const MOST_PACKETS: usize = 48;
    let mut decoder = Decoder::at_packet(0);
    let packets = core::iter::from_fn(|| decoder.decode_rare(&mut bytes)?.ok()).take(MOST_PACKETS);
    let mut packets = packets
        .map(|decoded| decoded.packet)
        .filter(|packet| !matches!(packet, Packet::Pad | Packet::Cyc(_) | Packet::Mtc(_)));
    matches!(packets.next(), Some(Packet::Tsc(_)))
        && matches!(packets.next(), Some(Packet::Tma { .. } | Packet::SpoiledTma(_) | Packet::Cbr(_)))
}
