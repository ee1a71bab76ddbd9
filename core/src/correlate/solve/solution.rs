//! The result of solving: counts, stretches and patches.

use core::ops::Range;

use super::given::Contradiction;
use super::stamp::{Mend, NONE, Stamp};
use super::stretch::Stretch;
use super::table::{Claim, ClockSlot, Grade, Tally, VcpuClock};
use crate::clock::Ratio;
#[cfg(feature = "vmx")]
use crate::clock::host::HostStamp;
use crate::correlate::evidence::Seen;
use crate::correlate::gather::PSB_REACH;
use crate::correlate::{Buffer, BufferFlags, Patch};
use crate::packet::NO_VMCS;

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
    /// Of the rewritten and unchanged stamps, those whose time is an estimate.
    pub estimated: u64,
    /// Of those, the ones that are left as they stand: they look like the host's, but may be a guest's.
    pub assumed: u64,
    /// How often the host's time steps back, as where a ring was saved without rotating it.
    pub steps_back: u64,
    /// TMA packets that erratum SKZ84 spoiled, and that get replaced.
    pub mended_tmas: u64,
    /// The trace shows a VMCS or a running guest.
    pub saw_guest: bool,
    /// The trace has TMA packets, but no TSC:CTC ratio to read them with was given or could be learned.
    pub needs_ratio: bool,
    /// The ratio that the host's stamps show, if the configuration has none or another. It is the one used.
    pub learned_ratio: Option<Ratio>,
    /// The host's stamps refute the configuration's ratio, which is not used.
    pub ratio_is_refuted: bool,
    /// The table of clocks, or the time allowed for searching it, ran out.
    pub table_full: bool,
    /// A walk over every packet may solve more.
    #[doc(hidden)]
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
pub(crate) struct Outcome {
    pub(crate) summary: Summary,
    pub(super) contradiction: Option<Contradiction>,
    pub(super) origin: u64,
    /// How many slots hold a line of the report.
    pub(super) listed: u16,
    /// By `Grade`, the stamps that found no slot.
    pub(super) unlisted: [Tally; 3],
}

impl Outcome {
    pub(crate) fn with<'a>(self, stamps: &'a [Stamp], slots: &'a [ClockSlot]) -> Solution<'a> {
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
        let (slots, Outcome { origin, listed, unlisted, .. }) = (self.slots, self.outcome);
        let rest = [Grade::Proven, Grade::Estimated, Grade::Unsolved].into_iter().zip(unlisted);
        let rest = rest.map(|(grade, tally)| VcpuClock {
            grade,
            tally,
            ..VcpuClock::new(NO_VMCS, NONE, Claim::None)
        });
        let entries = slots.iter().take(listed.into()).map(|slot| slot.vcpu).chain(rest);
        entries.filter(|entry| entry.tally.stamps > 0).map(move |entry| Stretch::of(&entry, origin, slots))
    }

    /// Whether this VMCS was loaded at any stamp. If not, an offset for it has no effect.
    pub fn has_vmcs(&self, vmcs: u64) -> bool {
        vmcs != NO_VMCS && self.stamps.iter().any(|stamp| stamp.vmcs() == vmcs)
    }

    /// The value of the stamp at a position, as it was recorded.
    #[cfg(feature = "guests")]
    pub(crate) fn value_at(&self, position: u64) -> Option<u64> {
        let from = self.stamps.get(self.stamps.partition_point(|stamp| stamp.position() < position)..)?;
        let mut there = from.iter().take_while(|stamp| stamp.position() == position);
        there.find(|stamp| !stamp.is_mark()).map(Stamp::value)
    }

    /// The position of the first payload byte of each stamp that is unsolved, in order.
    pub fn unsolved(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.unsolved_of(Seen::TSC | Seen::PEBS)
    }

    /// Those of [`unsolved`](Self::unsolved) that are TSC packets, which a decoder's clock must ignore.
    pub fn unsolved_tscs(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.unsolved_of(Seen::TSC)
    }

    /// The position of the first payload byte of each stamp whose time is an estimate, in order.
    pub fn estimated(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.stamps.iter().filter(|stamp| stamp.is_estimate()).map(Stamp::position)
    }

