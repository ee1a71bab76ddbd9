//! What the host and its guests do on each CPU.

use ptcorr_core::packet::{Ip, Packet};

use super::tracer::Tracer;
use super::{CpuTrace, Scenario, Vm};

/// One vCPU: its VM, its number there, and when it last stopped running.
struct Vcpu<'a> {
    vm: &'a Vm,
    number: usize,
    free_from: u64,
}

struct Cpu<'a> {
    scenario: &'a Scenario,
    tracer: Tracer<'a>,
    /// An index into the vCPUs.
    loaded: Option<usize>,
}

pub(super) fn run_all(scenario: &Scenario, vms: &[Vm]) -> Vec<CpuTrace> {
    let mut vcpus: Vec<Vcpu<'_>> = vms
        .iter()
        .flat_map(|vm| (0..vm.vcpus.len()).map(move |number| Vcpu { vm, number, free_from: 0 }))
        .collect();
    let mut cpus: Vec<Cpu<'_>> = (0..scenario.cpus)
        .map(|cpu| Cpu { scenario, tracer: Tracer::new(scenario, cpu), loaded: None })
        .collect();
    cpus.iter_mut().for_each(|cpu| cpu.start(&mut vcpus));
    // The CPU that is furthest behind goes next, so that no vCPU runs in two places at once.
    let unfinished = |cpu: &&mut Cpu<'_>| cpu.tracer.trace.recorded.len() < scenario.bytes_per_cpu;
    while let Some(cpu) = cpus.iter_mut().filter(unfinished).min_by_key(|cpu| cpu.tracer.now) {
        cpu.handle_exit(&mut vcpus);
    }
    cpus.into_iter().map(|cpu| cpu.tracer.finish()).collect()
}

impl Cpu<'_> {
    fn start(&mut self, vcpus: &mut [Vcpu<'_>]) {
        match self.scenario.start_in_guest.then(|| self.schedule(vcpus)).flatten() {
            Some(index) => {
                self.tracer.guest = Some(vcpus[index].vm.clocks[0].1);
                self.tracer.psb();
                self.stay_in_guest(&mut vcpus[index]);
            }
            None => self.tracer.psb(),
        }
    }

    fn handle_exit(&mut self, vcpus: &mut [Vcpu<'_>]) {
        self.spell(self.scenario.host_ticks);
        if self.tracer.rng.u8(..6) == 0 {
            self.tracer.move_to(None, false);
            self.spell(6000);
            self.tracer.move_to(None, true);
            self.tracer.run(700);
        }
        let before = self.loaded;
        if let Some(index) = self.schedule(vcpus) {
            if before != self.loaded && self.tracer.in_context() {
                self.tracer.emit(&[Packet::Vmcs(vcpus[index].vm.vcpus[vcpus[index].number])]);
            }
            self.tracer.run(700);
            let mut clocks = vcpus[index].vm.clocks.iter().filter(|(from, _)| *from <= self.tracer.now);
            let (clock, in_kernel) =
                (clocks.next_back().map(|(_, clock)| *clock), self.tracer.rng.u8(..3) > 0);
            self.tracer.move_to(clock, in_kernel);
            self.stay_in_guest(&mut vcpus[index]);
        }
        self.tracer.run(300);
        self.tracer.allow_copy();
    }

    /// Mostly keeps the loaded vCPU, if it is not running elsewhere.
    fn schedule(&mut self, vcpus: &[Vcpu<'_>]) -> Option<usize> {
        let tracer = &mut self.tracer;
        let is_free = |index: &usize| vcpus[*index].free_from <= tracer.now;
        if self.loaded.as_ref().is_some_and(is_free) && tracer.rng.u8(..8) > 0 {
            return self.loaded;
        }
        let from = tracer.rng.usize(..vcpus.len().max(1));
        let index = (from..vcpus.len()).chain(0..from).find(|index| vcpus[*index].free_from <= tracer.now)?;
        if self.loaded.replace(index) != Some(index) {
            let Vcpu { vm, number, .. } = vcpus[index];
            tracer.vmcs = Some(vm.vcpus[number]);
            tracer.trace.switches.push((tracer.now, (vm.pid, vm.pid + 1 + number as u32)));
        }
        Some(index)
    }

    fn stay_in_guest(&mut self, vcpu: &mut Vcpu<'_>) {
        self.spell(self.scenario.guest_ticks);
        while self.tracer.rng.bool() {
            self.tracer.move_to(self.tracer.guest, !self.tracer.in_kernel);
            self.spell(self.scenario.guest_ticks);
        }
        self.tracer.move_to(None, true);
        vcpu.free_from = self.tracer.now + 1500;
        self.tracer.run(300);
    }

    /// Runs for a while in one mode, with whatever the scenario lets happen on the way.
    fn spell(&mut self, mean_ticks: u64) {
        // Integers only, so that every platform gives the same trace.
        let ticks = self.tracer.rng.u64(..=mean_ticks) * self.tracer.rng.u64(..=400) / 100;
        self.tracer.run(200 + ticks / 2);
        self.incidents();
        self.tracer.run(200 + ticks / 2);
    }

    fn incidents(&mut self) {
        let (scenario, tracer) = (self.scenario, &mut self.tracer);
        for (chance, ticks) in [(scenario.retimes, 15_000..40_000), (scenario.sleeps, 50_000..40_000_000)] {
            if tracer.rng.f64() < chance {
                tracer.skip(ticks);
                tracer.tell_time(0);
            }
        }
        if tracer.guest.is_none() && tracer.rng.f64() < scenario.pauses {
            let (ip, packets) = (tracer.ip(), 2 * usize::from(tracer.in_context()));
            tracer.emit(&[Packet::Fup(ip), Packet::TipPgd(Ip::SUPPRESSED)][..packets]);
            tracer.skip(5000..200_000_000);
            tracer.tell_time(0);
            tracer.emit(&[Packet::TipPge(ip)][..packets / 2]);
        }
        if tracer.in_context() && tracer.rng.f64() < scenario.overflows {
            tracer.overflow();
        }
        if tracer.in_context() && tracer.rng.f64() < scenario.pebs {
            tracer.pebs_record();
        }
        if tracer.in_context() && tracer.rng.f64() < scenario.decoys {
            tracer.decoys();
        }
        if tracer.rng.f64() < scenario.damage {
            tracer.damage();
        }
    }
}
