//! What `info` says of a perf.data. The field names are its JSON, and texts from the recording are already escaped.

use std::collections::BTreeMap;

use ptcorr_core::perf_data::{
    Arch, Attr, Body, ByteOrder, Completeness, EtmKind, Feature, PtConfig, RecordKind, SampleType,
};
use ptcorr_core::recording::{Owner, PerfData, Place, Queue, Recording, TraceKind};
use ptcorr_hosted::input::Input;
use ptcorr_hosted::text::{Escaped, Hex};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Facts {
    pub(super) form: &'static str,
    pub(super) byte_order: &'static str,
    pub(super) compressed: bool,
    pub(super) machine: MachineFacts,
    pub(super) records: u64,
    pub(super) lost_records: u64,
    pub(super) time: Option<TimeRange>,
    pub(super) events: Vec<EventFacts>,
    pub(super) trace: Option<TraceFacts>,
    pub(super) queues: Vec<QueueFacts>,
    /// How often AUX records flag lost trace.
    pub(super) trace_losses: u64,
    pub(super) missing: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct MachineFacts {
    pub(super) hostname: Option<String>,
    pub(super) os_release: Option<String>,
    pub(super) arch: Option<String>,
    pub(super) cpus: Option<u32>,
    pub(super) cpu_name: Option<String>,
    pub(super) cpuid: Option<String>,
    /// An Intel processor's family, model and stepping.
    intel_model: Option<(u16, u8, u8)>,
    pub(super) perf_version: Option<String>,
    pub(super) command: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct TimeRange {
    pub(super) first_ns: Hex,
    pub(super) last_ns: Hex,
}

#[derive(Serialize)]
pub(super) struct EventFacts {
    pub(super) name: Option<String>,
    #[serde(rename = "type")]
    pub(super) pmu_type: u32,
    pub(super) config: Hex,
    pub(super) attr_size: u32,
    pub(super) attr_version: Option<u32>,
    pub(super) sample_type: Hex,
    pub(super) sample_fields: Vec<String>,
    pub(super) flags: Vec<String>,
    pub(super) precise_ip: u8,
    pub(super) user_registers: Vec<String>,
    pub(super) interrupt_registers: Vec<String>,
    pub(super) samples: u64,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(super) enum TraceFacts {
    IntelPt(IntelPt),
    #[serde(rename = "coresight")]
    CoreSight {
        snapshot: bool,
        sources: Vec<TraceUnitFacts>,
    },
    Other {
        auxtrace_type: u32,
    },
}

#[derive(Serialize)]
pub(super) struct IntelPt {
    pub(super) tsc: bool,
    pub(super) mtc: bool,
    pub(super) cyc: bool,
    pub(super) branch: bool,
    pub(super) event_trace: bool,
    pub(super) mtc_period: u8,
    pub(super) psb_period: u8,
    pub(super) tsc_ctc_ratio: Option<(u32, u32)>,
    pub(super) max_non_turbo_ratio: u8,
    pub(super) snapshot: bool,
    pub(super) per_cpu: bool,
    pub(super) exclude_user: bool,
    pub(super) exclude_kernel: bool,
    pub(super) exclude_guest: bool,
    pub(super) filter: Option<String>,
}

#[derive(Serialize)]
pub(super) struct TraceUnitFacts {
    pub(super) cpu: u32,
    pub(super) kind: &'static str,
    pub(super) trace_id: u8,
}

#[derive(Serialize)]
pub(super) struct QueueFacts {
    #[serde(skip)]
    pub(super) owner: Owner,
    cpu: Option<u32>,
    tid: Option<i32>,
    pub(super) buffers: u64,
    pub(super) bytes: u64,
    pub(super) overlapping: bool,
    /// Places between buffers where trace is lost.
    pub(super) gaps: u64,
    pub(super) cut: bool,
    pub(super) compressed: bool,
}

impl Facts {
    pub(super) fn gather(input: &Input, recording: &Recording<'_>, data: &PerfData<'_>) -> Self {
        let (mut records, mut compressed, mut samples) = (0, false, vec![0; data.attrs.len()]);
        for entry in data.entries() {
            match (entry.record.kind(), entry.event) {
                (RecordKind::COMPRESSED | RecordKind::COMPRESSED2, _) => compressed = true,
                (RecordKind::SAMPLE, Some((event, _))) => samples[event] += 1,
                _ => {}
            }
            records += 1;
        }

        let arch = data.feature_text(Feature::ARCH).and_then(Arch::parse);
        let mut names = data.header.feature(Feature::EVENT_DESC).into_iter().flat_map(|it| it.event_names());
        let events = data
            .attrs
            .iter()
            .zip(samples)
            .map(|(attr, samples)| EventFacts::new(attr, names.next(), arch, samples));
        Self {
            form: match data.header.completeness() {
                _ if input.is_folder() => "folder",
                Completeness::Pipe => "pipe",
                _ => "file",
            },
            byte_order: if data.header.byte_order() == ByteOrder::Big {
                "big-endian"
            } else {
                "little-endian"
            },
            compressed,
            machine: MachineFacts::new(recording, data),
            records,
            lost_records: recording.losses.records,
            time: recording
                .time_range
                .map(|(first, last)| TimeRange { first_ns: Hex(first), last_ns: Hex(last) }),
            events: events.collect(),
            trace: TraceFacts::new(recording),
            queues: recording.queues.iter().filter_map(|queue| QueueFacts::new(recording, queue)).collect(),
            trace_losses: recording.losses.full_ring + recording.losses.collisions,
            missing: input.missing(recording),
        }
    }
}

/// Escapes a text from the recording, and shortens one that is longer than any true name.
fn escaped(text: &[u8]) -> String {
    const LONGEST: usize = 256;
    format!("{}{}", Escaped(&text[..text.len().min(LONGEST)]), if text.len() > LONGEST { "..." } else { "" })
}

impl MachineFacts {
    fn new(recording: &Recording<'_>, data: &PerfData<'_>) -> Self {
        const MOST_ARGUMENTS: usize = 1024;
        let text = |id| data.feature_text(id).filter(|text| !text.is_empty()).map(escaped);
        let command = data.header.feature(Feature::CMDLINE).into_iter().flat_map(|it| it.texts());
        Self {
            hostname: text(Feature::HOSTNAME),
            os_release: text(Feature::OSRELEASE),
            arch: text(Feature::ARCH),
            cpus: data.header.feature(Feature::NRCPUS).and_then(|it| it.number()),
            cpu_name: text(Feature::CPUDESC),
            cpuid: text(Feature::CPUID),
            intel_model: recording.cpu_model.map(|cpu| (cpu.family, cpu.model, cpu.stepping)),
            perf_version: text(Feature::VERSION),
            command: command.take(MOST_ARGUMENTS).map(escaped).collect(),
        }
    }
}

impl EventFacts {
    fn new(attr: &Attr, name: Option<&[u8]>, arch: Option<Arch>, samples: u64) -> Self {
        let set_bits = |mask: u64| (0..u64::BITS).filter(move |bit| mask >> bit & 1 != 0);
        let registers = |field, mask| {
            let name = |number| arch.and_then(|arch| arch.register_name(number));
            set_bits(if attr.sample_type.contains(field) { mask } else { 0 })
                .map(|number| name(number).map_or_else(|| format!("reg{number}"), str::to_owned))
                .collect()
        };
        let unknown_fields = set_bits(attr.sample_type.bits() & !SampleType::all().bits());
        Self {
            name: name.map(escaped),
            pmu_type: attr.pmu_type,
            config: Hex(attr.config),
            attr_size: attr.size,
            attr_version: attr.version(),
            sample_type: Hex(attr.sample_type.bits()),
            sample_fields: (attr.sample_type.iter_names().map(|(name, _)| name.to_owned()))
                .chain(unknown_fields.map(|bit| format!("bit{bit}")))
                .collect(),
            flags: attr.flags.iter_names().map(|(name, _)| name.to_lowercase()).collect(),
            precise_ip: attr.precise_ip,
            user_registers: registers(SampleType::REGS_USER, attr.sample_regs_user),
            interrupt_registers: registers(SampleType::REGS_INTR, attr.sample_regs_intr),
            samples,
        }
    }
}

impl TraceFacts {
    fn new(recording: &Recording<'_>) -> Option<Self> {
        Some(match &recording.trace {
            TraceKind::None | TraceKind::Raw => return None,
            TraceKind::IntelPt { config, info } => Self::IntelPt(IntelPt::new(config, info.filter())),
            TraceKind::CoreSight(info) => {
                let trace_ids = assigned_trace_ids(recording);
                let sources = info.sources().map(|source| TraceUnitFacts {
                    cpu: source.cpu,
                    kind: match source.kind {
                        EtmKind::Etm3 => "ETMv3",
                        EtmKind::Etm4 => "ETMv4",
                        EtmKind::Ete => "ETE",
                        _ => "unknown",
                    },
                    trace_id: trace_ids.get(&source.cpu).copied().unwrap_or(source.trace_id),
                });
                Self::CoreSight { snapshot: info.snapshot, sources: sources.collect() }
            }
            TraceKind::Other(kind) => Self::Other { auxtrace_type: *kind },
        })
    }
}

impl IntelPt {
    fn new(config: &PtConfig, filter: &[u8]) -> Self {
        Self {
            tsc: config.tsc,
            mtc: config.mtc,
            cyc: config.cyc,
            branch: config.branch,
            event_trace: config.event_trace,
            mtc_period: config.mtc_period,
            psb_period: config.psb_period,
            tsc_ctc_ratio: config.tsc_ctc_ratio,
            max_non_turbo_ratio: config.max_non_turbo_ratio,
            snapshot: config.snapshot,
            per_cpu: config.per_cpu,
            exclude_user: config.exclude_user,
            exclude_kernel: config.exclude_kernel,
            exclude_guest: config.exclude_guest,
            filter: config.filtered.then(|| escaped(filter)),
        }
    }
}

impl QueueFacts {
    fn new(recording: &Recording<'_>, queue: &Queue) -> Option<Self> {
        let (cpu, tid) = match queue.owner? {
            Owner::Cpu(cpu) => (Some(cpu), None),
            Owner::Thread(tid) => (None, Some(tid.cast_signed())),
        };
        let parts = || recording.parts[queue.buffers.clone()].iter();
        Some(Self {
            owner: queue.owner?,
            cpu,
            tid,
            buffers: queue.buffers.len() as u64,
            bytes: recording.buffers[queue.buffers.clone()]
                .iter()
                .map(|buffer| buffer.bytes().len() as u64)
                .sum(),
            overlapping: queue.overlapping,
            gaps: parts().filter(|part| part.gap_before && !queue.overlapping).count() as u64,
            cut: parts().any(|part| part.cut),
            compressed: parts().any(|part| part.place == Place::Compressed),
        })
    }
}

/// The trace IDs that the kernel handed out to CPUs, which replace those of the header.
fn assigned_trace_ids(recording: &Recording<'_>) -> BTreeMap<u32, u8> {
    let ids = recording.sideband(|kind| kind == RecordKind::AUX_OUTPUT_HW_ID).filter_map(|entry| {
        let Ok(Body::HardwareId(id)) = entry.record.body() else { return None };
        entry.id.cpu.or_else(|| recording.indexed(&entry)?.cpu).zip(id.coresight_trace_id())
    });
    ids.collect()
}
