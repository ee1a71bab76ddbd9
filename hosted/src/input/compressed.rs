//! The records inside the compressed records of `perf record -z`.

use anyhow::{Context, Result, bail, ensure};
use ptcorr_core::perf_data::{ByteOrder, ErrorKind, Record, Records};
use zstd::stream::raw::{Decoder, Operation};

/// How much is expanded at a time.
const STEP: usize = 128 << 10;
/// The most that one inner record and its payload may take, as they are held in memory.
const MAX_RECORD: usize = 16 << 20;
/// A stream may expand to this, plus `MAX_RATIO` times its own size: a small file cannot keep us for hours.
const FREE_EXPANSION: u64 = 256 << 20;
const MAX_RATIO: u64 = 4096;

/// Expands one file's zstd stream. Inner records may straddle the outer ones.
pub(super) struct Expander {
    decoder: Decoder<'static>,
    order: ByteOrder,
    step: Vec<u8>,
    /// Expanded bytes that are not yet a whole record, and their offset in the expanded stream.
    pending: Vec<u8>,
    offset: u64,
    allowance: u64,
}

impl Expander {
    pub(super) fn new(order: ByteOrder) -> Result<Self> {
        let (step, pending) = (vec![0; STEP], Vec::new());
        Ok(Self { decoder: Decoder::new()?, order, step, pending, offset: 0, allowance: FREE_EXPANSION })
    }

    /// Visits each record that `compressed` completes. `place` describes the outer record, for errors.
    pub(super) fn feed(
        &mut self,
        mut compressed: &[u8],
        place: impl Fn() -> String,
        visit: &mut impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.allowance += compressed.len() as u64 * MAX_RATIO;
        loop {
            let status = self.decoder.run_on_buffers(compressed, &mut self.step).with_context(&place)?;
            compressed = &compressed[status.bytes_read..];
            self.pending.extend_from_slice(&self.step[..status.bytes_written]);
            ensure!(self.offset <= self.allowance, "{}: it expands over {MAX_RATIO} times", place());

            let mut whole = 0;
            for record in Records::new(&self.pending, self.order, self.offset) {
                match record {
                    Ok(record) if record.missing() == 0 => {
                        whole = (record.payload_offset() - self.offset) as usize + record.payload().len();
                        visit(record)?;
                    }
                    Err(error) if error.kind != ErrorKind::CutRecord => {
                        bail!("{}: its expanded stream has {error}", place())
                    }
                    _ => break,
                }
            }
            self.pending.drain(..whole);
            self.offset += whole as u64;
            ensure!(self.pending.len() <= MAX_RECORD, "{}: it holds a record of over 16 MiB", place());
            if compressed.is_empty() && status.bytes_written < STEP {
                return Ok(());
            }
        }
    }

    /// Visits a last record whose payload is cut short. Returns how many bytes were no whole record.
    pub(super) fn finish(self, visit: &mut impl FnMut(Record<'_>) -> Result<()>) -> Result<usize> {
        match Records::new(&self.pending, self.order, self.offset).next() {
            Some(Ok(record)) => visit(record).map(|()| 0),
            _ => Ok(self.pending.len()),
        }
    }
}
