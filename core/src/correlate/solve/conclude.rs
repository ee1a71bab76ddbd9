//! Step 7: final times, counts and stretches.

use super::assign::Rivals;
use super::clock::{Basis, KnownClock};
use super::given::Contradiction;
use super::phase::PhaseCursor;
use super::solution::{Outcome, Summary, new_timestamp};
use super::stamp::{Mend, NONE, Stamp, Verdict, queues};
use super::stretch::Stretch;
use super::survey::{DISTINCTIVE, FAR, Frame, SPOILED_FOR_EACH_SOUND};
use super::table::{Claim, ClockSlot, Grade, Table, Tally, VcpuClock};
use crate::correlate::crystal::Phase;
use crate::correlate::evidence::Seen;
use crate::correlate::fit::Allowed;
use crate::correlate::{Config, GuestClock};
use crate::packet::NO_VMCS;

/// With fewer stamps than this, a walk costs little and may narrow an estimate a lot.
const FEW_STAMPS: u64 = 4096;

pub(super) fn conclude(
    config: &Config,
    frame: &Frame,
    table: &mut Table<'_>,
    stamps: &mut [Stamp],
    refuted: Option<(GuestClock, VcpuClock)>,
) -> Outcome {
    let mut summary = Summary {
        saw_guest: frame.saw_guest,
        learned_ratio: frame.learned_ratio,
        ratio_is_refuted: frame.ratio_is_refuted,
        steps_back: frame.steps_back,
        ..Summary::default()
    };
    let (rivals, mut unlisted, mut misses_tma) = (Rivals::of(frame, table), [Tally::EMPTY; 3], false);
    let spoils_all = frame.spoils_tmas && are_sound_tmas_flukes(stamps);
    for queue in queues(stamps) {
        let mut cursor = PhaseCursor::new(frame, queue.iter());
        for stamp in queue.iter_mut().filter(|stamp| !stamp.is_mark()) {
            let phase = cursor.at(frame, stamp).filter(|_| stamp.has_sure_phase());
            finish(frame, table, rivals, stamp, phase, spoils_all);
            count(&mut summary, frame, stamp);
            misses_tma |= !stamp.has_any_tma() && stamp.saw(Seen::IN_PSB) && config.has_tma;
            if stamp.is_unsolved() || stamp.is_guests() || stamp.verdict == Verdict::Assumed {
                tally(frame, table, &mut unlisted, stamp);
            }
        }
    }
    summary.table_full = table.is_full();
    if summary.steps_back == 0 && summary.unsolved > 0 {
        summary.steps_back = count_steps_in_guests(frame, table, stamps);
    }
    let is_short = summary.host + summary.rewritten + summary.unchanged < FEW_STAMPS;
    let is_in_doubt = summary.unsolved > 0 || misses_tma || refuted.is_some();
    // Only a walk sees whether the last PIP still held.
    let may_improve = summary.assumed > 0 && frame.sees_kernel || summary.estimated > 0 && is_short;
    summary.wants_verify = !config.verify && (is_in_doubt || may_improve);

    for index in 0..table.clock_count() {
        if let Some(clock) = table.clock_mut(index).filter(|clock| clock.basis != Basis::Bracket) {
            clock.settle(frame, index, rivals.any_scaled);
        }
    }
    let listed = table.vcpu_count();
    let mut outcome = Outcome { summary, contradiction: None, origin: frame.origin, listed, unlisted };
    // Offsets that were applied in an earlier run are no mistake.
    if let Some((given, entry)) = refuted.filter(|_| !summary.is_already_correlated()) {
        let tally = table
            .entries(entry.vmcs)
            .map(|(_, own)| own)
            .find(|own| own.clock == entry.clock && own.tally.stamps > 0);
        let entry = tally.copied().unwrap_or(entry);
        outcome.contradiction =
            Some(Contradiction { given, shown: Stretch::of(&entry, frame.origin, table.slots()) });
    }
    sort_for_report(table.vcpu_slots());
    outcome
}

