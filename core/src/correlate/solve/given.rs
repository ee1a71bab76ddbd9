//! Holding given offsets against what the trace shows.

use super::assign::NARROW;
use super::clock::Basis;
use super::stamp::{NONE, Stamp, Verdict};
use super::stretch::Stretch;
use super::survey::Frame;
use super::table::{Claim, Table, VcpuClock};
use crate::correlate::GuestClock;
use crate::correlate::evidence::{ORDER_SLACK, Seen};
use crate::packet::NO_VMCS;

/// A given offset that fits none of its vCPU's stretches.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Contradiction {
    /// What the user said.
    pub given: GuestClock,
    /// What the trace shows for that vCPU.
    pub shown: Stretch,
}

/// Where no TMA checks it, a stale offset fits some stamps' bounds by chance. It just misses others.
pub(super) fn refute_by_bounds(frame: &Frame, table: &mut Table<'_>, stamps: &[Stamp]) {
    if table.clock_count() == 0 {
        return;
    }
    let has_no_check = |stamp: &&Stamp| stamp.verdict == Verdict::Guest && frame.tma(stamp).is_none();
    for stamp in stamps.iter().filter(has_no_check).filter(|stamp| stamp.saw(Seen::TSC)) {
        let Some(vmcs) = frame.sure_vmcs(stamp).filter(|_| stamp.earliest() <= stamp.latest()) else {
            continue;
        };
        let within = |slack| {
            let fits = |index: &u16| {
                let time = table.clock(*index).and_then(|clock| clock.read(frame, stamp.value()));
                time.is_some_and(|(time, error)| stamp.allows(time, slack + error))
            };
            table.own(vmcs).map(|own| own.clock).find(fits)
        };
        let fitting = within(ORDER_SLACK);
        if let Some(clock) = fitting.or_else(|| within(NARROW)).and_then(|index| table.clock_mut(index)) {
            let count =
                if fitting.is_some() { &mut clock.fits_and_misses.0 } else { &mut clock.fits_and_misses.1 };
            *count = count.saturating_add(1);
        }
    }
    for index in 0..table.clock_count() {
        // One damaged stamp does not outvote sound ones.
        if let Some(clock) =
            table.clock_mut(index).filter(|clock| matches!(clock.fits_and_misses, (_, 2..) | (0..=1, 1)))
        {
            clock.basis = Basis::Refuted;
        }
    }
}

/// A given offset may hold for only part of the time. It is wrong if it held for no part, on this vCPU or on
/// one that shares a clock with it. This gives the offset, and the vCPU's entry that shows another.
pub(super) fn find_contradiction(table: &mut Table<'_>) -> Option<(GuestClock, VcpuClock)> {
    let testimony = |table: &Table<'_>, index| {
        table
            .vcpu(index)
            .filter(|entry| entry.vmcs != NO_VMCS && (entry.claim == Claim::Learned || entry.shown.is_some()))
    };
    let is_given = |table: &Table<'_>, vmcs, clock| {
        table.own(vmcs).any(|own| own.claim == Claim::Given && own.clock == clock)
    };
    let held = |table: &Table<'_>, vmcs| {
        let mut shown = table.entries(vmcs).filter_map(|(index, _)| testimony(table, index));
        shown.find(|entry| is_given(table, vmcs, entry.clock)).map(|entry| entry.clock)
    };
    for index in 0..table.vcpu_count() {
        if let Some((entry, held)) =
            testimony(table, index).and_then(|entry| Some((entry, held(table, entry.vmcs)?)))
        {
            table.clock_mut(table.leader(entry.clock)).into_iter().for_each(|clock| clock.companion = held);
        }
    }
    (0..table.vcpu_count()).filter_map(|index| testimony(table, index)).find_map(|entry| {
        let given = table.own(entry.vmcs).find(|own| own.claim == Claim::Given)?;
        let mut shown = table.entries(entry.vmcs).filter_map(|(index, _)| testimony(table, index));
        let companion =
            |entry: VcpuClock| table.clock(table.leader(entry.clock)).map_or(NONE, |clock| clock.companion);
        let agrees = shown
            .any(|own| is_given(table, entry.vmcs, own.clock) || is_given(table, entry.vmcs, companion(own)));
        Some((table.clock(given.clock).filter(|_| !agrees && !table.is_spent())?.range.clock, entry))
    })
}

/// Puts every guest stamp on its vCPU's given clock, whatever the trace shows.
pub(super) fn impose(frame: &Frame, table: &mut Table<'_>, stamps: &mut [Stamp]) {
    // Stamps whose vCPU is in doubt come second, and go the way of the clock that they were found on.
    for is_sure in [true, false] {
        for stamp in
            stamps.iter_mut().filter(|stamp| stamp.is_guests() && frame.sure_vmcs(stamp).is_some() == is_sure)
        {
            let given =
                || table.own(stamp.vmcs()).filter(|own| own.claim == Claim::Given).map(|own| own.clock);
            let first = given().next().filter(|_| given().all(|clock| clock != stamp.clock));
            let imposed = match table.clock_mut(table.leader(stamp.clock)) {
                Some(found) if is_sure => first.inspect(|first| found.companion = *first),
                Some(found) if found.companion != NONE => Some(found.companion),
                Some(found) if found.basis == Basis::Given => None,
                _ => first,
            };
            if let Some((index, clock)) = imposed.and_then(|index| Some((index, table.clock(index)?))) {
                stamp.decide(
                    Verdict::EstimatedGuest,
                    clock.range.clock.host_ticks(frame.origin, stamp.value()),
                );
                stamp.clock = index;
            }
        }
    }
}
