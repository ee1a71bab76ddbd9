//! Step 3: the earliest and latest host time that each stamp can have had.
//!
//! Time only grows along a queue. So a lower bound travels forwards, and moves up to the next time that each
//! MTC and TMA on its way allows; an upper bound travels backwards. A stamp with one time left is pinned.

use super::links;
use super::phase::PhaseCursor;
use super::stamp::{OPEN, Phasing, Stamp, Verdict, queues};
use super::survey::{Frame, RANGE_SLACK};
use crate::clock::MtcRun;
use crate::correlate::evidence::{PEBS_DELAY, Seen};

/// Bounds the stamps that have no time, and gives theirs to those that are pinned.
pub(super) fn bound(frame: &Frame, stamps: &mut [Stamp], use_links: bool) {
    for queue in queues(stamps).filter(|queue| queue.iter().any(Stamp::is_unsolved)) {
        sweep(frame, queue);
        if use_links {
            links::carry_bounds(frame, queue);
        }
        if doubt_conflicts(frame, queue) {
            sweep(frame, queue);
            // Where time steps back, nothing shows on which side of the step a stamp lies.
            let is_at_step = |stamp: &&mut Stamp| frame.steps_back > 0 && stamp.earliest() > stamp.latest();
            for stamp in queue.iter_mut().filter(is_at_step) {
                stamp.set_earliest(frame.start);
                stamp.set_latest(OPEN);
            }
        }
        queue
            .iter_mut()
            .filter(|stamp| stamp.is_unsolved() && frame.is_pinned(stamp))
            .for_each(|stamp| pin(frame, stamp));
        if frame.has_all_mtcs {
            links::close_in_on_pebs(frame, queue);
        }
    }
}

/// An open stamp with a strange value keeps waiting: its TMA may be damaged, and it may be the host's.
fn pin(frame: &Frame, stamp: &mut Stamp) {
    if stamp.verdict == Verdict::Guest {
        stamp.decide(frame.guest_verdict(true), stamp.earliest());
    } else if stamp.phasing == Phasing::Shows && stamp.allows(frame.face_value(stamp), frame.tolerance()) {
        stamp.decide(
            if frame.is_guessing { Verdict::Assumed } else { Verdict::Host },
            frame.face_value(stamp),
        );
    }
}

/// Where bounds leave no time, a TMA, an MTC or the phase is wrong. Says whether that is so anywhere.
fn doubt_conflicts(frame: &Frame, queue: &mut [Stamp]) -> bool {
    let mut any = false;
    for stamp in queue.iter_mut().filter(|stamp| stamp.earliest() - stamp.latest() > 2 * frame.tolerance()) {
        any = true;
        stamp.phasing = match stamp.phasing {
            Phasing::Sure if !frame.is_guessing => Phasing::Guessed,
            Phasing::Shows if !frame.is_guessing => Phasing::ShowsGuess,
            _ => Phasing::Unknown,
        };
    }
    any
}

/// Sets the bounds of each stamp of a queue that has no time.
pub(super) fn sweep(frame: &Frame, queue: &mut [Stamp]) {
    raise_floors(frame, queue);
    lower_ceilings(frame, queue);
}

fn raise_floors(frame: &Frame, queue: &mut [Stamp]) {
    let (mut floor, mut cursor) = (frame.start, PhaseCursor::new(frame, queue.iter()));
    for stamp in queue {
        let phase = cursor.at(frame, stamp).filter(|_| stamp.has_sure_phase());
        if stamp.starts_afresh() {
            floor = frame.start;
        }
        if frame.is_fixed(stamp) {
            floor = stamp.earliest();
            continue;
        }
        if let Some((crystal, phase)) = frame.crystal.zip(phase).filter(|_| floor > -OPEN) {
            floor = crystal.floor_after(phase, stamp.mtcs(), floor);
            if let Some(tma) = frame.tma(stamp).filter(|_| stamp.verdict != Verdict::OddHost) {
                floor = crystal.not_before(phase, tma, floor - crystal.slack());
            }
            floor = floor.min(OPEN);
        }
        if stamp.time().is_none() {
            stamp.set_earliest(if stamp.saw(Seen::PEBS) { floor - PEBS_DELAY } else { floor });
        }
    }
}

fn lower_ceilings(frame: &Frame, queue: &mut [Stamp]) {
    let (mut ceiling, mut mtcs, mut cursor) =
        (OPEN, MtcRun::EMPTY, PhaseCursor::new(frame, queue.iter().rev()));
    for stamp in queue.iter_mut().rev() {
        let phase = cursor.at(frame, stamp).filter(|_| stamp.has_sure_phase());
        if frame.is_fixed(stamp) {
            ceiling = stamp.earliest();
        } else if let Some((crystal, phase)) = frame.crystal.zip(phase).filter(|_| ceiling < OPEN) {
            ceiling = crystal.ceiling_before(phase, mtcs, ceiling);
            if let Some(tma) = frame.tma(stamp).filter(|_| stamp.verdict != Verdict::OddHost) {
                ceiling = crystal.not_after(phase, tma, ceiling + crystal.slack());
            }
            ceiling = ceiling.max(-OPEN);
        }
        if stamp.saw(Seen::REFERENCE) && frame.has_references {
            ceiling = ceiling.min(frame.face_value(stamp) + RANGE_SLACK).max(-OPEN);
        }
        if stamp.time().is_none() {
            stamp.set_latest(ceiling);
        }
        mtcs = stamp.mtcs();
        if stamp.starts_afresh() {
            ceiling = OPEN;
        }
    }
}
