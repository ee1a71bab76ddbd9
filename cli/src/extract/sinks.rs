//! Which CPU a CoreSight trace ID stands for. That depends on the sink, within which alone an ID is unique.

use std::collections::{BTreeMap, BTreeSet};

use ptcorr_core::perf_data::{Body, RecordKind};
use ptcorr_core::recording::{Owner, Recording, TraceKind};

use super::file::queue_names;

#[derive(Clone, Copy)]
struct TraceUnit {
    id: u8,
    /// Linux names it from 6.12 on.
    sink: Option<u32>,
}

struct SinkRing {
    name: String,
    cpu: Option<u32>,
    sink: Option<u32>,
}

/// The default is that of a raw dump: one ring, and no CPU known.
#[derive(Default)]
pub(super) struct Sinks {
    /// For each trace ID, the CPUs that have it.
    users: BTreeMap<u8, BTreeSet<u32>>,
    /// The first CPU that has an ID within a sink.
    cpu_on_sink: BTreeMap<(u8, u32), u32>,
    rings: Vec<SinkRing>,
    has_several: bool,
}

impl Sinks {
    pub(super) fn of(recording: &Recording<'_>) -> Self {
        let (mut units, mut sink_of_thread) = (BTreeMap::new(), BTreeMap::new());
        for entry in recording.sideband(|kind| kind == RecordKind::AUX_OUTPUT_HW_ID) {
            let Ok(Body::HardwareId(hardware)) = entry.record.body() else { continue };
            let cpu = entry.id.cpu.or_else(|| recording.indexed(&entry)?.cpu);
            let sink = hardware.coresight_sink();
            units.extend(
                cpu.zip(hardware.coresight_trace_id()).map(|(cpu, id)| (cpu, TraceUnit { id, sink })),
            );
            sink_of_thread.extend(entry.id.task.map(|task| task.tid).zip(sink));
        }
        // A kernel that hands out IDs does so for every CPU that traces. The header's are then mere placeholders.
        if let (TraceKind::CoreSight(info), true) = (&recording.trace, units.is_empty()) {
            units.extend(info.sources().map(|it| (it.cpu, TraceUnit { id: it.trace_id, sink: None })));
        }
        let ring = |(name, owner)| match owner {
            Some(Owner::Cpu(cpu)) => {
                SinkRing { name, cpu: Some(cpu), sink: units.get(&cpu).and_then(|it| it.sink) }
            }
            Some(Owner::Thread(tid)) => SinkRing { name, cpu: None, sink: sink_of_thread.get(&tid).copied() },
            None => SinkRing { name, cpu: None, sink: None },
        };
        let owners = recording.queues.iter().map(|queue| queue.owner);
        let rings: Vec<_> = queue_names(recording.queues).into_iter().zip(owners).map(ring).collect();
        let has_several = rings.array_windows().any(|[one, next]| one.sink != next.sink);
        let mut sinks = Self { rings, has_several, ..Self::default() };
        for (cpu, TraceUnit { id, sink }) in units.into_iter().rev() {
            sinks.users.entry(id).or_default().insert(cpu);
            sinks.cpu_on_sink.extend(sink.map(|sink| ((id, sink), cpu)));
        }
        sinks
    }

    /// For each ring, the first that is known to be fed by the same sink.
    pub(super) fn first_rings(&self) -> Vec<usize> {
        let mut first = BTreeMap::new();
        let first_ring = |(index, ring): (usize, &SinkRing)| {
            ring.sink.map_or(index, |it| *first.entry(it).or_insert(index))
        };
        self.rings.iter().enumerate().map(first_ring).collect()
    }

    /// The file for the bytes with this ID in a ring, and the CPU that made them.
    pub(super) fn source(&self, ring: usize, id: u8) -> (String, Option<u32>) {
        let plain = format!("id-{id:#04x}.bin");
        let Some(ring) = self.rings.get(ring) else { return (plain, None) };
        let no_users = BTreeSet::new();
        let users = self.users.get(&id).unwrap_or(&no_users);
        let cpu = match ring.sink {
            Some(sink) => self.cpu_on_sink.get(&(id, sink)).copied(),
            None if users.len() == 1 => users.first().copied(),
            None => ring.cpu.filter(|cpu| users.contains(cpu)),
        };
        let name = match (cpu, users.len()) {
            (Some(_), 1) => plain,
            (None, 0) if !self.has_several => plain,
            (Some(cpu), _) => format!("cpu{cpu}-{plain}"),
            (None, _) => format!("{}-{plain}", ring.name),
        };
        (name, cpu)
    }
}
