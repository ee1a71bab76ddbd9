//! The packet decoder, and what runs on it.

use ptcorr_core::clock::{Clock, Ratio, Timing};
use ptcorr_core::packet::{Decoder, PSB, Packet};
use ptcorr_core::vmx::Tracker;

use super::Choices;

/// Chunks change nothing, packets do not overlap, and each one survives encoding.
pub fn packets(data: &[u8]) {
    let mut choices = Choices(data);
    let chunk_len = choices.chunk_len();
    let mut timing = Timing::default();
    timing.tsc_ctc = Ratio::new(choices.number(3) as u32, choices.byte().into());
    timing.mtc_period = Some(choices.byte() % 17);
    timing.max_non_turbo_ratio = choices.byte();
    let trace = [&PSB, choices.0].concat();

    let whole: Vec<_> = Decoder::new().packets(&trace).collect();
    let mut decoder = Decoder::new();
    let chunked: Vec<_> =
        trace.chunks(chunk_len).flat_map(|chunk| decoder.packets(chunk).collect::<Vec<_>>()).collect();
    assert_eq!(whole, chunked);
    let mut folded = Vec::new();
    Decoder::new().packets(&trace).for_each(|item| folded.push(item));
    assert_eq!(whole, folded);

    let (mut clock, mut end) = (Clock::new(timing), 0);
    for decoded in whole.iter().flatten() {
        assert!(decoded.offset >= end);
        end = decoded.offset + u64::from(decoded.len);
        let before = clock.now();
        clock.update(&decoded.packet);
        assert!(clock.now() >= before || matches!(decoded.packet, Packet::Tsc(_)));
        assert!(!decoded.packet.to_string().is_empty());
        assert_eq!(reparse(decoded.packet), Some(decoded.packet));
    }
    assert!(end <= trace.len() as u64);

    let events = |chunk_len| {
        let mut tracker = Tracker::new(timing);
        let of_chunk = |mut chunk| std::iter::from_fn(|| tracker.next_event(&mut chunk)).collect::<Vec<_>>();
        trace.chunks(chunk_len).flat_map(of_chunk).collect::<Vec<_>>()
    };
    assert_eq!(events(chunk_len), events(trace.len()));
}

fn reparse(packet: Packet) -> Option<Packet> {
    let context = match packet {
        Packet::Bip { wide, .. } => Packet::Bbp { kind: 0, wide },
        _ => Packet::PsbEnd,
    };
    let bytes = [&PSB[..], &context.encode(), &packet.encode()].concat();
    Some(Decoder::new().packets(&bytes).nth(2)?.ok()?.packet)
}
