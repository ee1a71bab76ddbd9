//! What the host and its guests do on each CPU.

use ptcorr_core::packet::Packet;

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
        let chance = self.scenario.full_rings;
        if chance > 0.0 && self.scenario.snapshot_bytes == 0 && self.tracer.rng.f64() < chance {
            self.tracer.fill_ring();
            self.schedule(vcpus);
            self.tracer.resume();
        }
        self.tracer.spell(self.scenario.host_ticks);
        if self.tracer.rng.u8(..6) == 0 {
            self.tracer.move_to(None, false);
            self.tracer.spell(6000);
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
        self.tracer.spell(self.scenario.guest_ticks);
        while self.tracer.rng.bool() {
            self.tracer.move_to(self.tracer.guest, !self.tracer.in_kernel);
            self.tracer.spell(self.scenario.guest_ticks);
        }
        self.tracer.move_to(None, true);
        vcpu.free_from = self.tracer.now + 1500;
        self.tracer.run(300);
    }
}
