//! CoreSight trace, out of a recording.

use anyhow::{Result, bail, ensure};
use ptcorr_core::coresight::{Deformatter, Event, Framing};
use ptcorr_core::recording::{Losses, Recording, TraceKind};
use ptcorr_hosted::input::Input;
use ptcorr_hosted::output::OutputFolder;
use ptcorr_hosted::text::counted;

use super::drains::{Chunk, Drains};
use super::file::queue_names;
use super::framing;
use super::report::{Extraction, FileReport, TraceFormat, cut_note};
use super::sinks::Sinks;
use super::sources::{SourceFile, SourceFiles};

pub(super) fn from_recording(
    input: &Input,
    recording: &Recording<'_>,
    folder: &OutputFolder,
) -> Result<Extraction> {
    let drains = Drains::of_rings(recording)?;
    if recording.queues.is_empty() {
        let why =
            why_empty(recording, drains.values().map(|it| it.announced_bytes).fold(0, u64::saturating_add));
        bail!("{} has nothing to extract{}: {why}", input.name(), cut_note(&input.missing(recording)));
    }
    let (mut extraction, mut framed) = (Extraction::new(TraceFormat::Coresight), Vec::new());
    for (ring, (queue, name)) in recording.queues.iter().zip(queue_names(recording.queues)).enumerate() {
        let drains = drains.get(&queue.owner);
        let chunks = drains.unwrap_or(&Drains::default()).cut(recording.parts_of(queue));
        // Where its AUX records were lost, only the bytes can tell.
        let looks_unframed = || chunks.first().is_some_and(|first| framing::is_unframed(first.part.bytes));
        if drains.map_or_else(looks_unframed, |drains| drains.unframed) {
            let file = SourceFile::new(folder, FileReport::new(format!("{name}.bin"), queue.owner, None));
            extraction.files.extend(write_unframed(&chunks, file)?);
        } else {
            framed.extend(chunks.into_iter().map(|chunk| (ring, chunk)));
        }
    }

    // A shared sink drains into the ring of whichever CPU stops last, so a source's bytes are spread
    // over the rings, in the order of the drains.
    framed.sort_by_key(|(_, chunk)| chunk.time);
    let mut files = SourceFiles::new(folder, Sinks::of(recording));
    write_framed(&framed, recording.queues.len(), &mut files)?;
    files.finish(&mut extraction)?;
    ensure!(
        !extraction.files.is_empty(),
        "{} has nothing to extract: its frames hold no bytes of any source; check the CPUs and filters",
        input.name()
    );
    extraction.notes.extend(loss_notes(recording.losses));
    Ok(extraction)
}

fn why_empty(recording: &Recording<'_>, announced: u64) -> String {
    if matches!(&recording.trace, TraceKind::CoreSight(info) if info.snapshot) {
        "no snapshot was taken; send SIGUSR2 to perf record -S".into()
    } else if announced > 0 {
        let bytes = counted(announced, "byte");
        format!("its AUX records announce {bytes} of CoreSight trace, but the recorder did not save them")
    } else if recording.losses.full_ring > 0 {
        "the kernel lost all trace, as when a sink is busy or cannot start".into()
    } else {
        "nothing was traced; check the CPUs and filters".into()
    }
}

fn write_unframed(chunks: &[Chunk<'_>], mut file: SourceFile<'_>) -> Result<Option<FileReport>> {
    for Chunk { part, .. } in chunks {
        if part.gap_before {
            file.mark_gap();
        }
        file.write(part.bytes)?;
    }
    file.finish()
}

fn write_framed(chunks: &[(usize, Chunk<'_>)], rings: usize, files: &mut SourceFiles<'_>) -> Result<()> {
    let mut deformatters = vec![None::<Deformatter>; rings];
    for &(ring, Chunk { part, .. }) in chunks {
        let is_first = deformatters[ring].is_none();
        let deformatter = deformatters[ring].get_or_insert(Deformatter::new(Framing::Memory));
        // A snapshot of a ring that has wrapped does not start at 0.
        if part.gap_before || (is_first && part.aux_offset != 0) {
            files.leave_out(deformatter.pending());
            files.mark_gap(ring);
            deformatter.restart_at(part.aux_offset);
        }
        let mut bytes = part.bytes;
        while let Some(event) = deformatter.next(&mut bytes) {
            match event {
                Event::Data(run) => files.write(ring, &run)?,
                _ => files.mark_gap(ring),
            }
        }
    }
    deformatters.iter().flatten().for_each(|deformatter| files.leave_out(deformatter.pending()));
    Ok(())
}

fn loss_notes(losses: Losses) -> impl Iterator<Item = String> {
    let notes = [
        (losses.full_ring, "the kernel lost trace", "a larger AUX ring (-m,N) loses less"),
        (losses.collisions, "a TRBE's buffer wrapped", "trace may be missing there, so each is a gap"),
        (losses.partial, "the kernel reported holes within the trace", "it did not say where"),
    ];
    let notes = notes.into_iter().filter(|(count, ..)| *count > 0);
    let dropped = (losses.records > 0).then(|| {
        format!(
            "the kernel dropped {}, so a gap may go unmarked or drains be out of order",
            counted(losses.records, "record")
        )
    });
    notes.map(|(count, what, advice)| format!("{what} {}; {advice}", counted(count, "time"))).chain(dropped)
}
