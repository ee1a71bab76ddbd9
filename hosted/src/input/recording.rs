//! The AUX trace of a perf.data, sorted into queues.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use ptcorr_core::perf_data::{AuxtraceInfo, CpuModel, CsEtmInfo, Feature, PtConfig, PtInfo, TimeConv};

use super::survey::Survey;
use super::{Input, PerfData, Place, Queue};
use crate::text::counted;

/// The kind of AUX trace in a recording.
pub enum Trace<'a> {
    /// There is no AUXTRACE_INFO record.
    None,
    /// Intel PT.
    IntelPt {
        /// What was turned on.
        config: PtConfig,
        /// Its AUXTRACE_INFO record.
        info: PtInfo<'a>,
    },
    /// Arm CoreSight.
    CoreSight(CsEtmInfo<'a>),
    /// Another `PERF_AUXTRACE_*` type.
    Other(u32),
}

/// What one pass over the records shows. It reads no trace.
pub struct Recording<'a> {
    /// The header and events, and the way to walk the sideband.
    pub data: PerfData<'a>,
    /// Its kind of trace.
    pub trace: Trace<'a>,
    /// Between the TSC and perf's time.
    pub time_conv: Option<TimeConv>,
    /// The processor, if it is Intel's and the recording says.
    pub cpu_model: Option<CpuModel>,
    /// The earliest and latest nonzero time of a kernel record, in nanoseconds.
    pub time_range: Option<(u64, u64)>,
    /// A sentence for each thing that a cut or unfinished file lacks.
    pub missing: Vec<String>,
    /// CPUs in order, then threads.
    pub queues: Vec<Queue<'a>>,
    /// How many AUX records flag lost trace.
    pub losses: u64,
    /// CoreSight trace IDs by CPU, as AUX_OUTPUT_HW_ID records give them.
    hardware_ids: BTreeMap<u32, u8>,
}

impl<'a> Recording<'a> {
    /// Succeeds on any sound perf.data, with or without trace.
    pub fn new(input: &'a Input) -> Result<Self> {
        let data = PerfData::new(input)?;
        let mut survey = Survey::new(input);
        let mut missing = data.walk(|entry| survey.visit(entry))?;
        if survey.unreadable_samples != 0 {
            let count = counted(survey.unreadable_samples, "sample");
            missing.push(format!("{count} that may hold trace could not be read"));
        }

        let trace = match survey.auxtrace_info(data.header.byte_order()) {
            Some(AuxtraceInfo::IntelPt(info)) => {
                let Some(config) = info.config(data.header.events()) else {
                    bail!(
                        "{} is damaged: none of its events is the Intel PT event; copy it again",
                        input.name()
                    )
                };
                Trace::IntelPt { config, info }
            }
            Some(AuxtraceInfo::CoreSight(info)) => Trace::CoreSight(info),
            Some(AuxtraceInfo::Other(kind)) => Trace::Other(kind),
            _ => Trace::None,
        };
        let (snapshot, own_conv) = match &trace {
            Trace::IntelPt { config, info } => (config.snapshot, info.time_conv()),
            Trace::CoreSight(info) => (info.snapshot, None),
            _ => (false, None),
        };
        let time_conv = own_conv.or(survey.time_conv);
        Ok(Self {
            queues: survey.queues(snapshot, time_conv)?,
            cpu_model: data.feature_text(Feature::CPUID).and_then(CpuModel::parse),
            time_range: survey.time_range,
            losses: survey.losses,
            hardware_ids: survey.hardware_ids,
            data,
            trace,
            time_conv,
            missing,
        })
    }

    /// The Intel PT configuration, or why there is no PT trace to read.
    pub fn intel_pt(&self) -> Result<PtConfig> {
        let name = self.data.input.name();
        let cut = self.missing.first().map(|missing| format!(" ({missing})")).unwrap_or_default();
        match self.trace {
            Trace::IntelPt { config, .. } if !self.queues.is_empty() => Ok(config),
            Trace::IntelPt { config, .. } if config.snapshot => {
                bail!(
                    "{name} holds no Intel PT data{cut}: take a snapshot, by sending SIGUSR2 to perf record -S"
                )
            }
            Trace::IntelPt { .. } => {
                bail!("{name} holds no Intel PT data{cut}: nothing was traced; check the CPUs and filters")
            }
            Trace::CoreSight(_) => {
                bail!("{name} holds Arm CoreSight trace, not Intel PT; `ptcorr extract` writes it out")
            }
            Trace::None if !self.queues.is_empty() => {
                bail!("{name} has AUX trace but no AUXTRACE_INFO record to say what it is; record again")
            }
            Trace::None | Trace::Other(_) => {
                bail!("{name} holds no Intel PT data{cut}; record with `perf record -e intel_pt//`")
            }
        }
    }

    /// As [`intel_pt`](Self::intel_pt), for work that needs timestamps.
    pub fn timed_intel_pt(&self) -> Result<PtConfig> {
        let (config, name) = (self.intel_pt()?, self.data.input.name());
        ensure!(
            config.tsc,
            "{name} was recorded with tsc=0, so it has no timestamps; record again with tsc=1"
        );
        Ok(config)
    }

    /// Fails, with the reason, if some trace cannot be changed where it lies.
    pub fn check_rewritable(&self) -> Result<()> {
        let mut buffers = self.queues.iter().flat_map(|queue| &queue.buffers);
        ensure!(
            buffers.all(|buffer| buffer.place != Place::Compressed),
            "the trace of {} lies inside compressed records, where it cannot be rewritten; record without \
             -z, or have `ptcorr extract` write it out in host time",
            self.data.input.name()
        );
        Ok(())
    }

    /// The TSC of the earliest kernel record that has a time.
    pub fn earliest_tsc(&self) -> Option<u64> {
        Some(self.time_conv?.to_tsc(self.time_range?.0))
    }

    /// Each CoreSight source's CPU and trace ID.
    pub fn coresight_trace_ids(&self) -> BTreeMap<u32, u8> {
        let Trace::CoreSight(info) = &self.trace else { return BTreeMap::new() };
        let configured = info.sources().map(|source| (source.cpu, source.trace_id));
        configured.chain(self.hardware_ids.clone()).collect()
    }
}
