//! The host's phase at each stamp. It comes from proven host stamps, never from a majority.

use super::stamp::{Is, Stamp, queues, runs};
use super::{Frame, ORDER_SLACK, anchor};
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::Seen;

/// The phase that all queues with a witness share, and on how many queues it was seen.
type Consensus = Option<(Phase, usize)>;

pub(super) fn find(frame: &Frame, crystal: Crystal, stamps: &mut [Stamp]) {
    let mut shared = consensus(crystal, stamps);
    if shared.is_none_or(|(_, queues)| queues < 2) {
        anchor::by_range(frame, crystal, stamps);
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
