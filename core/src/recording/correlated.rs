//! A recording with its guests' clocks solved.

use super::proposal::{Proposal, UnusedClocks};
use super::stamps::{self, Harvest, ScanProgress};
use super::{Error, Owner, Part, Place, Queue, Recording};
use crate::correlate::{
    self, Certainty, ClockSlot, Config, GivenOffset, GuestClock, Outcome, Patch, Solution, Stamp, Stretch,
    Summary,
};
use crate::packet::{Damage, Fault, find_psb};
use crate::room::{NoRoom, Room, bytes_for};

/// All that the solver can use: one for each clock of each vCPU.
const MAX_CLOCKS: usize = u16::MAX as usize;

/// This many are tried first, since filling the large table would show in the time.
const USUAL_CLOCKS: usize = 1 << 11;

/// Beside solving this many stamps, it does not.
const MANY_STAMPS: usize = 1 << 18;

/// A stamp can add an entry for its vCPU's clock, and one for its line of the report.
const ENTRIES_PER_STAMP: usize = 2;

/// Below this size, walking every packet takes no time that anyone would notice.
const ALWAYS_VERIFY_BELOW: u64 = 16 << 20;

/// A bad packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DamageAt {
    /// Whose trace it is in; `None` in a raw stream.
    pub owner: Option<Owner>,
    /// Where it lies.
    pub place: Place,
    /// What is wrong with it.
    pub fault: Fault,
}

/// A recording with its guests' clocks solved. The recording's own bytes are as they were.
#[derive(Clone, Debug)]
pub struct Correlated<'a> {
    /// The recording. Its `config.verify` says whether every packet was walked, so that all damage is known.
    pub recording: Recording<'a>,
    /// The counts, each vCPU's clocks, and any given offset that the trace contradicts.
    pub solution: Solution<'a>,
    /// The offsets that the caller gave.
    pub given: &'a [GivenOffset],
    /// Why clocks that were recorded with the trace are not used, where they might have helped.
    pub unused_clocks: Option<UnusedClocks>,
    /// How many bad packets were found.
    pub damage_count: u64,
    damage: &'a [Damage],
}

impl<'a> Correlated<'a> {
    /// Scans and solves the Intel PT trace of a recording, by its `config`. Without such trace it finds no stamp.
    pub fn new(
        recording: Recording<'a>,
        given: &'a [GivenOffset],
        room: &impl Room<'a>,
        on_progress: impl FnMut(ScanProgress),
    ) -> Result<Self, Error> {
        Self::refined(recording, given, room, on_progress, |_, _| Ok(Proposal::default()))
    }

