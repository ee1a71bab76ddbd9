//! Intel PT, as files that libipt's tools read.

use anyhow::{Result, ensure};
use ptcorr_core::packet::{Decoder, PSB, find_psb, rfind_psb};
use ptcorr_core::recording::Recording;
use ptcorr_hosted::correlation::{Options, clock_notes};
use ptcorr_hosted::input::{Input, blind_spots};
use ptcorr_hosted::output::OutputFolder;

use super::file::{TraceFile, queue_names};
use super::report::{Extraction, FileReport, GuestStamps, TraceFormat};

pub(super) fn from_recording<'a>(
    input: &'a Input,
    recording: Recording<'a>,
    options: &Options,
    folder: &OutputFolder,
) -> Result<Extraction> {
    input.require_intel_pt(&recording)?;
    let correlated = input.correlate_recording(recording, options)?;
    let (summary, queues) = (correlated.summary(), correlated.recording.queues);
    let mut extraction = Extraction::new(TraceFormat::IntelPt);
    extraction.guest_stamps = Some(GuestStamps {
        rewritten: summary.rewritten,
        estimated: summary.estimated,
        unsolved: summary.unsolved,
    });
    let mut copy = Vec::new();
    for (queue, name) in queues.iter().zip(queue_names(queues)) {
        let mut file = TraceFile::new(folder, FileReport::new(format!("{name}.pt"), queue.owner, None));
        let parts: Vec<_> = correlated.parts_of(queue).collect();
        for stretch in parts.chunk_by(|_, next| !next.gap_before) {
            let mut packets = WholePackets::new(&mut file);
            for part in stretch {
                copy.resize(part.bytes.len(), 0);
                packets.write(correlated.copy(part, &mut copy))?;
            }
            extraction.undecodable_bytes += packets.finish()?;
        }
        extraction.files.extend(file.finish()?);
    }
    ensure!(
        !extraction.files.is_empty(),
        "{} has nothing to extract: its trace has no PSB to start decoding at; record for longer, or with a \
         larger snapshot or a smaller psb_period",
        input.name()
    );
    extraction.notes = [blind_spots(&correlated.recording), clock_notes(&correlated)].concat();
    Ok(extraction)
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
