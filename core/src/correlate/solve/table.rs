//! The caller's table. It holds two lists: the known clocks, and which vCPU has which.

use core::cell::Cell;

use super::clock::{Basis, ClockRange, KnownClock};
use super::stamp::{NONE, OPEN};
use crate::correlate::{GivenOffset, GuestClock};
use crate::packet::NO_VMCS;

/// Stands for each vCPU that no given offset names.
pub(super) const DEFAULT_VMCS: u64 = NO_VMCS + 1;

/// Comparisons with table entries that a recording may cost: this many, and this many for each stamp.
/// Input made to hold a new clock in every packet runs out of them instead of taking quadratic time.
const BASE_BUDGET: usize = 1 << 22;
const BUDGET_PER_STAMP: usize = 64;

/// An ordinary vCPU's entries are found within so many steps, which cost none of the budget.
const FREE_STEPS: usize = 8;

/// Why a vCPU is said to have a clock.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Claim {
    /// The user says so, and is told if the trace contradicts that.
    Given,
    /// The recording says so, perhaps of another time.
    Recorded,
    Learned,
    /// The entry only counts stamps for the report.
    None,
}

/// The stamps of one line of the report.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tally {
    pub(super) stamps: u64,
    pub(super) span: (i64, i64),
    /// That of the first.
    pub(super) position: u64,
}

impl Tally {
    pub(super) const EMPTY: Self = Self { stamps: 0, span: (OPEN, -OPEN), position: 0 };

    pub(super) fn add(&mut self, time: i64, position: u64) {
        if self.stamps == 0 || time < self.span.0 {
            self.position = position;
        }
        (self.stamps, self.span) = (self.stamps + 1, (self.span.0.min(time), self.span.1.max(time)));
    }
}

/// How well the stamps of a tally are known.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Grade {
    Proven,
    Estimated,
    Unsolved,
}

/// One vCPU on one clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct VcpuClock {
    /// `NO_VMCS` if the vCPU is unknown.
    pub(super) vmcs: u64,
    pub(super) clock: u16,
    pub(super) claim: Claim,
    /// The times of the first and last TSC that show it.
    pub(super) shown: Option<(i64, i64)>,
    /// A vCPU that comes back to a clock gets a new entry in the report.
    pub(super) visit: u8,
    pub(super) grade: Grade,
    pub(super) tally: Tally,
    /// The next entry with the same hash.
    pub(super) next: u16,
}

impl VcpuClock {
    pub(super) const fn new(vmcs: u64, clock: u16, claim: Claim) -> Self {
        Self {
            vmcs,
            clock,
            claim,
            shown: None,
            visit: 0,
            grade: Grade::Proven,
            tally: Tally::EMPTY,
            next: NONE,
        }
    }

    /// Whether TSCs show it on either side of this time.
    pub(super) fn spans(&self, time: i64) -> bool {
        self.shown.is_some_and(|(first, last)| (first..=last).contains(&time))
    }

    pub(super) fn is_given(&self) -> bool {
        matches!(self.claim, Claim::Given | Claim::Recorded)
    }
}

/// An entry in the table of guest clocks. Only the solver looks inside.
#[derive(Clone, Copy, Debug)]
pub struct ClockSlot {
    pub(super) clock: KnownClock,
    pub(super) vcpu: VcpuClock,
    /// The newest `VcpuClock` whose VMCS hashes to this slot.
    first: u16,
}

impl ClockSlot {
    /// A value to fill arrays with.
    pub const EMPTY: Self = Self {
        clock: KnownClock::new(Basis::Bracket, ClockRange::exactly(GuestClock::new(0))),
        vcpu: VcpuClock::new(NO_VMCS, NONE, Claim::None),
        first: NONE,
    };
}

pub(super) struct Table<'a> {
    slots: &'a mut [ClockSlot],
    clock_count: u16,
    vcpu_count: u16,
    has_default: bool,
    allowance: usize,
    budget: Cell<usize>,
    is_full: bool,
    /// The caller has no use for what a full table gives.
    gives_up: bool,
}

