//! Step 4: guest clocks, from the stamps that show them.

use super::clock::{Basis, ClockRange, KnownClock, Line, Point};
use super::rate;
use super::stamp::{NONE, OPEN, Phasing, Stamp};
use super::survey::{Frame, has_only_bounds};
use super::table::Table;
use crate::clock::ticks_between;
use crate::correlate::crystal::Phase;
use crate::correlate::evidence::{ORDER_SLACK, Seen};
use crate::correlate::fit::Allowed;
use crate::packet::NO_VMCS;

/// Three lone points on one line make a scaled clock. They are sought among so many of a vCPU's own, and as
/// many of the newest of any vCPU.
const LONE_POINTS: usize = 6;

/// Real clocks show more than once. Where new ones outnumber their repeats by this many, searching is in vain.
const MOST_UNCONFIRMED: usize = 2048;

/// Without TMAs, a vCPU that would need more offsets than this is tried for a scaled clock.
const OFFSETS_BEFORE_SCALING: usize = 2;

/// Puts each pinned stamp on the clock that passes through it, or on a new one.
pub(super) fn from_pinned(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) {
    let (mut any_line, mut unconfirmed) = (false, 0_usize);
    let is_new = |stamp: &&mut Stamp| stamp.clock == NONE && (stamp.is_guests() || stamp.is_open());
    for stamp in stamps.iter_mut().filter(is_new).filter(|stamp| frame.is_pinned(stamp)) {
        let (point, range) =
            (Point { time: stamp.earliest(), value: stamp.value() }, ClockRange::of(frame, stamp));
        let passes = |clock: &KnownClock| passes_through(frame, clock, point, &range);
        let own =
            table.own(stamp.vmcs()).map(|own| own.clock).find(|own| table.clock(*own).is_some_and(passes));
        let index = own
            .or_else(|| table.search().find(|(_, clock)| passes(clock)).map(|(index, _)| index))
            .or_else(|| join_lone_points(frame, table, stamp.vmcs(), |_| Some(point)));
        unconfirmed = if index.is_some() { unconfirmed.saturating_sub(1) } else { unconfirmed + 1 };
        if unconfirmed > MOST_UNCONFIRMED {
            table.afford(usize::MAX);
        }
        let index = index.or_else(|| table.add_clock(Basis::Phase, range));
        if table.has_given_up() {
            return;
        }
        let Some((index, clock)) = index.and_then(|index| Some((index, table.clock_mut(index)?))) else {
            continue;
        };
        if clock.basis == Basis::Phase {
            clock.range = clock.range.meet(&range).unwrap_or(clock.range);
        }
        any_line |= clock.basis == Basis::Line;
        clock.add_point(point);
        stamp.clock = index;
        if let Some(vmcs) = frame.sure_vmcs(stamp) {
            table.note_shown(vmcs, index, Some(point.time));
        }
    }
    if any_line {
        (0..table.clock_count()).for_each(|index| extend_line(frame, table, index));
    }
}

fn passes_through(frame: &Frame, clock: &KnownClock, point: Point, range: &ClockRange) -> bool {
    if clock.basis == Basis::Phase {
        return meet_in_phase(frame, &clock.range, range).is_some();
    }
    let is_near = |(time, error): (i64, i64)| {
        frame.can_check(error) && (time - point.time).abs() <= error + frame.tolerance()
    };
    clock.read(frame, point.value).is_some_and(is_near)
}

/// What two ranges allow together, if TMAs gave them: their offsets differ by whole wraps.
pub(super) fn meet_in_phase(frame: &Frame, one: &ClockRange, other: &ClockRange) -> Option<ClockRange> {
    let (met, lag) = (one.meet(other)?, one.lag_of(other.clock));
    (lag == 0 || frame.crystal?.is_whole_wraps(lag)).then_some(met)
}

fn lone_point(clock: &KnownClock) -> Option<Point> {
    clock.ends.filter(|_| clock.basis == Basis::Phase && clock.support == 1).map(|Line([point, _])| point)
}

