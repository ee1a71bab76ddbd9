//! Decoding a correlated recording where it lies, with no patched copy.

use super::cache::Cache;
use super::code::Code;
use super::config::FlowConfig;
use super::decoder::FlowDecoder;
use super::record::FlowRecord;
use crate::clock::host::HostStamp;
use crate::packet::{self, Packet};
use crate::recording::{Correlated, Part, Queue, Recording};

/// 4 KiB of stack.
const RECORDS_AT_ONCE: usize = 64;

impl FlowConfig {
    /// For the trace of this recording, through [`FlowDecoder::decode_part`].
    pub fn of(recording: &Recording<'_>) -> Self {
        Self { timing: recording.config.timing, errata: recording.config.errata, ..Self::default() }
    }
}

impl FlowDecoder {
    /// As [`decode`](Self::decode), for the next part of a queue. It leaves the rest in `part`.
    ///
    /// Times are the host's, and a gap before the part is marked. Stream offsets run on across gaps.
    pub fn decode_part(
        &mut self,
        correlated: &Correlated<'_>,
        part: &mut Part<'_>,
        code: &mut dyn Code,
        cache: &mut Cache<'_>,
        records: &mut [FlowRecord],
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

    /// Decodes all of a queue, and gives `each` its records a few at a time, until that returns an error.
    pub fn decode_queue<E>(
        &mut self,
        correlated: &Correlated<'_>,
        queue: &Queue,
        code: &mut dyn Code,
        cache: &mut Cache<'_>,
        mut each: impl FnMut(&[FlowRecord]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut records = [FlowRecord::EMPTY; RECORDS_AT_ONCE];
        for mut part in correlated.parts_of(queue).map(Some).chain([None]) {
            if part.is_none() {
                self.finish();
            }
            let mut count = records.len();
            while count == records.len() {
                count = match &mut part {
                    Some(part) => self.decode_part(correlated, part, code, cache, &mut records),
                    None => self.decode(&mut &[][..], code, cache, &mut records),
                };
                each(records.get(..count).unwrap_or_default())?;
            }
        }
        Ok(())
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
