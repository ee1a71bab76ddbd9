//! Intel PT, as files that libipt's tools read.

use anyhow::{Result, ensure};
use ptcorr_core::packet::{Decoder, PSB, find_psb, rfind_psb};
use ptcorr_hosted::correlation::{Correlation, Options, Source, SourceQueue};
use ptcorr_hosted::input::Recording;
use ptcorr_hosted::output::OutputFolder;

use super::file::{TraceFile, queue_names};
use super::report::{FileReport, GuestStamps, Kind, Report};
use super::stitch::{Piece, stitch};

pub(super) fn from_recording(
    recording: &Recording<'_>,
    options: &Options,
    folder: &OutputFolder,
) -> Result<Report> {
    let correlation = Correlation::of(Source::new(recording.data.input, &options.timing)?, options)?;
    let mut report = Report::new(Kind::IntelPt);
    let summary = correlation.summary;
    report.guest_stamps = Some(GuestStamps {
        rewritten: summary.rewritten,
        estimated: summary.estimated,
        unsolved: summary.unsolved,
    });
    let queues = recording.queues.iter().zip(&correlation.source.queues);
    for ((queue, solved), name) in queues.zip(queue_names(&recording.queues)) {
        let mut file = TraceFile::new(folder, FileReport::new(format!("{name}.pt"), Some(queue.owner), None));
        let stitched = stitch(queue);
        report.repeated_bytes += stitched.repeated;
        let trace = HostTime { correlation: &correlation, first_buffer: solved.buffers.start };
        for stretch in &stitched.stretches {
            for stretch in stretch.chunk_by(|_, next| trace.can_continue_into(next)) {
                let mut packets = WholePackets::new(&mut file);
                stretch.iter().try_for_each(|piece| trace.write(piece, &mut packets))?;
                report.undecodable_bytes += packets.finish()?;
            }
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

/// One queue's corrected bytes.
struct HostTime<'a> {
    correlation: &'a Correlation<'a>,
    first_buffer: usize,
}

impl HostTime<'_> {
    /// Where correlation saw a gap, it began again at a PSB. Guest stamps before that are still guest time.
    fn can_continue_into(&self, piece: &Piece) -> bool {
        let summary = &self.correlation.summary;
        let has_guests = summary.saw_guest || summary.rewritten + summary.unsolved > 0;
        let buffer = &self.correlation.source.buffers[self.first_buffer + piece.buffer];
        let bytes = buffer.bytes();
        let unscanned = || bytes[..find_psb(bytes).unwrap_or(bytes.len())].iter().skip(piece.range.start);
        !has_guests || buffer.continues() || unscanned().all(|&byte| byte == 0)
    }

    fn write(&self, piece: &Piece, packets: &mut WholePackets<'_, '_>) -> Result<()> {
        let index = self.first_buffer + piece.buffer;
        let position = self.correlation.source.buffers[index].position();
        for part in self.correlation.pieces(&SourceQueue { owner: None, buffers: index..index + 1 }) {
            let offset = (part.position - position) as usize;
            let [start, end] = [piece.range.start, piece.range.end]
                .map(|at| at.saturating_sub(offset).min(part.bytes.len()));
            packets.write(&part.bytes[start..end])?;
        }
        Ok(())
    }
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
