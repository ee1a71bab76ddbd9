//! What `correlate` reports. The text and the JSON are made from the same facts.

mod text;

use std::collections::HashMap;
use std::path::Path;

use ptcorr_core::correlate::{Certainty, GuestClock, Stretch};
use ptcorr_hosted::correlation::{Correlation, DamageAt, Source, Vm};
use ptcorr_hosted::input::{Owner, Place};
use ptcorr_hosted::text::{Hex, shown};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Report {
    input: String,
    /// The file that now holds host time.
    pub(crate) output: Option<String>,
    pub(crate) undo_file: Option<String>,
    #[serde(skip)]
    contents: String,
    trace_bytes: Hex,
    already_correlated: bool,
    vms: Vec<VmFacts>,
    stamps: StampCounts,
    unsolved: Vec<Unsolved>,
    mended_tmas: u64,
    verified: bool,
    damage_count: u64,
    damage: Vec<DamageFacts>,
    notes: Vec<String>,
    next_steps: Vec<String>,
}

#[derive(Serialize)]
struct VmFacts {
    vm: usize,
    pid: Option<u32>,
    vcpus: Vec<Hex>,
    stretches: Vec<StretchFacts>,
}

/// A stretch of time in which some of a VM's vCPUs had one clock.
#[derive(Serialize)]
struct StretchFacts {
    vcpus: Vec<Hex>,
    offset: Hex,
    multiplier: Hex,
    certainty: &'static str,
    interval: Option<[Hex; 2]>,
    first_tsc: Hex,
    last_tsc: Hex,
    stamps: u64,
    #[serde(skip)]
    clock: GuestClock,
    #[serde(skip)]
    nanoseconds: Option<(u64, u64)>,
}

#[derive(Serialize)]
struct StampCounts {
    rewritten: u64,
    left_alone: u64,
    unsolved: u64,
    host: u64,
    estimated: u64,
}

#[derive(Serialize)]
struct Unsolved {
    vmcs: Option<Hex>,
    stamps: u64,
}

#[derive(Serialize)]
struct DamageFacts {
    cpu: Option<u32>,
    tid: Option<u32>,
    /// In a folder, the file that `offset` is in.
    file: Option<String>,
    offset: Option<Hex>,
    fault: String,
}

impl Report {
    /// `output` is where the corrected trace goes, if anywhere.
    pub(crate) fn new(correlation: &Correlation<'_>, output: Option<&Path>) -> Self {
        let Correlation { source, summary, .. } = correlation;
        let vms: Vec<VmFacts> =
            (1..).zip(&correlation.vms).map(|(number, vm)| vm_facts(source, number, vm)).collect();
        let output = output.map(shown);

        let steps = vms.iter().filter(|_| source.recording.is_some() && summary.rewritten > 0);
        let unsolved = correlation.loose.iter().filter(|stretch| stretch.certainty == Certainty::Unknown);
        Self {
            input: source.input.name(),
            undo_file: None,
            contents: text::contents(source),
            trace_bytes: Hex(source.trace_bytes()),
            already_correlated: summary.is_already_correlated(),
            stamps: StampCounts {
                rewritten: summary.rewritten,
                left_alone: summary.host + summary.unchanged,
                unsolved: summary.unsolved,
                host: summary.host,
                estimated: summary.estimated,
            },
            unsolved: unsolved
                .map(|stretch| Unsolved { vmcs: stretch.vmcs.map(Hex), stamps: stretch.stamps })
                .collect(),
            mended_tmas: summary.mended_tmas,
            verified: correlation.verified,
            damage_count: correlation.damage_count,
            damage: correlation.damage.iter().map(|damage| damage_facts(source, damage)).collect(),
            notes: text::notes(correlation),
            next_steps: steps
                .filter_map(|vm| guest_data_command(vm, output.as_deref().unwrap_or("OUT")))
                .collect(),
            vms,
            output,
        }
    }
}

fn vm_facts(source: &Source<'_>, number: usize, vm: &Vm) -> VmFacts {
    let mut rows: Vec<StretchFacts> = Vec::new();
    let (mut row_of, mut visits) = (HashMap::new(), HashMap::new());
    for stretch in &vm.stretches {
        let Some(facts) = stretch_facts(stretch) else { continue };
        // A vCPU that goes back to a clock starts a new stretch. Stamps with no vCPU join the first.
        let visit = stretch.vmcs.map_or(1, |vmcs| {
            *visits.entry((vmcs, stretch.clock)).and_modify(|count| *count += 1).or_insert(1)
        });
        let index = *row_of.entry((stretch.clock, stretch.interval, visit)).or_insert(rows.len());
        match rows.get_mut(index) {
            Some(row) => {
                row.vcpus.extend(facts.vcpus);
                row.first_tsc = row.first_tsc.min(facts.first_tsc);
                row.last_tsc = row.last_tsc.max(facts.last_tsc);
                row.stamps += facts.stamps;
            }
            None => rows.push(facts),
        }
    }
    rows.sort_by_key(|row| row.first_tsc);
    for row in &mut rows {
        row.nanoseconds = source.nanoseconds(row.first_tsc.0).zip(source.nanoseconds(row.last_tsc.0));
    }
    VmFacts { vm: number, pid: vm.pid, vcpus: vm.vcpus().into_iter().map(Hex).collect(), stretches: rows }
}

fn stretch_facts(stretch: &Stretch) -> Option<StretchFacts> {
    let (clock, (first, last)) = stretch.clock.zip(stretch.span)?;
    Some(StretchFacts {
        vcpus: stretch.vmcs.map(Hex).into_iter().collect(),
        offset: Hex(clock.offset()),
        multiplier: Hex(clock.multiplier()),
        certainty: match stretch.certainty {
            Certainty::Exact => "exact",
            Certainty::Confirmed => "confirmed",
            Certainty::Given => "given",
            _ => "bounded",
        },
        interval: stretch.interval.map(|(least, greatest)| [Hex(least), Hex(greatest)]),
        first_tsc: Hex(first),
        last_tsc: Hex(last),
        stamps: stretch.stamps,
        clock,
        nanoseconds: None,
    })
}

fn damage_facts(source: &Source<'_>, damage: &DamageAt) -> DamageFacts {
    let (file, offset) = match damage.place {
        Place::File { file: 0, offset } => (None, Some(Hex(offset))),
        Place::File { file, offset } => (Some(source.input.file_name(file)), Some(Hex(offset))),
        Place::Compressed => (None, None),
    };
    let (cpu, tid) = match damage.owner {
        Some(Owner::Cpu(cpu)) => (Some(cpu), None),
        Some(Owner::Thread(tid)) => (None, Some(tid)),
        None => (None, None),
    };
    DamageFacts { cpu, tid, file, offset, fault: damage.fault.to_string() }
}

/// perf takes one clock for a VM, so this names the one with the most stamps.
fn guest_data_command(vm: &VmFacts, corrected: &str) -> Option<String> {
    let clock = vm.stretches.iter().max_by_key(|row| row.stamps)?.clock;
    let pid = vm.pid.map_or_else(|| "PID".to_owned(), |pid| pid.to_string());
    let scale = if clock.is_scaled() { format!(",{}", text::rate(clock)) } else { String::new() };
    let corrected = shlex::try_quote(corrected).ok()?;
    Some(format!(
        "perf inject -i {corrected} --guest-data=FILE,{pid},{:#x}{scale} -o vm{}.data",
        clock.offset(),
        vm.vm
    ))
}
