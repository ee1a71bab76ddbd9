//! What a vCPU's thread does.

use fastrand::Rng;
use ptcorr_core::correlate::GuestClock;

use super::notice::Notice;
use super::processor::Processor;
use super::scheduler::Scheduler;
use super::{Cause, KvmScenario, TrueCrossing, TrueExit, WaitKind};
use crate::sim::Vm;
use crate::sim::scenario::BUS_RATIO;

pub(super) struct VcpuThread<'a> {
    pub(super) vm_index: usize,
    pub(super) task: usize,
    /// Its exits so far.
    pub(super) exits: Vec<TrueExit>,
    /// Whether its next exit is its last.
    pub(super) doomed: bool,
    scenario: &'a KvmScenario,
    vm: &'a Vm,
    number: u32,
    rng: Rng,
    /// The offset that KVM last wrote; `None` for a vCPU that is yet to be created.
    offset: Option<u64>,
    ip: u64,
    in_kernel: bool,
}

impl<'a> VcpuThread<'a> {
    pub(super) fn new(
        scenario: &'a KvmScenario,
        vms: &'a [Vm],
        vm_index: usize,
        number: u32,
        task: usize,
    ) -> Self {
        let vm = &vms[vm_index];
        Self {
            vm_index,
            task,
            exits: Vec::new(),
            doomed: false,
            scenario,
            vm,
            number,
            rng: Rng::with_seed(scenario.base.seed ^ (task as u64) << 40).fork(),
            offset: (vm_index < scenario.base.vms as usize).then(|| vm.clocks[0].1.offset()),
            ip: 0xffff_ffff_8100_0000,
            in_kernel: true,
        }
    }

    /// Ends the last exit, runs the guest, and handles the next exit up to the point where it may be switched out.
    pub(super) fn step(&mut self, cpu: &mut Processor<'_>, scheduler: &mut Scheduler<'_>) {
        let (vm, vcpu) = (self.vm, self.number);
        let vmcs = vm.vcpus[vcpu as usize];
        cpu.load(vmcs);
        self.finish_exit(cpu, scheduler);
        let clock = self.write_clock(cpu);
        let entry_before = self.enter(cpu, clock);
        if let Some(last) = self.exits.last_mut() {
            last.entry_after = Some(entry_before);
        }
        let (cause, exit) = self.run_guest(cpu, clock);
        self.exits.push(TrueExit {
            vm: self.vm_index,
            vcpu,
            pid: vm.pid,
            tid: vm.pid + 1 + vcpu,
            vmcs,
            cause,
            entry_before,
            exit,
            entry_after: None,
            to_user_space: false,
            details_recorded: self.scenario.details,
            waits: Vec::new(),
        });
        self.handle(cause, cpu, scheduler);
    }

    fn tell_detail(&mut self, cpu: &mut Processor<'_>, notice: Notice) {
        let exit = self.exits.last_mut().expect("details follow an exit");
        exit.details_recorded &= cpu.tell_of_kvm(notice);
        exit.to_user_space |= matches!(notice, Notice::UserSpace(_));
        cpu.run(200);
    }

    fn finish_exit(&mut self, cpu: &mut Processor<'_>, scheduler: &mut Scheduler<'_>) {
        let waits = scheduler.take_waits(self.task);
        let Some(last) = self.exits.last_mut() else { return };
        last.waits = waits;
        match last.cause {
            Cause::Halt => {
                let nanoseconds = (cpu.now() - last.exit.tracepoint_tsc) * 10 / u64::from(BUS_RATIO);
                cpu.tell_of_kvm(Notice::HaltEnd { nanoseconds, slept: last.waited(WaitKind::Halted) > 0 });
            }
            // KVM tells of a read when it has the data.
            cause @ (Cause::Port { write: false, .. } | Cause::Mmio { write: false, .. }) => {
                self.tell_detail(cpu, Notice::Access(cause));
            }
            _ => {}
        }
        cpu.run(300);
    }

