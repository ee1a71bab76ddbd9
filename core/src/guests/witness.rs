//! Which thread ran a stay in a guest. It is named on evidence or not at all.

use super::exit_sample::ExitSample;
use super::facts::Turn;
use super::interval::Interval;
use super::mark::{Has, Mark, earliest, latest};
use super::schedule::{Schedule, is_real};
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::room::{NoRoom, Room};
use crate::vmx::Kind;

/// The marks of one stay in a guest.
#[derive(Clone, Copy)]
pub(super) struct StayMarks<'m> {
    /// The index of the mark that ends it: an exit, a gap or the end.
    pub(super) close: usize,
    pub(super) opening: Option<&'m Mark>,
    pub(super) closing: &'m Mark,
    /// The exit or, without one, the opening: what tells its VMCS best.
    pub(super) chief: &'m Mark,
}

impl<'m> StayMarks<'m> {
    /// The stay that the mark with this index ends.
    #[inline]
    pub(super) fn ending_at(marks: &'m [Mark], close: usize) -> Option<Self> {
        let closing = marks.get(close)?;
        let opening = marks.get(close.wrapping_sub(1)).filter(|mark| mark.opens_stay());
        Some(Self { close, opening, closing, chief: if closing.is(Kind::Exit) { closing } else { opening? } })
    }

    pub(super) fn trusted_vmcs(&self) -> Option<u64> {
        self.chief.vmcs().filter(|_| !self.chief.has.contains(Has::STALE_VMCS))
    }
}

pub(super) fn stays(marks: &[Mark]) -> impl Iterator<Item = StayMarks<'_>> {
    (0..marks.len()).filter_map(|index| StayMarks::ending_at(marks, index))
}

/// The thread of each of the [`stays`], where its own times or tracepoint prove one.
pub(super) fn witnessed<'a>(
    marks: &[Mark],
    samples: &[ExitSample<'_>],
    schedule: &Schedule<'a>,
    room: &impl Room<'a>,
) -> Result<&'a mut [Option<Task>], NoRoom> {
    let (mut witness, mut each) = (Witness { samples, schedule, last: None }, stays(marks));
    room.lend_with(stays(marks).count(), |_| witness.task(marks, &each.next()?))
}

struct Witness<'s, 'a> {
    samples: &'s [ExitSample<'s>],
    schedule: &'s Schedule<'a>,
    /// The turn that the last answer came from. The next stay is mostly in it too.
    last: Option<(Turn, Task)>,
}

impl Witness<'_, '_> {
    #[inline]
    fn task(&mut self, marks: &[Mark], stay: &StayMarks<'_>) -> Option<Task> {
        let (owner, exit) = (stay.closing.owner, stay.closing);
        if let Some(&ExitSample { task, .. }) = self.samples.get(exit.sample as usize) {
            return Some(task).filter(|task| is_real(*task));
        }
        if matches!(owner, Owner::Thread(_)) {
            return self.schedule.task_throughout(owner, None);
        }
        let time = in_guest_at(stay).map(Interval::at).or_else(|| bracket(marks, stay))?;
        if let Some((turn, task)) = self.last
            && turn.owner == owner
            && turn.time.start < time.start
            && time.end < turn.time.end
        {
            return Some(task);
        }
        let task = self.schedule.task_throughout(owner, Some(time)).filter(|task| is_real(*task))?;
        let own = self.schedule.turns_on(owner, time).iter().find(|turn| turn.task.tid == task.tid);
        self.last = own.map(|turn| (*turn, task));
        Some(task)
    }
}

/// An instant at which the guest surely ran: that of a timing packet between the entry and the exit.
fn in_guest_at(stay: &StayMarks<'_>) -> Option<u64> {
    // An entry that the trace did not mark may have come much later than it seems.
    let entry = stay.opening.filter(|entry| !entry.has.contains(Has::INFERRED | Has::LOWER_BOUND))?.time()?;
    stay.closing.sure_time().filter(|exit| stay.closing.is(Kind::Exit) && entry < *exit)
}

/// An interval that surely holds the stay's chief mark.
pub(super) fn bracket(marks: &[Mark], stay: &StayMarks<'_>) -> Option<Interval> {
    let index = if stay.closing.is(Kind::Exit) { stay.close } else { stay.close.wrapping_sub(1) };
    stay.chief.time()?;
    Some(Interval { start: earliest(marks, index)?, end: latest(marks, index)? })
}
