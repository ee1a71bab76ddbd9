//! All that `info` says. The field names are its JSON.

use anyhow::Result;
use ptcorr_core::recording::Correlated;
use ptcorr_hosted::correlation::{Options, clock_notes};
use ptcorr_hosted::input::{Input, blind_spots};
use ptcorr_hosted::text::{Hex, json_path};
use serde::Serialize;

use super::facts::Facts;
use super::guest_time::GuestTime;

#[derive(Serialize)]
pub(super) struct Info {
    input: String,
    #[serde(skip)]
    pub(super) name: String,
    pub(super) bytes: u64,
    /// `None` for a raw stream.
    #[serde(flatten)]
    pub(super) perf_data: Option<Facts>,
    /// `None` without timed Intel PT trace.
    pub(super) trace_span: Option<TraceSpan>,
    /// `None` without Intel PT trace.
    pub(super) guest_time: Option<GuestTime>,
    pub(super) notes: Vec<String>,
}

/// From the first to the last moment that any CPU's trace tells, in host time.
#[derive(Serialize)]
pub(super) struct TraceSpan {
    pub(super) first_tsc: Hex,
    pub(super) last_tsc: Hex,
    pub(super) first_ns: Option<Hex>,
    pub(super) last_ns: Option<Hex>,
}

impl Info {
    pub(super) fn gather(input: &Input, options: &Options) -> Result<Self> {
        let correlated = input.correlate_recording(input.recording()?, options)?;
        let recording = &correlated.recording;
        let (has_pt, mut notes) = (recording.check_intel_pt().is_ok(), blind_spots(recording));
        notes.extend(clock_notes(&correlated));
        if recording.pt_config().is_some() {
            notes.extend(input.require_intel_pt(recording).err().map(|why| why.to_string()));
        }
        Ok(Self {
            input: if input.path() == "-" { input.name() } else { json_path(input.path()) },
            name: input.name(),
            bytes: input.size(),
            perf_data: recording.data.as_ref().map(|data| Facts::gather(input, recording, data)),
            trace_span: if has_pt { TraceSpan::of(&correlated) } else { None },
            guest_time: has_pt.then(|| GuestTime::new(input, &correlated)).transpose()?,
            notes,
        })
    }
}

impl TraceSpan {
    fn of(correlated: &Correlated<'_>) -> Option<Self> {
        let spans = correlated.recording.queues.iter().filter_map(|queue| correlated.span(queue));
        let (first, last) = spans.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
        let [first_ns, last_ns] = [first, last].map(|tsc| correlated.recording.nanoseconds(tsc).map(Hex));
        Some(Self { first_tsc: Hex(first), last_tsc: Hex(last), first_ns, last_ns })
    }
}
