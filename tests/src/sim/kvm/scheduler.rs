//! The host's tasks, and who gets which CPU when.

use fastrand::Rng;

use super::notice::Notice;
use super::processor::{IDLE, Processor};
use super::{KvmScenario, TrueTask, TrueTurn, TrueWait, WaitKind};

/// A task that has run this long gives way to one that is ready.
const SLICE_TICKS: u64 = 120_000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum State {
    Unborn,
    Running,
    Ready { since: u64 },
    Asleep { until: u64 },
    Dead { since: u64 },
}

struct Place {
    state: State,
    /// The CPU in whose queue it is.
    cpu: u32,
    /// Its waits since it last ran. The last has no end yet.
    waits: Vec<TrueWait>,
}

pub(super) struct Scheduler<'a> {
    pub(super) tasks: Vec<TrueTask>,
    places: Vec<Place>,
    scenario: &'a KvmScenario,
    rng: Rng,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(scenario: &'a KvmScenario, rng: Rng) -> Self {
        let mut scheduler = Self { tasks: Vec::new(), places: Vec::new(), scenario, rng };
        scheduler.add(0, 0, "swapper".to_owned());
        scheduler
    }

    /// Adds a task that does not run until it is started. Gives its index.
    pub(super) fn add(&mut self, pid: u32, tid: u32, name: String) -> usize {
        self.places.push(Place { state: State::Unborn, cpu: 0, waits: Vec::new() });
        self.tasks.push(TrueTask { pid, tid, name });
        self.tasks.len() - 1
    }

    pub(super) fn start(&mut self, task: usize, cpu: u32, tsc: u64) {
        (self.places[task].state, self.places[task].cpu) = (State::Ready { since: tsc }, cpu);
    }

    /// Another CPU may be ahead of the one that asks.
    pub(super) fn is_dead(&self, task: usize, now: u64) -> bool {
        matches!(self.places[task].state, State::Dead { since } if since <= now)
    }

    /// The waits that the running task has been through since this was last asked.
    pub(super) fn take_waits(&mut self, task: usize) -> Vec<TrueWait> {
        std::mem::take(&mut self.places[task].waits)
    }

    /// Wakes the CPU's sleepers whose time has come, and perhaps preempts the running task. Says whether it did.
    pub(super) fn tick(&mut self, cpu: &mut Processor<'_>) -> bool {
        let now = cpu.now();
        for (task, place) in self.places.iter_mut().enumerate() {
            if place.cpu == cpu.number && matches!(place.state, State::Asleep { until } if until <= now) {
                place.state = State::Ready { since: now };
                place.waits.last_mut().expect("it sleeps").ticks.end = now;
                place.waits.push(TrueWait { kind: WaitKind::Woken, ticks: now..now, cpu: cpu.number });
                cpu.tell(Notice::Wakeup { task });
            }
        }
        cpu.run(200);
        let gives_way = cpu.task == IDLE || cpu.now() - cpu.since > SLICE_TICKS || self.rng.u8(..12) == 0;
        let preempted = gives_way && self.longest_ready(cpu).is_some();
        if preempted {
            self.leave(cpu, State::Ready { since: cpu.now() }, WaitKind::Preempted);
        }
        preempted
    }

    pub(super) fn sleep(&mut self, cpu: &mut Processor<'_>, kind: WaitKind, ticks: u64) {
        self.leave(cpu, State::Asleep { until: cpu.now() + ticks }, kind);
    }

    pub(super) fn end(&mut self, cpu: &mut Processor<'_>) {
        cpu.tell(Notice::Death);
        cpu.run(300);
        self.leave(cpu, State::Dead { since: cpu.now() }, WaitKind::Blocked);
    }

    fn longest_ready(&self, cpu: &Processor<'_>) -> Option<usize> {
        let ready = self.places.iter().enumerate().filter_map(|(task, place)| match place.state {
            State::Ready { since } if place.cpu == cpu.number && since < cpu.now() => Some((since, task)),
            _ => None,
        });
        ready.min().map(|(_, task)| task)
    }

    fn leave(&mut self, cpu: &mut Processor<'_>, state: State, kind: WaitKind) {
        let (now, next) = (cpu.now(), self.longest_ready(cpu).unwrap_or(IDLE));
        if cpu.task != IDLE {
            let place = &mut self.places[cpu.task];
            if self.rng.f64() < self.scenario.migrations {
                place.cpu = self.rng.u32(..self.scenario.base.cpus);
            }
            // KVM clears the VMCS of a vCPU that moves.
            cpu.loaded.take_if(|loaded| *loaded == cpu.task && place.cpu != cpu.number);
            place.state = state;
            place.waits.push(TrueWait { kind, ticks: now..now, cpu: place.cpu });
        }
        cpu.tell(Notice::Switch { next, preempted: kind == WaitKind::Preempted });
        self.close_turn(cpu);
        cpu.task = next;
        self.places[next].state = State::Running;
        if let Some(wait) = self.places[next].waits.last_mut() {
            wait.ticks.end = now;
        }
        cpu.run(400);
    }

    pub(super) fn close_turn(&self, cpu: &mut Processor<'_>) {
        cpu.turns.push(TrueTurn { tid: self.tasks[cpu.task].tid, ticks: cpu.since..cpu.now() });
        cpu.since = cpu.now();
    }
}
