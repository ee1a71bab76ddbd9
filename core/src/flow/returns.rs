//! The return addresses that compressed returns go to: Intel SDM, volume 3C, "Indirect Transfer Compression
//! for Returns".

use super::cache::UNLINKED;

/// The CPU keeps this many, and drops the oldest.
const DEPTH: u8 = 64;

#[derive(Clone, Debug)]
struct ReturnRing {
    addresses: [u64; DEPTH as usize],
    /// Counts pushes less pops.
    top: u8,
    len: u8,
}

impl ReturnRing {
    const EMPTY: Self = Self { addresses: [0; DEPTH as usize], top: 0, len: 0 };

    #[inline(always)]
    fn index(&self, depth: u8) -> usize {
        usize::from(self.top.wrapping_sub(depth) % DEPTH)
    }

    #[inline(always)]
    fn get(&self, depth: u8) -> Option<u64> {
        self.addresses.get(self.index(depth)).copied().filter(|_| depth < self.len)
    }

    #[inline(always)]
    fn push(&mut self, address: u64) {
        (self.top, self.len) = (self.top.wrapping_add(1), DEPTH.min(self.len.wrapping_add(1)));
        let index = self.index(0);
        if let Some(slot) = self.addresses.get_mut(index) {
            *slot = address;
        }
    }

    #[inline(always)]
    fn discard(&mut self, count: u8) {
        (self.top, self.len) = (self.top.wrapping_sub(count), self.len.saturating_sub(count));
    }
}

/// One stack serves a CPU's host and guests alike. After a gap in a guest, the CPU's depth in it is unknown.
/// But it compresses a return only if that goes back to a call, and the host's own stack is as it left it.
#[derive(Clone, Debug)]
pub(super) struct Returns {
    /// The CPU's stack, down to the last gap.
    ring: ReturnRing,
    /// The slot of each call's block. The cache may have been cleared since.
    callers: [u32; DEPTH as usize],
    /// The host's calls from before a VM entry that have not returned.
    host: ReturnRing,
    /// How many of those the ring holds too, unless the running guest has had a gap.
    copied: u8,
}

impl Returns {
    pub(super) const EMPTY: Self = Self {
        ring: ReturnRing::EMPTY,
        callers: [UNLINKED; DEPTH as usize],
        host: ReturnRing::EMPTY,
        copied: 0,
    };

    #[inline(always)]
    pub(super) fn push(&mut self, address: u64, caller: u32) {
        self.ring.push(address);
        if let Some(slot) = self.callers.get_mut(self.ring.index(0)) {
            *slot = caller;
        }
    }

    /// The last call's return address and slot.
    #[inline(always)]
    pub(super) fn last(&self) -> Option<(u64, u32)> {
        self.ring.get(0).zip(self.callers.get(self.ring.index(0)).copied())
    }

    #[inline(always)]
    pub(super) fn discard_last(&mut self) {
        self.ring.discard(1);
    }

    /// Takes the target of a compressed return, and the slot of its call.
    pub(super) fn pop(&mut self, is_in_guest: bool) -> Option<(u64, u32)> {
        if let Some(last) = self.last() {
            self.discard_last();
            return Some(last);
        }
        let address = self.host.get(0).filter(|_| !is_in_guest)?;
        self.host.discard(1);
        Some((address, UNLINKED))
    }

    /// A return that is not compressed pops the CPU's stack all the same.
    #[inline(always)]
    pub(super) fn return_to(&mut self, target: u64, is_in_guest: bool) {
        let expected = self.ring.get(0);
        self.ring.discard(1);
        if self.host.len > 0 && !is_in_guest && expected != Some(target) {
            self.unwind_host(target);
        }
    }

    fn unwind_host(&mut self, target: u64) {
        if let Some(depth) = (0..self.host.len).find(|depth| self.host.get(*depth) == Some(target)) {
            self.host.discard(depth + 1);
        }
    }

    pub(super) fn enter_guest(&mut self) {
        self.copied = self.ring.len;
        for address in (0..self.ring.len).rev().filter_map(|depth| self.ring.get(depth)) {
            self.host.push(address);
        }
    }

    pub(super) fn leave_guest(&mut self) {
        self.host.discard(core::mem::take(&mut self.copied));
    }

    /// A gap that the host's stack is no part of.
    pub(super) fn clear_for_guest(&mut self) {
        (self.ring.len, self.copied) = (0, 0);
    }

    pub(super) fn clear(&mut self) {
        (self.ring.len, self.host.len, self.copied) = (0, 0, 0);
    }
}
