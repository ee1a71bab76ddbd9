//! Whose a VMCS page was when, for the marks that name no thread.

use super::interval::{Interval, touching};
use super::ordered::{bytes_to_sort, merge_sort, with_key};
use super::schedule::{Schedule, ThreadChange};
use crate::room::{List, NoRoom, Room};

/// Where more users than this come into question, none is chosen.
const MAX_RIVALS: usize = 8;

/// One vCPU's use of a VMCS.
#[derive(Clone, Copy)]
pub(super) struct Tenure {
    pub(super) vmcs: u64,
    /// From its first stay that names it to its last.
    pub(super) seen: Interval,
    /// When the page can have been its own: at most while its thread lived.
    pub(super) reach: Interval,
    pub(super) pid: Option<u32>,
    pub(super) draft: u32,
}

pub(super) struct Tenures<'a> {
    list: &'a [Tenure],
    /// When any thread began, and when any ended, in order.
    births: &'a [u64],
    deaths: &'a [u64],
    /// When more may have begun and ended unseen. That is not feared unless some VM did come or go.
    losses: &'a [Interval],
}

impl<'a> Tenures<'a> {
    pub(super) fn new(
        mut list: List<'a, Tenure>,
        schedule: &Schedule<'a>,
        has_turnover: bool,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        merge_sort(&mut list, room, |tenure| (tenure.vmcs, tenure.seen.start))?;
        let mut rest = &mut *list;
        while let Some((tenure, later)) = rest.split_first_mut() {
            if let Some(next) = later.first_mut().filter(|next| next.vmcs == tenure.vmcs) {
                tenure.reach.end = tenure.reach.end.min(next.seen.start);
                next.reach.start = next.reach.start.max(tenure.seen.end);
            }
            tenure.reach = tenure.reach.hull(tenure.seen);
            rest = later;
        }
        let times = |picks: fn(ThreadChange<'_>) -> bool| {
            let mut times = List::default();
            for note in schedule.notes.iter().filter(|note| note.time != 0 && picks(note.change)) {
                times.push(room, note.time)?;
            }
            merge_sort(&mut times, room, |time| *time).map(|()| &*times.into_slice())
        };
        Ok(Self {
            losses: if has_turnover { schedule.any_losses } else { &[] },
            list: list.into_slice(),
            births: times(|change| matches!(change, ThreadChange::Began { .. }))?,
            deaths: times(|change| matches!(change, ThreadChange::Ended))?,
        })
    }

    /// The most bytes of a fixed room that [`new`](Self::new) takes beside its list, for so many notes on threads.
    pub(super) const fn bytes_for(notes: usize) -> usize {
        bytes_to_sort::<u64>(notes).saturating_mul(2)
    }

    pub(super) fn knows(&self, vmcs: u64) -> bool {
        !self.of(vmcs).is_empty()
    }

    /// The draft that has a VMCS within an interval, unless another VM's may have it then.
    pub(super) fn user(&self, vmcs: u64, time: impl FnOnce() -> Interval) -> Option<u32> {
        let own = match self.of(vmcs) {
            [] => return None,
            [only] if only.reach == Interval::ALL && self.losses.is_empty() => return Some(only.draft),
            own => own,
        };
        let time = time();
        let begun_by = |time: u64| own.partition_point(|tenure| tenure.seen.start <= time);
        let near = own.get(begun_by(time.start).saturating_sub(1)..own.len().min(begun_by(time.end) + 1));
        let mut possible = near
            .filter(|near| near.len() <= MAX_RIVALS)?
            .iter()
            .filter(|tenure| tenure.reach.clip(time).is_some());
        let first = possible.next()?;
        // A user that no stay names may have ended before this one began, or begun after it ended.
        let any_within = |times: &[u64], start: u64, end: u64| {
            times.get(times.partition_point(|time| *time < start)).is_some_and(|time| *time < end)
        };
        let may_be_others = any_within(self.deaths, time.start, first.reach.start)
            || any_within(self.births, first.reach.end, time.end)
            || self.has_loss(time.start, first.seen.start)
            || self.has_loss(first.seen.end, time.end);
        (!may_be_others && possible.all(|other| other.pid == first.pid)).then_some(first.draft)
    }

    fn has_loss(&self, start: u64, end: u64) -> bool {
        start < end && !touching(self.losses, Interval { start, end }, |loss| *loss).is_empty()
    }

    fn of(&self, vmcs: u64) -> &'a [Tenure] {
        with_key(self.list, vmcs, |tenure| tenure.vmcs)
    }
}
