//! The caller's table of vCPUs, for the forward pass.

use core::fmt;

use crate::correlate::evidence::UNSTATED_VMCS;
use crate::correlate::{Certainty, GivenOffset, GuestClock};

/// The key of the entry that holds the default offset.
const DEFAULT: u64 = UNSTATED_VMCS + 1;

/// What is known of one vCPU's clock. An entry of zero bytes is empty.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(C)]
pub struct VmcsEntry {
    vmcs: u64,
    offset: u64,
    multiplier: u64,
    status: u64,
}

/// Plain numbers, so that any bytes that C hands over are a valid entry.
pub(super) mod status {
    pub(in super::super) const EMPTY: u64 = 0;
    pub(in super::super) const GIVEN: u64 = 1;
    pub(in super::super) const CONFIRMED: u64 = 2;
    /// One stamp showed it, which is not enough for a stamp that has no TMA.
    pub(in super::super) const GLIMPSED: u64 = 3;
    pub(in super::super) const LEARNED: u64 = 4;
    pub(in super::super) const CONTRADICTED: u64 = 5;
}

impl VmcsEntry {
    /// A value to fill the table with.
    pub const EMPTY: Self = Self { vmcs: 0, offset: 0, multiplier: 0, status: status::EMPTY };

    /// The vCPU, unless the entry is empty or holds the default.
    pub fn vmcs(&self) -> Option<u64> {
        (self.status != status::EMPTY && self.vmcs != DEFAULT).then_some(self.vmcs)
    }

    /// The clock that was last given or learned, unless the trace has contradicted it.
    pub fn clock(&self) -> Option<GuestClock> {
        GuestClock::scaled(self.offset, self.multiplier).filter(|_| self.certainty() != Certainty::Unknown)
    }

    /// How that clock is known.
    pub const fn certainty(&self) -> Certainty {
        match self.status {
            status::GIVEN => Certainty::Given,
            status::CONFIRMED => Certainty::Confirmed,
            status::GLIMPSED | status::LEARNED => Certainty::Exact,
            _ => Certainty::Unknown,
        }
    }

    pub(super) const fn is_given(&self) -> bool {
        matches!(self.status, status::GIVEN | status::CONFIRMED)
    }

    pub(super) const fn is_established(&self) -> bool {
        self.status == status::LEARNED
    }
}

/// The table has no free entry.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct TableFull;

impl fmt::Display for TableFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the VMCS table is full")
    }
}

impl core::error::Error for TableFull {}

/// Sets a vCPU's clock, or the default, for the stamps that are not settled yet.
pub fn give(table: &mut [VmcsEntry], given: GivenOffset) -> Result<(), TableFull> {
    store(table, given.vmcs.unwrap_or(DEFAULT), given.clock, status::GIVEN)
}

/// Frees a vCPU's entry, so that the next user of its VMCS page is a new vCPU, and says whether it had one.
///
/// First feed the trace up to the vCPU's last exit, or its clock is learned again. The last entry takes its place.
pub fn forget(table: &mut [VmcsEntry], vmcs: u64) -> bool {
    let used = in_use(table).count();
    let Some((last, others)) = table.get_mut(..used).and_then(<[_]>::split_last_mut) else { return false };
    match others.iter_mut().find(|entry| entry.vmcs() == Some(vmcs)) {
        Some(entry) => *entry = *last,
        None if last.vmcs() == Some(vmcs) => {}
        None => return false,
    }
    *last = VmcsEntry::EMPTY;
    true
}

pub(super) fn store(
    table: &mut [VmcsEntry],
    vmcs: u64,
    clock: GuestClock,
    status: u64,
) -> Result<(), TableFull> {
    // No entry lies beyond an empty one.
    let entry = table
        .iter_mut()
        .find(|entry| entry.status == status::EMPTY || entry.vmcs == vmcs)
        .ok_or(TableFull)?;
    *entry = VmcsEntry { vmcs, offset: clock.offset(), multiplier: clock.multiplier(), status };
    Ok(())
}

pub(super) fn in_use(table: &[VmcsEntry]) -> impl Iterator<Item = &VmcsEntry> {
    table.iter().take_while(|entry| entry.status != status::EMPTY)
}

/// A vCPU's own entry, or else the default.
pub(super) fn look_up(table: &[VmcsEntry], vmcs: u64) -> Option<VmcsEntry> {
    let with_key = |key| in_use(table).find(|entry| entry.vmcs == key).copied();
    with_key(vmcs).or_else(|| with_key(DEFAULT))
}
