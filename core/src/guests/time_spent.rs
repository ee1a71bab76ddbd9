//! Where a vCPU's time went.

use core::convert::Infallible;
use core::ops::AddAssign;

use super::Guests;
use super::facts::{Activity, WaitCause};
use super::interval::Interval;

/// Ticks by what a vCPU did. No tick is in two fields.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct TimeSpent {
    /// Running its guest.
    pub in_guest: u64,
    /// Handling exits that are not known to be halts.
    pub handling: u64,
    /// Handling halts, which is mostly polling for work.
    pub handling_halts: u64,
    /// [`WaitCause::Halted`].
    pub halted: u64,
    /// [`WaitCause::Blocked`].
    pub blocked: u64,
    /// [`WaitCause::Preempted`].
    pub preempted: u64,
    /// [`WaitCause::Woken`].
    pub woken: u64,
    /// [`WaitCause::Unspecified`].
    pub unspecified: u64,
    /// The recording does not tell.
    pub unknown: u64,
}

impl TimeSpent {
    /// So many ticks of one activity. `is_halt` says whether the exit that is being handled is a halt.
    pub fn of(activity: Activity, is_halt: bool, ticks: u64) -> Self {
        let mut time = Self::default();
        time.add(activity, is_halt, ticks);
        time
    }

    /// Adds what [`of`](Self::of) gives.
    #[inline(always)]
    pub fn add(&mut self, activity: Activity, is_halt: bool, ticks: u64) {
        let part = match activity {
            Activity::Guest => &mut self.in_guest,
            Activity::Handling if is_halt => &mut self.handling_halts,
            Activity::Handling => &mut self.handling,
            Activity::SwitchedOut(WaitCause::Halted) => &mut self.halted,
            Activity::SwitchedOut(WaitCause::Blocked) => &mut self.blocked,
            Activity::SwitchedOut(WaitCause::Preempted) => &mut self.preempted,
            Activity::SwitchedOut(WaitCause::Woken) => &mut self.woken,
            Activity::SwitchedOut(WaitCause::Unspecified) => &mut self.unspecified,
            Activity::Unknown => &mut self.unknown,
        };
        *part = part.saturating_add(ticks);
    }

    /// All of the time.
    pub fn total(&self) -> u64 {
        let rest = [self.in_guest, self.handling_halts, self.halted, self.unspecified, self.unknown];
        rest.into_iter().fold(self.lost(), u64::saturating_add)
    }

    /// The time in which the guest had work to do and did not run.
    pub fn lost(&self) -> u64 {
        [self.blocked, self.preempted, self.woken].into_iter().fold(self.handling, u64::saturating_add)
    }
}

impl AddAssign for TimeSpent {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        macro_rules! add {
            ($($field:ident),*) => { *self = Self { $($field: self.$field.saturating_add(other.$field)),* } };
        }
        add!(in_guest, handling, handling_halts, halted, blocked, preempted, woken, unspecified, unknown);
    }
}

impl Guests<'_> {
    /// Where a vCPU's time went within `window`. The fields add up to the time traced in it.
    pub fn time_spent(&self, vcpu: usize, window: Interval) -> TimeSpent {
        let mut total = TimeSpent::default();
        let Ok(()) = self.visit_spans(vcpu, |span| {
            total.add(span.activity, span.handles_halt, span.time.overlap(window));
            Ok::<_, Infallible>(())
        });
        total
    }
}
