//! Random mixes of all the simulator's options.

use fastrand::Rng;

use super::{Branches, Offsets, Rings, Scenario};

pub(super) fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(super) fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

/// A chance that is mostly 0, and else low or high.
pub(super) fn sometimes(rng: &mut Rng, low: f64, high: f64) -> f64 {
    one_of(rng, &[0.0, 0.0, 0.0, 0.0, low, high])
}

impl Scenario {
    /// A small scenario with every option drawn from the seed. About half have under 8 KiB for each CPU.
    pub fn mix(seed: u64) -> Self {
        use Offsets::{Boot, FewWraps, InPhase, Small, Zero};
        // Apart from the streams that the simulation draws from the same seed.
        let rng = &mut Rng::with_seed(seed).fork();
        let mtc = !one_in(rng, 6);
        let adjust = [0, 0, rng.u64(..1 << 40), rng.u64(..1 << 30).wrapping_neg()];
        let adjust_per_cpu = [0, 0, 0, rng.u64(1..1 << 30)];
        // No field is left to the default, so that a new option cannot be forgotten here.
        Self {
            seed,
            cpus: rng.u32(1..=4),
            vms: one_of(rng, &[0, 1, 1, 2, 2, 2, 3, 4]),
            vcpus: rng.u32(1..=3),
            bytes_per_cpu: one_of(
                rng,
                &[256, 1 << 10, 3 << 10, 6 << 10, 12 << 10, 24 << 10, 48 << 10, 48 << 10],
            ),
            psb_bytes: one_of(rng, &[512, 1024, 1024, 2048, 4096, 16 << 10]),
            buffer_bytes: one_of(rng, &[2 << 10, 8 << 10, 32 << 10]),
            snapshot_bytes: one_of(rng, &[0, 0, 0, 0, 4 << 10, 12 << 10]),
            rings: one_of(rng, &[Rings::Both, Rings::Kernel, Rings::User]),
            branches: if one_in(rng, 4) { Branches::Sparse } else { Branches::Dense },
            padded_psb: rng.bool(),
            mtc,
            mtc_period: one_of(rng, &[0, 3, 3, 3, 6, 9]),
            cyc: one_in(rng, 3),
            tsc_ctc: one_of(rng, &[(200, 2), (200, 2), (308, 2), (250, 3)]),
            start_tsc: one_of(rng, &[0x2a5f_01c3_77e9, 0x2a5f_01c3_77e9, (1 << 56) - 200_000, 1 << 33]),
            tsc_adjust: (one_of(rng, &adjust), one_of(rng, &adjust_per_cpu)),
            offsets: one_of(rng, &[Boot, Boot, Boot, Boot, Small, Small, Zero, InPhase, FewWraps]),
            offset_changes: one_of(rng, &[0, 0, 0, 1, 2]),
            scaled: one_in(rng, 4),
            offsets_given: one_in(rng, 5),
            slack_ticks: 0,
            start_in_guest: one_in(rng, 3),
            host_ticks: one_of(rng, &[500, 3500, 3500, 30_000]),
            guest_ticks: one_of(rng, &[1000, 8000, 8000, 8000, 150_000]),
            retimes: one_of(rng, &[0.0, 0.02, 0.02, 0.2]),
            sleeps: sometimes(rng, 0.05, 0.2),
            pauses: sometimes(rng, 0.04, 0.2),
            overflows: sometimes(rng, 0.04, 0.2),
            pebs: sometimes(rng, 0.3, 0.9),
            decoys: sometimes(rng, 0.1, 0.5),
            damage: sometimes(rng, 0.01, 0.05),
            skz84: mtc && one_in(rng, 5),
            other_errata: one_in(rng, 3),
            full_rings: sometimes(rng, 0.05, 0.3),
        }
    }
}