/// Whether so few of the guests' TMAs look sound that they do so by chance. Mending one that is sound would
/// overwrite the packet after it, and with no PIP the survey could not count them.
fn are_sound_tmas_flukes(stamps: &[Stamp]) -> bool {
    let count = |kind| {
        stamps
            .iter()
            .filter(|stamp| stamp.is_guests() && stamp.has_any_tma() && stamp.saw(Seen::SPOILED_TMA) == kind)
            .count() as u64
    };
    count(false) <= count(true) / SPOILED_FOR_EACH_SOUND
}

/// Where the host's stamps lie on one side of a step back, it shows only in a guest's: several TSCs in a row
/// are on a known clock by their TMAs, and yet outside their bounds.
fn count_steps_in_guests(frame: &Frame, table: &Table<'_>, stamps: &mut [Stamp]) -> u64 {
    const FEWEST_MISPLACED: usize = 2;
    let mut steps = 0;
    for queue in queues(stamps) {
        let (mut cursor, mut in_a_row) = (PhaseCursor::new(frame, queue.iter()), 0);
        for stamp in queue.iter() {
            let tma = frame.crystal.zip(cursor.at(frame, stamp)).zip(frame.tma(stamp));
            let Some(((crystal, phase), tma)) = tma else { continue };
            let (earliest, latest) = (stamp.earliest() - DISTINCTIVE, stamp.latest() + DISTINCTIVE);
            let nearby = Allowed { earliest, latest, tma: Some((crystal, phase, tma)) };
            let misplaces = |clock: &KnownClock| {
                let time = clock.read(frame, stamp.value()).and_then(|(time, error)| nearby.fit(time, error));
                clock.has_telling_phase(frame) && time.is_some_and(|time| !stamp.allows(time, FAR))
            };
            let is_misplaced = stamp.is_unsolved() && table.search().any(|(_, clock)| misplaces(clock));
            in_a_row = if is_misplaced { in_a_row + 1 } else { 0 };
            steps += u64::from(in_a_row == FEWEST_MISPLACED);
        }
    }
    steps
}

#[inline]
fn finish(
    frame: &Frame,
    table: &Table<'_>,
    rivals: Rivals,
    stamp: &mut Stamp,
    phase: Option<Phase>,
    spoils_all: bool,
) {
    if stamp.verdict == Verdict::PresumedHost && !rivals.rule_out_guest(frame, table, stamp) {
        stamp.verdict = Verdict::Assumed;
    }
    stamp.clock = table.leader(stamp.clock);
    let clock = table.clock(stamp.clock).filter(|_| stamp.verdict == Verdict::SolvedGuest);
    if clock.is_some_and(|clock| is_damaged(frame, table, stamp, clock)) {
        stamp.verdict = Verdict::EstimatedGuest;
    }
    let unscaled = clock.filter(|clock| !clock.range.clock.is_scaled());
    if let Some((time, _)) = unscaled.and_then(|clock| clock.read(frame, stamp.value())) {
        // TMAs may differ by a tick. One offset for all keeps the time inside the guest exact.
        stamp.decide(stamp.verdict, time);
    }
    let is_spoiled = stamp.is_guests() && (stamp.saw(Seen::SPOILED_TMA) || spoils_all && stamp.has_any_tma());
    let true_tma = || frame.crystal?.tma_at(phase?, stamp.time().filter(|_| unscaled.is_some())?);
    let mend = if is_spoiled { true_tma().map_or(Mend::Pads, Mend::Tma) } else { Mend::None };
    stamp.set_mend(mend);
}

/// A stamp that is alone on its clock, amid its vCPU's stamps on another, has a damaged TSC or TMA.
fn is_damaged(frame: &Frame, table: &Table<'_>, stamp: &Stamp, clock: &KnownClock) -> bool {
    let is_around = |own: &VcpuClock| own.clock != stamp.clock && own.spans(stamp.earliest());
    !clock.is_established() && frame.sure_vmcs(stamp).is_some_and(|vmcs| table.own(vmcs).any(is_around))
}

