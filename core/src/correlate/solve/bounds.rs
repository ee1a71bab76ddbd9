//! The earliest and latest host time that each stamp can have had.
//!
//! Time only grows along a queue. So a lower bound travels forwards, and moves up to the next time
//! that each MTC and TMA on its way allows; an upper bound travels backwards.

use super::Frame;
use super::stamp::{Is, OPEN, Stamp};
use crate::correlate::crystal::{Crystal, MtcRun, Tma};
use crate::correlate::evidence::{PEBS_DELAY, Seen};

/// How far a stamp may lie outside the recording's range, whose ends were rounded on their way.
pub(super) const RANGE_SLACK: i64 = 2048;

/// Sets the bounds of each stamp that has no time yet.
pub(super) fn sweep(frame: &Frame, stamps: &mut [Stamp]) {
    raise_floors(frame, stamps);
    lower_ceilings(frame, stamps);
}

/// Sweeps, and gives its time to each stamp whose TMA allows only one within its bounds.
pub(super) fn pin(frame: &Frame, stamps: &mut [Stamp]) {
    sweep(frame, stamps);
    let Some(crystal) = frame.crystal else { return };
    let unpinned = |stamp: &&mut Stamp| !stamp.is(Is::TIMED) && stamp.trusted_tma().is_some();
    if frame.use_links {
        follow_links(frame, stamps);
    }
    let mut doubted = false;
    for stamp in stamps.iter_mut().filter(unpinned).filter(|stamp| stamp.earliest > stamp.latest) {
        stamp.state |= Is::DOUBTED;
        doubted = true;
    }
    if doubted {
        sweep(frame, stamps);
    }
    for stamp in stamps.iter_mut().filter(unpinned).filter(|stamp| stamp.earliest == stamp.latest) {
        let face_value = frame.face_value(stamp);
        if !stamp.is(Is::GUEST) && (face_value - stamp.earliest).abs() <= crystal.tolerance() {
            stamp.set_time(face_value, Is::HOST);
        } else {
            stamp.set_time(stamp.earliest, Is::GUEST);
        }
    }
    if frame.walked {
        close_in_on_pebs(crystal, stamps);
    }
}

/// The clocks run between a PEBS record and the TSCs around it, unless an OVF or a gap in the MTCs says not.
fn close_in_on_pebs(crystal: Crystal, stamps: &mut [Stamp]) {
    let is_open = |stamp: &Stamp| stamp.saw(Seen::PEBS) && !stamp.is(Is::TIMED);
    let mut since: Option<(i64, MtcRun)> = None;
    for stamp in stamps.iter_mut() {
        since = since.filter(|_| !stamp.saw(Seen::BROKEN));
        if stamp.saw(Seen::TSC) {
            since = Some((stamp.latest, MtcRun::EMPTY));
        } else if let Some((latest, run)) = &mut since {
            run.append(stamp.evidence.mtcs);
            if let Some(ticks) = crystal.longest(*run).filter(|_| is_open(stamp)) {
                stamp.latest = stamp.latest.min(*latest + ticks);
            }
        }
    }
    let mut until: Option<(i64, Tma, MtcRun)> = None;
    for stamp in stamps.iter_mut().rev() {
        if stamp.saw(Seen::TSC) {
            until = stamp
                .evidence
                .tma()
                .filter(|_| stamp.saw(Seen::IN_PSB))
                .map(|tma| (stamp.earliest, tma, MtcRun::EMPTY));
        }
        if let Some((earliest, tma, run)) = &mut until {
            if let Some(ticks) =
                crystal.longest(*run).filter(|_| is_open(stamp) && crystal.leads_up_to(*run, *tma))
            {
                stamp.earliest = stamp.earliest.max(*earliest - ticks - PEBS_DELAY);
            }
            let later = core::mem::replace(run, stamp.evidence.mtcs);
            run.append(later);
        }
        until = until.filter(|_| !stamp.saw(Seen::BROKEN));
    }
}

fn raise_floors(frame: &Frame, stamps: &mut [Stamp]) {
    let mut floor = frame.start;
    for stamp in stamps {
        if stamp.starts_afresh() {
            floor = frame.start;
        }
        if stamp.is_fixed_point() {
            floor = stamp.time;
            continue;
        }
        if let Some((crystal, phase)) = frame.crystal.zip(stamp.trusted_phase()).filter(|_| floor > -OPEN) {
            floor = crystal.floor_after(phase, stamp.evidence.mtcs, floor);
            if let Some(tma) = stamp.evidence.tma() {
                floor = crystal.not_before(phase, tma, floor - crystal.slack());
            }
            floor = floor.min(OPEN);
        }
        if !stamp.is(Is::TIMED) {
            stamp.earliest = if stamp.saw(Seen::PEBS) { floor - PEBS_DELAY } else { floor };
        }
    }
}

fn lower_ceilings(frame: &Frame, stamps: &mut [Stamp]) {
    let (mut ceiling, mut mtcs) = (OPEN, MtcRun::EMPTY);
    for stamp in stamps.iter_mut().rev() {
        if stamp.is_fixed_point() {
            ceiling = stamp.time;
        } else if let Some((crystal, phase)) =
            frame.crystal.zip(stamp.trusted_phase()).filter(|_| ceiling < OPEN)
        {
            ceiling = crystal.ceiling_before(phase, mtcs, ceiling);
            if let Some(tma) = stamp.evidence.tma() {
                ceiling = crystal.not_after(phase, tma, ceiling + crystal.slack());
            }
            ceiling = ceiling.max(-OPEN);
        }
        if stamp.saw(Seen::REFERENCE) && frame.use_references {
            ceiling = ceiling.min(frame.face_value(stamp) + RANGE_SLACK).max(-OPEN);
        }
        if !stamp.is(Is::TIMED) {
            stamp.latest = ceiling;
        }
        mtcs = stamp.evidence.mtcs;
        if stamp.starts_afresh() {
            ceiling = OPEN;
        }
    }
}

/// Where the time between two stamps is known, upper bounds travel forwards too, and lower ones backwards.
fn follow_links(frame: &Frame, stamps: &mut [Stamp]) {
    let Some(crystal) = frame.crystal else { return };
    let snap = |stamp: &Stamp, time: i64| {
        let tma = stamp.trusted_tma().filter(|_| !stamp.is(Is::TIMED) && time.abs() < OPEN)?;
        Some(crystal.nearest(stamp.phase, tma, time))
    };
    let mut ceiling = OPEN;
    for stamp in stamps.iter_mut().filter(|stamp| stamp.saw(Seen::TSC)) {
        if stamp.is(Is::LINKED) && ceiling < OPEN {
            stamp.latest = snap(stamp, ceiling + i64::from(stamp.elapsed))
                .map_or(stamp.latest, |to| to.min(stamp.latest));
        }
        ceiling = stamp.latest;
    }
    let mut floor = None;
    for stamp in stamps.iter_mut().rev().filter(|stamp| stamp.saw(Seen::TSC)) {
        stamp.earliest =
            floor.and_then(|floor| snap(stamp, floor)).map_or(stamp.earliest, |to| to.max(stamp.earliest));
        floor = stamp.is(Is::LINKED).then(|| stamp.earliest - i64::from(stamp.elapsed));
    }
}
