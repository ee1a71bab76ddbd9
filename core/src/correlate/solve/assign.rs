//! Step 5: the one clock that fits each stamp that is left, and whether that is proof.

use super::clock::{Basis, ClockRange, KnownClock, LINE_ERROR, Point};
use super::learn::meet_in_phase;
use super::phase::PhaseCursor;
use super::stamp::{NONE, Phasing, Stamp, Verdict, queues};
use super::survey::Frame;
use super::table::Table;
use crate::correlate::crystal::Phase;
use crate::correlate::evidence::{ORDER_SLACK, Seen};
use crate::correlate::fit::{Allowed, Readings};
use crate::packet::NO_VMCS;

/// Bounds narrower than this, some milliseconds, would show the change of offset that a reset or a migration
/// brings.
pub(super) const NARROW: i64 = 1 << 24;

/// A line that may be further off than this gives a stamp with no TMA not even an estimate.
const ROUGH: i64 = 1024;

fn has_narrow_bounds(stamp: &Stamp) -> bool {
    stamp.latest() - stamp.earliest() < NARROW
}

/// What a pass over the stamps did.
#[derive(Default)]
pub(super) struct Assigned {
    pub(super) unsolved: usize,
    pub(super) bounds_changed: bool,
}

/// How a clock fits a stamp. The host's clock is `NONE`.
#[derive(Clone, Copy)]
struct Match {
    clock: u16,
    /// The stamp's TMA confirms it.
    by_tma: bool,
    error: i64,
}

/// The matches so far: those that a TMA singles out, and the others.
#[derive(Clone, Copy)]
struct Matches {
    telling: Readings<Match>,
    others: Readings<Match>,
}

/// What the known clocks say about stamps that look like the host's.
#[derive(Clone, Copy)]
pub(super) struct Rivals {
    /// Some guest's time lies near the host's.
    any_near: bool,
    /// Some guest has a phase of its own, so guests' offsets are not chosen to hide that.
    any_out_of_phase: bool,
    pub(super) any_scaled: bool,
}

impl Rivals {
    pub(super) fn of(frame: &Frame, table: &Table<'_>) -> Self {
        let any = |test: &dyn Fn(&KnownClock) -> bool| table.clocks().any(|(_, clock)| test(clock));
        Self {
            any_near: any(&|clock| !(clock.is_distinctive(frame) || clock.is_exact() && clock.allows_zero())),
            any_out_of_phase: any(&|clock| clock.support > 0 && !clock.shares_host_phase(frame)),
            any_scaled: any(&|clock| clock.range.clock.is_scaled()),
        }
    }

    /// Whether a stamp that fits as it stands, and fits no known clock, cannot be on one that is unknown.
    pub(super) fn rule_out_guest(self, frame: &Frame, table: &Table<'_>, stamp: &Stamp) -> bool {
        let shows_phase = stamp.phasing == Phasing::Shows;
        // An overflow or a gap may hide an entry, which matters where guests' times lie near the host's.
        let follows_host_pip = frame.sees_kernel && !stamp.saw(Seen::LAST_PIP_NON_ROOT) && !self.any_near;
        if !frame.saw_guest || shows_phase && (self.any_out_of_phase || frame.spoils_tmas || follows_host_pip)
        {
            return true;
        }
        let (time, mut own) = (frame.face_value(stamp), table.own(stamp.vmcs()));
        if shows_phase {
            return own.any(|own| table.clock(own.clock).is_some_and(KnownClock::is_exact));
        }
        if stamp.shows_phase() || stamp.saw(Seen::SPOILED_TMA) {
            return false;
        }
        if stamp.saw(Seen::LAST_PIP_NON_ROOT) {
            return own.any(|own| {
                table.clock(own.clock).is_some_and(|clock| clock.is_exact() && clock.allows_zero())
            });
        }
        match frame.sure_vmcs(stamp) {
            Some(_) if frame.sees_kernel => own.next().is_some() && !self.any_near,
            None if stamp.vmcs() == NO_VMCS => frame.sees_kernel,
            None if self.any_near => false,
            // A given clock may hold for only part of the time, and wide bounds can hide its end.
            _ => own.any(|own| own.is_given() && has_narrow_bounds(stamp) || own.spans(time)),
        }
    }
}