    /// As [`unsolved_tscs`](Self::unsolved_tscs), among these positions.
    #[cfg(feature = "perf-data")]
    pub(crate) fn unsolved_tscs_within(&self, positions: Range<u64>) -> impl Iterator<Item = u64> + use<'a> {
        let index_of = |position| self.stamps.partition_point(|stamp| stamp.position() < position);
        let stamps = self.stamps.get(index_of(positions.start)..index_of(positions.end)).unwrap_or_default();
        Self { stamps, ..*self }.unsolved_tscs()
    }

    fn unsolved_of(&self, kinds: Seen) -> impl Iterator<Item = u64> + use<'a> {
        let unsolved = self.stamps.iter().filter(move |stamp| stamp.saw(kinds) && stamp.is_unsolved());
        unsolved.map(|stamp| stamp.position())
    }

    /// Answers for each TSC packet from this position on, in order, given its payload's position and value.
    #[cfg(feature = "vmx")]
    pub(crate) fn host_stamps(&self, from: u64) -> impl FnMut(u64, u64) -> HostStamp + use<'a> {
        let first = self.stamps.partition_point(|stamp| stamp.position() < from);
        let (mut rest, origin) =
            (self.stamps.get(first..).unwrap_or_default().iter().peekable(), self.outcome.origin);
        move |position, _| {
            while rest.next_if(|stamp| stamp.position() < position || !stamp.saw(Seen::TSC)).is_some() {}
            let Some(stamp) = rest.peek().filter(|stamp| stamp.position() == position) else {
                return HostStamp::UNSOLVED;
            };
            HostStamp {
                tsc: stamp.time().map(|time| origin.wrapping_add_signed(time)),
                is_estimate: stamp.is_estimate(),
                tma_is_spoiled: stamp.mend() != Mend::None,
                tma: stamp.mend().tma(),
            }
        }
    }

    /// The changes to an arranged buffer, in order, with offsets from its first byte.
    pub fn patches(&self, buffer: &Buffer<'_>) -> impl Iterator<Item = Patch> + use<'a> {
        self.patches_within(buffer, 0..buffer.bytes().len())
    }

    /// Those of [`patches`](Self::patches) that touch these offsets, and perhaps a few beside them.
    pub(crate) fn patches_within(
        &self,
        buffer: &Buffer<'_>,
        offsets: Range<usize>,
    ) -> impl Iterator<Item = Patch> + use<'a> {
        let range = buffer.position()..buffer.fresh_positions().end;
        let reach = (range.start + offsets.start as u64).saturating_sub(PSB_REACH + 8);
        let first = self.stamps.partition_point(|stamp| stamp.position() < reach);
        let nearby =
            self.stamps.get(first..).filter(|_| self.outcome.contradiction.is_none()).unwrap_or_default();
        // The rest of a packet that a snapshot starts in means nothing to a decoder.
        let lowest = if buffer.flags.contains(BufferFlags::SNAPSHOT) { range.start } else { 0 };
        let (origin, end) = (self.outcome.origin, range.end.min(range.start + offsets.end as u64));
        nearby
            .iter()
            .take_while(move |stamp| stamp.position() < end)
            .filter(|stamp| stamp.is_guests())
            .flat_map(move |stamp| [new_timestamp(stamp, origin), new_tma(stamp)])
            .flatten()
            .filter(move |patch| patch.offset() >= lowest)
            .filter_map(move |patch| patch.within(&range))
    }

    pub(crate) const fn into_outcome(self) -> Outcome {
        self.outcome
    }
}

#[inline]
pub(super) fn new_timestamp(stamp: &Stamp, origin: u64) -> Option<Patch> {
    Patch::timestamp(&stamp.place(), origin.wrapping_add_signed(stamp.time().filter(|_| stamp.is_guests())?))
}

fn new_tma(stamp: &Stamp) -> Option<Patch> {
    (stamp.mend() != Mend::None).then(|| Patch::mended_tma(&stamp.place(), stamp.mend().tma()))
}
