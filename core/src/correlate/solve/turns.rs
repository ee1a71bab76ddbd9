//! Finding the host's clock on a queue where no packet says that a stamp is the host's.
//!
//! The host's clock keeps within the recording's range, and takes turns with a guest's under one VMCS.

use super::stamp::{OPEN, Phasing, Stamp};
use super::survey::{DISTINCTIVE, Frame};
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::{ORDER_SLACK, Seen};

/// With more clocks than this within the recording's range, none is singled out.
const MOST_CLOCKS: usize = 16;

/// A guest that changes its offset and changes it back makes two turns. Only the host makes more.
const TURNS_FOR_PROOF: usize = 3;

/// How far a snapshot's reference may lie after the end of its pause.
const PAUSE_SLACK: i64 = 0x8000;

/// Marks the stamps that show the host's phase, if only one clock can be the host's.
pub(super) fn find_host(frame: &Frame, crystal: Crystal, queue: &mut [Stamp]) {
    let mut clocks = heapless::Vec::<Phase, MOST_CLOCKS>::new();
    for phase in queue.iter().filter_map(|stamp| phase_in_range(frame, stamp)) {
        if !clocks.iter().any(|known| crystal.same_phase(*known, phase)) && clocks.push(phase).is_err() {
            return;
        }
    }
    let mut possible = clocks.iter().filter(|phase| {
        keeps_within_range(frame, crystal, **phase, queue)
            && is_in_every_exchange(frame, crystal, **phase, queue)
    });
    let (Some(&host), None) = (possible.next(), possible.next()) else { return };
    let shows = |stamp: &Stamp| phase_in_range(frame, stamp).is_some_and(|own| crystal.same_phase(host, own));
    // No guest has a sound TMA where erratum SKZ84 strikes, nor the very phase of an unadjusted TSC by chance.
    let is_proven = frame.spoils_tmas
        || crystal.is_unadjusted(host, frame.origin)
        || turns(queue, shows) >= TURNS_FOR_PROOF;
    for stamp in queue.iter_mut().filter(|stamp| shows(stamp)) {
        stamp.phasing = if is_proven { Phasing::Shows } else { Phasing::ShowsGuess };
    }
}

/// The phase that a stamp shows if it is the host's, unless it cannot be or the recording has no range.
fn phase_in_range(frame: &Frame, stamp: &Stamp) -> Option<Phase> {
    let has_range = stamp.earliest() > -OPEN && stamp.latest() < OPEN;
    frame
        .face_phase(stamp)
        .filter(|_| stamp.is_open() && has_range && stamp.allows(frame.face_value(stamp), ORDER_SLACK))
}

/// Whether no stamp with this phase lies just outside the range. Those far outside are another clock's.
fn keeps_within_range(frame: &Frame, crystal: Crystal, phase: Phase, queue: &[Stamp]) -> bool {
    let mut resumed = -OPEN;
    queue.iter().all(|stamp| {
        let time = frame.face_value(stamp);
        if stamp.saw(Seen::PAUSED) && frame.has_references {
            resumed = time - PAUSE_SLACK;
        } else if stamp.starts_afresh() || stamp.saw(Seen::REFERENCE) {
            resumed = -OPEN;
        }
        let is_outside = !stamp.allows(time, ORDER_SLACK) || time < resumed;
        let is_near = stamp.allows(time, DISTINCTIVE);
        !(is_outside && is_near && frame.tma(stamp).is_some_and(|tma| crystal.fits(phase, tma, time)))
    })
}

/// Where two clocks take turns under one VMCS, one is the host's. Says whether this one always is.
fn is_in_every_exchange(frame: &Frame, crystal: Crystal, phase: Phase, queue: &[Stamp]) -> bool {
    let (mut vmcs, mut older, mut newer) = (None, None, None);
    queue.iter().filter(|stamp| stamp.saw(Seen::FRESH_VMCS)).all(|stamp| {
        let Some(own) = frame.face_phase(stamp) else { return true };
        if vmcs.replace(stamp.vmcs()) != Some(stamp.vmcs()) {
            (older, newer) = (None, None);
        }
        let is = |one: Option<Phase>, other| one.is_some_and(|one| crystal.same_phase(one, other));
        if is(newer, own) {
            return true;
        }
        let went_back = is(older, own);
        (older, newer) = (newer, Some(own));
        !went_back || is(older, phase) || is(newer, phase)
    })
}

/// How often a clock gives way to another under one VMCS, or another to it.
fn turns(queue: &[Stamp], shows: impl Fn(&Stamp) -> bool) -> usize {
    let mut last = None;
    let is_turn = |stamp: &&Stamp| {
        let is_on_it = shows(stamp);
        last.replace((stamp.vmcs(), is_on_it)) == Some((stamp.vmcs(), !is_on_it))
    };
    queue.iter().filter(|stamp| stamp.saw(Seen::TSC) && stamp.saw(Seen::FRESH_VMCS)).filter(is_turn).count()
}