    /// As [`new`](Self::new), and then solves the same stamps again with the clocks that `propose` adds.
    pub(crate) fn refined(
        mut recording: Recording<'a>,
        given: &'a [GivenOffset],
        room: &impl Room<'a>,
        mut on_progress: impl FnMut(ScanProgress),
        propose: impl FnOnce(&Recording<'a>, &Solution<'_>) -> Result<Proposal<'a>, NoRoom>,
    ) -> Result<Self, Error> {
        if recording.check_intel_pt().is_err() {
            recording.end = 0;
        }
        let lists_damage = recording.config.verify || recording.trace_bytes() < ALWAYS_VERIFY_BELOW;
        // Asking for the damage changes nothing else, so solving always starts from the quick scan.
        recording.config.verify = false;
        let (jobs, mut found) = (stamps::lend_jobs(recording.end, room)?, Harvest::default());
        let mut clocks: &'a mut [ClockSlot] = &mut [];
        let mut outcome = loop {
            found.gather(&recording, true, jobs, room, &mut on_progress)?;
            let outcome = solve(&recording.config, given, &mut found.stamps, &mut clocks, room)?;
            if recording.config.verify || !(outcome.summary.wants_verify || found.damage_count > 0) {
                break outcome;
            }
            recording.config.verify = true;
        };
        let stamps = core::mem::take(&mut found.stamps).into_slice();

        let proposal = propose(&recording, &outcome.with(stamps, clocks))?;
        let Proposal { offsets, unused, .. } = proposal;
        if !offsets.is_empty() && outcome.with(stamps, clocks).contradiction().is_none() {
            let mut both = given.iter().chain(offsets).copied();
            let fill = GivenOffset::new(None, GuestClock::new(0));
            let both = room.lend_with(given.len() + offsets.len(), |_| both.next().unwrap_or(fill))?;
            let len = (clocks.len() + offsets.len() * ENTRIES_PER_STAMP).min(MAX_CLOCKS);
            let larger = room.lend(len, ClockSlot::EMPTY)?;
            match proposal.try_out(&recording.config, both, stamps, larger, outcome.summary.unsolved) {
                Some(better) => (outcome, clocks) = (better, larger),
                None => outcome = correlate::solve(&recording.config, given, stamps, clocks).into_outcome(),
            }
        }
        let solution = outcome.with(stamps, clocks);
        let timing = &mut recording.config.timing;
        let Summary { learned_ratio, ratio_is_refuted, .. } = solution.summary();
        timing.tsc_ctc = learned_ratio.or(timing.tsc_ctc.filter(|_| !ratio_is_refuted));
        if lists_damage && !recording.config.verify {
            recording.config.verify = true;
            found.gather(&recording, false, jobs, room, &mut on_progress)?;
        }
        let (damage_count, damage) = (found.damage_count, found.damage.into_slice());
        Ok(Self { recording, solution, given, unused_clocks: unused, damage_count, damage })
    }

    /// The counts of stamps.
    pub const fn summary(&self) -> Summary {
        self.solution.summary()
    }

    /// Whether a stretch's clock came with the recording, and neither from the caller nor from the trace.
    pub fn is_recorded(&self, stretch: &Stretch) -> bool {
        matches!(stretch.certainty, Certainty::Given | Certainty::Confirmed)
            && self.given.iter().all(|given| Some(given.clock) != stretch.clock)
    }

    /// Each VMCS that a given offset names and that no stamp has, so that the offset has no effect.
    pub fn absent_vmcs(&self) -> impl Iterator<Item = u64> {
        let mut last = None;
        let named = self.given.iter().filter_map(|given| given.vmcs);
        // The stretches are far fewer than the stamps.
        let has_stretch = |vmcs| self.solution.stretches().any(|stretch| stretch.vmcs == Some(vmcs));
        named
            .filter(move |vmcs| last.replace(*vmcs) != Some(*vmcs))
            .filter(move |vmcs| !has_stretch(*vmcs) && !self.solution.has_vmcs(*vmcs))
    }

    /// The first thousand bad packets.
    pub fn damage(&self) -> impl Iterator<Item = DamageAt> {
        self.damage.iter().filter_map(|damage| {
            let (owner, place) = self.recording.locate(damage.offset)?;
            Some(DamageAt { owner, place, fault: damage.fault })
        })
    }

    /// Every change that puts the recording in host time, buffer by buffer, with where its first byte goes.
    pub fn patches(&self) -> impl Iterator<Item = (Place, Patch)> {
        self.recording.buffers.iter().enumerate().flat_map(move |(index, buffer)| {
            let place = move |patch: Patch| Some((self.recording.place(index, patch.offset())?, patch));
            self.solution.patches(buffer).filter_map(place)
        })
    }

    /// As [`Recording::parts_of`], without any bytes whose stamps the scan could not see.
    ///
    /// Read them with [`copy`](Self::copy): their own `bytes` are in guest time.
    pub fn parts_of(&self, queue: &Queue) -> impl Iterator<Item = Part<'a>> + use<'a> {
        let Summary { saw_guest, rewritten, unsolved, .. } = self.summary();
        let (has_guests, buffers) = (saw_guest || rewritten + unsolved > 0, self.recording.buffers);
        self.recording.parts_of(queue).enumerate().map(move |(index, mut part)| {
            // A snapshot that took the place of shorter ones was scanned from its own first PSB.
            if let Some(buffer) = buffers.get(part.buffer).filter(|buffer| !buffer.continues())
                && has_guests
                && index > 0
                && !part.gap_before
            {
                let unscanned = find_psb(buffer.bytes()).unwrap_or(usize::MAX).saturating_sub(part.start);
                part.gap_before = part.bytes.iter().take(unscanned).any(|&byte| byte != 0);
            }
            part
        })
    }

