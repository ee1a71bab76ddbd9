//! What can be read off the evidence before any stamp is judged.

use super::stamp::{Is, NONE, OPEN, Stamp, queues};
use super::{FAR, Frame, bounds};
use crate::clock::ticks_between;
use crate::correlate::crystal::{Crystal, MtcRun};
use crate::correlate::evidence::{Seen, UNSTATED_VMCS};
use crate::correlate::{Config, GivenOffset};

pub(super) fn survey(config: &Config, given: &[GivenOffset], stamps: &mut [Stamp]) -> Frame {
    let origin = config.start_tsc.unwrap_or_else(|| pick_origin(given, stamps));
    let crystal = Crystal::new(&config.timing);
    let start = if config.start_tsc.is_some() { -bounds::RANGE_SLACK } else { -OPEN };
    let mut frame = Frame {
        origin,
        start,
        use_references: true,
        crystal,
        has_tma: config.has_tma,
        tmas_work: false,
        walked: config.verify,
        use_links: false,
        presume: true,
        disorder: false,
    };
    let sees_kernel = stamps.iter().any(|stamp| stamp.saw(Seen::ROOT));
    for queue in queues(stamps) {
        for stamp in queue.iter_mut() {
            (stamp.state, stamp.clock) = (Is::empty(), NONE);
            if !crystal.is_some_and(|crystal| crystal.is_plausible(stamp.evidence.tma)) {
                stamp.evidence.seen -= Seen::TMA;
            }
        }
        carry_vmcs(queue, sees_kernel);
        if let Some(crystal) = crystal.filter(|_| config.verify) {
            link(crystal, queue);
        }
    }
    let any = |seen| stamps.iter().any(|stamp| stamp.saw(seen));
    frame.tmas_work = any(Seen::TMA) && !any(Seen::SPOILED_TMA);
    check_range(&mut frame, stamps);
    frame
}

/// A host TSC from about the time of the trace, with its top byte if anything shows that.
fn pick_origin(given: &[GivenOffset], stamps: &[Stamp]) -> u64 {
    let first = |wanted: fn(&Stamp) -> bool| {
        stamps.iter().find(|stamp| wanted(stamp)).map(|stamp| stamp.evidence.value)
    };
    if let Some(reference) = first(|stamp| stamp.saw(Seen::REFERENCE)) {
        return reference;
    }
    let host = first(|stamp| stamp.saw(Seen::ROOT) && stamp.saw(Seen::TSC))
        .or_else(|| first(|stamp| stamp.saw(Seen::IN_PSB) && stamp.evidence.loaded_vmcs().is_none()));
    let Some(host) = host else {
        let value = first(|stamp| stamp.saw(Seen::TSC)).unwrap_or(0);
        // Half-way round, so that any 56-bit time is within reach.
        let middle: u64 = 1 << 55;
        return given
            .first()
            .map_or(value, |given| middle.wrapping_add_signed(given.clock.host_ticks(middle, value)));
    };
    let pebs = stamps.iter().filter(|stamp| stamp.saw(Seen::PEBS) && !stamp.saw(Seen::NON_ROOT));
    let nearest =
        pebs.map(|stamp| stamp.evidence.value).min_by_key(|value| ticks_between(*value, host).abs());
    nearest.filter(|value| ticks_between(*value, host).abs() < 1 << 36).unwrap_or(host)
}

/// A PSB+ out of context may leave the VMCS out, and with the kernel untraced it changes unseen.
fn carry_vmcs(queue: &mut [Stamp], sees_kernel: bool) {
    let mut last = UNSTATED_VMCS;
    for stamp in queue.iter_mut().filter(|stamp| !stamp.evidence.is_mark()) {
        if stamp.evidence.vmcs == UNSTATED_VMCS {
            stamp.evidence.vmcs = last;
        }
        last = stamp.evidence.vmcs;
    }
    let mut next = None;
    for stamp in queue.iter_mut().rev() {
        if stamp.saw(Seen::FRESH_VMCS) && !stamp.evidence.is_mark() {
            next = Some(stamp.evidence.vmcs);
        }
        stamp.state.set(Is::LIKELY_VMCS, sees_kernel || next == Some(stamp.evidence.vmcs));
    }
}

/// Finds the PSB+ stamps that MTCs tie to the TSC before. Any other TSC may follow a stop.
fn link(crystal: Crystal, queue: &mut [Stamp]) {
    let (mut from, mut run) = (None, MtcRun::EMPTY);
    for stamp in queue {
        run.append(stamp.evidence.mtcs);
        if stamp.saw(Seen::BROKEN) {
            from = None;
        }
        if stamp.saw(Seen::TSC) {
            let to = stamp.evidence.tma();
            let elapsed =
                from.zip(to).and_then(|(from, to)| u32::try_from(crystal.elapsed(from, run, to)?).ok());
            if let Some(elapsed) = elapsed.filter(|_| stamp.saw(Seen::IN_PSB)) {
                stamp.elapsed = elapsed;
                stamp.state |= Is::LINKED;
            }
            (from, run) = (to, MtcRun::EMPTY);
        }
    }
}

/// Drops an end of the recording's time range if most of the stamps that are surely the host's break it.
fn check_range(frame: &mut Frame, stamps: &mut [Stamp]) {
    bounds::sweep(frame, stamps);
    let start = frame.start;
    let (mut hosts, mut early, mut late) = (0_usize, 0, 0);
    for stamp in stamps.iter().filter(|stamp| stamp.evidence.seen.contains(Seen::ROOT | Seen::IN_PSB)) {
        let time = frame.face_value(stamp);
        hosts += 1;
        early += usize::from(time < stamp.earliest);
        late += usize::from(time > stamp.latest + FAR);
        // A trace may start a little before its sideband does.
        if time < frame.start && time > -(1 << 36) {
            frame.start = -(1 << 36);
        }
    }
    if early > hosts / 2 {
        frame.start = -OPEN;
    }
    frame.use_references = late <= hosts / 2;
    if frame.start != start || !frame.use_references {
        bounds::sweep(frame, stamps);
    }
}
