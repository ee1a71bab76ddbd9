//! What an unbroken series of MTCs adds to bounds: the time from one stamp to the next.

use super::stamp::{OPEN, Stamp};
use super::survey::Frame;
use crate::clock::{MtcRun, Tma};
use crate::correlate::crystal::Phase;
use crate::correlate::evidence::{PEBS_DELAY, Seen};

/// The ticks between two TSCs in a row, if MTCs account for them all. A TSC outside PSB+ may follow a stop.
pub(super) fn elapsed(frame: &Frame, queue: &[Stamp], earlier: usize, later: usize) -> Option<i64> {
    let (from, to) = (queue.get(earlier)?, queue.get(later).filter(|to| to.saw(Seen::IN_PSB))?);
    let mut run = MtcRun::EMPTY;
    for stamp in queue.get(earlier + 1..=later)? {
        if stamp.saw(Seen::BROKEN) {
            return None;
        }
        run.append(stamp.mtcs());
    }
    frame.crystal?.elapsed(frame.tma(from)?, run, frame.tma(to)?)
}

/// Where the time between two stamps is known, upper bounds travel forwards too, and lower ones backwards.
pub(super) fn carry_bounds(frame: &Frame, queue: &mut [Stamp]) {
    carry(frame, queue, 0..queue.len());
    carry(frame, queue, (0..queue.len()).rev());
}

fn carry(frame: &Frame, queue: &mut [Stamp], indexes: impl Iterator<Item = usize>) {
    let mut last = None;
    for index in indexes {
        if queue.get(index).is_some_and(|stamp| stamp.saw(Seen::TSC))
            && let Some(from) = last.replace(index)
            && let Some(bound) = carried(frame, queue, from, index)
            && let Some(stamp) = queue.get_mut(index)
        {
            if from < index {
                stamp.set_latest(bound.min(stamp.latest()));
            } else {
                stamp.set_earliest(bound.max(stamp.earliest()));
            }
        }
    }
}

fn carried(frame: &Frame, queue: &[Stamp], from: usize, to: usize) -> Option<i64> {
    let (known, stamp) = (queue.get(from)?, queue.get(to).filter(|stamp| stamp.is_unsolved())?);
    let tma = frame
        .sure_tma(stamp)
        .filter(|_| known.has_sure_phase() && (known.is_unsolved() || frame.is_fixed(known)))?;
    let ticks = elapsed(frame, queue, from.min(to), from.max(to))?;
    let bound = if from < to { known.latest() + ticks } else { known.earliest() - ticks };
    // Its other bound is a time that its TMA allows. Going by that keeps roundings from adding up.
    let allowed = if from < to { stamp.earliest() } else { stamp.latest() };
    let bound = if allowed.abs() < OPEN {
        frame.crystal?.nearest(Phase::of(allowed, tma), tma, bound)
    } else {
        bound
    };
    (bound.abs() < OPEN / 2).then_some(bound)
}

/// The clocks run between a PEBS record and the TSCs around it, unless an OVF or a gap in the MTCs says not.
pub(super) fn close_in_on_pebs(frame: &Frame, queue: &mut [Stamp]) {
    let Some(crystal) = frame.crystal else { return };
    let is_wanted = |stamp: &Stamp| stamp.saw(Seen::PEBS) && stamp.is_unsolved();
    let is_guide = |stamp: &Stamp| stamp.is_unsolved() || frame.is_fixed(stamp);
    let mut since: Option<(i64, MtcRun)> = None;
    for stamp in queue.iter_mut() {
        since = since.filter(|_| !stamp.saw(Seen::BROKEN));
        if stamp.saw(Seen::TSC) {
            since = is_guide(stamp).then(|| (stamp.latest(), MtcRun::EMPTY));
        } else if let Some((latest, run)) = &mut since {
            run.append(stamp.mtcs());
            if let Some(ticks) = crystal.longest(*run).filter(|_| is_wanted(stamp)) {
                stamp.set_latest(stamp.latest().min(*latest + ticks));
            }
        }
    }
    let mut until: Option<(i64, Tma, MtcRun)> = None;
    for stamp in queue.iter_mut().rev() {
        if stamp.saw(Seen::TSC) {
            let tma = frame.tma(stamp).filter(|_| stamp.saw(Seen::IN_PSB) && is_guide(stamp));
            until = tma.map(|tma| (stamp.earliest(), tma, MtcRun::EMPTY));
        }
        if let Some((earliest, tma, run)) = &mut until {
            if let Some(ticks) =
                crystal.longest(*run).filter(|_| is_wanted(stamp) && crystal.leads_up_to(*run, *tma))
            {
                stamp.set_earliest(stamp.earliest().max(*earliest - ticks - PEBS_DELAY));
            }
            let later = core::mem::replace(run, stamp.mtcs());
            run.append(later);
        }
        until = until.filter(|_| !stamp.saw(Seen::BROKEN));
    }
}