    /// Copies as much of a part as fits into `out`, with its stamps in host time, and returns the copy.
    ///
    /// [`Part::slice`] chooses where it starts.
    pub fn copy<'o>(&self, part: &Part<'_>, out: &'o mut [u8]) -> &'o [u8] {
        let out = out.get_mut(..part.bytes.len().min(out.len())).unwrap_or_default();
        out.iter_mut().zip(part.bytes).for_each(|(slot, byte)| *slot = *byte);
        self.patch(part, out);
        out
    }

    /// Puts the stamps in host time, in a copy of a part or of its start.
    pub fn patch(&self, part: &Part<'_>, copy: &mut [u8]) {
        let Some(buffer) = self.recording.buffers.get(part.buffer) else { return };
        for patch in self.solution.patches_within(buffer, part.start..part.start + copy.len()) {
            patch.apply(copy, part.start as u64);
        }
    }

    /// The offsets in a part at which the payload of an unsolved TSC packet starts, one byte into the packet.
    ///
    /// Those stay in guest time, so a decoder's clock must ignore them.
    pub fn unsolved_tscs(&self, part: &Part<'_>) -> impl Iterator<Item = usize> + use<'a> {
        let start = part.position;
        self.solution.unsolved_tscs_within(part.positions()).map(move |at| (at - start) as usize)
    }
}

/// Solves with a table of clocks that grows once if it must. The table serves again for the next scan.
fn solve<'a>(
    config: &Config,
    given: &[GivenOffset],
    stamps: &mut [Stamp],
    clocks: &mut &'a mut [ClockSlot],
    room: &impl Room<'a>,
) -> Result<Outcome, Error> {
    let [usual, largest] = table_lens(stamps.len() + given.len());
    if clocks.is_empty() {
        *clocks = room.lend(usual, ClockSlot::EMPTY)?;
    }
    if clocks.len() <= USUAL_CLOCKS && largest > USUAL_CLOCKS {
        if let Some(outcome) = correlate::solve_unless_full(config, given, stamps, clocks) {
            return Ok(outcome);
        }
        *clocks = room.lend(largest, ClockSlot::EMPTY)?;
    }
    if clocks.len() < MAX_CLOCKS {
        return Ok(correlate::solve(config, given, stamps, clocks).into_outcome());
    }
    correlate::solve_unless_full(config, given, stamps, clocks).ok_or(Error::TooManyClocks(MAX_CLOCKS))
}

/// The first and the largest table of clocks, for so many stamps and given offsets together.
fn table_lens(count: usize) -> [usize; 2] {
    let largest = count.saturating_mul(ENTRIES_PER_STAMP).min(MAX_CLOCKS);
    [if count < MANY_STAMPS { largest.min(USUAL_CLOCKS) } else { largest }, largest]
}

/// The most room that solving takes, for so many stamps, and given and recorded offsets.
pub(super) fn bytes_to_solve(stamps: usize, given: usize, recorded: usize) -> usize {
    let count = stamps.saturating_add(given);
    let [_, largest] = table_lens(count);
    let first = bytes_for::<ClockSlot>(largest.min(USUAL_CLOCKS)) + bytes_for::<ClockSlot>(largest);
    let [_, larger] = table_lens(count.saturating_add(recorded));
    let again = bytes_for::<ClockSlot>(larger)
        .saturating_add(bytes_for::<GivenOffset>(given.saturating_add(recorded)));
    first.saturating_add(if recorded > 0 { again } else { 0 })
}
