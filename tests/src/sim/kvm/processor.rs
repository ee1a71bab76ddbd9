//! One CPU of the host: its time, its trace if PT is on, and its ring of records.

use fastrand::Rng;
use ptcorr_core::correlate::GuestClock;
use ptcorr_core::packet::Packet;

use super::notice::{Logged, Notice};
use super::{KvmScenario, TrueTurn};
use crate::sim::tracer::Tracer;

/// The idle task's place among the tasks.
pub(super) const IDLE: usize = 0;

pub(super) struct Processor<'a> {
    pub(super) number: u32,
    /// The task that runs, and since when.
    pub(super) task: usize,
    pub(super) since: u64,
    /// The task whose VMCS is loaded.
    pub(super) loaded: Option<usize>,
    pub(super) turns: Vec<TrueTurn>,
    pub(super) log: Vec<Logged>,
    /// It keeps the time even when PT is off.
    pub(super) tracer: Tracer<'a>,
    scenario: &'a KvmScenario,
    /// Apart from the others, so that losses change nothing of what happens.
    loss_rng: Rng,
    /// How many more records a full ring drops, and how many it has dropped.
    to_drop: u64,
    dropped: u64,
    /// All the records that the ring had no room for.
    pub(super) lost: u64,
}

impl<'a> Processor<'a> {
    pub(super) fn new(scenario: &'a KvmScenario, number: u32) -> Self {
        let mut tracer = Tracer::new(&scenario.base, number);
        if scenario.pt {
            tracer.psb();
        }
        let (since, loss_rng, turns, log) = (tracer.now, tracer.rng.fork(), Vec::new(), Vec::new());
        Self {
            number,
            task: IDLE,
            since,
            loaded: None,
            turns,
            log,
            tracer,
            scenario,
            loss_rng,
            to_drop: 0,
            dropped: 0,
            lost: 0,
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.tracer.now
    }

    /// Runs for exactly this long.
    pub(super) fn run(&mut self, ticks: u64) {
        if self.scenario.pt {
            self.tracer.run(ticks);
        } else {
            self.tracer.now += ticks;
        }
    }

    /// Runs for about this long, with the incidents of the PT scenario.
    pub(super) fn spell(&mut self, mean_ticks: u64) {
        if self.scenario.pt {
            self.tracer.spell(mean_ticks);
        } else {
            self.tracer.now += 400 + self.tracer.spell_ticks(mean_ticks);
        }
    }

    /// Waits for work. After a long wait the clocks stop, for ever longer times.
    pub(super) fn idle(&mut self) {
        const DEEP_SLEEP_AFTER_TICKS: u64 = 500_000;
        let waited = self.now() - self.since;
        if waited > DEEP_SLEEP_AFTER_TICKS {
            self.tracer.skip(waited / 8..waited / 4);
            if self.scenario.pt {
                self.tracer.tell_time(0);
            }
        }
        self.run(10_000);
    }

    /// A change of ring, a VM entry or a VM exit.
    pub(super) fn move_to(&mut self, guest: Option<GuestClock>, in_kernel: bool, guest_ip: Option<u64>) {
        if self.scenario.pt {
            self.tracer.move_at(guest, in_kernel, guest_ip);
        } else {
            (self.tracer.guest, self.tracer.in_kernel) = (guest, in_kernel);
        }
    }

    /// Loads the running task's VMCS, unless it is loaded.
    pub(super) fn load(&mut self, vmcs: u64) {
        if self.loaded.replace(self.task) != Some(self.task) {
            self.tracer.vmcs = Some(vmcs);
            if self.scenario.pt && self.tracer.in_context() {
                self.tracer.emit(&[Packet::Vmcs(vmcs)]);
            }
        }
    }

    /// Perhaps lets the ring be full for the next few records.
    pub(super) fn risk_full_ring(&mut self) {
        if self.loss_rng.f64() < self.scenario.lost_bursts {
            self.to_drop = self.loss_rng.u64(2..=20);
        }
    }

    /// Puts a notice in the ring. Says whether it got there.
    pub(super) fn tell(&mut self, notice: Notice) -> bool {
        let (tsc, task) = (self.now(), self.task);
        if self.to_drop > 0 {
            (self.to_drop, self.dropped) = (self.to_drop - 1, self.dropped + 1);
            self.lost += 1;
            return false;
        }
        if self.dropped > 0 {
            self.log.push(Logged {
                tsc,
                task,
                notice: Notice::Lost { records: std::mem::take(&mut self.dropped) },
            });
        }
        self.log.push(Logged { tsc, task, notice });
        true
    }

    /// The same for one of KVM's tracepoints, which may also go missing alone.
    pub(super) fn tell_of_kvm(&mut self, notice: Notice) -> bool {
        self.loss_rng.f64() >= self.scenario.lost_tracepoints && self.tell(notice)
    }
}
