//! The events of the trace, as they are stored.

use bitflags::bitflags;

use super::error::NONE;
use crate::recording::Owner;
use crate::tracepoint::{ExitReason, Isa};
use crate::vmx::{Event, Kind};

bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub(super) struct Has: u16 {
        const TIME = 1;
        const VMCS = 1 << 1;
        const GUEST_IP = 1 << 2;
        const GUEST_CR3 = 1 << 3;
        const HOST_IP = 1 << 4;
        const REASON = 1 << 5;
        const QUALIFICATION = 1 << 6;
        const LOWER_BOUND = 1 << 7;
        const ESTIMATE = 1 << 8;
        const INFERRED = 1 << 9;
        /// An overflow may have hidden the load of another VMCS.
        const STALE_VMCS = 1 << 10;
        /// Tracing stops for good, or only while the thread that it follows is off the CPU.
        const HIDES_NOTHING = 1 << 11;
    }
}

/// An [`Event`] in half the space, or the end of a queue, with its links into the model.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    /// `None` at the end of the queue.
    pub(super) kind: Option<Kind>,
    pub(super) has: Has,
    pub(super) owner: Owner,
    /// Valid with [`Has::TIME`].
    pub(super) ticks: u64,
    offset: u64,
    vmcs: u64,
    guest_ip: u64,
    guest_cr3: u64,
    host_ip: u64,
    qualification: u64,
    reason: u32,
    vector: Option<u8>,
    pub(super) vcpu: u32,
    /// For an exit, its `kvm_exit`.
    pub(super) sample: u32,
    /// The unbroken trace that it lies in or ends.
    pub(super) coverage: u32,
}

impl Mark {
    pub(super) fn end(owner: Owner, time: Option<u64>) -> Self {
        Self {
            kind: None,
            has: if time.is_some() { Has::TIME } else { Has::empty() },
            owner,
            ticks: time.unwrap_or(0),
            offset: 0,
            vmcs: 0,
            guest_ip: 0,
            guest_cr3: 0,
            host_ip: 0,
            qualification: 0,
            reason: 0,
            vector: None,
            vcpu: NONE,
            sample: NONE,
            coverage: NONE,
        }
    }

    pub(super) fn loss(owner: Owner, time: u64) -> Self {
        Self { kind: Some(Kind::Lost), ..Self::end(owner, Some(time)) }
    }

    #[inline]
    pub(super) fn new(owner: Owner, event: &Event) -> Self {
        let mut mark = Self { kind: Some(event.kind), ..Self::end(owner, event.tsc) };
        let mut keep = |value: Option<u64>, flag| {
            mark.has.set(flag, value.is_some());
            value.unwrap_or(0)
        };
        mark.vmcs = keep(event.vmcs, Has::VMCS);
        mark.guest_ip = keep(event.guest_ip, Has::GUEST_IP);
        mark.guest_cr3 = keep(event.guest_cr3, Has::GUEST_CR3);
        mark.host_ip = keep(event.host_ip, Has::HOST_IP);
        mark.qualification = keep(event.exit_qualification, Has::QUALIFICATION);
        mark.reason = keep(event.exit_reason.map(u64::from), Has::REASON) as u32;
        mark.has.set(Has::LOWER_BOUND, event.tsc_is_lower_bound);
        mark.has.set(Has::ESTIMATE, event.tsc_is_estimate);
        mark.has.set(Has::INFERRED, event.inferred);
        Self { offset: event.offset, vector: event.vector, ..mark }
    }

    #[inline]
    pub(super) fn event(&self) -> Option<Event> {
        Some(Event {
            kind: self.kind?,
            offset: self.offset,
            tsc: self.time(),
            tsc_is_lower_bound: self.has.contains(Has::LOWER_BOUND),
            tsc_is_estimate: self.has.contains(Has::ESTIMATE),
            inferred: self.has.contains(Has::INFERRED),
            vmcs: self.vmcs(),
            guest_ip: self.guest_ip(),
            guest_cr3: self.has.contains(Has::GUEST_CR3).then_some(self.guest_cr3),
            host_ip: self.has.contains(Has::HOST_IP).then_some(self.host_ip),
            exit_reason: self.reason(),
            exit_qualification: self.has.contains(Has::QUALIFICATION).then_some(self.qualification),
            vector: self.vector,
        })
    }

    pub(super) fn time(&self) -> Option<u64> {
        self.has.contains(Has::TIME).then_some(self.ticks)
    }

    /// The true time of the last timing packet before it, if that is known.
    pub(super) fn sure_time(&self) -> Option<u64> {
        self.time().filter(|_| !self.has.intersects(Has::LOWER_BOUND | Has::ESTIMATE))
    }

    pub(super) fn vmcs(&self) -> Option<u64> {
        self.has.contains(Has::VMCS).then_some(self.vmcs)
    }

    pub(super) fn guest_ip(&self) -> Option<u64> {
        self.has.contains(Has::GUEST_IP).then_some(self.guest_ip)
    }

    fn reason(&self) -> Option<u32> {
        self.has.contains(Has::REASON).then_some(self.reason)
    }

    /// The reason that Event Trace gives.
    #[inline]
    pub(super) fn traced_reason(&self) -> Option<ExitReason> {
        self.reason().map(|code| ExitReason { isa: Isa::Vmx, code })
    }

    pub(super) fn is(&self, kind: Kind) -> bool {
        self.kind == Some(kind)
    }

    pub(super) fn is_gap(&self) -> bool {
        self.kind.is_some_and(Kind::is_gap)
    }

    /// Whether a guest runs from here to the next mark.
    pub(super) fn opens_stay(&self) -> bool {
        matches!(self.kind, Some(Kind::Entry | Kind::InGuest))
    }
}

/// How many marks are searched for a bound on a time. Beyond that the bound is too loose to be of use.
const BOUND_REACH: usize = 256;

/// A time that the mark with this index is surely not before.
pub(super) fn earliest(marks: &[Mark], index: usize) -> Option<u64> {
    let (own, before) = marks.get(..=index)?.split_last()?;
    let before = before.iter().rev().take(BOUND_REACH).take_while(|mark| mark.kind.is_some());
    [own].into_iter().chain(before).filter(|mark| !mark.has.contains(Has::ESTIMATE)).find_map(Mark::time)
}

/// A time that the mark with this index is surely before: that of a later timing packet.
pub(super) fn latest(marks: &[Mark], index: usize) -> Option<u64> {
    let own = marks.get(index).filter(|mark| mark.kind.is_some())?.ticks;
    for mark in marks.iter().skip(index + 1).take(BOUND_REACH) {
        match mark.sure_time() {
            Some(time) if time > own => return Some(time),
            _ if mark.kind.is_none() => break,
            _ => {}
        }
    }
    None
}
