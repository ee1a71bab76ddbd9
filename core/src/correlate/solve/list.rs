//! Lists threaded through the stamps, which themselves stay in stream order.

use core::iter;

use super::stamp::{Is, NONE, OPEN, Stamp};

/// Links the stamps that are not the host's by VMCS and then by time, and returns the first.
pub(super) fn sort(stamps: &mut [Stamp]) -> u32 {
    // A bottom-up merge sort: `sorted[n]` is empty or holds 2^n stamps.
    let mut sorted = [NONE; 33];
    for index in 0..stamps.len() {
        let wanted = |stamp: &&mut Stamp| !stamp.evidence.is_mark() && !stamp.is(Is::HOST);
        let Some(stamp) = stamps.get_mut(index).filter(wanted) else { continue };
        stamp.next = NONE;
        let mut list = index as u32;
        for earlier in &mut sorted {
            if *earlier == NONE {
                *earlier = list;
                break;
            }
            list = merge(stamps, core::mem::replace(earlier, NONE), list);
        }
    }
    sorted.into_iter().fold(NONE, |later, earlier| merge(stamps, earlier, later))
}

fn key(stamp: &Stamp) -> (u64, i64) {
    let time = match stamp.earliest {
        _ if stamp.is(Is::TIMED) => stamp.time,
        earliest if earliest > -OPEN => earliest,
        _ => stamp.latest,
    };
    (stamp.evidence.vmcs, time)
}

fn merge(stamps: &mut [Stamp], mut left: u32, mut right: u32) -> u32 {
    let (mut head, mut tail) = (NONE, NONE);
    loop {
        let (taken, finished) = match (stamps.get(left as usize), stamps.get(right as usize)) {
            (Some(one), Some(other)) if key(one) <= key(other) => {
                (core::mem::replace(&mut left, one.next), false)
            }
            (Some(_), Some(other)) => (core::mem::replace(&mut right, other.next), false),
            _ => (left.min(right), true),
        };
        *stamps.get_mut(tail as usize).map_or(&mut head, |last| &mut last.next) = taken;
        if finished {
            return head;
        }
        tail = taken;
    }
}

/// The sorted stamps from `first` on.
pub(super) fn from(stamps: &[Stamp], first: u32) -> impl Iterator<Item = &Stamp> + Clone {
    iter::successors(stamps.get(first as usize), |stamp| stamps.get(stamp.next as usize))
}

/// The selected stamps from `first` on.
pub(super) fn peers(stamps: &[Stamp], first: u32) -> impl Iterator<Item = &Stamp> + Clone {
    iter::successors(stamps.get(first as usize), |stamp| stamps.get(stamp.next_peer as usize))
}

/// The sorted stamps of one VMCS.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub(super) vmcs: u64,
    first: u32,
    /// The first stamp of the next group.
    pub(super) end: u32,
}

impl Group {
    pub(super) fn starting_at(stamps: &[Stamp], first: u32) -> Option<Self> {
        let vmcs = stamps.get(first as usize)?.evidence.vmcs;
        let last = from(stamps, first).take_while(|stamp| stamp.evidence.vmcs == vmcs).last()?;
        Some(Self { vmcs, first, end: last.next })
    }

    pub(super) fn iter(self, stamps: &[Stamp]) -> impl Iterator<Item = &Stamp> + Clone {
        from(stamps, self.first).take_while(move |stamp| stamp.evidence.vmcs == self.vmcs)
    }

    pub(super) fn for_each(self, stamps: &mut [Stamp], mut visit: impl FnMut(&mut Stamp)) {
        let mut at = self.first;
        while let Some(stamp) = stamps.get_mut(at as usize).filter(|_| at != self.end) {
            visit(stamp);
            at = stamp.next;
        }
    }

    /// Links the wanted stamps as peers, and returns the first.
    pub(super) fn select(self, stamps: &mut [Stamp], wanted: impl Fn(&Stamp) -> bool) -> u32 {
        let (mut head, mut tail, mut at) = (NONE, NONE, self.first);
        while let Some(stamp) = stamps.get_mut(at as usize).filter(|_| at != self.end) {
            let next = stamp.next;
            if wanted(stamp) {
                stamp.next_peer = NONE;
                *stamps.get_mut(tail as usize).map_or(&mut head, |last| &mut last.next_peer) = at;
                tail = at;
            }
            at = next;
        }
        head
    }
}