/// Makes a scaled clock of two lone points, if `third` gives another point that lies on their line.
fn join_lone_points(
    frame: &Frame,
    table: &mut Table<'_>,
    vmcs: u64,
    third: impl Fn(Line) -> Option<Point>,
) -> Option<u16> {
    if table.is_spent() {
        return None;
    }
    let own = table.own(vmcs).map(|own| own.clock).take(LONE_POINTS);
    let mut lone = heapless::Vec::<(u16, Point), { 2 * LONE_POINTS }>::new();
    for index in own.chain((0..table.clock_count()).rev().take(LONE_POINTS)) {
        if let Some(point) = table.clock(index).filter(|clock| clock.leader == index).and_then(lone_point)
            && lone.iter().all(|(known, _)| *known != index)
        {
            lone.push((index, point)).ok()?;
        }
    }
    let mut pairs = lone
        .iter()
        .flat_map(|one| lone.iter().filter(move |other| one.0 < other.0).map(move |other| (one, other)));
    let (into, from, line, scaled) = pairs.find_map(|((into, one), (from, other))| {
        let pair = Line([*one; 2]).extended(*other);
        let point = third(pair)?;
        let line = pair.extended(point);
        let scaled = line
            .clock(frame)
            .filter(|_| [*one, *other, point].into_iter().all(|point| line.passes(point)))?;
        Some((*into, *from, line, scaled))
    })?;
    table.merge(from, into);
    let clock = table.clock_mut(into)?;
    (clock.basis, clock.range, clock.ends, clock.support) =
        (Basis::Line, ClockRange::exactly(scaled), Some(line), 2);
    Some(into)
}

/// If the clock is a line, merges into it the lone points and shorter lines that lie on it.
fn extend_line(frame: &Frame, table: &mut Table<'_>, index: u16) {
    let is_line = table.clock(index).is_some_and(|clock| clock.basis == Basis::Line && clock.leader == index);
    if !is_line || !table.afford(table.clock_count().into()) {
        return;
    }
    for other in (0..table.clock_count()).filter(|other| *other != index) {
        let Some((line, piece)) = table.clock(index).zip(table.clock(other)) else { continue };
        let is_part = piece.leader == other && (piece.basis == Basis::Line || lone_point(piece).is_some());
        let Some(Line(points)) = piece.ends.filter(|_| is_part) else { continue };
        if points.iter().all(|point| passes_through(frame, line, *point, &piece.range)) {
            table.merge(other, index);
            table
                .clock_mut(index)
                .into_iter()
                .for_each(|line| points.into_iter().for_each(|point| line.add_point(point)));
        }
    }
    if let Some(line) = table.clock_mut(index) {
        line.range = line.ends.and_then(|ends| ends.clock(frame)).map_or(line.range, ClockRange::exactly);
    }
}

/// Stamps with one phase share an offset, so their bounds intersect. Says whether that left a clock exact.
pub(super) fn from_unpinned(frame: &Frame, table: &mut Table<'_>, stamps: &[Stamp]) -> bool {
    let mut any_exact = false;
    for stamp in stamps.iter().filter(|stamp| stamp.is_unsolved() && frame.sure_tma(stamp).is_some()) {
        let may_be_host = stamp.is_open() && stamp.phasing == Phasing::Shows;
        if may_be_host || frame.is_pinned(stamp) || !stamp.is_bounded() {
            continue;
        }
        if let Some(index) = join_lone_points(frame, table, stamp.vmcs(), |line| point_on(frame, line, stamp))
        {
            extend_line(frame, table, index);
            any_exact = true;
            continue;
        }
        let (range, vmcs) = (ClockRange::of(frame, stamp), frame.sure_vmcs(stamp));
        let is_own = |index| vmcs.is_some_and(|vmcs| table.own(vmcs).any(|own| own.clock == index));
        let mut matches =
            table.search().filter(|(_, clock)| clock.basis == Basis::Phase).filter_map(|(index, clock)| {
                let met = meet_in_phase(frame, &clock.range, &range)?;
                (clock.has_telling_phase(frame) || is_own(index)).then_some((index, met))
            });
        let (first, second) = (matches.next(), matches.next());
        drop(matches);
        let index = match first {
            _ if second.is_some() || table.is_spent() => None,
            Some((index, met)) => table.clock_mut(index).map(|clock| {
                let was_exact = clock.is_exact();
                clock.range = met;
                any_exact |= clock.is_exact() && !was_exact;
                index
            }),
            None => table.add_clock(Basis::Phase, range),
        };
        if let Some((vmcs, index)) = vmcs.zip(index) {
            table.note_shown(vmcs, index, None);
        }
    }
    any_exact
}

