//! Which stamps are the host's, and which are surely a guest's.

use super::stamp::{Is, Stamp, runs};
use super::{FAR, Frame, ORDER_SLACK, bounds, phase};
use crate::correlate::crystal::Phase;
use crate::correlate::evidence::Seen;

/// Expects each stamp to be bounded by the recording's range alone.
pub(super) fn find(frame: &mut Frame, stamps: &mut [Stamp]) {
    mark_proven_hosts(frame, stamps);
    bounds::sweep(frame, stamps);
    mark_proven_guests(frame, stamps);
    if let Some(crystal) = frame.crystal {
        phase::find(frame, crystal, stamps);
    }
    if !frame.tmas_work {
        mark_spoiled_tmas(stamps);
    }
    if frame.presume {
        presume_hosts(frame, stamps);
    }
}

pub(super) fn mark_host(frame: &Frame, stamp: &mut Stamp) {
    stamp.set_time(frame.face_value(stamp), Is::HOST);
    if let Some(tma) = stamp.evidence.tma() {
        stamp.phase = Phase::of(stamp.time, tma);
        stamp.state |= Is::WITNESS | Is::PHASED;
    }
}

fn mark_proven_hosts(frame: &Frame, stamps: &mut [Stamp]) {
    let any_guest =
        stamps.iter().any(|stamp| stamp.saw(Seen::NON_ROOT) || stamp.evidence.loaded_vmcs().is_some());
    for stamp in stamps.iter_mut().filter(|stamp| stamp.is_undecided() && !stamp.saw(Seen::NON_ROOT)) {
        // Outside PSB+, a VMCS may have been loaded unseen.
        let no_vmcs = stamp.evidence.loaded_vmcs().is_none() && (stamp.saw(Seen::IN_PSB) || !any_guest);
        let slack = if stamp.saw(Seen::ROOT) || !any_guest { FAR } else { 0 };
        if (stamp.saw(Seen::ROOT) || no_vmcs) && stamp.allows(frame.face_value(stamp), slack) {
            mark_host(frame, stamp);
        } else if stamp.evidence.seen.contains(Seen::ROOT | Seen::IN_PSB) {
            // It is not ours to change, but a value so far out is no guide for others.
            stamp.state |= Is::HOST;
        }
    }
}

fn mark_proven_guests(frame: &Frame, stamps: &mut [Stamp]) {
    for stamp in stamps.iter_mut().filter(|stamp| stamp.is_undecided()) {
        let impossible_for_host =
            stamp.earliest <= stamp.latest && !stamp.allows(frame.face_value(stamp), FAR);
        stamp.state.set(Is::GUEST, stamp.saw(Seen::NON_ROOT) || impossible_for_host);
    }
}

/// Erratum SKZ84 spoils the TMA of each guest stamp, and of no host stamp.
fn mark_spoiled_tmas(stamps: &mut [Stamp]) {
    let looks_intact = |stamp: &Stamp| {
        stamp.is(Is::GUEST)
            && !stamp.is(Is::WITNESS)
            && stamp.evidence.tma_distance != 0
            && !stamp.saw(Seen::SPOILED_TMA)
    };
    let spoiled = stamps.iter().filter(|stamp| stamp.saw(Seen::SPOILED_TMA)).count();
    if spoiled == 0 {
        return;
    }
    let intact_by_chance = stamps.iter().filter(|stamp| looks_intact(stamp)).count() <= spoiled / 16;
    for stamp in stamps {
        if intact_by_chance && looks_intact(stamp) {
            stamp.evidence.seen = (stamp.evidence.seen - Seen::TMA) | Seen::SPOILED_TMA;
        }
        // One alone may be damage.
        if stamp.saw(Seen::SPOILED_TMA) && stamp.is_undecided() && spoiled > 1 {
            stamp.state |= Is::GUEST;
        }
    }
}

fn presume_hosts(frame: &mut Frame, stamps: &mut [Stamp]) {
    for queue in runs(stamps, Stamp::starts_afresh) {
        let mut last: Option<(i64, bool)> = None;
        for stamp in queue.iter_mut().filter(|stamp| stamp.saw(Seen::TSC)) {
            let time = frame.face_value(stamp);
            let looks_right = stamp.is(Is::WITNESS) || !stamp.saw(Seen::TMA) && stamp.is_bounded();
            if stamp.is_undecided() && looks_right && stamp.allows(time, ORDER_SLACK) {
                stamp.set_time(time, Is::HOST | Is::PRESUMED);
            }
            if stamp.state.contains(Is::HOST | Is::TIMED) {
                let presumed = stamp.is(Is::PRESUMED);
                frame.disorder |=
                    last.is_some_and(|(before, unsure)| time < before - ORDER_SLACK && (unsure || presumed));
                last = Some((time, presumed));
            }
        }
    }
}
