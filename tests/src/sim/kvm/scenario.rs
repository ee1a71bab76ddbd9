//! What to simulate of a host's scheduler and KVM's tracepoints.

use fastrand::Rng;

use crate::sim::mix::{one_in, one_of, sometimes};
use crate::sim::{Branches, Rings, Scenario};

/// The kind of virtualisation. Only VMX can have PT.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Hardware {
    Vmx,
    Svm,
    Arm,
}

/// Whose fields x86's `kvm_entry` and `kvm_exit` have.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Linux {
    V4_19,
    V5_10,
    V6_12,
    V6_13,
}

/// How switches of threads are recorded.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum SwitchRecords {
    /// Not at all, as by `perf kvm stat record`.
    None,
    /// As by `perf record -a --switch-events`.
    CpuWide,
    /// As by `perf record -p VMS --switch-events`: nothing of other tasks is recorded, nor the wake-ups that they do.
    PerTask,
    /// By `sched:sched_switch`.
    Tracepoint,
}

/// A host with a scheduler.
#[derive(Clone, Debug)]
pub struct KvmScenario {
    /// The seed, CPUs, VMs, clocks, `guest_ticks`, `host_ticks` and PT's options. The length is `exits`, and every
    /// CPU starts idle, whatever this says.
    pub base: Scenario,
    /// Whether PT is recorded.
    pub pt: bool,
    /// What runs the guests.
    pub hardware: Hardware,
    /// The host's kernel.
    pub linux: Linux,
    /// How many exits there are, over all CPUs.
    pub exits: usize,
    /// How many other tasks want a CPU now and then. The first is called `backup`, and the second `perf`.
    pub jobs: u32,
    /// The chance that a task that leaves a CPU goes on on another.
    pub migrations: f64,
    /// The chance that an exit of the first VM is a write to port 0x3f8, beyond the usual mix.
    pub serial_flood: f64,
    /// How often the first VM ends, and a new one gets its VMCS pages.
    pub vmcs_reuses: u32,
    /// Whether `kvm_entry` and `kvm_exit` are recorded.
    pub transitions: bool,
    /// Whether KVM's other tracepoints are.
    pub details: bool,
    /// Whether `sched_waking` is.
    pub wakeups: bool,
    /// How switches are.
    pub switches: SwitchRecords,
    /// The chance that a sample of KVM's is missing, with no LOST record.
    pub lost_tracepoints: f64,
    /// The chance, at an exit, that the CPU's next 2 to 20 records of any kind are lost. A LOST record follows.
    pub lost_bursts: f64,
    /// Pipe form.
    pub pipe: bool,
}

impl Default for KvmScenario {
    /// PT with CYC, and all tracepoints and switches.
    fn default() -> Self {
        Self {
            base: Scenario {
                cyc: true,
                rings: Rings::Kernel,
                branches: Branches::Sparse,
                ..Scenario::default()
            },
            pt: true,
            hardware: Hardware::Vmx,
            linux: Linux::V6_12,
            exits: 400,
            jobs: 2,
            migrations: 0.0,
            serial_flood: 0.0,
            vmcs_reuses: 0,
            transitions: true,
            details: true,
            wakeups: true,
            switches: SwitchRecords::CpuWide,
            lost_tracepoints: 0.0,
            lost_bursts: 0.0,
            pipe: false,
        }
    }
}

impl KvmScenario {
    /// What `perf kvm stat record -a` gives.
    pub fn kvm_stat(hardware: Hardware, exits: usize) -> Self {
        Self { pt: false, hardware, exits, wakeups: false, switches: SwitchRecords::None, ..Self::default() }
    }

    /// A small scenario with every option drawn from the seed, those of [`Scenario::mix`] too.
    pub fn mix(seed: u64) -> Self {
        use SwitchRecords::{CpuWide, PerTask, Tracepoint};
        let rng = &mut Rng::with_seed(!seed).fork();
        let (base, pt) = (Scenario::mix(seed), !one_in(rng, 3));
        Self {
            base: Scenario { vms: base.vms.max(1), guest_ticks: base.guest_ticks.min(20_000), ..base },
            pt,
            hardware: if pt {
                Hardware::Vmx
            } else {
                one_of(rng, &[Hardware::Vmx, Hardware::Svm, Hardware::Arm])
            },
            linux: one_of(rng, &[Linux::V4_19, Linux::V5_10, Linux::V6_12, Linux::V6_13]),
            exits: one_of(rng, &[3, 20, 100, 100]),
            jobs: rng.u32(..4),
            migrations: one_of(rng, &[0.0, 0.1, 0.5]),
            serial_flood: sometimes(rng, 0.2, 0.8),
            vmcs_reuses: one_of(rng, &[0, 0, 1, 3]),
            transitions: !pt || !one_in(rng, 5),
            details: !one_in(rng, 4),
            wakeups: rng.bool(),
            switches: one_of(rng, &[CpuWide, CpuWide, CpuWide, PerTask, Tracepoint, SwitchRecords::None]),
            lost_tracepoints: sometimes(rng, 0.02, 0.2),
            lost_bursts: sometimes(rng, 0.01, 0.05),
            pipe: one_in(rng, 8),
        }
    }
}
