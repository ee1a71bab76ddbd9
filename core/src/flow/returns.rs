//! The return addresses that compressed returns go to: Intel SDM, volume 3C, "Indirect Transfer Compression
//! for Returns".

/// The CPU keeps this many, and drops the oldest.
pub(super) const DEPTH: u8 = 64;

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
    /// The host's calls from before a VM entry that have not returned.
    host: ReturnRing,
    /// How many of those the ring holds too, unless the running guest has had a gap.
    copied: u8,
}

impl Returns {
    pub(super) const EMPTY: Self = Self { ring: ReturnRing::EMPTY, host: ReturnRing::EMPTY, copied: 0 };

    pub(super) fn push(&mut self, address: u64) {
        self.ring.push(address);
    }

    /// Drops what so many more calls would.
    pub(super) fn make_room(&mut self, calls: u8) {
        self.ring.len = self.ring.len.min(DEPTH.saturating_sub(calls));
    }

    /// The last call's return address.
    pub(super) fn last(&self) -> Option<u64> {
        self.ring.get(0)
    }

    pub(super) fn discard_last(&mut self) {
        self.ring.discard(1);
    }

    /// Takes the target of a compressed return.
    pub(super) fn pop(&mut self, is_in_guest: bool) -> Option<u64> {
        let ring = if self.ring.len > 0 || is_in_guest { &mut self.ring } else { &mut self.host };
        ring.get(0).inspect(|_| ring.discard(1))
    }

    /// A return that is not compressed pops the CPU's stack all the same.
    pub(super) fn return_to(&mut self, target: u64, is_in_guest: bool) {
        self.note_return(self.last(), target, is_in_guest);
        self.discard_last();
    }

    /// One that misses the last call may go back to a call from before a VM entry.
    #[inline(always)]
    pub(super) fn note_return(&mut self, expected: Option<u64>, target: u64, is_in_guest: bool) {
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
