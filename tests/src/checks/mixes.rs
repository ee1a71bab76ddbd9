//! Holds the solver's word on each stamp of a simulation against the truth.

use std::collections::HashSet;

use ptcorr_core::correlate::{ClockSlot, Stamp, Summary, correlate};

use crate::sim::{Offsets, Owner, Recording, Rings, Simulation, TrueStamp};

/// What became of a simulation's stamps.
#[derive(Clone, Debug, Default)]
pub struct Audit {
    /// Guest stamps that a decoder reaches.
    pub guest: usize,
    /// Those that hold their true time afterwards.
    pub right: usize,
    /// Those that an estimate moved to a time that is not theirs, although TMAs work.
    pub misplaced: usize,
    /// The solver's own counts.
    pub summary: Summary,
    /// Each broken promise.
    pub faults: Vec<String>,
    /// A guest's stamp was taken for the host's where a host alone could have made the same bytes.
    pub is_indistinguishable: bool,
}

struct Run {
    file: Vec<u8>,
    summary: Summary,
    is_contradicted: bool,
    /// File offsets.
    unsolved: HashSet<usize>,
    estimated: HashSet<usize>,
}

fn run(simulation: &Simulation, recording: &Recording, verify: bool) -> Run {
    let mut config = simulation.scenario.config();
    config.verify = verify;
    let mut buffers = recording.buffers(&recording.bytes);
    let mut stamps = vec![Stamp::EMPTY; 2 * recording.stamps.len() + 4 * buffers.len() + 16];
    let mut clocks = vec![ClockSlot::EMPTY; stamps.len() + simulation.given().len()];
    let solution =
        correlate(&config, &simulation.given(), &mut buffers, &mut stamps, &mut clocks, |_, _, _| {})
            .expect("there is room for each stamp twice");
    let mut file = recording.bytes.clone();
    for (index, buffer) in buffers.iter().enumerate() {
        solution.patches(buffer).for_each(|patch| recording.apply(&mut file, index, &patch));
    }
    // Snapshots hold a position several times.
    let in_file = |position: u64| {
        buffers.iter().filter_map(move |buffer| {
            let offset = usize::try_from(position.checked_sub(buffer.position())?).ok()?;
            let start = buffer.bytes().as_ptr().addr() - recording.bytes.as_ptr().addr();
            (offset < buffer.bytes().len()).then_some(start + offset)
        })
    };
    Run {
        file,
        summary: solution.summary(),
        is_contradicted: solution.contradiction().is_some(),
        unsolved: solution.unsolved().flat_map(in_file).collect(),
        estimated: solution.estimated().flat_map(in_file).collect(),
    }
}

fn is_right(simulation: &Simulation, stamp: &TrueStamp, file: &[u8]) -> bool {
    stamp.error_in(file) <= simulation.scenario.tolerance()
}

/// The guest stamps that a decoder reaches and that hold their true time in `file`.
pub fn right_in(simulation: &Simulation, recording: &Recording, file: &[u8]) -> usize {
    let is_reached_guest =
        |stamp: &&TrueStamp| stamp.owner == Owner::Guest && stamp.sync.is_some() && stamp.len > 0;
    recording.stamps.iter().filter(is_reached_guest).filter(|stamp| is_right(simulation, stamp, file)).count()
}

/// Correlates a simulation. No wrong time may be called exact, no host stamp moved, and no guest stamp left
/// uncounted; and asking for a walk over every packet may change nothing.
pub fn audit(simulation: &Simulation, recording: &Recording) -> Audit {
    let (done, verified) = (run(simulation, recording, false), run(simulation, recording, true));
    let mut audit = Audit {
        right: right_in(simulation, recording, &done.file),
        summary: done.summary,
        ..Audit::default()
    };
    if done.file != verified.file || done.summary != verified.summary {
        audit.faults.push("verifying changes the result".to_owned());
    }
    if done.is_contradicted {
        audit.faults.push("the true offsets are refused".to_owned());
    }
    if recording.score(&done.file).stray_bytes > 0 {
        audit.faults.push("a byte outside a stamp is wrong".to_owned());
    }
    // With no PIP, a guest's stamp that is in order gives itself away only by its phase, or by a VMCS.
    let scenario = &simulation.scenario;
    let can_hide = |stamp: &TrueStamp| match (scenario.rings, scenario.offsets, scenario.mtc && stamp.len < 8)
    {
        (Rings::User, Offsets::FewWraps, true) => !scenario.skz84,
        (Rings::User, Offsets::Small | Offsets::FewWraps, false) => !done.summary.saw_guest,
        _ => false,
    };
    for stamp in recording.stamps.iter().filter(|stamp| stamp.len > 0) {
        let is_moved = stamp.value_in(&done.file) != stamp.value_in(&recording.bytes);
        let is_owned_up_to =
            done.estimated.contains(&stamp.offset) || !is_moved && done.unsolved.contains(&stamp.offset);
        audit.guest += usize::from(stamp.owner == Owner::Guest && stamp.sync.is_some());
        let is_misplaced = is_moved && !is_right(simulation, stamp, &done.file);
        audit.misplaced += usize::from(is_misplaced && scenario.mtc && !scenario.skz84);
        let fault = match stamp.owner {
            Owner::Host if is_moved => "a host stamp is moved",
            _ if is_right(simulation, stamp, &done.file) || is_owned_up_to => continue,
            _ if is_moved => "a wrong time is called exact",
            _ if stamp.sync.is_none() || done.is_contradicted => continue,
            _ if can_hide(stamp) => {
                audit.is_indistinguishable = true;
                continue;
            }
            _ => "a guest stamp is left uncounted",
        };
        let error = stamp.error_in(&done.file);
        audit.faults.push(format!("{fault}: {} bytes at {:#x}, {error} ticks off", stamp.len, stamp.offset));
    }
    audit
}