#[inline]
fn count(summary: &mut Summary, frame: &Frame, stamp: &Stamp) {
    *match stamp.verdict {
        Verdict::Host | Verdict::PresumedHost | Verdict::OddHost => &mut summary.host,
        Verdict::Open | Verdict::Guest => &mut summary.unsolved,
        _ if new_timestamp(stamp, frame.origin).is_some() => &mut summary.rewritten,
        _ => &mut summary.unchanged,
    } += 1;
    summary.estimated += u64::from(stamp.is_estimate());
    summary.assumed += u64::from(stamp.verdict == Verdict::Assumed);
    summary.mended_tmas += u64::from(stamp.mend() != Mend::None);
    summary.needs_ratio |= stamp.has_any_tma() && frame.crystal.is_none();
}

/// Counts a stamp for its line of the report. A vCPU is named for a clock only if its own TSCs show that.
#[inline]
fn tally(frame: &Frame, table: &mut Table<'_>, unlisted: &mut [Tally; 3], stamp: &Stamp) {
    let is_bracket = || table.clock(stamp.clock).is_some_and(|clock| clock.basis == Basis::Bracket);
    let (grade, clock) = match stamp.time() {
        None => (Grade::Unsolved, NONE),
        Some(_) if stamp.is_estimate() && !is_bracket() => (Grade::Estimated, stamp.clock),
        Some(_) => (Grade::Proven, stamp.clock),
    };
    let time = stamp.time().unwrap_or(0);
    let (mut is_own, mut visit, mut has_other) = (false, 0_u8, false);
    for own in table.own(stamp.vmcs()).filter(|_| clock != NONE) {
        is_own |= own.clock == clock;
        if let Some((first, last)) = own.shown.filter(|_| own.clock != clock) {
            (visit, has_other) = (visit.saturating_add(u8::from(first < time) + u8::from(last < time)), true);
        }
    }
    let is_sure = frame.sure_vmcs(stamp).is_some() && stamp.verdict != Verdict::Assumed;
    let is_named = grade == Grade::Unsolved || is_own && (is_sure || !has_other) || is_sure && clock == NONE;
    let (vmcs, visit) = if is_named { (stamp.vmcs(), visit) } else { (NO_VMCS, 0) };
    let is_line = |entry: &VcpuClock| (entry.clock, entry.visit, entry.grade) == (clock, visit, grade);
    let known = table.entries(vmcs).find(|(_, entry)| is_line(entry)).map(|(index, _)| index);
    let index = known
        .or_else(|| table.add_vcpu(VcpuClock { visit, grade, ..VcpuClock::new(vmcs, clock, Claim::None) }));
    let line = index.and_then(|index| table.vcpu_mut(index)).map(|entry| &mut entry.tally);
    line.or(unlisted.get_mut(grade as usize)).into_iter().for_each(|line| line.add(time, stamp.position()));
}

/// By vCPU and time, with unsolved stamps last. It is a Shell sort, since only half of each slot may move.
fn sort_for_report(slots: &mut [ClockSlot]) {
    let key = |slot: &ClockSlot| (slot.vcpu.vmcs, slot.vcpu.grade == Grade::Unsolved, slot.vcpu.tally.span.0);
    let mut gap = slots.len();
    while gap > 1 {
        gap = (gap * 4 / 9).max(1);
        for mut index in gap..slots.len() {
            while let Some([earlier, .., later]) =
                index.checked_sub(gap).and_then(|from| slots.get_mut(from..=index))
                && key(earlier) > key(later)
            {
                core::mem::swap(&mut earlier.vcpu, &mut later.vcpu);
                index -= gap;
            }
        }
    }
}
