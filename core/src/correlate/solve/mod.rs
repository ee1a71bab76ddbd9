//! Whose each stamp is, and what host time it had.
//!
//! The steps, one module each: `survey` the evidence; find the `hosts` and their `phase`; put
//! `bounds` on the rest; `learn` clocks from them; `assign` other stamps to those clocks;
//! `estimate` where only an interval is known; check the `given` offsets; and sum up in `solution`.

mod anchor;
mod assign;
mod bounds;
mod estimate;
mod fit;
mod given;
mod hosts;
mod learn;
mod list;
mod phase;
mod solution;
mod stamp;
mod stretch;
mod survey;
mod table;

pub use given::Contradiction;
pub use solution::{Solution, Summary};
pub use stamp::Stamp;
pub use stretch::{Certainty, Stretch};
pub use table::ClockSlot;

use super::crystal::Crystal;
use super::evidence::{ORDER_SLACK, Seen};
use super::{Config, GivenOffset};
use crate::clock::ticks_between;
use learn::Founders;
use stamp::{Is, NONE, OPEN};
use table::Table;

/// A value this far outside its bounds is not the host's.
const FAR: i64 = 0x1_0000;

/// Each round carries known times one step further. Two are usual.
const MAX_ROUNDS: usize = 8;

/// What holds for the whole recording.
#[derive(Clone, Copy)]
struct Frame {
    /// The host TSC that times are counted from.
    origin: u64,
    /// No stamp is earlier.
    start: i64,
    /// Whether the buffers' references can be believed.
    use_references: bool,
    crystal: Option<Crystal>,
    /// A TMA is due after each TSC.
    has_tma: bool,
    /// Guests' TMAs can be read, so no time need be an estimate.
    tmas_work: bool,
    /// The scan saw every MTC.
    walked: bool,
    /// Whether to go by links, which hide a stop about once in 3000.
    use_links: bool,
    /// Whether a stamp that looks like the host's is taken for that.
    presume: bool,
    /// Stamps that look like the host's are out of order, so some of them are not.
    disorder: bool,
}

impl Frame {
    /// The time that a stamp has if it is the host's.
    fn face_value(&self, stamp: &Stamp) -> i64 {
        ticks_between(self.origin, stamp.evidence.value)
    }

    fn tsc(&self, time: i64) -> u64 {
        self.origin.wrapping_add_signed(time)
    }

    fn tolerance(&self) -> i64 {
        self.crystal.map_or(0, Crystal::tolerance)
    }
}

struct Solver<'a> {
    frame: Frame,
    stamps: &'a mut [Stamp],
    table: Table<'a>,
    given: &'a [GivenOffset],
    /// The stamps that are not the host's, by VMCS and time.
    head: u32,
}

/// Solves the stamps that [`scan`](super::scan) found, all of them and in order.
///
/// `clocks` needs an entry for each distinct guest clock; without TMA packets, for each vCPU too.
/// If it fills up, [`Summary::table_full`] says so and stamps are left unsolved, never wrong.
pub fn solve<'a>(
    config: &Config,
    given: &[GivenOffset],
    stamps: &'a mut [Stamp],
    clocks: &'a mut [ClockSlot],
) -> Solution<'a> {
    // Links are 32 bits wide, so stamps beyond that stay unsolved.
    let reach = stamps.len().min(NONE as usize);
    let linkable = stamps.get_mut(..reach).unwrap_or_default();
    let frame = survey::survey(config, given, linkable);
    let mut solver = Solver { frame, table: Table::new(clocks, reach), stamps: linkable, given, head: NONE };
    solver.attempt();
    if solver.frame.disorder || solver.presumption_is_unsafe() {
        solver.start_over();
        solver.attempt();
    }
    let outcome = solver.conclude(config);
    outcome.with(stamps, clocks)
}

impl Solver<'_> {
    /// Forgets what was inferred, and presumes nothing from here on.
    fn start_over(&mut self) {
        (self.frame.presume, self.frame.use_links) = (false, false);
        for stamp in self.stamps.iter_mut() {
            stamp.state &= Is::LINKED | Is::LIKELY_VMCS;
            stamp.clock = NONE;
        }
        bounds::sweep(&self.frame, self.stamps);
    }

    fn attempt(&mut self) {
        self.table.reset(self.given);
        hosts::find(&mut self.frame, self.stamps);
        bounds::pin(&self.frame, self.stamps);
        self.head = list::sort(self.stamps, Seen::TSC);

        self.learn_from_tmas();
        if self.stamps.iter().any(|stamp| stamp.saw(Seen::PEBS)) {
            self.head = list::sort(self.stamps, Seen::TSC | Seen::PEBS);
        }
        for founders in [Founders::Bracketed, Founders::Remaining] {
            if !self.stamps.iter().any(Stamp::is_unsolved) {
                break;
            }
            if self.stamps.iter().any(|stamp| founders.include(stamp)) {
                self.learn(founders);
            }
            self.settle(true);
        }
        self.estimate();
    }

    /// The strongest evidence founds clocks first, and the weaker is tried against those.
    fn learn_from_tmas(&mut self) {
        use Founders::{Phased, Pinned, Scattered};
        let lacks_clock = |stamp: &Stamp| stamp.clock == NONE && !stamp.is(Is::HOST) && stamp.saw(Seen::TMA);
        let without_links = [Pinned, Scattered].map(|founders| (founders, false));
        let with_links = [Pinned, Scattered, Phased, Phased].map(|founders| (founders, true));
        for (founders, use_links) in without_links.into_iter().chain(with_links) {
            if !self.stamps.iter().any(lacks_clock) {
                break;
            }
            let used_links = core::mem::replace(&mut self.frame.use_links, use_links);
            if use_links && !used_links && self.frame.walked {
                bounds::pin(&self.frame, self.stamps);
            }
            self.learn(founders);
            self.settle(false);
        }
        self.frame.use_links = true;
    }

    fn settle(&mut self, without_tma: bool) {
        for _ in 0..MAX_ROUNDS {
            self.refit_scaled_clocks();
            if !self.assign(without_tma) {
                return;
            }
            bounds::pin(&self.frame, self.stamps);
        }
    }

    /// Whether a guest has turned up whose stamps could pass for the host's.
    fn presumption_is_unsafe(&self) -> bool {
        let (mut first, mut last, mut unchecked) = (OPEN, -OPEN, false);
        for stamp in self.stamps.iter().filter(|stamp| stamp.is(Is::PRESUMED)) {
            (first, last) = (first.min(stamp.time), last.max(stamp.time));
            unchecked |= !stamp.saw(Seen::TMA);
        }
        let value = self.frame.tsc(first);
        self.table.slots().iter().any(|slot| {
            let shift = slot.reading.clock.host_ticks(self.frame.origin, value) - first;
            let in_phase = self.frame.crystal.is_some_and(|crystal| crystal.is_whole_wraps(shift));
            let near = shift.abs() > 2 * self.frame.tolerance() && shift.abs() <= last - first + FAR;
            near && (unchecked || in_phase)
        })
    }
}
