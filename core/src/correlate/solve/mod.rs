//! Whose each stamp is, and what host time it had. `docs/method.md` follows the steps one to one.
//!
//! 1. `survey`: what holds for the whole recording.
//! 2. `anchor`: the host's stamps, and from them the host's `phase`.
//! 3. `bound`: the earliest and latest time of each other stamp.
//! 4. `learn`: guest clocks, from the stamps that show them.
//! 5. `assign`: the one clock that fits each stamp that is left.
//! 6. `estimate`: a time within bounds, where none is proven.
//! 7. `conclude`: counts, stretches, and whether given offsets held.

mod anchor;
mod assign;
mod bound;
mod clock;
mod conclude;
mod estimate;
mod given;
mod learn;
mod links;
mod phase;
mod rate;
mod ratio;
mod solution;
mod stamp;
mod stretch;
mod survey;
mod table;
mod turns;

pub use given::Contradiction;
pub(crate) use solution::Outcome;
pub use solution::{Solution, Summary};
pub use stamp::Stamp;
pub use stretch::{Certainty, Stretch};
pub use table::ClockSlot;

use super::{Config, GivenOffset};
#[cfg(feature = "guests")]
pub(crate) use survey::DISTINCTIVE;
use survey::Frame;
use table::Table;

/// Each round carries known times one stamp further. One is usual, and input cannot ask for many.
const MAX_ROUNDS: usize = 6;

/// Solves the stamps that [`scan`](super::scan) found, all of them and in order.
///
/// `clocks` needs an entry for each vCPU and each clock that it has; 65,535 are used at most.
/// If it fills up, [`Summary::table_full`] says so and stamps are left unsolved, never wrong.
pub fn solve<'a>(
    config: &Config,
    given: &[GivenOffset],
    stamps: &'a mut [Stamp],
    clocks: &'a mut [ClockSlot],
) -> Solution<'a> {
    let mut table = Table::new(clocks, stamps.len(), false);
    let mut frame = survey::survey(config, stamps);
    prove(&mut frame, &mut table, given, stamps);
    finish(config, frame, &mut table, stamps).with(stamps, clocks)
}

/// As [`solve`], but it gives up as soon as the table is full. It may then be run on the same stamps again.
#[cfg(feature = "perf-data")]
pub(crate) fn solve_unless_full(
    config: &Config,
    given: &[GivenOffset],
    stamps: &mut [Stamp],
    clocks: &mut [ClockSlot],
) -> Option<Outcome> {
    let mut table = Table::new(clocks, stamps.len(), true);
    let mut frame = survey::survey(config, stamps);
    prove(&mut frame, &mut table, given, stamps);
    let outcome = (!table.has_given_up()).then(|| finish(config, frame, &mut table, stamps));
    outcome.filter(|_| !table.has_given_up())
}

/// Steps 2 to 5: gives their times to the stamps that can be proven.
fn prove(frame: &mut Frame, table: &mut Table<'_>, given: &[GivenOffset], stamps: &mut [Stamp]) {
    if !attempt(frame, table, given, stamps, true) {
        attempt(frame, table, given, stamps, false);
    }
}

/// Steps 6 and 7.
fn finish(config: &Config, mut frame: Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) -> Outcome {
    estimate::from_brackets(&frame, table, stamps);
    let refuted = given::find_contradiction(table).filter(|_| !config.trust_offsets);
    if estimate::take_guessed_phases(&mut frame, stamps) {
        bound::bound(&frame, stamps, frame.has_all_mtcs);
        settle(&frame, table, stamps);
        assign::assign(&frame, table, stamps, true);
    }
    if config.trust_offsets {
        given::impose(&frame, table, stamps);
    }
    conclude::conclude(config, &frame, table, stamps, refuted)
}

/// With `presume`, a stamp that looks like the host's is taken for that. Says whether that held up.
fn attempt(
    frame: &mut Frame,
    table: &mut Table<'_>,
    given: &[GivenOffset],
    stamps: &mut [Stamp],
    presume: bool,
) -> bool {
    table.reset(given);
    anchor::anchor(frame, stamps);
    bound::bound(frame, stamps, false);
    if presume {
        match anchor::presume_hosts(frame, stamps) {
            None => return false,
            Some(0) => {}
            Some(_) => bound::bound(frame, stamps, false),
        }
    }
    given::refute_by_bounds(frame, table, stamps);
    if !settle(frame, table, stamps) {
        learn::from_brackets(frame, table, stamps);
        assign::assign(frame, table, stamps, true);
        learn::from_the_rest(frame, table, stamps);
    }
    !presume || table.has_given_up() || anchor::presumption_holds(frame, table, stamps)
}

/// Learns, assigns and bounds in turn, for as long as a stamp is unsolved and a round may change that.
/// Says whether nothing is left to do.
fn settle(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) -> bool {
    for round in 0..MAX_ROUNDS {
        learn::from_pinned(frame, table, stamps);
        if table.has_given_up() {
            return true;
        }
        let assigned = assign::assign(frame, table, stamps, false);
        if assigned.unsolved == 0 {
            return true;
        }
        // Links may hide a stop of the clocks, so they serve only the stamps that all else has left.
        let takes_links = round == 0 && frame.has_all_mtcs;
        if !learn::from_unpinned(frame, table, stamps) && !assigned.bounds_changed && !takes_links {
            break;
        }
        bound::bound(frame, stamps, frame.has_all_mtcs);
    }
    false
}
