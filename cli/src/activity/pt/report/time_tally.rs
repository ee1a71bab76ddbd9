//! A vCPU's spans: where its time went, whom it waited behind, and its worst stalls.

use ptcorr_core::guests::{Activity, Exit, Interval, Span, TimeSpent, WaitCause};
use ptcorr_core::recording::Owner;
use ptcorr_core::tracepoint::ExitReason;

use super::periods::Periods;
use crate::activity::distribution::Heaviest;
use crate::activity::pt::holders::Held;
use crate::activity::pt::source::Pt;

/// The time from one stay in the guest to the next, as far as it is selected.
#[derive(Clone)]
pub(super) struct Stall {
    pub(super) vcpu: usize,
    pub(super) exit: Option<usize>,
    /// From the first tick that was lost to the last.
    pub(super) time: Interval,
    /// Where it began and ended.
    pub(super) owners: [Owner; 2],
    pub(super) spent: TimeSpent,
    pub(super) is_estimate: bool,
    /// Where and when it waited for a CPU.
    pub(super) waits: Vec<(Owner, Interval)>,
}

/// The time of one vCPU, in ticks.
pub(super) struct TimeTally {
    pub(super) spent: TimeSpent,
    /// On CPUs that `--cpu` leaves out.
    pub(super) other_cpus: u64,
    /// Whether any of it rests on an estimated offset.
    pub(super) has_estimate: bool,
    pub(super) behind: Held,
    pub(super) stalls: Heaviest<Stall>,
    /// For `--interval`.
    pub(super) by_period: Vec<TimeSpent>,
    /// The last to begin. One serves for all, as nearly every exit makes one.
    stall: Stall,
    is_stalled: bool,
}

impl TimeTally {
    pub(super) fn new(vcpu: usize, periods: usize, top: usize) -> Self {
        let (time, spent, waits) = Default::default();
        Self {
            spent,
            other_cpus: 0,
            has_estimate: false,
            behind: Held::default(),
            stalls: Heaviest::new(top),
            by_period: vec![spent; periods],
            stall: Stall {
                vcpu,
                exit: None,
                time,
                owners: [Owner::Cpu(0); 2],
                spent,
                is_estimate: false,
                waits,
            },
            is_stalled: false,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, source: &Pt<'_>, periods: &Periods, span: &Span) {
        let Some(time) = span.time.clip(source.window) else { return };
        let may_stall = matches!(span.activity, Activity::Handling | Activity::SwitchedOut(_));
        if !may_stall || self.stall.exit != span.exit {
            self.close_stall();
        }
        if span.activity != Activity::Unknown && !source.selects_owner(span.owner) {
            self.other_cpus += time.length();
            return;
        }
        self.spent.add(span.activity, span.handles_halt, time.length());
        self.has_estimate |= span.is_estimate;
        if !self.by_period.is_empty() {
            self.add_to_periods(periods, span.activity, span.handles_halt, time);
        }
        if TimeSpent::of(span.activity, span.handles_halt, time.length()).lost() == 0 {
            return;
        }
        let stall = &mut self.stall;
        if !std::mem::replace(&mut self.is_stalled, true) {
            (stall.exit, stall.time.start, stall.owners[0]) = (span.exit, time.start, span.owner);
            (stall.spent, stall.is_estimate) = Default::default();
            stall.waits.clear();
        }
        (stall.time.end, stall.owners[1]) = (time.end, span.owner);
        stall.spent.add(span.activity, false, time.length());
        stall.is_estimate |= span.is_estimate;
        if matches!(span.activity, Activity::SwitchedOut(WaitCause::Preempted | WaitCause::Woken)) {
            stall.waits.push((span.owner, time));
            self.behind.add(source, span.owner, time);
        }
    }

    /// What [`add`](Self::add) does with a stay in the guest and the handling of its exit, if all is selected.
    #[inline(always)]
    pub(super) fn add_round(&mut self, in_guest: Interval, exit: &Exit) {
        let (ticks, is_estimate) =
            exit.reentry.map_or((0, false), |entry| (entry.handling, entry.is_estimate));
        let is_halt = exit.reason.is_some_and(ExitReason::is_halt);
        self.close_stall();
        self.spent.add(Activity::Guest, false, in_guest.length());
        self.spent.add(Activity::Handling, is_halt, ticks);
        self.has_estimate |= is_estimate;
        if ticks != 0 && !is_halt {
            self.stalls.offer(ticks, || Stall {
                vcpu: exit.vcpu,
                exit: Some(exit.id),
                time: Interval { start: in_guest.end, end: in_guest.end + ticks },
                owners: [exit.owner; 2],
                spent: TimeSpent::of(Activity::Handling, false, ticks),
                is_estimate,
                waits: Vec::new(),
            });
        }
    }

    #[inline(never)]
    fn add_to_periods(&mut self, periods: &Periods, activity: Activity, is_halt: bool, time: Interval) {
        periods.split(time).for_each(|(period, ticks)| self.by_period[period].add(activity, is_halt, ticks));
    }

    #[inline(always)]
    pub(super) fn close_stall(&mut self) {
        if std::mem::take(&mut self.is_stalled) {
            self.stalls.offer(self.stall.spent.lost(), || self.stall.clone());
        }
    }
}
