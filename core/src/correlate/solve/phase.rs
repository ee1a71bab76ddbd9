//! The host's phase at each stamp. It comes from the host's proven stamps, never from a majority.

use super::stamp::{Phasing, Stamp, Verdict, queues};
use super::survey::Frame;
use super::{links, turns};
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::{ORDER_SLACK, Seen};

/// How often one queue is searched for a second stamp with a host stamp's phase. More odd ones are damage.
const MOST_SEARCHES: usize = 8;

/// Follows the host's phase along a queue, in either direction.
#[derive(Clone, Copy)]
pub(super) struct PhaseCursor(Option<Phase>);

impl PhaseCursor {
    /// One that starts where these stamps do.
    pub(super) fn new<'a>(frame: &Frame, mut stamps: impl Iterator<Item = &'a Stamp>) -> Self {
        let first = frame.crystal.and_then(|_| stamps.find(|stamp| stamp.shows_phase()));
        Self(first.and_then(|stamp| frame.face_phase(stamp)).or(frame.shared_phase))
    }

    /// The phase at the next stamp, sure or guessed.
    #[inline]
    pub(super) fn at(&mut self, frame: &Frame, stamp: &Stamp) -> Option<Phase> {
        if stamp.shows_phase() {
            self.0 = frame.face_phase(stamp).or(self.0);
        }
        self.0.filter(|_| stamp.phasing != Phasing::Unknown)
    }
}

/// Expects each stamp that is not the host's to be bounded by the recording's range.
pub(super) fn find(frame: &mut Frame, stamps: &mut [Stamp]) {
    let Some(crystal) = frame.crystal else { return };
    for queue in queues(stamps) {
        confirm_hosts(frame, crystal, queue);
        if !queue.iter().any(Stamp::shows_phase) {
            turns::find_host(frame, crystal, queue);
        }
    }
    let sure = consensus(frame, crystal, stamps, Phasing::Shows);
    let shared = sure.or_else(|| second_opinion(frame, crystal, stamps));
    let any_sure = stamps.iter().any(|stamp| stamp.phasing == Phasing::Shows);
    frame.shared_phase = if any_sure { sure } else { consensus(frame, crystal, stamps, Phasing::ShowsGuess) };
    for queue in queues(stamps) {
        let is_sure = |stamp: &Stamp| stamp.phasing == Phasing::Shows;
        // Other CPUs cannot prove this one's phase, but a stamp of its own that agrees with them does.
        let borrowed = shared.filter(|_| !queue.iter().any(is_sure));
        mark_agreeing(frame, crystal, borrowed, queue.iter_mut());
        mark_agreeing(frame, crystal, None, queue.iter_mut().rev());
        if queue.iter().any(is_sure) {
            queue.iter_mut().filter(|stamp| stamp.phasing == Phasing::ShowsGuess).for_each(set_aside);
            spread(frame, crystal, queue);
        } else if frame.shared_phase.is_some() || queue.iter().any(Stamp::shows_phase) {
            queue
                .iter_mut()
                .filter(|stamp| !stamp.shows_phase())
                .for_each(|stamp| stamp.phasing = Phasing::Guessed);
        }
    }
}

fn set_aside(stamp: &mut Stamp) {
    stamp.phasing = Phasing::Unknown;
    if stamp.verdict == Verdict::Host {
        stamp.verdict = Verdict::OddHost;
    }
}

/// One stamp may be damaged, so a host stamp's phase is sure only if a second stamp shows it too, or if it is
/// the phase of a CPU whose TSC was never adjusted.
fn confirm_hosts(frame: &Frame, crystal: Crystal, queue: &mut [Stamp]) {
    let (mut known, mut searches) = ([None; 2], 0);
    for index in 0..queue.len() {
        let host = queue.get(index).filter(|stamp| stamp.verdict == Verdict::Host);
        let Some(phase) = host.and_then(|stamp| frame.face_phase(stamp)) else { continue };
        let is_same = |other: Phase| crystal.same_phase(phase, other);
        let mut is_confirmed = known.iter().flatten().any(|known| is_same(*known));
        if !is_confirmed && searches < MOST_SEARCHES {
            let others = queue.iter().enumerate().filter(|(other, _)| *other != index);
            is_confirmed = crystal.is_unadjusted(phase, frame.origin)
                || others.filter_map(|(_, stamp)| frame.face_phase(stamp)).any(is_same);
            searches += 1;
            if is_confirmed {
                known = [Some(phase), known[0]];
            }
        }
        if let Some(stamp) = queue.get_mut(index) {
            stamp.phasing = if is_confirmed { Phasing::Shows } else { Phasing::ShowsGuess };
        }
    }
}

