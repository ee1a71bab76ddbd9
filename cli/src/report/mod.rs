//! What `correlate` reports. The text and the JSON are made from the same facts.

mod facts;
mod next_step;
mod notes;
mod text;

use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::BinaryBytes;
use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::Certainty;
use ptcorr_core::recording::{Correlated, Owner, Recording};
use ptcorr_hosted::correlation::clock_notes;
use ptcorr_hosted::input::{Input, blind_spots};
use ptcorr_hosted::saved::SavedVms;
use ptcorr_hosted::text::{Hex, counted, json_path};
use serde::{Serialize, Serializer};

use self::facts::{DamageFacts, StampCounts, Unsolved, VmFacts, damage_facts, vm_facts};
use self::next_step::guest_data_command;

#[derive(Serialize)]
pub(crate) struct CorrelationReport {
    input: String,
    /// The file that now holds host time.
    #[serde(serialize_with = "optional_path")]
    pub(crate) output: Option<PathBuf>,
    #[serde(serialize_with = "optional_path")]
    pub(crate) undo_file: Option<PathBuf>,
    trace_bytes: Hex,
    already_correlated: bool,
    vms: Vec<VmFacts>,
    stamps: StampCounts,
    unsolved: Vec<Unsolved>,
    mended_tmas: u64,
    steps_back: u64,
    learned_tsc_ctc: Option<(u32, u32)>,
    verified: bool,
    damage_count: u64,
    damage: Vec<DamageFacts>,
    notes: Vec<String>,
    next_steps: Vec<String>,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    is_in_place: bool,
    #[serde(skip)]
    has_offsets: bool,
    /// Some of what ran is not in the trace.
    #[serde(skip)]
    has_blind_spots: bool,
}

impl CorrelationReport {
    /// `output` is where the corrected trace goes, if anywhere.
    pub(crate) fn new(input: &Input, correlated: &Correlated<'_>, output: Option<&Path>) -> Result<Self> {
        let (recording, summary) = (&correlated.recording, correlated.summary());
        let vms: Vec<VmFacts> = input.roster(correlated)?.vms().map(|vm| vm_facts(correlated, vm)).collect();
        let steps = vms.iter().filter(|_| recording.data.is_some() && summary.rewritten > 0);
        let stretches: Vec<_> = correlated.solution.stretches().collect();
        let unsolved = stretches.iter().filter(|stretch| stretch.certainty == Certainty::Unknown);
        let blind_spots = blind_spots(recording);
        let has_blind_spots = !blind_spots.is_empty();
        let notes = [
            input.missing(recording),
            blind_spots,
            Vec::from_iter(SavedVms::of(input).err().map(|error| format!("{error:#}"))),
            clock_notes(correlated),
            notes::on_certainty(correlated, &stretches),
        ];
        Ok(Self {
            input: if input.path() == "-" { input.name() } else { json_path(input.path()) },
            output: output.map(Path::to_owned),
            undo_file: None,
            trace_bytes: Hex(recording.trace_bytes()),
            already_correlated: summary.is_already_correlated(),
            stamps: StampCounts {
                rewritten: summary.rewritten,
                left_alone: summary.host + summary.unchanged,
                unsolved: summary.unsolved,
                host: summary.host,
                estimated: summary.estimated,
                assumed: summary.assumed,
            },
            steps_back: summary.steps_back,
            learned_tsc_ctc: summary.learned_ratio.map(Ratio::terms),
            unsolved: unsolved
                .map(|stretch| Unsolved { vmcs: stretch.vmcs.map(Hex), stamps: stretch.stamps })
                .collect(),
            mended_tmas: summary.mended_tmas,
            verified: recording.config.verify,
            damage_count: correlated.damage_count,
            damage: correlated.damage().map(|damage| damage_facts(input, damage)).collect(),
            next_steps: steps.filter_map(|vm| guest_data_command(vm, output)).collect(),
            title: format!("{}: {}", input.name(), contents(recording)),
            is_in_place: output == Some(input.path()),
            has_offsets: !correlated.given.is_empty(),
            has_blind_spots,
            notes: notes.concat(),
            vms,
        })
    }
}

fn contents(recording: &Recording<'_>) -> String {
    let (size, queues) = (BinaryBytes(recording.trace_bytes()), recording.queues.len() as u64);
    match recording.queues.first().and_then(|queue| queue.owner) {
        Some(Owner::Cpu(_)) => format!("{size} of Intel PT from {}", counted(queues, "CPU")),
        Some(Owner::Thread(_)) => format!("{size} of Intel PT from {}", counted(queues, "thread")),
        None => format!("{size} of raw Intel PT"),
    }
}

fn optional_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(json_path).serialize(serializer)
}
