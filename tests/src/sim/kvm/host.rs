//! Runs a whole host: its VMs, which may end and start, its jobs and its CPUs.

use fastrand::Rng;

use super::notice::Notice;
use super::processor::{IDLE, Processor};
use super::scheduler::Scheduler;
use super::vcpu::VcpuThread;
use super::{Hardware, KvmRun, KvmScenario, WaitKind};
use crate::sim::{Scenario, Simulation, Vm};

const FIRST_JOB_PID: u32 = 900;

struct Host<'a> {
    scenario: &'a KvmScenario,
    scheduler: Scheduler<'a>,
    threads: Vec<VcpuThread<'a>>,
    /// The task of each VM's main thread, which never runs.
    main_threads: Vec<usize>,
    /// The VM that has the first VM's VMCS pages, and how many had them before.
    tenant: usize,
    reuses: u32,
    exits: usize,
    rng: Rng,
}

pub(super) fn run(scenario: &KvmScenario) -> KvmRun {
    assert!(scenario.base.vms > 0 && scenario.base.vcpus > 0, "exits need a vCPU");
    assert!(!scenario.pt || scenario.hardware == Hardware::Vmx, "only Intel has PT");
    let vms = make_vms(scenario);
    let mut host = Host::new(scenario, &vms);
    let mut cpus: Vec<_> = (0..scenario.base.cpus).map(|cpu| Processor::new(scenario, cpu)).collect();
    while host.exits < scenario.exits {
        // The CPU that is furthest behind goes next.
        host.step(cpus.iter_mut().min_by_key(|cpu| cpu.now()).expect("there is a CPU"));
    }
    let (mut traces, mut turns, mut logs, mut lost) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for mut cpu in cpus {
        cpu.run(300);
        host.scheduler.close_turn(&mut cpu);
        traces.push(cpu.tracer.finish());
        turns.push(cpu.turns);
        logs.push(cpu.log);
        lost.push(cpu.lost);
    }
    let mut exits: Vec<_> = host.threads.into_iter().flat_map(|thread| thread.exits).collect();
    exits.sort_by_key(|exit| exit.exit.tsc);
    let (tasks, simulation) =
        (host.scheduler.tasks, Simulation { scenario: scenario.base.clone(), vms, cpus: traces });
    KvmRun {
        formats: scenario.formats(),
        scenario: scenario.clone(),
        simulation,
        exits,
        tasks,
        turns,
        logs,
        lost,
    }
}

/// The scenario's VMs, and then the successors of the first.
fn make_vms(scenario: &KvmScenario) -> Vec<Vm> {
    let base = &scenario.base;
    let rough_ticks = scenario.exits as u64 * (2 * base.guest_ticks + base.host_ticks) / u64::from(base.cpus);
    let mut vms = Scenario { vms: base.vms + scenario.vmcs_reuses, ..base.clone() }.make_vms(rough_ticks);
    let pages = vms[0].vcpus.clone();
    vms[base.vms as usize..].iter_mut().for_each(|successor| successor.vcpus.clone_from(&pages));
    vms
}

impl<'a> Host<'a> {
    fn new(scenario: &'a KvmScenario, vms: &'a [Vm]) -> Self {
        let base = &scenario.base;
        let mut rng = Rng::with_seed(base.seed).fork().fork();
        let mut scheduler = Scheduler::new(scenario, rng.fork());
        let (mut threads, mut main_threads, mut at_start) = (Vec::new(), Vec::new(), Vec::new());
        for (index, vm) in vms.iter().enumerate() {
            main_threads.push(scheduler.add(vm.pid, vm.pid, "qemu-system-x86".to_owned()));
            for vcpu in 0..base.vcpus {
                let task = scheduler.add(vm.pid, vm.pid + 1 + vcpu, format!("CPU {vcpu}/KVM"));
                threads.push(VcpuThread::new(scenario, vms, index, vcpu, task));
                at_start.extend((index < base.vms as usize).then_some(task));
            }
        }
        for job in 0..scenario.jobs {
            let name =
                ["backup", "perf"].get(job as usize).map_or_else(|| format!("job{job}"), ToString::to_string);
            at_start.push(scheduler.add(FIRST_JOB_PID + job, FIRST_JOB_PID + job, name));
        }
        for (task, cpu) in at_start.into_iter().zip((0..base.cpus).cycle()) {
            scheduler.start(task, cpu, base.start_tsc);
        }
        Self { scenario, scheduler, threads, main_threads, tenant: 0, reuses: 0, exits: 0, rng }
    }

    fn step(&mut self, cpu: &mut Processor<'_>) {
        if self.scheduler.tick(cpu) {
            return;
        }
        if let Some(thread) = self.threads.iter_mut().find(|thread| thread.task == cpu.task) {
            thread.step(cpu, &mut self.scheduler);
            self.exits += 1;
            self.replace_tenant(cpu);
        } else if cpu.task == IDLE {
            cpu.idle();
            // The old tenant may have been the last VM.
            self.replace_tenant(cpu);
        } else {
            self.run_job(cpu);
        }
        if self.scenario.pt {
            cpu.tracer.allow_copy();
        }
    }

    fn run_job(&mut self, cpu: &mut Processor<'_>) {
        self.scheduler.take_waits(cpu.task);
        cpu.move_to(None, false, None);
        cpu.spell(20_000);
        cpu.move_to(None, true, None);
        cpu.run(600);
        if self.rng.u8(..3) == 0 {
            self.scheduler.sleep(cpu, WaitKind::Blocked, self.rng.u64(100_000..900_000));
        }
    }

    /// Gives each holder of the first VM's pages an equal share of the run.
    fn replace_tenant(&mut self, cpu: &mut Processor<'_>) {
        let (base, tenants) = (&self.scenario.base, self.scenario.vmcs_reuses as usize + 1);
        if self.reuses as usize + 1 == tenants
            || self.exits * tenants < self.scenario.exits * (self.reuses as usize + 1)
        {
            return;
        }
        let mut all_dead = true;
        for thread in self.threads.iter_mut().filter(|thread| thread.vm_index == self.tenant) {
            thread.doomed = true;
            all_dead &= self.scheduler.is_dead(thread.task, cpu.now());
        }
        if !all_dead {
            return;
        }
        (self.tenant, self.reuses) = ((base.vms + self.reuses) as usize, self.reuses + 1);
        cpu.tell(Notice::Birth { task: self.main_threads[self.tenant] });
        for thread in self.threads.iter().filter(|thread| thread.vm_index == self.tenant) {
            cpu.run(300);
            cpu.tell(Notice::Birth { task: thread.task });
            self.scheduler.start(thread.task, self.rng.u32(..base.cpus), cpu.now());
        }
    }
}
