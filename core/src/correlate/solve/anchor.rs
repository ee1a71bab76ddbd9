//! Finding the host's clock in a trace that proves no stamp to be the host's.

use super::hosts::mark_host;
use super::stamp::{Is, OPEN, Stamp, queues};
use super::{Frame, ORDER_SLACK};
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::Seen;

/// More clocks than this within the recording's range, and none is singled out.
const MAX_CLOCKS_IN_RANGE: usize = 64;

/// How far a snapshot's reference may lie after the end of its pause.
const PAUSE_SLACK: i64 = 0x8000;

/// The phase that a stamp shows if it is the host's, unless it cannot be.
fn face_phase(frame: &Frame, stamp: &Stamp) -> Option<Phase> {
    let time = frame.face_value(stamp);
    let tma = stamp.evidence.tma().filter(|_| !stamp.is(Is::GUEST) && stamp.allows(time, ORDER_SLACK))?;
    Some(Phase::of(time, tma))
}

/// With no proven host stamp, the host's clock is the only one that keeps within the recording's range.
pub(super) fn by_range(frame: &Frame, crystal: Crystal, stamps: &mut [Stamp]) {
    let ranged = |stamp: &Stamp| stamp.earliest > -OPEN && stamp.latest < OPEN;
    let mut clocks = heapless::Vec::<Phase, MAX_CLOCKS_IN_RANGE>::new();
    let (mut overflowed, mut two_on_a_queue) = (false, false);
    for queue in queues(stamps) {
        let mut first = None;
        for phase in queue.iter().filter(|stamp| ranged(stamp)).filter_map(|stamp| face_phase(frame, stamp)) {
            two_on_a_queue |= !crystal.same_phase(*first.get_or_insert(phase), phase);
            if !overflowed && !clocks.iter().any(|known| crystal.same_phase(*known, phase)) {
                overflowed = clocks.push(phase).is_err();
            }
        }
    }
    if !overflowed && !stamps.iter().any(|stamp| stamp.is(Is::WITNESS)) {
        let mut survivors = clocks.iter().filter(|phase| {
            keeps_within_range(frame, crystal, **phase, stamps)
                && is_in_every_exchange(frame, crystal, **phase, stamps)
        });
        if let (Some(&host), None) = (survivors.next(), survivors.next())
            && shares_a_vmcs(frame, crystal, host, stamps)
        {
            let on_it = |stamp: &&mut Stamp| {
                face_phase(frame, stamp).is_some_and(|own| crystal.same_phase(host, own))
            };
            stamps.iter_mut().filter(on_it).for_each(|stamp| mark_host(frame, stamp));
        }
    }
    // CPUs may differ in phase. If guests are plainly elsewhere in time, each has one clock to choose.
    for queue in queues(stamps).filter(|_| !two_on_a_queue) {
        if queue.iter().any(|stamp| stamp.is(Is::GUEST)) && !queue.iter().any(|stamp| stamp.is(Is::WITNESS)) {
            let in_range = |stamp: &&mut Stamp| ranged(stamp) && face_phase(frame, stamp).is_some();
            if let Some(stamp) = queue.iter_mut().find(in_range) {
                let own = face_phase(frame, stamp);
                let fits = own.is_some_and(|own| {
                    keeps_within_range(frame, crystal, own, queue)
                        && shares_a_vmcs(frame, crystal, own, queue)
                });
                queue.iter_mut().filter(in_range).filter(|_| fits).for_each(|stamp| mark_host(frame, stamp));
            }
        }
    }
}

/// Whether no stamp with this phase lies just outside the range. Those far outside are another clock's.
fn keeps_within_range(frame: &Frame, crystal: Crystal, phase: Phase, stamps: &[Stamp]) -> bool {
    let mut resumed = -OPEN;
    stamps.iter().all(|stamp| {
        let time = frame.face_value(stamp);
        if stamp.saw(Seen::PAUSED) && frame.use_references {
            resumed = time - PAUSE_SLACK;
        } else if stamp.starts_afresh() || stamp.saw(Seen::REFERENCE) {
            resumed = -OPEN;
        }
        let outside = !stamp.allows(time, ORDER_SLACK) || time < resumed;
        let near = stamp.allows(time, 1 << 32);
        !(outside && near && stamp.evidence.tma().is_some_and(|tma| crystal.fits(phase, tma, time)))
    })
}

/// A guest's clock may keep within the range too, but it has its VMCS to itself. The host's shares one
/// with another clock, if there is any.
fn shares_a_vmcs(frame: &Frame, crystal: Crystal, phase: Phase, stamps: &[Stamp]) -> bool {
    let (mut last, mut any_other) = (None, false);
    for stamp in stamps.iter().filter(|stamp| stamp.saw(Seen::TSC | Seen::NEW_QUEUE)) {
        let on_it = face_phase(frame, stamp).is_some_and(|own| crystal.same_phase(phase, own));
        let here = stamp.saw(Seen::TSC).then_some((stamp.evidence.vmcs, on_it));
        if here.is_some() && last == Some((stamp.evidence.vmcs, !on_it)) {
            return true;
        }
        any_other |= here.is_some() && !on_it;
        last = here;
    }
    !any_other
}

/// Where two clocks take turns under one VMCS, one is the host's. Says whether this one always is.
fn is_in_every_exchange(frame: &Frame, crystal: Crystal, phase: Phase, stamps: &[Stamp]) -> bool {
    let (mut vmcs, mut older, mut newer) = (None, None, None);
    stamps.iter().all(|stamp| {
        if stamp.saw(Seen::NEW_QUEUE) {
            vmcs = None;
        }
        let Some(tma) = stamp.evidence.tma().filter(|_| stamp.saw(Seen::FRESH_VMCS)) else { return true };
        if vmcs.replace(stamp.evidence.vmcs) != Some(stamp.evidence.vmcs) {
            (older, newer) = (None, None);
        }
        let own = Phase::of(frame.face_value(stamp), tma);
        let is = |one: Option<Phase>, other| one.is_some_and(|one| crystal.same_phase(one, other));
        if is(newer, own) {
            return true;
        }
        let went_back = is(older, own);
        (older, newer) = (newer, Some(own));
        !went_back || is(older, phase) || is(newer, phase)
    })
}
