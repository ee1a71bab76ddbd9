//! The parts of the report. The field names are its JSON.

use std::collections::HashMap;

use ptcorr_core::correlate::{Certainty, GuestClock, Stretch};
use ptcorr_core::guests::Member;
use ptcorr_core::recording::{Correlated, DamageAt, Owner, Place};
use ptcorr_hosted::input::Input;
use ptcorr_hosted::text::{Hex, json_path};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub(super) struct VmFacts {
    pub(super) vm: u32,
    pub(super) pid: Option<u32>,
    pub(super) vcpus: Vec<Hex>,
    pub(super) stretches: Vec<StretchFacts>,
}

/// A stretch of time in which some of a VM's vCPUs had one clock.
#[derive(Serialize)]
pub(super) struct StretchFacts {
    pub(super) vcpus: Vec<Hex>,
    pub(super) offset: Hex,
    pub(super) multiplier: Hex,
    #[serde(serialize_with = "certainty_key")]
    pub(super) certainty: Certainty,
    /// The clock came with the recording, and not from `--offsets`.
    pub(super) recorded: bool,
    pub(super) rate_is_proven: bool,
    pub(super) interval: Option<[Hex; 2]>,
    pub(super) first_tsc: Hex,
    pub(super) last_tsc: Hex,
    pub(super) stamps: u64,
    #[serde(skip)]
    pub(super) clock: GuestClock,
    #[serde(skip)]
    pub(super) nanoseconds: Option<(u64, u64)>,
}

#[derive(Serialize)]
pub(super) struct StampCounts {
    pub(super) rewritten: u64,
    pub(super) left_alone: u64,
    pub(super) unsolved: u64,
    pub(super) host: u64,
    pub(super) estimated: u64,
    pub(super) assumed: u64,
}

#[derive(Serialize)]
pub(super) struct Unsolved {
    pub(super) vmcs: Option<Hex>,
    pub(super) stamps: u64,
}

#[derive(Serialize)]
pub(super) struct DamageFacts {
    pub(super) cpu: Option<u32>,
    pub(super) tid: Option<u32>,
    /// In a folder, the file that `offset` is in.
    pub(super) file: Option<String>,
    pub(super) offset: Option<Hex>,
    pub(super) fault: String,
}

impl StretchFacts {
    /// Whether its clock is the guest's own, and so good outside this recording's stamps.
    pub(super) fn is_guests_own(&self) -> bool {
        match self.certainty {
            Certainty::Confirmed | Certainty::Given => true,
            // An earlier run leaves 0 where the guest's offset was.
            Certainty::Exact => self.rate_is_proven && self.clock.offset() != 0,
            _ => false,
        }
    }

    /// The guest's rate as a multiple of the host's.
    pub(super) fn rate(&self) -> f64 {
        self.clock.multiplier() as f64 / GuestClock::UNSCALED as f64
    }
}

fn certainty_key<S: Serializer>(certainty: &Certainty, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(certainty_name(*certainty))
}

fn certainty_name(certainty: Certainty) -> &'static str {
    match certainty {
        Certainty::Exact => "exact",
        Certainty::Confirmed => "confirmed",
        Certainty::Given => "given",
        Certainty::Bounded => "bounded",
        _ => "estimated",
    }
}

/// `members` are those of one VM, and so not empty.
pub(super) fn vm_facts(correlated: &Correlated<'_>, members: &[Member]) -> VmFacts {
    let recording = &correlated.recording;
    let mut rows: Vec<StretchFacts> = Vec::new();
    let (mut row_of, mut visits) = (HashMap::new(), HashMap::new());
    for Member { stretch, .. } in members {
        let Some(facts) = stretch_facts(stretch, correlated.is_recorded(stretch)) else { continue };
        let kind = (stretch.clock, certainty_name(stretch.certainty));
        // A vCPU that goes back to a clock starts a new stretch. Stamps with no vCPU join the first.
        let visit = stretch
            .vmcs
            .map_or(1, |vmcs| *visits.entry((vmcs, kind)).and_modify(|count| *count += 1).or_insert(1));
        let index = *row_of.entry((kind, stretch.interval, visit)).or_insert(rows.len());
        match rows.get_mut(index) {
            Some(row) => {
                row.vcpus.extend(facts.vcpus);
                row.first_tsc = row.first_tsc.min(facts.first_tsc);
                row.last_tsc = row.last_tsc.max(facts.last_tsc);
                row.stamps += facts.stamps;
                row.rate_is_proven |= facts.rate_is_proven;
            }
            None => rows.push(facts),
        }
    }
    rows.sort_by_key(|row| row.first_tsc);
    for row in &mut rows {
        row.nanoseconds = recording.nanoseconds(row.first_tsc.0).zip(recording.nanoseconds(row.last_tsc.0));
    }
    let mut vcpus: Vec<Hex> = members.iter().filter_map(|member| member.stretch.vmcs.map(Hex)).collect();
    vcpus.dedup();
    VmFacts { vm: members[0].vm, pid: members[0].pid, vcpus, stretches: rows }
}

fn stretch_facts(stretch: &Stretch, recorded: bool) -> Option<StretchFacts> {
    let (clock, (first, last)) = stretch.clock.zip(stretch.span)?;
    Some(StretchFacts {
        vcpus: stretch.vmcs.map(Hex).into_iter().collect(),
        offset: Hex(clock.offset()),
        multiplier: Hex(clock.multiplier()),
        certainty: stretch.certainty,
        recorded,
        rate_is_proven: stretch.rate_is_proven,
        interval: stretch.interval.map(|(least, greatest)| [Hex(least), Hex(greatest)]),
        first_tsc: Hex(first),
        last_tsc: Hex(last),
        stamps: stretch.stamps,
        clock,
        nanoseconds: None,
    })
}

pub(super) fn damage_facts(input: &Input, damage: DamageAt) -> DamageFacts {
    let (file, offset) = match damage.place {
        Place::File { file: 0, offset } => (None, Some(Hex(offset))),
        Place::File { file, offset } => {
            (Some(json_path(&input.path().join(&input.files()[file as usize].name))), Some(Hex(offset)))
        }
        Place::Compressed => (None, None),
    };
    let (cpu, tid) = match damage.owner {
        Some(Owner::Cpu(cpu)) => (Some(cpu), None),
        Some(Owner::Thread(tid)) => (None, Some(tid)),
        None => (None, None),
    };
    DamageFacts { cpu, tid, file, offset, fault: damage.fault.to_string() }
}
