//! Intel PT, as files that libipt's tools read.

use anyhow::{Result, ensure};
use ptcorr_core::packet::{Decoder, PSB, find_psb, rfind_psb};

use super::file::{TraceFile, queue_names};
use super::report::{FileReport, Kind, Report};
use super::stitch::stitch;
use crate::input::Recording;
use crate::output::OutputFolder;

/// Trace is copied, to be corrected, this much at a time.
const CHUNK: usize = 1 << 20;

pub(super) fn from_recording(recording: &Recording<'_>, folder: &OutputFolder) -> Result<Report> {
    recording.intel_pt()?;
    let mut report = Report::new(Kind::IntelPt);
    for (queue, name) in recording.queues.iter().zip(queue_names(&recording.queues)) {
        let mut file = TraceFile::new(folder, FileReport::new(format!("{name}.pt"), Some(queue.owner), None));
        let stitched = stitch(queue);
        report.repeated_bytes += stitched.repeated;
        for stretch in stitched.stretches {
            let mut packets = WholePackets::new(&mut file);
            for piece in stretch {
                let buffer = &queue.buffers[piece.buffer];
                for chunk in buffer.bytes[piece.range].chunks(CHUNK) {
                    packets.write(chunk)?;
                }
            }
            report.undecodable_bytes += packets.finish()?;
        }
        report.files.extend(file.finish()?);
    }
    ensure!(
        !report.files.is_empty(),
        "{} has nothing to extract: its trace has no PSB to start decoding at; record for longer, or with a \
         larger snapshot or a smaller psb_period",
        recording.data.input.name()
    );
    Ok(report)
}

/// Writes one stretch from its first PSB to its last whole packet, so that no packet spans a gap.
struct WholePackets<'a, 'folder> {
    file: &'a mut TraceFile<'folder>,
    /// The bytes from the last PSB on; before the first, those that may begin it.
    held: Vec<u8>,
    synced: bool,
    dropped: u64,
}

impl<'a, 'folder> WholePackets<'a, 'folder> {
    fn new(file: &'a mut TraceFile<'folder>) -> Self {
        file.mark_gap();
        Self { file, held: Vec::new(), synced: false, dropped: 0 }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let unsearched = self.held.len().saturating_sub(PSB.len());
        self.held.extend_from_slice(bytes);
        if !self.synced {
            let first = find_psb(&self.held);
            self.synced = first.is_some();
            let unusable = first.unwrap_or(self.held.len().saturating_sub(PSB.len()));
            self.dropped += self.held.drain(..unusable).len() as u64;
        }
        if let Some(last) = self.held.get(unsearched..).and_then(rfind_psb) {
            self.release(unsearched + last)?;
        }
        Ok(())
    }

    fn release(&mut self, len: usize) -> Result<()> {
        self.file.write(self.held.drain(..len).as_slice())
    }

    /// Gives the bytes that were left out.
    fn finish(mut self) -> Result<u64> {
        if self.synced {
            let mut decoder = Decoder::new();
            decoder.packets(&self.held).for_each(drop);
            self.release(self.held.len() - decoder.pending())?;
            self.file.mark_sync(0);
        }
        Ok(self.dropped + self.held.len() as u64)
    }
}
