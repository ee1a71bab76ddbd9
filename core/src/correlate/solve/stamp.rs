//! A stamp and what has been inferred about it.

use bitflags::bitflags;

use crate::correlate::crystal::{Phase, Tma};
use crate::correlate::evidence::{Evidence, Seen};

/// Times are ticks from the solver's origin. This far out, about 40 days, a bound means "none".
pub(super) const OPEN: i64 = 1 << 53;

/// The end of a list, or no clock.
pub(super) const NONE: u32 = u32::MAX;

bitflags! {
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub(super) struct Is: u16 {
        const HOST = 1;
        const GUEST = 1 << 1;
        /// A host stamp for which there is no proof, only nothing against it.
        const PRESUMED = 1 << 2;
        /// `time` holds its host time.
        const TIMED = 1 << 3;
        /// That time is a choice within an interval, and bounds no other stamp.
        const ESTIMATED = 1 << 4;
        /// Its value and TMA show the host's phase.
        const WITNESS = 1 << 5;
        /// `phase` holds the host's phase here.
        const PHASED = 1 << 6;
        /// That phase cannot have changed since a witness.
        const SURE_OF_PHASE = 1 << 7;
        /// That phase, or the TMA, may be wrong: good to confirm a known clock, but not to find one.
        const DOUBTED = 1 << 8;
        /// MTCs account for all the time since the TSC before it: `elapsed`.
        const LINKED = 1 << 9;
        /// Its VMCS is not fresh, but nothing suggests another.
        const LIKELY_VMCS = 1 << 10;
        /// Its TMA is spoiled and is to be replaced.
        const MENDED = 1 << 11;
        /// Its VMCS is stale: it runs on another vCPU's clock.
        const STRAY = 1 << 12;
        /// More than one known clock fits it.
        const AMBIGUOUS = 1 << 13;
    }
}

/// A timestamp with its evidence, or a mark between timestamps. Only the solver looks inside.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Stamp {
    pub(super) evidence: Evidence,
    pub(super) earliest: i64,
    pub(super) latest: i64,
    pub(super) time: i64,
    pub(super) phase: Phase,
    pub(super) elapsed: u32,
    pub(super) clock: u32,
    /// The next stamp by VMCS and time.
    pub(super) next: u32,
    /// The next stamp in whatever selection is being worked on.
    pub(super) next_peer: u32,
    pub(super) state: Is,
}

impl Stamp {
    /// A value to fill arrays with.
    pub const EMPTY: Self = Self::new(Evidence::EMPTY);

    pub(in crate::correlate) const fn new(evidence: Evidence) -> Self {
        Self {
            evidence,
            earliest: -OPEN,
            latest: OPEN,
            time: 0,
            phase: Phase::EMPTY,
            elapsed: 0,
            clock: NONE,
            next: NONE,
            next_peer: NONE,
            state: Is::empty(),
        }
    }

    /// Whether it is any of these.
    pub(super) fn is(&self, any: Is) -> bool {
        self.state.intersects(any)
    }

    pub(super) fn saw(&self, any: Seen) -> bool {
        self.evidence.saw(any)
    }

    pub(super) fn is_undecided(&self) -> bool {
        !self.evidence.is_mark() && !self.is(Is::HOST | Is::GUEST)
    }

    pub(super) fn is_unsolved(&self) -> bool {
        !self.evidence.is_mark() && !self.is(Is::HOST | Is::TIMED)
    }

    /// Whether its time bounds its neighbours'. A PEBS record comes some time after its event.
    pub(super) fn is_fixed_point(&self) -> bool {
        self.saw(Seen::TSC) && self.state & (Is::TIMED | Is::ESTIMATED) == Is::TIMED
    }

    /// Whether bounds from before it mean nothing after it.
    pub(super) fn starts_afresh(&self) -> bool {
        self.saw(Seen::NEW_QUEUE | Seen::REWIND)
    }

    /// Its TMA, if the host's phase is there to read it with.
    pub(super) fn readable_tma(&self) -> Option<Tma> {
        self.evidence.tma().filter(|_| self.is(Is::PHASED))
    }

    pub(super) fn trusted_phase(&self) -> Option<Phase> {
        (self.is(Is::PHASED) && !self.is(Is::DOUBTED)).then_some(self.phase)
    }

    pub(super) fn trusted_tma(&self) -> Option<Tma> {
        self.trusted_phase().and(self.evidence.tma())
    }

    /// Whether anything limits its time.
    pub(super) fn is_bounded(&self) -> bool {
        self.earliest > -OPEN || self.latest < OPEN
    }

    /// Whether `time` is within its bounds, give or take `slack`.
    pub(super) fn allows(&self, time: i64, slack: i64) -> bool {
        (self.earliest - slack..=self.latest + slack).contains(&time) && time.abs() < OPEN
    }

    pub(super) fn set_time(&mut self, time: i64, state: Is) {
        (self.time, self.earliest, self.latest) = (time, time, time);
        self.state |= state | Is::TIMED;
    }
}

/// The stamps of each queue in turn.
pub(super) fn queues(stamps: &mut [Stamp]) -> impl Iterator<Item = &mut [Stamp]> {
    runs(stamps, |stamp| stamp.saw(Seen::NEW_QUEUE))
}

/// Cuts the list before each stamp that `starts` picks.
pub(super) fn runs(
    mut rest: &mut [Stamp],
    starts: impl Fn(&Stamp) -> bool,
) -> impl Iterator<Item = &mut [Stamp]> {
    core::iter::from_fn(move || {
        let len = 1 + rest.iter().skip(1).take_while(|stamp| !starts(stamp)).count();
        let (run, tail) = core::mem::take(&mut rest).split_at_mut_checked(len)?;
        rest = tail;
        Some(run)
    })
}
