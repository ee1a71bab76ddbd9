//! The result of solving: counts, stretches and patches.

use super::given::Contradiction;
use super::stamp::{Is, NONE, OPEN, Stamp};
use super::stretch::{Stretch, Stretches};
use super::table::{ClockSlot, Source};
use super::{Solver, list};
#[cfg(feature = "vmx")]
use crate::clock::host::HostStamp;
use crate::correlate::evidence::{Seen, UNSTATED_VMCS};
use crate::correlate::gather::PSB_REACH;
use crate::correlate::{Buffer, BufferFlags, Config, Patch};

/// Counts for a whole recording. A stamp that snapshots repeat counts once.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Summary {
    /// Stamps that are the host's.
    pub host: u64,
    /// Guest stamps that get a new value.
    pub rewritten: u64,
    /// Guest stamps that hold host time already.
    pub unchanged: u64,
    /// Stamps that are left alone although they may be in guest time.
    pub unsolved: u64,
    /// Of the guest stamps, those whose time is an estimate.
    pub estimated: u64,
    /// TMA packets that erratum SKZ84 spoiled, and that get replaced.
    pub mended_tmas: u64,
    /// The trace shows a VMCS or a running guest.
    pub saw_guest: bool,
    /// The trace has TMA packets, but the configuration has no TSC:CTC ratio to read them with.
    pub needs_ratio: bool,
    /// The table of clocks, or the time allowed for searching it, ran out.
    pub table_full: bool,
    /// A scan with [`Config::verify`] may solve more.
    pub wants_verify: bool,
}

impl Summary {
    /// Whether guests ran, and all their stamps hold host time.
    pub fn is_already_correlated(&self) -> bool {
        self.saw_guest && self.rewritten == 0 && self.unsolved == 0 && self.mended_tmas == 0
    }
}

/// A solution without the tables that it borrows.
#[derive(Clone, Copy, Debug)]
pub(in crate::correlate) struct Outcome {
    pub(in crate::correlate) summary: Summary,
    contradiction: Option<Contradiction>,
    origin: u64,
    head: u32,
}

impl Outcome {
    pub(in crate::correlate) fn with<'a>(self, stamps: &'a [Stamp], slots: &'a [ClockSlot]) -> Solution<'a> {
        Solution { outcome: self, stamps, slots }
    }
}

/// What [`solve`](super::solve) found.
#[derive(Clone, Copy, Debug)]
pub struct Solution<'a> {
    outcome: Outcome,
    stamps: &'a [Stamp],
    slots: &'a [ClockSlot],
}

impl<'a> Solution<'a> {
    /// The counts.
    pub const fn summary(&self) -> Summary {
        self.outcome.summary
    }

    /// The first given offset that the trace contradicts. If there is one, there are no patches.
    pub const fn contradiction(&self) -> Option<Contradiction> {
        self.outcome.contradiction
    }

    /// The stretches of each vCPU in order of time, then its unsolved stamps.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch> + use<'a> {
        Stretches {
            stamps: self.stamps,
            slots: self.slots,
            origin: self.outcome.origin,
            at: self.outcome.head,
        }
    }

    /// The position of the first payload byte of each stamp that is unsolved, in order.
    pub fn unsolved(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.unsolved_of(Seen::TSC | Seen::PEBS)
    }

    /// Those of [`unsolved`](Self::unsolved) that are TSC packets, which a decoder's clock must ignore.
    pub fn unsolved_tscs(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.unsolved_of(Seen::TSC)
    }

    fn unsolved_of(&self, kinds: Seen) -> impl Iterator<Item = u64> + use<'a> {
        let unsolved = self.stamps.iter().filter(move |stamp| stamp.saw(kinds) && stamp.is_unsolved());
        unsolved.map(|stamp| stamp.evidence.position)
    }

    /// Answers for each TSC packet from this position on, in order, given its payload's position and value.
    #[cfg(feature = "vmx")]
    #[allow(dead_code)]
    pub(crate) fn host_stamps(&self, from: u64) -> impl FnMut(u64, u64) -> HostStamp + use<'a> {
        let first = self.stamps.partition_point(|stamp| stamp.evidence.position < from);
        let (mut rest, origin) =
            (self.stamps.get(first..).unwrap_or_default().iter().peekable(), self.outcome.origin);
        move |position, _| {
            while rest.next_if(|stamp| stamp.evidence.position < position || !stamp.saw(Seen::TSC)).is_some()
            {
            }
            let Some(stamp) = rest.peek().filter(|stamp| stamp.evidence.position == position) else {
                return HostStamp::UNSOLVED;
            };
            HostStamp {
                tsc: stamp.is(Is::TIMED).then(|| origin.wrapping_add_signed(stamp.time)),
                is_estimate: stamp.is(Is::ESTIMATED),
                tma_is_spoiled: stamp.is(Is::MENDED),
                tma: stamp.evidence.tma().filter(|_| stamp.is(Is::MENDED)),
            }
        }
    }

    /// The changes to an arranged buffer, in order, with offsets from its first byte.
    pub fn patches(&self, buffer: &Buffer<'_>) -> impl Iterator<Item = Patch> + use<'a> {
        let range = buffer.position()..buffer.fresh_positions().end;
        let reach = range.start.saturating_sub(PSB_REACH + 8);
        let first = self.stamps.partition_point(|stamp| stamp.evidence.position < reach);
        let nearby =
            self.stamps.get(first..).filter(|_| self.outcome.contradiction.is_none()).unwrap_or_default();
        // The rest of a packet that a snapshot starts in means nothing to a decoder.
        let lowest = if buffer.flags.contains(BufferFlags::SNAPSHOT) { range.start } else { 0 };
        let (origin, end) = (self.outcome.origin, range.end);
        nearby
            .iter()
            .take_while(move |stamp| stamp.evidence.position < end)
            .flat_map(move |stamp| [new_timestamp(stamp, origin), new_tma(stamp)])
            .flatten()
            .filter(move |patch| patch.offset() >= lowest)
            .filter_map(move |patch| patch.within(&range))
    }

    pub(in crate::correlate) const fn into_outcome(self) -> Outcome {
        self.outcome
    }
}