    fn write_clock(&mut self, cpu: &mut Processor<'_>) -> GuestClock {
        let (_, clock) =
            self.vm.clocks.iter().rfind(|(from, _)| *from <= cpu.now()).expect("one starts the run");
        let previous = self.offset.replace(clock.offset());
        if previous != self.offset {
            let (vcpu, previous, next) = (self.number, previous.unwrap_or(0), clock.offset());
            cpu.tell_of_kvm(Notice::TscOffset { vcpu, previous, next });
            cpu.run(300);
        }
        *clock
    }

    fn enter(&mut self, cpu: &mut Processor<'_>, clock: GuestClock) -> TrueCrossing {
        let (tracepoint_tsc, guest_ip) = (cpu.now(), self.ip);
        let recorded =
            cpu.tell_of_kvm(Notice::Entry { vcpu: self.number, ip: guest_ip }) && self.scenario.transitions;
        // Now and then KVM waits for the APIC timer here.
        cpu.run(if self.rng.u8(..16) == 0 { self.rng.u64(2000..12_000) } else { self.rng.u64(200..900) });
        cpu.move_to(Some(clock), self.in_kernel, Some(guest_ip));
        TrueCrossing { cpu: cpu.number, tsc: cpu.now(), tracepoint_tsc, recorded, guest_ip }
    }

    fn run_guest(&mut self, cpu: &mut Processor<'_>, clock: GuestClock) -> (Cause, TrueCrossing) {
        let flood = if self.vm_index == 0 { self.scenario.serial_flood } else { 0.0 };
        let cause = Cause::draw(&mut self.rng, self.scenario.hardware, flood);
        let is_privileged = !matches!(cause, Cause::Interrupt | Cause::Cpuid | Cause::PageFault);
        cpu.spell(self.scenario.base.guest_ticks);
        while self.rng.u8(..3) == 0 || is_privileged && !self.in_kernel {
            self.in_kernel = !self.in_kernel;
            cpu.move_to(Some(clock), self.in_kernel, None);
            cpu.spell(self.scenario.base.guest_ticks);
        }
        let (guest_ip, tsc) = (cpu.tracer.address(), cpu.now());
        cpu.move_to(None, true, Some(guest_ip));
        self.ip = guest_ip + cause.instruction_len();
        cpu.run(self.rng.u64(200..900));
        cpu.risk_full_ring();
        let recorded = cpu.tell_of_kvm(Notice::Exit { vcpu: self.number, ip: guest_ip, cause })
            && self.scenario.transitions;
        (cause, TrueCrossing { cpu: cpu.number, tsc, tracepoint_tsc: cpu.now(), recorded, guest_ip })
    }

    fn handle(&mut self, cause: Cause, cpu: &mut Processor<'_>, scheduler: &mut Scheduler<'_>) {
        let host_ticks = self.scenario.base.host_ticks;
        cpu.spell(host_ticks);
        match cause {
            Cause::Mmio { address, write: false } if cause.goes_to_user_space() => {
                self.tell_detail(cpu, Notice::UnservedRead { address });
            }
            Cause::Port { write: true, .. }
            | Cause::Mmio { write: true, .. }
            | Cause::Msr { .. }
            | Cause::Hypercall { .. } => {
                self.tell_detail(cpu, Notice::Access(cause));
            }
            _ => {}
        }
        if cause.goes_to_user_space() || self.doomed {
            self.tell_detail(cpu, Notice::UserSpace(cause.goes_to_user_space().then_some(cause)));
            cpu.move_to(None, false, None);
            cpu.spell(2 * host_ticks);
            cpu.move_to(None, true, None);
            cpu.run(500);
        }
        if self.doomed {
            scheduler.end(cpu);
        } else if cause == Cause::Halt && self.rng.u8(..4) > 0 {
            scheduler.sleep(cpu, WaitKind::Halted, self.rng.u64(20_000..500_000));
        } else if cause == Cause::Halt {
            // Polling is enough.
            cpu.run(self.rng.u64(1000..20_000));
        } else if cause.goes_to_user_space() && self.rng.u8(..8) == 0 {
            scheduler.sleep(cpu, WaitKind::Blocked, self.rng.u64(10_000..100_000));
        }
    }
}
