//! What to simulate.

use fastrand::Rng;
use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{Config, GuestClock};

use super::Vm;

/// The TSC runs at this many times 100 MHz, and so does the core.
pub(super) const BUS_RATIO: u8 = 24;

/// TSC ticks for each byte of trace while branches are traced.
pub(super) const TICKS_PER_BYTE: u64 = 8;

/// The same for [`Branches::Sparse`], roughly.
const SPARSE_TICKS_PER_BYTE: u64 = 56;

/// What the traced code looks like.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Branches {
    /// As on a Skylake: an MTC in about 100 bytes, at perf's default period.
    Dense,
    /// As in recordings of KVM on an emulated CPU: an MTC in about 14 bytes with CYC, and in 6 without.
    Sparse,
}

/// Which privilege levels are traced.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Rings {
    Both,
    Kernel,
    User,
}

/// How guests' TSCs relate to the host's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Offsets {
    /// Each counts from its own boot.
    Boot,
    /// So small that guest time lies inside the host's range.
    Small,
    /// Guests see the host's TSC.
    Zero,
    /// As `Boot`, but a whole number of CTC wraps.
    InPhase,
    /// Only a few whole CTC wraps.
    FewWraps,
}

/// A chance is for each spell of running, of which a stay in a guest has about two.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "most names say it")]
pub struct Scenario {
    pub seed: u64,
    pub cpus: u32,
    pub vms: u32,
    pub vcpus: u32,
    pub bytes_per_cpu: usize,
    pub psb_bytes: usize,
    /// The mean size of a buffer.
    pub buffer_bytes: usize,
    /// The size of a snapshot, or 0 for a recording without gaps.
    pub snapshot_bytes: usize,
    pub rings: Rings,
    pub branches: Branches,
    /// PADs follow the packets of a PSB+, as on a Skylake.
    pub padded_psb: bool,
    pub mtc: bool,
    pub mtc_period: u8,
    pub cyc: bool,
    pub tsc_ctc: (u32, u32),
    pub start_tsc: u64,
    /// CPU `n` has a TSC_ADJUST of `.0 + n * .1`, which may wrap to below zero.
    pub tsc_adjust: (u64, u64),
    pub offsets: Offsets,
    /// How often each VM's offset changes. Every second change goes back to the first offset.
    pub offset_changes: u64,
    pub scaled: bool,
    /// The user gives the offsets: see [`Simulation::given`](super::Simulation::given).
    pub offsets_given: bool,
    /// An error to allow in guest stamps, where the trace cannot yield exact times.
    pub slack_ticks: u64,
    pub start_in_guest: bool,
    /// The mean length of a spell in the host's kernel.
    pub host_ticks: u64,
    /// The mean length of a spell in a guest.
    pub guest_ticks: u64,
    /// The chance of a frequency change, which sends a TSC outside PSB+.
    pub retimes: f64,
    /// The chance that the clocks stop.
    pub sleeps: f64,
    /// The chance that the host switches tracing off.
    pub pauses: f64,
    /// The chance, at each exit, that the ring fills. The trace resumes with no PSB, perhaps under another VMCS.
    /// Snapshots and [`kvm`](super::kvm) runs have no such losses.
    pub full_rings: f64,
    pub overflows: f64,
    pub pebs: f64,
    /// The chance of payloads that spell other packets.
    pub decoys: f64,
    pub damage: f64,
    /// Erratum SKZ84 spoils each guest TMA.
    pub skz84: bool,
    /// Errata SKD007, SKD010, SKD022, SKL168, BDM70 and APL11 strike now and then.
    pub other_errata: bool,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            cpus: 2,
            vms: 2,
            vcpus: 2,
            bytes_per_cpu: 128 << 10,
            psb_bytes: 2048,
            buffer_bytes: 32 << 10,
            snapshot_bytes: 0,
            rings: Rings::Both,
            branches: Branches::Dense,
            padded_psb: false,
            mtc: true,
            mtc_period: 3,
            cyc: false,
            tsc_ctc: (200, 2),
            start_tsc: 0x2a5f_01c3_77e9,
            tsc_adjust: (0, 0),
            offsets: Offsets::Boot,
            offset_changes: 0,
            scaled: false,
            offsets_given: false,
            slack_ticks: 0,
            start_in_guest: false,
            host_ticks: 3500,
            guest_ticks: 8000,
            retimes: 0.02,
            sleeps: 0.0,
            pauses: 0.0,
            full_rings: 0.0,
            overflows: 0.0,
            pebs: 0.0,
            decoys: 0.0,
            damage: 0.0,
            skz84: false,
            other_errata: false,
        }
    }
}

