//! Step 2: which stamps are the host's, and which are surely a guest's.

use super::stamp::{NONE, OPEN, Phasing, Stamp, Verdict, queues, runs, says_host};
use super::survey::{DISTINCTIVE, FAR, Frame};
use super::table::Table;
use super::{bound, phase};
use crate::correlate::evidence::{ORDER_SLACK, Seen};

/// Forgets all that was inferred, and starts from what the packets and the recording's range prove.
pub(super) fn anchor(frame: &mut Frame, stamps: &mut [Stamp]) {
    for stamp in stamps.iter_mut() {
        (stamp.verdict, stamp.phasing, stamp.clock) = (Verdict::Open, Phasing::Unknown, NONE);
    }
    (frame.shared_phase, frame.steps_back) = (None, 0);
    for queue in queues(stamps) {
        bound::sweep(frame, queue);
        queue.iter_mut().filter(|stamp| !stamp.is_mark()).for_each(|stamp| judge_alone(frame, stamp));
        frame.steps_back += runs(queue, Stamp::starts_afresh).map(set_aside_outliers).sum::<u64>();
        // With no range, only the host's stamps can show that a value is far from its time.
        if !frame.has_references || frame.start == -OPEN {
            bound::sweep(frame, queue);
            let is_far = |stamp: &Stamp| {
                stamp.earliest() <= stamp.latest() && !stamp.allows(frame.face_value(stamp), DISTINCTIVE)
            };
            for stamp in queue.iter_mut().filter(|stamp| stamp.is_open() && is_far(stamp)) {
                stamp.verdict = Verdict::Guest;
            }
        }
    }
    phase::find(frame, stamps);
}

/// Expects its bounds to be the recording's range.
fn judge_alone(frame: &Frame, stamp: &mut Stamp) {
    let time = frame.face_value(stamp);
    let is_in_range = stamp.allows(time, FAR);
    let has_no_rival = stamp.saw(Seen::ROOT) || !frame.saw_guest;
    if says_host(stamp) && (has_no_rival && is_in_range || stamp.allows(time, 0)) {
        stamp.decide(Verdict::Host, time);
    } else if stamp.saw(Seen::ROOT) && stamp.saw(Seen::IN_PSB) {
        stamp.decide(Verdict::OddHost, time);
    } else if stamp.saw(Seen::NON_ROOT)
        || frame.spoils_tmas && stamp.saw(Seen::SPOILED_TMA)
        || !is_in_range && stamp.earliest() <= stamp.latest()
    {
        stamp.verdict = Verdict::Guest;
    }
}

/// Sets aside each host stamp that alone breaks the order, and counts the steps back that remain.
fn set_aside_outliers(run: &mut [Stamp]) -> u64 {
    let mut hosts =
        run.iter_mut().filter(|stamp| stamp.verdict == Verdict::Host && stamp.saw(Seen::TSC)).peekable();
    let (mut floor, mut steps) = (-OPEN, 0);
    while let Some(stamp) = hosts.next() {
        let (time, next) = (stamp.earliest(), hosts.peek().map_or(OPEN, |next| next.earliest()));
        if floor <= next + ORDER_SLACK && !(floor - ORDER_SLACK..=next + ORDER_SLACK).contains(&time) {
            stamp.verdict = Verdict::OddHost;
        } else {
            steps += u64::from(time < floor - ORDER_SLACK);
            floor = time;
        }
    }
    steps
}

/// Takes each TSC for the host's that shows the host's phase, or has no TMA to show it, and lies within its
/// bounds. Gives their number, or `None` if they are out of order, so that some are not the host's.
pub(super) fn presume_hosts(frame: &Frame, stamps: &mut [Stamp]) -> Option<usize> {
    let (mut presumed, mut floor) = (0, None);
    for stamp in stamps {
        if stamp.starts_afresh() || frame.is_fixed(stamp) {
            floor = None;
        }
        if !stamp.is_open() || !stamp.saw(Seen::TSC) {
            continue;
        }
        let time = frame.face_value(stamp);
        let has_no_tma = frame.tma(stamp).is_none() && !stamp.saw(Seen::SPOILED_TMA) && stamp.is_bounded();
        if (stamp.phasing == Phasing::Shows || has_no_tma) && stamp.allows(time, ORDER_SLACK) {
            if floor.replace(time).is_some_and(|floor| time < floor - ORDER_SLACK) {
                return None;
            }
            stamp.decide(Verdict::PresumedHost, time);
            presumed += 1;
        }
    }
    Some(presumed)
}

/// Whether no guest has turned up whose stamps could pass for the presumed ones.
pub(super) fn presumption_holds(frame: &Frame, table: &Table<'_>, stamps: &[Stamp]) -> bool {
    let (mut first, mut last, mut any_unchecked) = (OPEN, -OPEN, false);
    for stamp in stamps.iter().filter(|stamp| !stamp.is_mark()) {
        any_unchecked |= stamp.verdict == Verdict::PresumedHost && stamp.phasing != Phasing::Shows;
        if let Some(time) = stamp.time().filter(|_| stamp.verdict == Verdict::PresumedHost) {
            (first, last) = (first.min(time), last.max(time));
        }
    }
    let reach = (last - first).max(DISTINCTIVE);
    first > last
        || table.clocks().all(|(_, clock)| {
            let is_near = clock.shift(frame, first).abs() <= reach && !clock.allows_zero();
            // Where erratum SKZ84 strikes, a guest's TMA shows no phase at all.
            !(is_near && (any_unchecked || clock.shares_host_phase(frame) && !frame.spoils_tmas))
        })
}
