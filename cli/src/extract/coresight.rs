//! CoreSight trace, out of a recording or a raw dump.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use ptcorr_core::coresight::{BARRIER, FRAME_LEN, Framing};
use ptcorr_core::perf_data::{AuxFlags, Body, RecordKind};
use ptcorr_hosted::input::{Input, Owner, Queue, Recording, Trace};
use ptcorr_hosted::output::OutputFolder;
use ptcorr_hosted::text::counted;

use super::cut_note;
use super::file::queue_names;
use super::report::{FileReport, Kind, Report};
use super::sources::{Frames, Source, Sources};
use super::stitch::{Piece, stitch};

pub(crate) fn from_dump(input: &Input, framing: Framing, folder: &OutputFolder) -> Result<Report> {
    let mut report = Report::new(Kind::Coresight);
    let (mut sources, mut frames) = (Sources::new(folder, &BTreeMap::new()), Frames::new("", framing));
    sources.feed(&mut frames, input.bytes())?;
    sources.end(&frames);
    sources.finish(&mut report)?;
    let advice = match framing {
        Framing::Port => "a port's frames follow a frame sync, so for a sink's memory leave out --port",
        _ => "the sink may have been empty, or its formatter off",
    };
    ensure!(!report.files.is_empty(), "{} has no frames with bytes of a source; {advice}", input.name());
    if framing == Framing::Memory && has_frame_syncs(input.bytes()) {
        report
            .notes
            .push("the dump has frame syncs outside barriers; if it is from a port, add --port".into());
    }
    Ok(report)
}

fn has_frame_syncs(dump: &[u8]) -> bool {
    let frames = dump.as_chunks::<FRAME_LEN>().0.iter().filter(|&frame| *frame != BARRIER);
    frames.flat_map(|frame| frame.array_windows::<4>()).any(|word| BARRIER.starts_with(word))
}

/// What the AUX records say about one ring.
#[derive(Default)]
struct Drains {
    /// The AUX offset at which each drain of the sink ended, and when.
    ends: BTreeMap<u64, u64>,
    /// The bytes are one source's own, as from a TRBE.
    unframed: bool,
}

/// The bytes of one drain, or those of them that are in one buffer.
struct Chunk<'a> {
    time: u64,
    ring: usize,
    bytes: &'a [u8],
    offset: u64,
    start: Start,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Start {
    OfRing,
    AfterGap,
    Continued,
}

pub(super) fn from_recording(recording: &Recording<'_>, folder: &OutputFolder) -> Result<Report> {
    let (drains, announced) = read_drains(recording)?;
    refuse_if_empty(recording, announced)?;
    let mut report = Report::new(Kind::Coresight);
    let (names, trace_ids) = (queue_names(&recording.queues), recording.coresight_trace_ids());
    let (mut chunks, unknown) = (Vec::new(), Drains::default());
    for (ring, queue) in recording.queues.iter().enumerate() {
        let stitched = stitch(queue);
        report.repeated_bytes += stitched.repeated;
        let drains = drains.get(&queue.owner).unwrap_or(&unknown);
        if drains.unframed {
            let file = FileReport::new(format!("{}.bin", names[ring]), Some(queue.owner), None);
            report.files.extend(write_unframed(queue, &stitched.stretches, Source::new(folder, file))?);
        } else {
            cut_at_drains(queue, ring, &stitched.stretches, drains, &mut chunks);
        }
    }

    // A shared sink drains into the ring of whichever CPU stops last, so a source's bytes are spread
    // over the rings, in the order of the drains.
    chunks.sort_by_key(|chunk| chunk.time);
    let mut rings: Vec<_> = names.iter().map(|name| Frames::new(name, Framing::Memory)).collect();
    let mut sources = Sources::new(folder, &trace_ids);
    for chunk in chunks {
        let frames = &mut rings[chunk.ring];
        match chunk.start {
            Start::OfRing => frames.begin_at(chunk.offset),
            Start::AfterGap => sources.mark_gap(frames, chunk.offset),
            Start::Continued => {}
        }
        sources.feed(frames, chunk.bytes)?;
    }
    rings.iter().for_each(|frames| sources.end(frames));
    sources.finish(&mut report)?;
    ensure!(
        !report.files.is_empty(),
        "{} has nothing to extract: its frames hold no bytes of any source; check the CPUs and filters",
        recording.data.input.name()
    );
    Ok(report)
}