impl Scenario {
    /// The scenario of the sample recording that ships with the project.
    pub fn sample() -> Self {
        Self { bytes_per_cpu: 48 << 10, cyc: true, ..Self::default() }
    }

    /// What a perf.data of this scenario says of itself.
    pub fn config(&self) -> Config {
        let mut config = Config::default();
        config.has_tma = self.mtc;
        config.start_tsc = Some(self.start_tsc);
        config.timing.tsc_ctc = Ratio::new(self.tsc_ctc.0, self.tsc_ctc.1);
        config.timing.mtc_period = self.mtc.then_some(self.mtc_period);
        config.timing.max_non_turbo_ratio = BUS_RATIO;
        config
    }

    /// The ticks by which a time from this trace may be off.
    pub fn tolerance(&self) -> u64 {
        let rounded = !self.tsc_ctc.0.is_multiple_of(self.tsc_ctc.1);
        let inverted = self.scaled && (self.pebs > 0.0 || self.skz84 || !self.mtc);
        self.slack_ticks.max(u64::from(rounded) + 2 * u64::from(inverted))
    }

    /// About how long `bytes_per_cpu` take.
    pub(super) fn rough_ticks(&self) -> u64 {
        self.bytes_per_cpu as u64
            * if self.branches == Branches::Dense { TICKS_PER_BYTE } else { SPARSE_TICKS_PER_BYTE }
    }

    /// Changes of offset are spread over `duration` ticks.
    pub(super) fn make_vms(&self, duration: u64) -> Vec<Vm> {
        let mut rng = Rng::with_seed(self.seed);
        let wrap = u64::from(self.tsc_ctc.0) << 16;
        let make_vm = |number: u32| {
            let one = GuestClock::UNSCALED;
            let slower_or_faster =
                [rng.u64(one * 6 / 10..one * 95 / 100), rng.u64(one * 105 / 100..one * 3 / 2)];
            let multiplier = if self.scaled { slower_or_faster[rng.usize(..2)] } else { one };
            let at_start = ((u128::from(self.start_tsc) * u128::from(multiplier)) >> 48) as u64;
            let since_boot = rng.u64(1 << 33..1 << 43).wrapping_sub(at_start).cast_signed();
            let sign = if rng.bool() { 1 } else { -1 };
            let offset = match self.offsets {
                Offsets::Boot => since_boot,
                Offsets::Small => sign * rng.i64(40_000..800_000),
                Offsets::Zero => 0,
                Offsets::InPhase => since_boot - since_boot % wrap.cast_signed(),
                Offsets::FewWraps => sign * rng.i64(1..4) * wrap.cast_signed(),
            };
            let clock = |change: u64| {
                let step = if change % 2 == 1 { rng.i64(1 << 26..1 << 33) } else { 0 };
                let from = self.start_tsc + duration * change / (self.offset_changes + 1);
                (
                    from,
                    GuestClock::scaled((offset - step).cast_unsigned(), multiplier)
                        .expect("the rate is near 1"),
                )
            };
            let clocks = (0..=self.offset_changes).map(clock).collect();
            let first_vcpu = u64::from(number * self.vcpus);
            let vcpus = (0..u64::from(self.vcpus))
                .map(|vcpu| 0x1b_0000 + (first_vcpu + vcpu) * 0x100 + rng.u64(..0x100))
                .collect();
            Vm { pid: 4200 + 2000 * number, vcpus, clocks }
        };
        (0..self.vms).map(make_vm).collect()
    }
}
