//! CoreSight trace, out of a raw dump.

use anyhow::{Result, bail, ensure};
use ptcorr_core::coresight::Event;
use ptcorr_hosted::input::{Input, is_raw_pt, other_format};
use ptcorr_hosted::output::OutputFolder;
use ptcorr_hosted::text::counted;

use super::framing::{DumpLayout, Frames, has_frame_syncs};
use super::report::{Extraction, TraceFormat};
use super::sinks::Sinks;
use super::sources::SourceFiles;

pub(crate) fn from_dump(input: &Input, is_from_port: bool, folder: &OutputFolder) -> Result<Extraction> {
    let (dump, frames) = (input.bytes(), find_frames(input, is_from_port)?);
    let mut files = SourceFiles::new(folder, Sinks::default());
    // Frames are trusted into a stretch of noise, up to the first run that shows it.
    let (mut skip_until, mut skipped) = (0, 0);
    let cut = frames.layout.walk(dump, |offset, event| {
        let Event::Data(run) = event else {
            files.mark_gap(0);
            return Ok(());
        };
        if let Some(noise) = frames.noise_at(offset).filter(|_| !frames.vouches_for(&run)) {
            skip_until = noise.end;
            files.mark_gap(0);
        }
        if offset < skip_until {
            skipped += run.bytes().len();
            return Ok(());
        }
        files.write(0, &run)
    })?;
    files.leave_out(cut + skipped);

    let mut extraction = Extraction::new(TraceFormat::Coresight);
    files.finish(&mut extraction)?;
    if frames.layout != DumpLayout::Memory && !is_from_port {
        extraction
            .notes
            .push("the dump has frame syncs, so it was read as a port's; add --port to say so".into());
    }
    if frames.layout == DumpLayout::Dstream {
        extraction
            .notes
            .push("the capture is a DSTREAM probe's, whose own 8 bytes in every 512 were skipped".into());
    }
    if skipped > 0 {
        let bytes = counted(skipped as u64, "byte");
        extraction
            .notes
            .push(format!("{bytes} of those left out are no frames; perhaps the sink never wrote there"));
    }
    Ok(extraction)
}

fn find_frames(input: &Input, is_from_port: bool) -> Result<Frames> {
    let dump = input.bytes();
    ensure!(!is_raw_pt(dump), "{} is raw Intel PT, not CoreSight; `ptcorr correlate` reads it", input.name());
    let mut layouts = Vec::new();
    layouts.extend((!is_from_port).then_some(DumpLayout::Memory));
    if is_from_port || has_frame_syncs(dump) {
        layouts.extend([DumpLayout::Port, DumpLayout::Dstream]);
    }
    let readings: Vec<_> = layouts.into_iter().map(|layout| Frames::judge(dump, layout)).collect();
    let is_unframed = readings.iter().any(|frames| frames.is_unframed);
    if let Some(best) = readings.into_iter().filter(Frames::has_sources).min_by_key(|frames| frames.faults) {
        return Ok(best);
    }
    // Only now, since a frame can start like an archive.
    if let Some(message) = other_format(&input.name(), dump) {
        bail!(message);
    }
    let advice = match (is_unframed, is_from_port) {
        (true, _) => {
            "its bytes are not the formatter's frames. With the formatter off, or from a TRBE, they are one source's \
             already, so give them to the decoder as they are. A sink's dump must start at a frame"
        }
        (false, true) => "a port's frames follow a frame sync, so for a sink's memory leave out --port",
        (false, false) => "the sink may have been empty, or its formatter off",
    };
    bail!("{} has no frames with bytes of a source; {advice}", input.name())
}