impl<'a> Table<'a> {
    pub(super) fn new(slots: &'a mut [ClockSlot], stamps: usize, gives_up: bool) -> Self {
        let len = slots.len().min(NONE.into());
        Self {
            slots: slots.get_mut(..len).unwrap_or_default(),
            clock_count: 0,
            vcpu_count: 0,
            has_default: false,
            allowance: stamps.saturating_mul(BUDGET_PER_STAMP).saturating_add(BASE_BUDGET),
            budget: Cell::new(0),
            is_full: false,
            gives_up,
        }
    }

    /// Leaves only the given clocks.
    pub(super) fn reset(&mut self, given: &[GivenOffset]) {
        self.slots.iter_mut().for_each(|slot| slot.first = NONE);
        (self.clock_count, self.vcpu_count, self.is_full) = (0, 0, false);
        self.has_default = given.iter().any(|given| given.vmcs.is_none());
        self.budget.set(self.allowance);
        // The newest entry is found first, and the user's first word is the one to impose or to quote.
        for given in given.iter().rev() {
            let known = self
                .search()
                .find(|(_, known)| known.range.clock.same_as(given.clock))
                .map(|(index, _)| index);
            let clock = known.or_else(|| self.add_clock(Basis::Given, ClockRange::exactly(given.clock)));
            let claim = if given.is_recorded() { Claim::Recorded } else { Claim::Given };
            clock.and_then(|clock| {
                self.add_vcpu(VcpuClock::new(given.vmcs.unwrap_or(DEFAULT_VMCS), clock, claim))
            });
        }
    }

    /// Whether something found no room, or was not looked for.
    pub(super) fn is_full(&self) -> bool {
        self.is_full || self.is_spent()
    }

    pub(super) const fn has_given_up(&self) -> bool {
        self.gives_up && self.is_full
    }

    /// Whether searches now miss entries.
    pub(super) fn is_spent(&self) -> bool {
        self.budget.get() == 0
    }

    /// Takes `cost` from the budget, and says whether it was there.
    pub(super) fn afford(&self, cost: usize) -> bool {
        self.budget.set(self.budget.get().saturating_sub(cost));
        !self.is_spent()
    }

    pub(super) fn clock(&self, index: u16) -> Option<&KnownClock> {
        self.slots.get(usize::from(index)).filter(|_| index < self.clock_count).map(|slot| &slot.clock)
    }

    pub(super) fn clock_mut(&mut self, index: u16) -> Option<&mut KnownClock> {
        self.slots
            .get_mut(usize::from(index))
            .filter(|_| index < self.clock_count)
            .map(|slot| &mut slot.clock)
    }

    /// The index of the clock that this one turned out to be.
    pub(super) fn leader(&self, index: u16) -> u16 {
        self.clock(index).map_or(NONE, |clock| clock.leader)
    }

    pub(super) const fn clock_count(&self) -> u16 {
        self.clock_count
    }

    /// The clocks that are not merged into another.
    pub(super) fn clocks(&self) -> impl DoubleEndedIterator<Item = (u16, &KnownClock)> {
        let all = (0..self.clock_count).zip(self.slots.iter().map(|slot| &slot.clock));
        all.filter(|(index, clock)| clock.leader == *index)
    }

    /// As `clocks`, unless the budget is spent.
    pub(super) fn search(&self) -> impl Iterator<Item = (u16, &KnownClock)> {
        self.afford(self.clock_count.into()).then(|| self.clocks()).into_iter().flatten()
    }

    pub(super) fn add_clock(&mut self, basis: Basis, range: ClockRange) -> Option<u16> {
        let (index, slot) = (self.clock_count, self.slots.get_mut(usize::from(self.clock_count)));
        self.is_full |= slot.is_none();
        slot?.clock = KnownClock { leader: index, ..KnownClock::new(basis, range) };
        self.clock_count += 1;
        Some(index)
    }

