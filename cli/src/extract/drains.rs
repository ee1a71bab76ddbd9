//! Cutting a CoreSight ring where its AUX records say that each drain of the sink ended.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use ptcorr_core::perf_data::{AuxFlags, Body, RecordKind};
use ptcorr_core::recording::{Owner, Part, Recording};

/// The flags of an AUX record that give the format of its trace.
const FORMAT_MASK: u64 = 0xff00;

#[derive(Clone, Copy, Default)]
struct DrainEnd {
    time: u64,
    /// A TRBE wrapped here, and stood still until its interrupt was served.
    collided: bool,
}

/// What the AUX records say about one ring.
#[derive(Default)]
pub(super) struct Drains {
    /// By AUX offset.
    ends: BTreeMap<u64, DrainEnd>,
    /// The bytes are one source's own, as from a TRBE.
    pub(super) unframed: bool,
    pub(super) announced_bytes: u64,
}

/// The bytes of one drain, or those of them that are in one part.
pub(super) struct Chunk<'a> {
    pub(super) time: u64,
    pub(super) part: Part<'a>,
}

impl Drains {
    /// Of each ring that has AUX records.
    pub(super) fn of_rings(recording: &Recording<'_>) -> Result<HashMap<Option<Owner>, Self>> {
        let mut rings = HashMap::<_, Self>::new();
        let has_ring =
            |owner: &Owner| recording.queues.binary_search_by_key(&Some(*owner), |it| it.owner).is_ok();
        for entry in recording.sideband(|kind| kind == RecordKind::AUX) {
            let Ok(Body::Aux(aux)) = entry.record.body() else { continue };
            let format = aux.flags.bits() & FORMAT_MASK;
            ensure!(
                format <= AuxFlags::CORESIGHT_RAW.bits(),
                "an AUX record gives the trace format {format:#x}, which is neither CoreSight's frames nor its raw trace"
            );
            let indexed = recording.indexed(&entry);
            let owners = [
                indexed.and_then(|it| it.cpu.map(Owner::Cpu).or(it.tid.map(Owner::Thread))),
                entry.id.cpu.map(Owner::Cpu),
                entry.id.task.map(|task| Owner::Thread(task.tid)),
            ];
            let drains = rings.entry(owners.into_iter().flatten().find(has_ring)).or_default();
            drains.announced_bytes = drains.announced_bytes.saturating_add(aux.size);
            drains.unframed |= aux.flags.contains(AuxFlags::CORESIGHT_RAW);
            let ahead = if aux.flags.contains(AuxFlags::OVERWRITE) { 0 } else { aux.size };
            let end = drains.ends.entry(aux.offset.wrapping_add(ahead)).or_default();
            end.collided |= aux.flags.contains(AuxFlags::COLLISION);
            end.time = entry.id.time.filter(|_| aux.size > 0).unwrap_or(end.time);
        }
        Ok(rings)
    }

    pub(super) fn cut<'a>(&self, parts: impl Iterator<Item = Part<'a>>) -> Vec<Chunk<'a>> {
        let (mut chunks, mut time) = (Vec::new(), 0);
        for mut rest in parts {
            while !rest.bytes.is_empty() {
                let offset = rest.aux_offset;
                let drain = self.ends.range(offset..).find(|&(&end, _)| end > offset);
                let length =
                    drain.map_or(u64::MAX, |(&end, _)| end - offset).min(rest.bytes.len() as u64) as usize;
                // Whatever the records say, one ring's bytes stay in order.
                time = time.max(drain.map_or(0, |(_, end)| end.time));
                let mut part = rest.slice(0..length);
                part.gap_before |= self.ends.get(&offset).is_some_and(|end| end.collided);
                chunks.push(Chunk { time, part });
                rest = rest.slice(length..usize::MAX);
            }
        }
        chunks
    }
}
