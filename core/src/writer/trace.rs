//! One CPU's trace as records.

use super::setup::EVENT_ID;
use super::{AuxtraceHeader, Encoder, TraceSetup};
use crate::packet::{Decoder, PSB, Packet};
use crate::perf_data::{AuxFlags, ByteOrder, RecordKind, TimeConv};
use crate::stream::starts_with_time;

/// A thread, a time, a CPU and the event's ID.
const SAMPLE_ID_SIZE: u16 = 32;
/// As a process and a thread: none that is known.
const NO_TASK: u64 = u64::MAX;

/// Writes one CPU's trace, which may come in chunks cut at any byte.
///
/// Each record ends where a packet does, because perf takes a record's padding for trace. At the start and after a
/// loss, bytes that nothing can decode are left out: those before a PSB, unless the CPU marks a restart there.
#[derive(Clone, Debug)]
pub struct TraceWriter {
    cpu: u32,
    time: TimeConv,
    /// Until the record that says when tracing began is written.
    start_tsc: Option<u64>,
    /// The AUX offset of the next byte to be written.
    offset: u64,
    decoder: Decoder,
    is_decodable: bool,
    /// No byte has come since the last loss.
    is_resuming: bool,
    /// An unfinished packet; or a PSB, which is known only by the byte after it.
    held: heapless::Vec<u8, { PSB.len() + 1 }, u8>,
}

impl TraceWriter {
    /// One for this CPU of a recording whose header `setup` writes.
    pub fn new(setup: &TraceSetup, cpu: u32) -> Self {
        let (time, start_tsc, held) = (setup.time, setup.start_tsc, heapless::Vec::new());
        Self {
            cpu,
            time,
            start_tsc,
            offset: 0,
            decoder: Decoder::new(),
            is_decodable: false,
            is_resuming: false,
            held,
        }
    }

    /// Sends the packets that end in `chunk` as one record, which adds 48 to 55 bytes.
    ///
    /// `tsc` is a host TSC from after the chunk was traced. It helps to solve stamps that are still in guest time.
    pub fn write(&mut self, mut chunk: &[u8], tsc: Option<u64>, send: &mut dyn FnMut(&[u8])) {
        if !chunk.is_empty() && core::mem::take(&mut self.is_resuming) && starts_with_time(chunk) {
            (self.decoder, self.is_decodable) = (Decoder::at_packet(0), true);
        }
        let mut rest = chunk;
        while let Some(item) = self.decoder.decode_rare(&mut rest) {
            if !self.is_decodable && item.is_ok_and(|decoded| decoded.packet == Packet::Psb) {
                (self.is_decodable, chunk) = (true, rest);
                _ = self.held.extend_from_slice(&PSB);
                _ = self.held.extend_from_slice(PSB.get(..self.decoder.pending()).unwrap_or_default());
            }
        }
        if !self.is_decodable {
            return;
        }
        let unfinished = self.decoder.pending();
        let (from_chunk, chunk_tail) = split_tail(chunk, unfinished);
        let held = core::mem::take(&mut self.held);
        let (from_held, held_tail) = split_tail(&held, unfinished - chunk_tail.len());
        _ = self.held.extend_from_slice(held_tail);
        _ = self.held.extend_from_slice(chunk_tail);
        if from_held.is_empty() && from_chunk.is_empty() {
            return;
        }

        let out = &mut Encoder::new(ByteOrder::Little, send);
        if let Some(start_tsc) = self.start_tsc.take() {
            out.record(RecordKind::ITRACE_START, 8 + SAMPLE_ID_SIZE).u64(NO_TASK);
            self.put_sample_id(out, Some(start_tsc));
        }
        let (offset, reference) = (self.offset, tsc.unwrap_or(0));
        let header = AuxtraceHeader { offset, reference, queue: self.cpu, tid: None, cpu: Some(self.cpu) };
        out.auxtrace(&header, &[from_held, from_chunk]);
        self.offset = offset.wrapping_add(from_held.len() as u64).wrapping_add(from_chunk.len() as u64);
    }

    /// Says that the next chunk does not continue the last. `tsc` is about when that was noticed.
    pub fn mark_loss(&mut self, tsc: Option<u64>, send: &mut dyn FnMut(&[u8])) {
        if core::mem::take(&mut self.is_decodable) {
            let out = &mut Encoder::new(ByteOrder::Little, send);
            out.record(RecordKind::AUX, 24 + SAMPLE_ID_SIZE);
            out.u64(self.offset).u64(0).u64(AuxFlags::TRUNCATED.bits());
            self.put_sample_id(out, tsc);
        }
        (self.decoder, self.is_resuming) = (Decoder::new(), true);
        self.held.clear();
    }

    fn put_sample_id(&self, out: &mut Encoder<'_>, tsc: Option<u64>) {
        out.u64(NO_TASK).u64(tsc.map_or(0, |tsc| self.time.to_ns(tsc))).u32(self.cpu).u32(0).u64(EVENT_ID);
    }
}

/// Parts the last `len` bytes, or as many as there are, from the others.
fn split_tail(bytes: &[u8], len: usize) -> (&[u8], &[u8]) {
    bytes.split_at_checked(bytes.len().saturating_sub(len)).unwrap_or_default()
}
