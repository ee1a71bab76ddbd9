//! The host's phase at each stamp. It comes from proven host stamps, never from a majority.

use super::hosts::mark_host;
use super::stamp::{Is, OPEN, Stamp, queues, runs};
use super::{Frame, ORDER_SLACK};
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::Seen;

/// More clocks than this within the recording's range, and none is singled out.
const MAX_CLOCKS_IN_RANGE: usize = 64;

/// How far a snapshot's reference may lie after the end of its pause.
const PAUSE_SLACK: i64 = 0x8000;

/// The phase that all queues with a witness share, and on how many queues it was seen.
type Consensus = Option<(Phase, usize)>;

pub(super) fn find(frame: &Frame, crystal: Crystal, stamps: &mut [Stamp]) {
    let mut shared = consensus(crystal, stamps);
    if shared.is_none_or(|(_, queues)| queues < 2) {
        anchor_by_range(frame, crystal, stamps);
        shared = consensus(crystal, stamps);
    }
    for queue in queues(stamps) {
        let borrowed =
            shared.map(|(phase, _)| phase).filter(|_| !queue.iter().any(|stamp| stamp.is(Is::WITNESS)));
        mark_witnesses(frame, crystal, borrowed, queue.iter_mut());
        mark_witnesses(frame, crystal, None, queue.iter_mut().rev());
        spread(crystal, queue, borrowed);
        join_neighbours(frame, crystal, queue.iter_mut());
        join_neighbours(frame, crystal, queue.iter_mut().rev());
        judge_strangers(queue);
    }
}

fn consensus(crystal: Crystal, stamps: &mut [Stamp]) -> Consensus {
    let mut shared = None;
    for queue in queues(stamps) {
        let mut phases =
            queue.iter().filter(|stamp| stamp.is(Is::WITNESS)).map(|stamp| stamp.phase).peekable();
        let Some(&first) = phases.peek() else { continue };
        let (phase, queues) = shared.get_or_insert((first, 0));
        *queues += 1;
        if !phases.all(|other| crystal.same_phase(*phase, other)) {
            return None;
        }
    }
    shared
}

/// The phase that a stamp shows if it is the host's, unless it cannot be.
fn face_phase(frame: &Frame, stamp: &Stamp) -> Option<Phase> {
    let time = frame.face_value(stamp);
    let tma = stamp.evidence.tma().filter(|_| !stamp.is(Is::GUEST) && stamp.allows(time, ORDER_SLACK))?;
    Some(Phase::of(time, tma))
}

/// With no proven host stamp, the host's clock is the only one that keeps within the recording's range.
fn anchor_by_range(frame: &Frame, crystal: Crystal, stamps: &mut [Stamp]) {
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
        if let (Some(&host), None) = (survivors.next(), survivors.next()) {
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
                let fits = own.is_some_and(|own| keeps_within_range(frame, crystal, own, queue));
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

/// Carries each witness's phase along, and makes witnesses of the stamps that agree with it.
fn mark_witnesses<'a>(
    frame: &Frame,
    crystal: Crystal,
    mut phase: Option<Phase>,
    stamps: impl Iterator<Item = &'a mut Stamp>,
) {
    for stamp in stamps {
        let time = frame.face_value(stamp);
        if stamp.is(Is::WITNESS) {
            phase = Some(stamp.phase);
        } else if let Some((phase, tma)) = phase.zip(stamp.evidence.tma())
            && stamp.allows(time, ORDER_SLACK)
            && crystal.fits(phase, tma, time)
        {
            stamp.phase = phase;
            stamp.state |= Is::WITNESS | Is::PHASED;
        }
    }
}

/// Gives the other stamps the phase of the witnesses around them, unless those disagree.
fn spread(crystal: Crystal, queue: &mut [Stamp], borrowed: Option<Phase>) {
    let stays_on_one_cpu = !queue.first().is_some_and(|mark| mark.saw(Seen::PER_THREAD));
    let mut before = None;
    for stamp in queue.iter_mut() {
        if stamp.is(Is::WITNESS) {
            before = Some(stamp.phase);
        } else if let Some(phase) = before {
            stamp.phase = phase;
            stamp.state |= Is::PHASED;
        }
    }
    let mut after = None;
    for stamp in queue.iter_mut().rev() {
        match after.or(borrowed) {
            _ if stamp.is(Is::WITNESS) => {
                after = Some(stamp.phase);
                stamp.state |= Is::SURE_OF_PHASE;
            }
            Some(after) if stamp.is(Is::PHASED) => {
                let same = after == stamp.phase || crystal.same_phase(after, stamp.phase);
                stamp.state.set(Is::PHASED, same);
                stamp.state.set(Is::SURE_OF_PHASE, same && stays_on_one_cpu);
            }
            _ if stamp.is(Is::PHASED) => {}
            Some(phase) => (stamp.phase, stamp.state) = (phase, stamp.state | Is::PHASED),
            None => {}
        }
    }
}

/// A stamp with the same strange phase as a guest's stamp next to it is that guest's too.
fn join_neighbours<'a>(frame: &Frame, crystal: Crystal, stamps: impl Iterator<Item = &'a mut Stamp>) {
    let mut guest = None;
    for stamp in stamps.filter(|stamp| !stamp.is(Is::WITNESS | Is::HOST)) {
        let Some(tma) = stamp.readable_tma() else { continue };
        let own = Phase::of(frame.face_value(stamp), tma);
        if stamp.is(Is::GUEST) || guest.is_some_and(|guest| crystal.same_phase(guest, own)) {
            stamp.state |= Is::GUEST;
            guest = Some(own);
        }
    }
}

/// A stamp with a strange phase is a guest's only if the host's phase cannot have changed.
fn judge_strangers(queue: &mut [Stamp]) {
    let mut sure = false;
    for stamp in queue.iter_mut().filter(|stamp| stamp.saw(Seen::TSC)) {
        sure = stamp.is(Is::SURE_OF_PHASE) || sure && stamp.state.contains(Is::LINKED | Is::PHASED);
        stamp.state.set(Is::SURE_OF_PHASE, sure);
    }
    sure = false;
    for stamp in queue.iter_mut().rev().filter(|stamp| stamp.saw(Seen::TSC)) {
        if sure && stamp.is(Is::PHASED) {
            stamp.state |= Is::SURE_OF_PHASE;
        }
        sure = stamp.state.contains(Is::SURE_OF_PHASE | Is::LINKED);
    }
    let is_stranger =
        |stamp: &Stamp| stamp.is_undecided() && !stamp.is(Is::WITNESS) && stamp.readable_tma().is_some();
    for between in runs(queue, |stamp| stamp.is(Is::WITNESS)) {
        let may_have_changed = between.iter().any(|stamp| is_stranger(stamp) && !stamp.is(Is::SURE_OF_PHASE));
        for stamp in between {
            if !stamp.is(Is::SURE_OF_PHASE) && may_have_changed {
                stamp.state |= Is::DOUBTED;
            } else if is_stranger(stamp) && stamp.evidence.loaded_vmcs().is_some() {
                stamp.state |= Is::GUEST;
            }
        }
    }
}
