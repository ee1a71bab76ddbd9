//! Decoding a correlated recording where it lies, with no patched copy.

use super::cache::Cache;
use super::code::Code;
use super::config::Config;
use super::decoder::Decoder;
use super::record::Record;
use crate::clock::host::HostStamp;
use crate::packet::{self, Packet};
use crate::recording::{Correlated, Part, Recording};

impl Config {
    /// For the trace of this recording, through [`Decoder::decode_part`].
    pub fn of(recording: &Recording<'_>) -> Self {
        Self { timing: recording.config.timing, errata: recording.config.errata, ..Self::default() }
    }
}

impl Decoder {
    /// As [`decode`](Self::decode), for the next part of a queue. It leaves the rest in `part`.
    ///
    /// Times are the host's, and a gap before the part is marked. Stream offsets run on across gaps.
    pub fn decode_part(
        &mut self,
        correlated: &Correlated<'_>,
        part: &mut Part<'_>,
        code: &mut dyn Code,
        cache: &mut Cache<'_>,
        records: &mut [Record],
    ) -> usize {
        if core::mem::take(&mut part.gap_before) {
            let buffer = correlated.recording.buffers.get(part.buffer).filter(|_| part.start == 0);
            self.mark_loss(buffer.is_some_and(|buffer| buffer.starts_with_packet()));
        }
        if let Some(tsc) = part.reference {
            self.set_reference(tsc);
        }
        let (mut input, to_position) = (part.bytes, part.position.wrapping_sub(self.offset()));
        let mut stamps = |offset: u64, tsc| stamp_at(correlated, offset.wrapping_add(to_position), tsc);
        let count = self.decode_with(&mut input, code, cache, records, Some(&mut stamps));
        *part = part.slice(part.bytes.len().saturating_sub(input.len())..part.bytes.len());
        count
    }
}

/// The host's TSC in the PSB+ that a part starts with, if that holds one and it is solved.
pub fn time_at_psb(correlated: &Correlated<'_>, part: &Part<'_>) -> Option<u64> {
    let (mut decoder, mut input) = (packet::Decoder::at_packet(part.position), part.bytes);
    loop {
        let decoded = decoder.decode(&mut input)?.ok()?;
        match decoded.packet {
            Packet::Tsc(tsc) => return stamp_at(correlated, decoded.offset.wrapping_add(1), tsc).tsc,
            Packet::PsbEnd | Packet::Ovf => return None,
            _ => {}
        }
    }
}

fn stamp_at(correlated: &Correlated<'_>, position: u64, tsc: u64) -> HostStamp {
    correlated.solution.host_stamps(position)(position, tsc)
}