    /// Makes one clock of two.
    pub(super) fn merge(&mut self, from: u16, into: u16) {
        self.afford(self.clock_count.max(self.vcpu_count).into());
        for slot in self.slots.iter_mut().take(self.clock_count.max(self.vcpu_count).into()) {
            for index in
                [&mut slot.clock.leader, &mut slot.vcpu.clock].into_iter().filter(|index| **index == from)
            {
                *index = into;
            }
        }
    }

    pub(super) fn vcpu_mut(&mut self, index: u16) -> Option<&mut VcpuClock> {
        self.slots.get_mut(usize::from(index)).filter(|_| index < self.vcpu_count).map(|slot| &mut slot.vcpu)
    }

    pub(super) fn vcpu(&self, index: u16) -> Option<VcpuClock> {
        self.slots.get(usize::from(index)).filter(|_| index < self.vcpu_count).map(|slot| slot.vcpu)
    }

    pub(super) const fn vcpu_count(&self) -> u16 {
        self.vcpu_count
    }

    /// A vCPU's entries, newest first.
    #[inline]
    pub(super) fn entries(&self, vmcs: u64) -> impl Iterator<Item = (u16, &VcpuClock)> + Clone {
        let (mut at, mut steps) = (self.slots.get(self.hash(vmcs)).map_or(NONE, |slot| slot.first), 0);
        core::iter::from_fn(move || {
            steps += 1;
            let entry =
                &self.slots.get(usize::from(at)).filter(|_| steps <= FREE_STEPS || self.afford(1))?.vcpu;
            Some((core::mem::replace(&mut at, entry.next), entry))
        })
        .filter(move |(_, entry)| entry.vmcs == vmcs)
    }

    /// The clocks that a vCPU is known or said to have.
    #[inline]
    pub(super) fn own(&self, vmcs: u64) -> impl Iterator<Item = &VcpuClock> + Clone {
        let named = self.entries(vmcs).map(|(_, entry)| entry).filter(|entry| entry.claim != Claim::None);
        let takes_default = self.has_default && !named.clone().any(|entry| entry.claim == Claim::Given);
        let defaults = takes_default.then(|| self.entries(DEFAULT_VMCS).map(|(_, entry)| entry));
        named.chain(defaults.into_iter().flatten())
    }

    pub(super) fn add_vcpu(&mut self, entry: VcpuClock) -> Option<u16> {
        let (index, hash) = (self.vcpu_count, self.hash(entry.vmcs));
        if usize::from(index) >= self.slots.len() {
            self.is_full = true;
            return None;
        }
        let next = core::mem::replace(&mut self.slots.get_mut(hash)?.first, index);
        self.slots.get_mut(usize::from(index))?.vcpu = VcpuClock { next, ..entry };
        self.vcpu_count += 1;
        Some(index)
    }

    /// Notes that a TSC of this vCPU shows this clock, and when if that is known.
    pub(super) fn note_shown(&mut self, vmcs: u64, clock: u16, time: Option<i64>) {
        let known = self.entries(vmcs).find(|(_, entry)| entry.clock == clock).map(|(index, _)| index);
        let index = known.or_else(|| self.add_vcpu(VcpuClock::new(vmcs, clock, Claim::Learned)));
        if let Some((entry, time)) = index.and_then(|index| self.vcpu_mut(index)).zip(time) {
            entry.shown =
                Some(entry.shown.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        }
    }

    pub(super) const fn slots(&self) -> &[ClockSlot] {
        self.slots
    }

    /// The slots that hold vCPUs, to be sorted: no lookup works after this.
    pub(super) fn vcpu_slots(&mut self) -> &mut [ClockSlot] {
        self.slots.get_mut(..self.vcpu_count.into()).unwrap_or_default()
    }

    #[inline]
    fn hash(&self, vmcs: u64) -> usize {
        /// 2^64 divided by the golden ratio, which spreads neighbouring pages evenly.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        (((vmcs.wrapping_mul(SPREAD) >> 32) * self.slots.len() as u64) >> 32) as usize
    }
}