/// Gives a time to each stamp that only one clock fits: if that is proof, or if `estimates` will do.
pub(super) fn assign(
    frame: &Frame,
    table: &mut Table<'_>,
    stamps: &mut [Stamp],
    estimates: bool,
) -> Assigned {
    let (mut assigned, rivals) = (Assigned::default(), Rivals::of(frame, table));
    for queue in queues(stamps).filter(|queue| queue.iter().any(Stamp::is_unsolved)) {
        let mut cursor = PhaseCursor::new(frame, queue.iter());
        for stamp in queue {
            let phase = cursor.at(frame, stamp);
            if stamp.is_unsolved() {
                Judge { frame, rivals, phase, estimates }.judge(table, stamp);
                assigned.unsolved += usize::from(stamp.is_unsolved());
                assigned.bounds_changed |= frame.is_fixed(stamp);
            }
        }
    }
    assigned
}

struct Judge<'a> {
    frame: &'a Frame,
    rivals: Rivals,
    phase: Option<Phase>,
    estimates: bool,
}

impl Judge<'_> {
    #[inline]
    fn judge(&self, table: &mut Table<'_>, stamp: &mut Stamp) {
        let frame = self.frame;
        if let Some(clock) = table.clock(table.leader(stamp.clock)) {
            // It is pinned, and waits for a second stamp to rule out damage; or `estimate` will see to it.
            if clock.is_established() && frame.is_pinned(stamp) {
                stamp.decide(frame.guest_verdict(true), stamp.earliest());
            }
            return;
        }
        let matches = self.matches(table, stamp);
        let (found, time) = match (matches.telling, matches.others) {
            _ if table.is_spent() => return,
            (Readings::One(found, time), _) | (Readings::None, Readings::One(found, time)) => (found, time),
            (Readings::None, Readings::None) if self.may_see_host_tsc(table, stamp) => {
                return stamp.decide(Verdict::EstimatedGuest, frame.face_value(stamp));
            }
            _ => return,
        };
        match time {
            Some(time) if found.clock == NONE => self.leave_to_host(table, stamp, time),
            Some(time) => self.take(table, stamp, found, time),
            None if self.estimates => self.join_range(table, stamp, found.clock),
            None => {}
        }
    }

    /// A vCPU's own clocks come first. The others are tried if none fits, or if the vCPU is in doubt.
    #[inline]
    fn matches(&self, table: &Table<'_>, stamp: &Stamp) -> Matches {
        let mut matches = Matches { telling: Readings::None, others: Readings::None };
        let host = self.as_host(stamp);
        if let Some(time) = host {
            matches.others = Readings::One(Match { clock: NONE, by_tma: false, error: 0 }, Some(time));
        }
        let (mut has_own, mut fits_own) = (false, false);
        for own in self.frame.sure_vmcs(stamp).into_iter().flat_map(|vmcs| table.own(vmcs)) {
            has_own = true;
            fits_own |= table
                .clock(own.clock)
                .is_some_and(|clock| self.try_clock(&mut matches, own.clock, clock, stamp));
        }
        let is_hosts =
            host.is_some() && !stamp.saw(Seen::LAST_PIP_NON_ROOT) && self.frame.tma(stamp).is_none();
        let may_be_told = self.frame.tma(stamp).is_some() && matches!(matches.telling, Readings::None);
        if may_be_told || !(fits_own || has_own && is_hosts) {
            let mut all =
                Matches { others: if fits_own { Readings::None } else { matches.others }, ..matches };
            table.search().for_each(|(index, clock)| _ = self.try_clock(&mut all, index, clock, stamp));
            matches = Matches { others: if fits_own { matches.others } else { all.others }, ..all };
        }
        matches
    }

    fn as_host(&self, stamp: &Stamp) -> Option<i64> {
        let time = self.frame.face_value(stamp);
        let is_out_of_phase = stamp.phasing == Phasing::Sure && self.frame.tma(stamp).is_some();
        let fits = stamp.is_open() && !is_out_of_phase && stamp.allows(time, ORDER_SLACK);
        (fits && (stamp.is_bounded() || stamp.shows_phase())).then_some(time)
    }

    /// Says whether the clock fits.
    #[inline]
    fn try_clock(&self, matches: &mut Matches, index: u16, clock: &KnownClock, stamp: &Stamp) -> bool {
        let Some((found, time)) = self.fit(index, clock, stamp) else { return false };
        let is_telling = found.by_tma && clock.has_telling_phase(self.frame);
        let readings = if is_telling { &mut matches.telling } else { &mut matches.others };
        // A guest that may see the host's own TSC is no rival to the host.
        let is_known = |known: &Match| known.clock == index || known.clock == NONE && clock.allows_zero();
        if !matches!(readings, Readings::One(known, _) if is_known(known)) {
            *readings = readings.and(found, time);
        }
        true
    }

    #[inline]
    fn fit(&self, index: u16, clock: &KnownClock, stamp: &Stamp) -> Option<(Match, Option<i64>)> {
        let (frame, tma) = (self.frame, self.frame.tma(stamp));
        let has_sure_tma = tma.is_some() && stamp.has_sure_phase();
        let Some((time, error)) = clock.read(frame, stamp.value()) else {
            let fits = match clock.basis {
                Basis::Bracket => !has_sure_tma && clock.range.fitted_to(frame, stamp).is_some(),
                Basis::Phase if has_sure_tma => {
                    meet_in_phase(frame, &clock.range, &ClockRange::of(frame, stamp)).is_some()
                }
                Basis::Phase => stamp.is_open() && clock.range.fitted_to(frame, stamp).is_some(),
                _ => false,
            };
            return fits.then_some((Match { clock: index, by_tma: false, error: 0 }, None));
        };
        let mut allowed = Allowed {
            earliest: stamp.earliest() - ORDER_SLACK,
            latest: stamp.latest() + ORDER_SLACK,
            tma: None,
        };
        let by_bounds = allowed.fit(time, error).filter(|_| stamp.allows(time, error + ORDER_SLACK))?;
        allowed.tma =
            frame.crystal.zip(self.phase).zip(tma).map(|((crystal, phase), tma)| (crystal, phase, tma));
        // A rough time still picks one of the times that a TMA allows, but the TMA is then no check on it.
        let picks_one = frame.crystal.is_some_and(|crystal| error <= crystal.wrap() / 4);
        match allowed.tma.filter(|_| picks_one).and_then(|_| allowed.fit(time, error)) {
            Some(time) if frame.can_check(error) => {
                Some((Match { clock: index, by_tma: true, error: 0 }, Some(time)))
            }
            Some(time) if has_sure_tma => Some((Match { clock: index, by_tma: false, error }, Some(time))),
            _ if has_sure_tma || error > ROUGH => None,
            _ => Some((Match { clock: index, by_tma: false, error }, Some(by_bounds))),
        }
    }

    fn leave_to_host(&self, table: &Table<'_>, stamp: &mut Stamp, time: i64) {
        let frame = self.frame;
        // A TMA that shows no known phase may be a guest's, with a small offset.
        if frame.tma(stamp).is_some() && !stamp.shows_phase() {
            return;
        }
        // It was not presumed the host's, so some guest could pass for the host. That clock may be yet to come.
        if stamp.shows_phase() && frame.saw_guest && !self.rivals.any_near && !self.estimates {
            return;
        }
        if !frame.is_guessing && self.rivals.rule_out_guest(frame, table, stamp) {
            stamp.decide(Verdict::Host, time);
        } else if self.estimates {
            stamp.decide(Verdict::Assumed, time);
        }
    }

    /// A guest's stamp with no TMA and no clock is left as it stands, if it fits so.
    fn may_see_host_tsc(&self, table: &Table<'_>, stamp: &Stamp) -> bool {
        let frame = self.frame;
        let has_no_clue =
            frame.tmas_work && frame.tma(stamp).is_none() && table.own(stamp.vmcs()).next().is_none();
        // A guessed phase may yet show its clock. Beside other small offsets, fitting says nothing.
        let is_premature = stamp.phasing == Phasing::Guessed && !frame.is_guessing;
        let has_no_clue = has_no_clue && !is_premature && !self.rivals.any_near;
        self.estimates && has_no_clue && stamp.is_bounded() && stamp.allows(frame.face_value(stamp), 0)
    }

    #[inline]
    fn take(&self, table: &mut Table<'_>, stamp: &mut Stamp, found: Match, time: i64) {
        let (frame, Some(clock)) = (self.frame, table.clock(found.clock)) else { return };
        let is_proven = self.is_proof(table, stamp, found, time);
        if !(is_proven || self.estimates && self.is_likely(table, stamp, found, clock, time)) {
            return;
        }
        stamp.clock = found.clock;
        stamp.decide(frame.guest_verdict(is_proven), time);
        if is_proven && stamp.saw(Seen::TSC) {
            if let Some(clock) = table.clock_mut(found.clock).filter(|_| found.by_tma) {
                clock.add_point(Point { time, value: stamp.value() });
            }
            frame
                .sure_vmcs(stamp)
                .into_iter()
                .for_each(|vmcs| table.note_shown(vmcs, found.clock, Some(time)));
        }
    }

    /// Whether a match that is no proof is still worth an estimate.
    fn is_likely(
        &self,
        table: &Table<'_>,
        stamp: &Stamp,
        found: Match,
        clock: &KnownClock,
        time: i64,
    ) -> bool {
        let (frame, mut own) = (self.frame, table.own(stamp.vmcs()));
        if found.by_tma {
            return true;
        }
        let is_narrow = has_narrow_bounds(stamp);
        // One stamp's offset says little of a scaled clock, and never moves what may be the host's.
        let is_near = !self.rivals.any_scaled
            && !stamp.is_open()
            && is_narrow
            && own.clone().all(|own| own.clock == found.clock);
        // Any clock near the host's fits some other guest's bounds by chance.
        let may_be_its_own = clock.is_distinctive(frame) || own.any(|own| own.clock == found.clock);
        let is_in_doubt = frame.sure_vmcs(stamp).is_none() && frame.tma(stamp).is_none();
        // A TMA that does not confirm it shows another phase, or that the clock has changed.
        let outweighs_tma = frame.tma(stamp).is_none() || is_narrow || clock.is_known_at(time);
        (clock.is_established() || is_near) && (may_be_its_own || is_in_doubt) && outweighs_tma
    }

    /// A TMA can single a clock out. Bounds alone prove a clock only for a vCPU whose own TSCs show it.
    #[inline]
    fn is_proof(&self, table: &Table<'_>, stamp: &Stamp, found: Match, time: i64) -> bool {
        let (frame, Some(clock)) = (self.frame, table.clock(found.clock)) else { return false };
        if found.by_tma && (clock.has_telling_phase(frame) || clock.allows_zero()) {
            return true;
        }
        // Beside times that are right to the tick, one from a scaled clock alone is an estimate.
        if found.error > 0 && frame.tma(stamp).is_some() {
            return false;
        }
        let is_sure_of_vcpu = frame.sure_vmcs(stamp).is_some();
        let mut own = table.own(stamp.vmcs()).filter(|own| own.clock == found.clock);
        if clock.basis == Basis::Given && !is_sure_of_vcpu && clock.is_distinctive(frame) {
            return true;
        }
        if !is_sure_of_vcpu && !clock.is_distinctive(frame) {
            return false;
        }
        let is_precise = found.error <= LINE_ERROR || clock.basis == Basis::Given;
        let cannot_have_changed = has_narrow_bounds(stamp);
        let holds_then =
            own.any(|own| found.by_tma || cannot_have_changed || own.is_given() || own.spans(time));
        holds_then && is_precise && (clock.is_established() || found.by_tma)
    }

    /// The stamp narrows a clock that is only bounded, and gets its time with that clock's others.
    fn join_range(&self, table: &mut Table<'_>, stamp: &mut Stamp, index: u16) {
        let (frame, Some(clock)) = (self.frame, table.clock_mut(index)) else { return };
        let face_value = frame.face_value(stamp);
        if clock.basis == Basis::Bracket {
            // Any clock near the host's fits some other guest's bounds by chance.
            if frame.sure_vmcs(stamp).is_none() && stamp.saw(Seen::TSC) && !clock.is_distinctive(frame) {
                return;
            }
            clock.range = clock.range.fitted_to(frame, stamp).unwrap_or(clock.range);
            (stamp.verdict, stamp.clock) = (Verdict::Guest, index);
        } else if stamp.is_guests()
            && clock.allows_zero()
            && clock.shares_host_phase(frame)
            && stamp.allows(face_value, ORDER_SLACK)
        {
            // It looks as it would after correlation.
            stamp.decide(Verdict::EstimatedGuest, face_value);
        }
    }
}