fn new_timestamp(stamp: &Stamp, origin: u64) -> Option<Patch> {
    let tsc = stamp.state.contains(Is::GUEST | Is::TIMED).then(|| origin.wrapping_add_signed(stamp.time))?;
    Patch::timestamp(&stamp.evidence, tsc)
}

fn new_tma(stamp: &Stamp) -> Option<Patch> {
    stamp.is(Is::MENDED).then(|| Patch::mended_tma(&stamp.evidence, stamp.evidence.tma()))
}

impl Solver<'_> {
    pub(super) fn conclude(mut self, config: &Config) -> Outcome {
        let refuted = if config.trust_offsets { None } else { self.find_contradiction() };
        if config.trust_offsets {
            self.impose_given();
        }
        let mut summary = Summary { table_full: self.table.is_full(), ..Summary::default() };
        let mut missing_tma = false;
        for index in 0..self.stamps.len() {
            self.finish_stamp(index);
            let Some(stamp) = self.stamps.get(index).filter(|stamp| !stamp.evidence.is_mark()) else {
                continue;
            };
            let has_tma = stamp.evidence.tma_distance != 0;
            *match new_timestamp(stamp, self.frame.origin) {
                _ if stamp.is(Is::HOST) => &mut summary.host,
                _ if stamp.is_unsolved() => &mut summary.unsolved,
                Some(_) => &mut summary.rewritten,
                None => &mut summary.unchanged,
            } += 1;
            summary.estimated += u64::from(stamp.is(Is::ESTIMATED));
            summary.mended_tmas += u64::from(stamp.is(Is::MENDED));
            summary.saw_guest |= stamp.saw(Seen::NON_ROOT) || stamp.evidence.loaded_vmcs().is_some();
            summary.needs_ratio |= has_tma && self.frame.crystal.is_none();
            missing_tma |= !has_tma && stamp.saw(Seen::IN_PSB) && config.has_tma;
        }
        // MTCs narrow an estimate, and check a given offset that spoiled TMAs cannot.
        let rough = summary.estimated + summary.mended_tmas > 0 && config.timing.mtc().is_some();
        summary.wants_verify =
            !config.verify && (summary.unsolved > 0 || rough || missing_tma || refuted.is_some());

        // Offsets that were applied in an earlier run are no mistake.
        let contradiction = refuted.filter(|_| !summary.is_already_correlated()).map(|(given, witness)| {
            Contradiction { given, shown: Stretch::of(&witness, self.frame.origin, self.table.slots()) }
        });
        Outcome { summary, contradiction, origin: self.frame.origin, head: self.final_order() }
    }

    fn finish_stamp(&mut self, index: usize) {
        let Some(stamp) = self.stamps.get_mut(index).filter(|stamp| stamp.is(Is::GUEST)) else { return };
        let slot = self.table.get(stamp.clock);
        let unscaled = slot.filter(|slot| slot.source != Source::Bracket && !slot.choice.clock.is_scaled());
        if let Some(slot) = unscaled.filter(|_| stamp.is(Is::TIMED)) {
            // TMAs may differ by a tick. One offset for all keeps the time inside the guest exact.
            stamp.time = slot.choice.clock.host_ticks(self.frame.origin, stamp.evidence.value);
        }
        if slot.is_some_and(|slot| self.table.is_glimpse(slot)) {
            stamp.clock = NONE;
        }
        if stamp.saw(Seen::SPOILED_TMA) {
            stamp.state |= Is::MENDED;
            let phase = stamp.trusted_phase().filter(|_| stamp.is_fixed_point() && unscaled.is_some());
            if let Some(tma) =
                self.frame.crystal.zip(phase).and_then(|(crystal, phase)| crystal.tma_at(phase, stamp.time))
            {
                stamp.evidence.tma = tma;
                stamp.evidence.seen |= Seen::TMA;
            }
        }
    }

    /// Sorts for the report: stamps with a stale VMCS apart, and unsolved ones last.
    fn final_order(&mut self) -> u32 {
        let (mut at, mut kept) = (core::mem::replace(&mut self.head, NONE), NONE);
        // The list is nearly in order. Only stamps on different clocks need to be.
        let (mut sorted, mut furthest, mut last_clock) = (true, (0, i64::MIN), None);
        while let Some(stamp) = self.stamps.get_mut(at as usize) {
            let next = core::mem::replace(&mut stamp.next, NONE);
            if !stamp.is(Is::HOST) {
                if stamp.is(Is::STRAY) {
                    stamp.evidence.vmcs = UNSTATED_VMCS;
                }
                if !stamp.is(Is::TIMED) {
                    stamp.earliest = OPEN;
                }
                let place = (stamp.evidence.vmcs, if stamp.is(Is::TIMED) { stamp.time } else { OPEN });
                let clock = (stamp.evidence.vmcs, stamp.is(Is::TIMED), stamp.clock);
                sorted &= last_clock.replace(clock) == Some(clock) || furthest <= place;
                furthest = furthest.max(place);
                *self.stamps.get_mut(kept as usize).map_or(&mut self.head, |last| &mut last.next) = at;
                kept = at;
            }
            at = next;
        }
        if sorted { self.head } else { list::sort(self.stamps, Seen::TSC | Seen::PEBS) }
    }
}
