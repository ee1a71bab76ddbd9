//! Lists threaded through the stamps, which themselves stay in stream order.

use core::iter;

use super::stamp::{Is, NONE, OPEN, Stamp};

/// Links the stamps that are not the host's by VMCS and then by time, and returns the first.
pub(super) fn sort(stamps: &mut [Stamp]) -> u32 {
    let time = |stamp: &Stamp| match stamp.earliest {
        _ if stamp.is(Is::TIMED) => stamp.time,
        earliest if earliest > -OPEN => earliest,
        _ => stamp.latest,
    };
    let wanted = |stamp: &Stamp| !stamp.evidence.is_mark() && !stamp.is(Is::HOST);
    merge_sort(stamps, wanted, |stamp| (stamp.evidence.vmcs, time(stamp)), |stamp| &mut stamp.next)
}

/// Links the wanted stamps as peers, in the order of their recorded values, and returns the first.
pub(super) fn select_by_value(stamps: &mut [Stamp], wanted: impl Fn(&Stamp) -> bool) -> u32 {
    merge_sort(stamps, wanted, |stamp| stamp.evidence.value, |stamp| &mut stamp.next_peer)
}

fn merge_sort<K: Ord>(
    stamps: &mut [Stamp],
    wanted: impl Fn(&Stamp) -> bool,
    key: impl Fn(&Stamp) -> K,
    link: impl Fn(&mut Stamp) -> &mut u32,
) -> u32 {
    let merge = |stamps: &mut [Stamp], mut left: u32, mut right: u32| {
        let (mut head, mut tail) = (NONE, NONE);
        while let (Some(one), Some(other)) = (stamps.get(left as usize), stamps.get(right as usize)) {
            let side = if key(one) <= key(other) { &mut left } else { &mut right };
            let taken = *side;
            *side = stamps.get_mut(taken as usize).map_or(NONE, |stamp| *link(stamp));
            *stamps.get_mut(tail as usize).map_or(&mut head, &link) = taken;
            tail = taken;
        }
        *stamps.get_mut(tail as usize).map_or(&mut head, &link) = left.min(right);
        head
    };
    // `sorted[n]` is empty or holds 2^n stamps.
    let mut sorted = [NONE; 33];
    for index in 0..stamps.len() {
        let Some(stamp) = stamps.get_mut(index).filter(|stamp| wanted(stamp)) else { continue };
        *link(stamp) = NONE;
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