/// An unpinned stamp as a point on a line, if its TMA confirms the line so closely that it is no chance.
fn point_on(frame: &Frame, line: Line, stamp: &Stamp) -> Option<Point> {
    const CLOSELY: i64 = 256;
    let (time, error) = line.read(stamp.value()).filter(|(_, error)| *error <= CLOSELY)?;
    // Each of its bounds is a time that its TMA allows.
    let (tma, bound) =
        (frame.tma(stamp)?, if stamp.earliest() > -OPEN { stamp.earliest() } else { stamp.latest() });
    let tma = Some((frame.crystal?, Phase::of(bound, tma), tma));
    let time = Allowed { earliest: stamp.earliest(), latest: stamp.latest(), tma }.fit(time, error)?;
    Some(Point { time, value: stamp.value() })
}

/// Cuts each vCPU's TSCs into stretches that one offset, or else one rate, explains.
pub(super) fn from_brackets(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) {
    let is_sure = |stamp: &Stamp| stamp.saw(Seen::TSC) && frame.sure_vmcs(stamp).is_some();
    if !cut(frame, table, stamps, is_sure, OFFSETS_BEFORE_SCALING) {
        rate::fit_rates(frame, table, stamps);
        cut(frame, table, stamps, is_sure, usize::MAX);
    }
}

/// Gives a clock to each stamp that no other explains, even if its vCPU is in doubt.
pub(super) fn from_the_rest(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) {
    cut(frame, table, stamps, |_| true, usize::MAX);
}

/// Says whether no vCPU needed more than `most` clocks.
fn cut(
    frame: &Frame,
    table: &mut Table<'_>,
    stamps: &mut [Stamp],
    picks: impl Fn(&Stamp) -> bool,
    most: usize,
) -> bool {
    let (mut is_complete, mut last) = (true, None::<(u16, u64)>);
    for stamp in stamps {
        if stamp.starts_afresh() || frame.is_fixed(stamp) {
            last = None;
        }
        if !(has_only_bounds(frame, stamp) && stamp.clock == NONE && picks(stamp)) {
            continue;
        }
        // Wide bounds may allow one clock for two TSCs, though it would have to run backwards.
        let stepped_back = last.filter(|(_, value)| ticks_between(*value, stamp.value()) < -ORDER_SLACK);
        let stepped_back = stepped_back.filter(|_| stamp.saw(Seen::TSC) && frame.steps_back == 0);
        let vmcs = frame.sure_vmcs(stamp).unwrap_or(NO_VMCS);
        let own = table.own(vmcs).filter_map(|own| Some((own.clock, table.clock(own.clock)?)));
        let own = own.filter(|(_, clock)| clock.basis == Basis::Bracket).take(LONE_POINTS);
        let fitted = own.clone().find_map(|(index, clock)| {
            let is_in_order = stepped_back.is_none_or(|(last, _)| last != index);
            Some((index, clock.range.fitted_to(frame, stamp).filter(|_| is_in_order)?))
        });
        let newest =
            own.clone().next().map(|(index, _)| index).filter(|_| fitted.is_none() && own.count() >= most);
        if let Some(clock) = newest.and_then(|newest| table.clock_mut(newest)) {
            (clock.may_be_scaled, is_complete) = (true, false);
        } else if let Some((index, range)) = fitted {
            table.clock_mut(index).into_iter().for_each(|clock| clock.range = range);
            stamp.clock = index;
        } else if let Some(index) = table.add_clock(Basis::Bracket, ClockRange::of(frame, stamp)) {
            table.note_shown(vmcs, index, None);
            stamp.clock = index;
        }
        if stamp.saw(Seen::TSC) {
            last = Some((stamp.clock, stamp.value()));
        }
    }
    is_complete
}
