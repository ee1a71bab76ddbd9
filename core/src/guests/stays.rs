//! The trace's stays in a guest, in the order of their ends, each linked to its vCPU's next.

use bitflags::bitflags;

use super::error::NONE;
use super::exit_sample::ExitSample;
use super::facts::Wait;
use super::identity::reason_of;
use super::interval::Interval;
use super::mark::{Has, Mark};
use super::ordered::with_key;
use super::witness::StayMarks;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::tracepoint::ExitReason;
use crate::vmx::Kind;

bitflags! {
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub(super) struct Known: u16 {
        const ENTRY = 1;
        const EXIT = 1 << 1;
        /// Without it the stay only counts as an exit.
        const TIME = 1 << 2;
        const START_IS_ESTIMATE = 1 << 4;
        const END_IS_ESTIMATE = 1 << 5;
        /// One of its times may be much too early.
        const IS_LOWER_BOUND = 1 << 6;
        /// Its exit's reason is known, and is a halt or is none.
        const HALT = 1 << 7;
        const NO_HALT = 1 << 8;
    }
}

impl Known {
    #[inline(always)]
    pub(super) fn of_reason(reason: Option<ExitReason>) -> Self {
        reason.map_or(Self::empty(), |reason| if reason.is_halt() { Self::HALT } else { Self::NO_HALT })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stay {
    pub(super) time: Interval,
    pub(super) owner: Owner,
    pub(super) vcpu: u32,
    pub(super) next: u32,
    /// The mark that tells most of it.
    pub(super) source: u32,
    pub(super) coverage: u32,
    pub(super) known: Known,
}

/// The end of one vCPU's list of stays.
#[derive(Clone, Copy)]
struct Tail<'a> {
    last: u32,
    /// When that one ends.
    time: u64,
    /// Its waits that are not over by then.
    waits: &'a [Wait],
}

pub(super) struct Stays<'a> {
    pub(super) list: List<'a, Stay>,
    /// For each vCPU.
    pub(super) first: &'a mut [u32],
    tails: &'a mut [Tail<'a>],
}

impl<'a> Stays<'a> {
    /// The most bytes of a fixed room for so many marks and vCPUs.
    pub(super) fn bytes_for(events: usize, vcpus: usize) -> usize {
        List::<Stay>::bytes_for(events).saturating_add(bytes_for::<u32>(vcpus) + bytes_for::<Tail<'_>>(vcpus))
    }

    pub(super) fn new(
        vcpus: usize,
        waits: &'a [Wait],
        exits: usize,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let tail = |vcpu| Tail { last: NONE, time: 0, waits: with_key(waits, vcpu, |wait| wait.vcpu) };
        let mut stays = Self {
            list: List::default(),
            first: room.lend(vcpus, NONE)?,
            tails: room.lend_with(vcpus, tail)?,
        };
        if !room.is_fixed() {
            let fill = Stay::new(0, Owner::Cpu(0), Interval::default(), Known::empty());
            // A few stays have no exit.
            stays.list.reserve(room, exits + exits / 16 + vcpus, fill)?;
        }
        Ok(stays)
    }

    pub(super) fn add_traced(
        &mut self,
        marks: &[Mark],
        order: &[(u64, u32)],
        samples: &[ExitSample<'_>],
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        for stay in order.iter().filter_map(|(_, index)| StayMarks::ending_at(marks, *index as usize)) {
            let StayMarks { closing, chief, .. } = stay;
            let (opening, is_exit) =
                (stay.opening.filter(|mark| mark.time().is_some()), closing.is(Kind::Exit));
            let end = closing.time().or(opening.and_then(Mark::time).filter(|_| !is_exit));
            if !is_exit && opening.is_none() {
                continue;
            }
            let opening_has = |flag| opening.is_some_and(|mark| mark.has.contains(flag));
            let mut known = Known::of_reason(reason_of(closing, samples).filter(|_| is_exit));
            known.set(Known::ENTRY, opening.is_some_and(|mark| mark.is(Kind::Entry)));
            known.set(Known::EXIT, is_exit);
            known.set(Known::TIME, end.is_some());
            known.set(Known::START_IS_ESTIMATE, opening_has(Has::ESTIMATE));
            known.set(Known::END_IS_ESTIMATE, closing.has.contains(Has::ESTIMATE));
            known.set(Known::IS_LOWER_BOUND, closing.has.contains(Has::LOWER_BOUND));
            let time =
                Interval { start: opening.map_or(closing.ticks, |mark| mark.ticks), end: end.unwrap_or(0) };
            let source = (stay.close - usize::from(!is_exit)) as u32;
            self.add(
                Stay { source, coverage: chief.coverage, ..Stay::new(chief.vcpu, chief.owner, time, known) },
                room,
            )?;
        }
        Ok(())
    }

    /// The trace's times run early, so a stay is made to start after its vCPU's last stay and last wait.
    #[inline]
    fn add(&mut self, mut stay: Stay, room: &impl Room<'a>) -> Result<(), NoRoom> {
        let Some(tail) = self.tails.get_mut(stay.vcpu as usize) else { return Ok(()) };
        if stay.known.contains(Known::TIME) {
            let end = stay.time.end.max(tail.time);
            let mut start = stay.time.start.max(tail.time);
            while let Some(wait) = tail.waits.first().filter(|wait| wait.time.start < end) {
                if wait.cause.is_some() {
                    start = start.max(wait.time.end);
                }
                if wait.time.end > end {
                    break;
                }
                tail.waits.split_off_first();
            }
            stay.time = Interval { start: start.min(end), end };
            tail.time = end;
        }
        let index = self.list.len() as u32;
        let link = self.list.get_mut(tail.last as usize).map(|last| &mut last.next);
        link.or(self.first.get_mut(stay.vcpu as usize)).into_iter().for_each(|link| *link = index);
        tail.last = index;
        self.list.push(room, stay)
    }
}

impl Stay {
    pub(super) const fn new(vcpu: u32, owner: Owner, time: Interval, known: Known) -> Self {
        Self { time, owner, vcpu, next: NONE, source: NONE, coverage: NONE, known }
    }
}
