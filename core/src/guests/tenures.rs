//! Whose a VMCS page was when, for the marks that name no thread.

use super::interval::Interval;
use super::ordered::{merge_sort, with_key};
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

pub(super) struct Tenures<'a>(&'a [Tenure]);

impl<'a> Tenures<'a> {
    pub(super) fn new(mut list: List<'a, Tenure>, room: &impl Room<'a>) -> Result<Self, NoRoom> {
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
        Ok(Self(list.into_slice()))
    }

    pub(super) fn knows(&self, vmcs: u64) -> bool {
        !self.of(vmcs).is_empty()
    }

    /// The draft that has a VMCS within an interval, unless another VM's may have it then.
    pub(super) fn user(&self, vmcs: u64, time: impl FnOnce() -> Interval) -> Option<u32> {
        let own = match self.of(vmcs) {
            [] => return None,
            [only] if only.reach == Interval::ALL => return Some(only.draft),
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
        possible.all(|other| other.pid == first.pid).then_some(first.draft)
    }

    fn of(&self, vmcs: u64) -> &'a [Tenure] {
        with_key(self.0, vmcs, |tenure| tenure.vmcs)
    }
}