/// Also gives the bytes that the records announce in all.
fn read_drains(recording: &Recording<'_>) -> Result<(HashMap<Owner, Drains>, u64)> {
    let mut rings: HashMap<_, _> = recording.queues.iter().map(|it| (it.owner, Drains::default())).collect();
    let mut announced = 0u64;
    recording.data.walk(|entry| {
        if entry.record.kind() == RecordKind::AUX
            && let Ok(Body::Aux(aux)) = entry.record.body()
        {
            announced = announced.saturating_add(aux.size);
            let ahead = if aux.flags.contains(AuxFlags::OVERWRITE) { 0 } else { aux.size };
            let owners = [entry.id.cpu.map(Owner::Cpu), entry.id.task.map(|task| Owner::Thread(task.tid))];
            for owner in owners.into_iter().flatten() {
                let Some(drains) = rings.get_mut(&owner) else { continue };
                drains.unframed |= aux.flags.contains(AuxFlags::CORESIGHT_RAW);
                if let Some(time) = entry.id.time.filter(|_| aux.size > 0) {
                    drains.ends.insert(aux.offset.wrapping_add(ahead), time);
                }
            }
        }
        Ok(())
    })?;
    Ok((rings, announced))
}

fn refuse_if_empty(recording: &Recording<'_>, announced: u64) -> Result<()> {
    if !recording.queues.is_empty() {
        return Ok(());
    }
    let why = if matches!(&recording.trace, Trace::CoreSight(info) if info.snapshot) {
        "no snapshot was taken; send SIGUSR2 to perf record -S".into()
    } else if announced > 0 {
        let bytes = counted(announced, "byte");
        format!("its AUX records announce {bytes} of CoreSight trace, but the recorder did not save them")
    } else {
        "nothing was traced; check the CPUs and filters".into()
    };
    bail!("{} has nothing to extract{}: {why}", recording.data.input.name(), cut_note(recording))
}

fn write_unframed(
    queue: &Queue<'_>,
    stretches: &[Vec<Piece>],
    mut source: Source<'_>,
) -> Result<Option<FileReport>> {
    for stretch in stretches {
        source.mark_gap();
        for piece in stretch {
            source.write(&queue.buffers[piece.buffer].bytes[piece.range.clone()])?;
        }
    }
    source.finish()
}

fn cut_at_drains<'a>(
    queue: &Queue<'a>,
    ring: usize,
    stretches: &[Vec<Piece>],
    drains: &Drains,
    chunks: &mut Vec<Chunk<'a>>,
) {
    let (mut time, mut start) = (0, Start::OfRing);
    for stretch in stretches {
        for piece in stretch {
            let buffer = &queue.buffers[piece.buffer];
            let mut rest = &buffer.bytes[piece.range.clone()];
            let mut offset = buffer.aux_offset.wrapping_add(piece.range.start as u64);
            while !rest.is_empty() {
                let drain = drains.ends.range(offset..).find(|&(&end, _)| end > offset);
                let len = drain.map_or(u64::MAX, |(&end, _)| end - offset).min(rest.len() as u64);
                // Whatever the records say, one ring's bytes stay in order.
                time = time.max(drain.map_or(0, |(_, &time)| time));
                let bytes;
                (bytes, rest) = rest.split_at(len as usize);
                chunks.push(Chunk { time, ring, bytes, offset, start });
                (offset, start) = (offset.wrapping_add(len), Start::Continued);
            }
        }
        start = Start::AfterGap;
    }
}