/// The phase of the stamps that show one in this way, if they agree. A queue's first and last stand for the rest.
fn consensus(frame: &Frame, crystal: Crystal, stamps: &mut [Stamp], way: Phasing) -> Option<Phase> {
    let mut shared = None;
    for queue in queues(stamps) {
        let mut showing = queue.iter().filter(|stamp| stamp.phasing == way);
        for phase in
            [showing.next(), showing.next_back()].into_iter().filter_map(|stamp| frame.face_phase(stamp?))
        {
            if !crystal.same_phase(*shared.get_or_insert(phase), phase) {
                return None;
            }
        }
    }
    shared
}

/// A phase that lone host stamps show on two CPUs.
fn second_opinion(frame: &Frame, crystal: Crystal, stamps: &[Stamp]) -> Option<Phase> {
    let is_lone_host =
        |stamp: &&Stamp| stamp.phasing == Phasing::ShowsGuess && stamp.verdict == Verdict::Host;
    let lone = stamps.iter().filter(is_lone_host).filter_map(|stamp| frame.face_phase(stamp));
    let is_repeated = |phase: &Phase| {
        let others = stamps.iter().filter_map(|stamp| frame.face_phase(stamp));
        others.filter(|other| crystal.same_phase(*phase, *other)).nth(1).is_some()
    };
    lone.take(MOST_SEARCHES).find(is_repeated)
}

/// Carries each sure phase along, and marks the stamps that show it too.
fn mark_agreeing<'a>(
    frame: &Frame,
    crystal: Crystal,
    mut phase: Option<Phase>,
    stamps: impl Iterator<Item = &'a mut Stamp>,
) {
    for stamp in stamps {
        if stamp.phasing == Phasing::Shows {
            phase = frame.face_phase(stamp);
        } else if matches!(stamp.verdict, Verdict::Open | Verdict::Host)
            && let Some((phase, tma)) = phase.zip(frame.tma(stamp))
            && stamp.allows(frame.face_value(stamp), ORDER_SLACK)
            && crystal.fits(phase, tma, frame.face_value(stamp))
        {
            stamp.phasing = Phasing::Shows;
        }
    }
}

/// Gives the other stamps the phase of those around them that show it.
fn spread(frame: &Frame, crystal: Crystal, queue: &mut [Stamp]) {
    let stays_on_one_cpu = !queue.first().is_some_and(|mark| mark.saw(Seen::PER_THREAD));
    let mut before: Option<usize> = None;
    loop {
        let from = before.map_or(0, |before| before + 1);
        let after = (from..queue.len()).find(|index| queue.get(*index).is_some_and(Stamp::shows_phase));
        let between = from..after.unwrap_or(queue.len());
        let phase_at = |index: Option<usize>| frame.face_phase(queue.get(index?)?);
        let agree = || Some(crystal.same_phase(phase_at(before)?, phase_at(after)?));
        match if between.is_empty() { Some(false) } else { agree() } {
            Some(false) => {}
            Some(true) if stays_on_one_cpu => {
                queue.get_mut(between).into_iter().flatten().for_each(|stamp| stamp.phasing = Phasing::Sure);
            }
            _ => match (before, after) {
                (Some(before), _) => reach_out(frame, queue, before, between),
                (_, Some(after)) => reach_out(frame, queue, after, between.rev()),
                _ => {}
            },
        }
        before = after;
        if before.is_none() {
            break;
        }
    }
}

/// The phase can change only while the host runs, and then a TSC follows. So it is sure up to the first stamp
/// that may be the host's and shows another, unless MTCs link that to the last.
fn reach_out(frame: &Frame, queue: &mut [Stamp], mut last: usize, indexes: impl Iterator<Item = usize>) {
    let mut phasing = Phasing::Sure;
    for index in indexes {
        let Some(stamp) = queue.get(index) else { break };
        let may_be_new_phase = !stamp.is_guests() && frame.tma(stamp).is_some();
        if may_be_new_phase && links::elapsed(frame, queue, last.min(index), last.max(index)).is_none() {
            phasing = Phasing::Guessed;
        }
        if stamp.saw(Seen::TSC) {
            last = index;
        }
        queue.get_mut(index).into_iter().for_each(|stamp| stamp.phasing = phasing);
    }
}
