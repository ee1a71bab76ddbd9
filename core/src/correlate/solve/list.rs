//! Lists threaded through the stamps, which themselves stay in stream order.

use core::{iter, mem};

use super::stamp::{Is, NONE, OPEN, Stamp};
use crate::correlate::evidence::{PEBS_DELAY, Seen};

/// Links the stamps of these kinds that are not the host's by VMCS and then by time, and returns the first.
pub(super) fn sort(stamps: &mut [Stamp], kinds: Seen) -> u32 {
    let time = |stamp: &Stamp| match stamp.earliest {
        _ if stamp.is(Is::TIMED) => stamp.time,
        earliest if earliest <= -OPEN => stamp.latest,
        earliest if stamp.saw(Seen::PEBS) => earliest + PEBS_DELAY,
        earliest => earliest,
    };
    let wanted = |stamp: &Stamp| stamp.saw(kinds) && !stamp.is(Is::HOST);
    // Each queue is in order of time already, so this takes few passes.
    let by_time = merge_sort(stamps, wanted, time, |stamp| &mut stamp.next);
    let vmcss = stamps.iter().filter(|stamp| wanted(stamp)).map(|stamp| stamp.evidence.vmcs);
    if let Some(few) = distinct(vmcss.clone()) {
        return sort_by_byte(stamps, by_time, |stamp| {
            few.partition_point(|vmcs| *vmcs < stamp.evidence.vmcs) as u8
        });
    }
    let (any, all) = vmcss.fold((0, u64::MAX), |(any, all), vmcs| (any | vmcs, all & vmcs));
    let shifts = (0..u64::BITS).step_by(8).filter(|shift| ((any ^ all) >> shift) as u8 != 0);
    shifts
        .fold(by_time, |head, shift| sort_by_byte(stamps, head, |stamp| (stamp.evidence.vmcs >> shift) as u8))
}

/// The different values in order, if a byte can number them.
fn distinct(values: impl Iterator<Item = u64>) -> Option<heapless::Vec<u64, 256>> {
    let (mut found, mut last) = (heapless::Vec::new(), None);
    for value in values.filter(|value| last.replace(*value) != Some(*value)) {
        if let Err(place) = found.binary_search(&value) {
            // `insert` could panic.
            let moved = found.iter_mut().skip(place).fold(value, |carried, slot| mem::replace(slot, carried));
            found.push(moved).ok()?;
        }
    }
    Some(found)
}

/// Keeps the order of stamps with the same byte.
fn sort_by_byte(stamps: &mut [Stamp], mut at: u32, byte: impl Fn(&Stamp) -> u8) -> u32 {
    let mut buckets = [[NONE; 2]; 256];
    while let Some(stamp) = stamps.get(at as usize) {
        let next = stamp.next;
        if let Some([first, last]) = buckets.get_mut(usize::from(byte(stamp))) {
            *stamps.get_mut(*last as usize).map_or(first, |stamp| &mut stamp.next) = at;
            *last = at;
        }
        at = next;
    }
    buckets.into_iter().rev().fold(NONE, |rest, [first, last]| {
        stamps.get_mut(last as usize).map_or(rest, |stamp| {
            stamp.next = rest;
            first
        })
    })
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
    // `sorted[n]` is empty, or is merged from 2^n of the runs that are in order as they stand.
    let mut sorted = [NONE; 33];
    let (mut run, mut last) = (NONE, None);
    for index in 0..stamps.len() {
        let Some(stamp) = stamps.get_mut(index).filter(|stamp| wanted(stamp)) else { continue };
        *link(stamp) = NONE;
        let own = key(stamp);
        match last.replace(index).and_then(|last| stamps.get_mut(last)).filter(|last| key(last) <= own) {
            Some(last) => *link(last) = index as u32,
            None => {
                let mut list = mem::replace(&mut run, index as u32);
                for earlier in &mut sorted {
                    if *earlier == NONE {
                        *earlier = list;
                        break;
                    }
                    list = merge(stamps, mem::replace(earlier, NONE), list);
                }
            }
        }
    }
    sorted.into_iter().fold(run, |later, earlier| merge(stamps, earlier, later))
}

/// The sorted stamps from `first` on.
pub(super) fn from(stamps: &[Stamp], first: u32) -> impl Iterator<Item = &Stamp> + Clone {
    iter::successors(stamps.get(first as usize), |stamp| stamps.get(stamp.next as usize))
}

/// The selected stamps from `first` on.
pub(super) fn peers(stamps: &[Stamp], first: u32) -> impl Iterator<Item = &Stamp> + Clone {
    iter::successors(stamps.get(first as usize), |stamp| stamps.get(stamp.next_peer as usize))
}

/// The sorted stamps of one VMCS. They lie far apart in memory, so each walk over them is dear.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub(super) vmcs: u64,
    first: u32,
}

impl Group {
    pub(super) fn starting_at(stamps: &[Stamp], first: u32) -> Option<Self> {
        Some(Self { vmcs: stamps.get(first as usize)?.evidence.vmcs, first })
    }

    pub(super) fn iter(self, stamps: &[Stamp]) -> impl Iterator<Item = &Stamp> + Clone {
        from(stamps, self.first).take_while(move |stamp| stamp.evidence.vmcs == self.vmcs)
    }

    /// The first stamp of the next group.
    pub(super) fn end(self, stamps: &[Stamp]) -> u32 {
        self.iter(stamps).last().map_or(NONE, |last| last.next)
    }

    /// Visits each stamp, and links as peers those for which `visit` says so.
    pub(super) fn select(self, stamps: &mut [Stamp], mut visit: impl FnMut(&mut Stamp) -> bool) -> Selection {
        let (mut first, mut tail, mut at) = (NONE, NONE, self.first);
        while let Some(stamp) = stamps.get_mut(at as usize).filter(|stamp| stamp.evidence.vmcs == self.vmcs) {
            let next = stamp.next;
            if visit(stamp) {
                stamp.next_peer = NONE;
                *stamps.get_mut(tail as usize).map_or(&mut first, |last| &mut last.next_peer) = at;
                tail = at;
            }
            at = next;
        }
        Selection { first, next_group: at }
    }
}

pub(super) struct Selection {
    /// The first peer.
    pub(super) first: u32,
    pub(super) next_group: u32,
}
