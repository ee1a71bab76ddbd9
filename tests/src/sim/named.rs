//! The scenarios that the docs and benchmarks refer to by name.

use super::{Branches, Offsets, Rings, Scenario};

/// A scenario with a name.
#[derive(Clone, Debug)]
pub struct Named {
    /// Such as `one-vm`.
    pub name: &'static str,
    /// What sets it apart.
    pub about: &'static str,
    /// With seed 1.
    pub scenario: Scenario,
}

/// Two VMs of four vCPUs on four CPUs, with some changes.
fn named(name: &'static str, about: &'static str, change: impl FnOnce(&mut Scenario)) -> Named {
    let mut scenario = Scenario {
        cpus: 4,
        vcpus: 4,
        bytes_per_cpu: 768 << 10,
        psb_bytes: 4 << 10,
        buffer_bytes: 128 << 10,
        padded_psb: true,
        guest_ticks: 9000,
        ..Scenario::default()
    };
    change(&mut scenario);
    Named { name, about, scenario }
}

/// With perf's default PSB period and large buffers.
fn benchmark(name: &'static str, about: &'static str, change: impl FnOnce(&mut Scenario)) -> Named {
    named(name, about, |it| {
        (it.psb_bytes, it.buffer_bytes, it.retimes) = (16 << 10, 2 << 20, 0.01);
        change(it);
    })
}

impl Named {
    /// The 19 scenarios that correlators are scored on.
    pub fn scored() -> Vec<Self> {
        use Rings::{Kernel, User};
        vec![
            named("host-only", "no VM runs", |it| (it.vms, it.pauses, it.sleeps) = (0, 0.02, 0.02)),
            named("one-vm", "one VM, all rings", |it| it.vms = 1),
            named("kernel-only", "intel_pt/cyc/k, switched off at times", |it| {
                (it.vms, it.rings, it.cyc, it.pauses) = (1, Kernel, true, 0.03);
            }),
            named("user-only", "intel_pt//u, which has no PIP", |it| {
                (it.vms, it.rings, it.pauses) = (1, User, 0.02);
            }),
            named("many-vms", "6 VMs on 8 CPUs", |it| {
                (it.cpus, it.vms, it.rings, it.sleeps) = (8, 6, Kernel, 0.02);
            }),
            named("starts-in-guest", "tracing begins in a guest", |it| it.start_in_guest = true),
            named("small-offset", "guest times look like the host's", |it| {
                (it.offsets, it.rings, it.sleeps) = (Offsets::Small, Kernel, 0.02);
            }),
            named("zero-offset", "guest times are the host's", |it| {
                (it.vms, it.offsets, it.rings, it.sleeps) = (1, Offsets::Zero, Kernel, 0.03);
            }),
            named("sleep-overflow", "gaps in the MTCs", |it| (it.sleeps, it.overflows) = (0.06, 0.03)),
            named("snapshot", "snapshots, some of which overlap", |it| it.snapshot_bytes = 64 << 10),
            named("pebs", "PEBS records in the trace", |it| (it.pebs, it.rings) = (0.3, Kernel)),
            named("wrap56", "the TSC outgrows a TSC packet", |it| {
                (it.vms, it.start_tsc) = (1, (1 << 56) - 2_000_000);
            }),
            named("odd-clock", "TSC:CTC of 250/3, TSC_ADJUST, rare MTCs", |it| {
                (it.tsc_ctc, it.tsc_adjust, it.mtc_period) = ((250, 3), (987_654_321, 0), 9);
            }),
            named("offset-step", "each VM's offset changes once", |it| it.offset_changes = 1),
            named("scaled", "guests' TSCs run at other rates", |it| it.scaled = true),
            named("no-mtc", "mtc=0, with given offsets", |it| (it.mtc, it.offsets_given) = (false, true)),
            named("decoys", "payloads spell timing packets", |it| it.decoys = 0.3),
            named("damaged", "some bytes are no packets", |it| it.damage = 0.01),
            named("skz84", "erratum SKZ84, with given offsets", |it| {
                (it.skz84, it.offsets_given) = (true, true);
            }),
        ]
    }

    /// The scenarios of the benchmarks, for [`Scenario::large_perf_data`].
    pub fn benchmarks() -> Vec<Self> {
        vec![
            benchmark("speed", "perf's default settings", |_| {}),
            benchmark("speed-cyc", "the same with CYC", |it| it.cyc = true),
            benchmark("speed-no-mtc", "the same with no MTC or TMA", |it| it.mtc = false),
            benchmark("speed-pebs", "the same with many PEBS records", |it| it.pebs = 0.9),
            benchmark("speed-skz84", "the same with erratum SKZ84", |it| it.skz84 = true),
            benchmark("speed-kvm", "mostly CYC and MTC, as KVM on an emulated CPU gives", |it| {
                (it.branches, it.cyc, it.rings, it.padded_psb) =
                    (Branches::Sparse, true, Rings::Kernel, false);
                (it.host_ticks, it.guest_ticks) = (220_000, 50_000);
            }),
        ]
    }

    /// Those of both lists.
    pub fn all() -> Vec<Self> {
        [Self::scored(), Self::benchmarks()].concat()
    }
}

impl Scenario {
    /// The one of [`Named::all`] that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Named::all().into_iter().find(|named| named.name == name).map(|named| named.scenario)
    }
}
