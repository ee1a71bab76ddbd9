//! The thread of a VMCS whose times are all too coarse to name one.
//!
//! Each of its stays lies between two sure times, and only some threads held the CPU in between. Its own is
//! among them every time.

use super::error::MAX_VCPUS;
use super::interval::Interval;
use super::mark::Mark;
use super::ordered::SmallMap;
use super::schedule::{Schedule, is_real};
use super::witness::{bracket, stays};
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::room::{List, NoRoom, Room};

/// An interval in which more threads ran is passed over.
const MAX_SUSPECTS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Suspects {
    /// `None` until an interval has been of use.
    tasks: Option<[Option<Task>; MAX_SUSPECTS]>,
    last_interval: Option<(Owner, Interval)>,
    /// A stay names its thread, or the VMCS may have had several users.
    is_closed: bool,
}

/// The most bytes of a fixed room that [`deduce`] takes.
pub(super) const fn bytes_to_deduce(vcpus: usize) -> usize {
    List::<(u64, Suspects)>::bytes_for(vcpus)
}

/// Fills in `tasks`, which has each stay's thread, for each VMCS that only one thread can have run.
pub(super) fn deduce<'a>(
    marks: &[Mark],
    tasks: &mut [Option<Task>],
    schedule: &Schedule<'a>,
    room: &impl Room<'a>,
) -> Result<(), NoRoom> {
    if !schedule.is_cpu_wide() || tasks.iter().all(Option::is_some) {
        return Ok(());
    }
    let mut by_vmcs = SmallMap::new(MAX_VCPUS);
    for (stay, task) in stays(marks).zip(tasks.iter()) {
        let Some(vmcs) = stay.trusted_vmcs() else { continue };
        let Some(suspects) = by_vmcs.entry(room, vmcs, Suspects::default())? else { continue };
        suspects.is_closed |= task.is_some();
        if !suspects.is_closed
            && let Some(time) = bracket(marks, &stay)
        {
            suspects.narrow(stay.chief.owner, time, schedule);
        }
    }
    for (stay, task) in stays(marks).zip(tasks).filter(|(_, task)| task.is_none()) {
        // Before the thread began or after it ended, the page may have been another's.
        let lives_then = |task: &Task| {
            let time = bracket(marks, &stay).unwrap_or(Interval::ALL);
            schedule.life(task.tid).clip(time) == Some(time)
        };
        *task = stay
            .trusted_vmcs()
            .and_then(|vmcs| by_vmcs.get(vmcs)?.sole())
            .filter(lives_then)
            .map(|task| schedule.complete(task));
    }
    Ok(())
}

impl Suspects {
    fn narrow(&mut self, owner: Owner, time: Interval, schedule: &Schedule<'_>) {
        if self.last_interval.replace((owner, time)) == Some((owner, time)) {
            return;
        }
        let Some(turns) = schedule.all_turns_on(owner, time) else { return };
        let Some(tasks) = &mut self.tasks else {
            self.tasks = distinct(turns.iter().map(|turn| turn.task).filter(|task| is_real(*task)));
            return;
        };
        for slot in tasks {
            if let Some(cleared) = slot.take_if(|task| turns.iter().all(|turn| turn.task.tid != task.tid)) {
                // One that did not live then may have used the page before or after another.
                self.is_closed |= schedule.life(cleared.tid).clip(time) != Some(time);
            }
        }
    }

    fn sole(&self) -> Option<Task> {
        let mut left = self.tasks.iter().flatten().flatten().copied();
        left.next().filter(|_| left.next().is_none() && !self.is_closed)
    }
}

fn distinct(tasks: impl Iterator<Item = Task>) -> Option<[Option<Task>; MAX_SUSPECTS]> {
    let mut slots = [None::<Task>; MAX_SUSPECTS];
    for task in tasks {
        *slots.iter_mut().find(|slot| slot.is_none_or(|other| other.tid == task.tid))? = Some(task);
    }
    Some(slots)
}
