//! One pass over a vCPU's spans: where its time went, whom it waited behind, and its worst stalls.

use std::convert::Infallible;

use ptcorr_core::guests::{Activity, Interval, Span, TimeSpent, WaitCause};
use ptcorr_core::recording::Owner;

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
    open_stall: Option<Stall>,
}

impl TimeTally {
    /// Empty unless the vCPU is selected.
    pub(super) fn of(source: &Pt<'_>, vcpu: usize, periods: &Periods, top: usize) -> Self {
        let mut tally = Self {
            spent: TimeSpent::default(),
            other_cpus: 0,
            has_estimate: false,
            behind: Held::default(),
            stalls: Heaviest::new(top),
            by_period: Vec::new(),
            open_stall: None,
        };
        if source.selects_vcpu(vcpu) {
            tally.by_period.resize(periods.count(), TimeSpent::default());
            let Ok(()) = source.guests.visit_spans(vcpu, |span| {
                tally.add(source, vcpu, periods, &span);
                Ok::<_, Infallible>(())
            });
            tally.close_stall();
        }
        tally
    }

    fn add(&mut self, source: &Pt<'_>, vcpu: usize, periods: &Periods, span: &Span) {
        let Some(time) = span.time.clip(source.window) else { return };
        let is_stalled = matches!(span.activity, Activity::Handling | Activity::SwitchedOut(_));
        if self.open_stall.as_ref().is_some_and(|stall| !is_stalled || stall.exit != span.exit) {
            self.close_stall();
        }
        if span.activity != Activity::Unknown && !source.selects_owner(span.owner) {
            self.other_cpus += time.length();
            return;
        }
        let is_halt = source.guests.handles_halt(span);
        let spent = TimeSpent::of(span.activity, is_halt, time.length());
        self.spent += spent;
        self.has_estimate |= span.is_estimate;
        for (period, ticks) in periods.split(time) {
            self.by_period[period] += TimeSpent::of(span.activity, is_halt, ticks);
        }
        if spent.lost() == 0 {
            return;
        }
        let stall = self.open_stall.get_or_insert_with(|| Stall {
            vcpu,
            exit: span.exit,
            time,
            owners: [span.owner; 2],
            spent: TimeSpent::default(),
            is_estimate: false,
            waits: Vec::new(),
        });
        (stall.time.end, stall.owners[1]) = (time.end, span.owner);
        stall.spent += spent;
        stall.is_estimate |= span.is_estimate;
        if matches!(span.activity, Activity::SwitchedOut(WaitCause::Preempted | WaitCause::Woken)) {
            stall.waits.push((span.owner, time));
            self.behind.add(source, span.owner, time);
        }
    }

    fn close_stall(&mut self) {
        if let Some(stall) = self.open_stall.take() {
            self.stalls.offer(stall.spent.lost(), || stall);
        }
    }
}
