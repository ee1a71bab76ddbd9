//! Running totals for each vCPU.

use crate::correlate::live::TableFull;
use crate::vmx::{Event, Kind};

/// What one vCPU has done since its first event. An entry of zero bytes is empty. Times are host TSC ticks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct VcpuTotals {
    /// Bits 51:12 of its VMCS's address.
    pub vmcs: u64,
    /// VM entries.
    pub entries: u64,
    /// VM exits.
    pub exits: u64,
    /// Time in the guest, over the stays that have a time at both ends and no gap.
    pub guest_ticks: u64,
    /// The sum of the latencies.
    pub latency_ticks: u64,
    /// The longest of them.
    pub longest_latency: u64,
    /// Index `n` counts the latencies of `n` bits; the last also counts longer ones. A latency runs from an exit
    /// to the next entry. It is not measured across a gap or the load of a VMCS, since the vCPU may have run elsewhere.
    pub latencies: [u64; Self::LATENCY_BUCKETS],
    /// Exits by their basic reason. Those with no known reason, or a larger one, count only in `exits`.
    pub exits_by_reason: [u64; Self::REASONS],
}

impl VcpuTotals {
    /// The last starts at 2^38 ticks, which is over a minute.
    pub const LATENCY_BUCKETS: usize = 40;
    /// The Intel SDM defines fewer.
    pub const REASONS: usize = 96;
    /// A value to fill the table with.
    pub const EMPTY: Self = Self {
        vmcs: 0,
        entries: 0,
        exits: 0,
        guest_ticks: 0,
        latency_ticks: 0,
        longest_latency: 0,
        latencies: [0; Self::LATENCY_BUCKETS],
        exits_by_reason: [0; Self::REASONS],
    };

    /// Whether no vCPU has this entry.
    pub const fn is_empty(&self) -> bool {
        self.entries == 0 && self.exits == 0
    }

    /// Empties a vCPU's entry, and says whether it had one.
    pub fn forget(table: &mut [Self], vmcs: u64) -> bool {
        table.iter_mut().find(|totals| totals.is_for(vmcs)).map(|totals| *totals = Self::EMPTY).is_some()
    }

    const fn is_for(&self, vmcs: u64) -> bool {
        self.vmcs == vmcs && !self.is_empty()
    }

    fn add_latency(&mut self, ticks: u64) {
        self.latency_ticks = self.latency_ticks.wrapping_add(ticks);
        self.longest_latency = self.longest_latency.max(ticks);
        let bits = (u64::BITS - ticks.leading_zeros()) as usize;
        increment(self.latencies.get_mut(bits.min(Self::LATENCY_BUCKETS - 1)));
    }
}

fn increment(count: Option<&mut u64>) {
    count.into_iter().for_each(|count| *count = count.wrapping_add(1));
}

/// Adds one CPU's events to a table of totals. The CPUs may share that, taking turns.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The last event, if it was an entry or exit with a sure time: its kind, vCPU and time.
    last: Option<(Kind, u64, u64)>,
}

impl Tally {
    /// Takes the CPU's next event.
    pub fn add(&mut self, table: &mut [VcpuTotals], event: &Event) -> Result<(), TableFull> {
        let last = self.last.take();
        let (Kind::Entry | Kind::Exit, Some(vmcs)) = (event.kind, event.vmcs) else { return Ok(()) };
        let own = table.iter().position(|totals| totals.is_for(vmcs));
        let place = own.or_else(|| table.iter().position(VcpuTotals::is_empty));
        let totals = place.and_then(|place| table.get_mut(place)).ok_or(TableFull)?;
        let tsc = event.tsc.filter(|_| !event.tsc_is_lower_bound);
        self.last = tsc.map(|tsc| (event.kind, vmcs, tsc));

        // With no entry of its own, the last event was a forgotten vCPU's.
        let ticks = match (last, tsc, own) {
            (Some((kind, last_vmcs, since)), Some(now), Some(_))
                if kind != event.kind && last_vmcs == vmcs =>
            {
                now.checked_sub(since)
            }
            _ => None,
        };
        totals.vmcs = vmcs;
        if event.kind == Kind::Entry {
            increment(Some(&mut totals.entries));
            ticks.into_iter().for_each(|ticks| totals.add_latency(ticks));
        } else {
            increment(Some(&mut totals.exits));
            totals.guest_ticks = totals.guest_ticks.wrapping_add(ticks.unwrap_or(0));
            let basic_reason = event.exit_reason.map(|reason| usize::from(reason as u16));
            increment(basic_reason.and_then(|reason| totals.exits_by_reason.get_mut(reason)));
        }
        Ok(())
    }
}
