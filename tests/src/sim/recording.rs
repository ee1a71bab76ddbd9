//! A simulation as a perf.data, and how well a tool did on it.

use std::ops::Range;

use fastrand::Rng;
use ptcorr_core::correlate::{Buffer, BufferFlags, Patch};
use ptcorr_core::packet::TSC_MASK;

use super::scenario::{BUS_RATIO, Rings};
use super::{CpuTrace, Owner, Simulation, TrueStamp};
use crate::perf_writer::{Layout, PtSetup, PtWriter};

/// From the last byte of a buffer to its reference.
const COPY_TICKS: u64 = 12_000;

/// One buffer: a range of a CPU's stream, and where it lies in the file.
#[derive(Clone, Debug)]
pub(super) struct Copied {
    pub(super) cpu: u32,
    pub(super) range: Range<usize>,
    pub(super) reference: u64,
    /// Whether the ring was full at its start.
    pub(super) lost_before: bool,
    pub(super) file_offset: usize,
}

/// A simulated perf.data.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The file.
    pub bytes: Vec<u8>,
    /// The file as a perfect tool would leave it.
    pub corrected: Vec<u8>,
    /// Every stamp, with file offsets. `sync` is `None` for those that no decoder reaches.
    pub stamps: Vec<TrueStamp>,
    /// The CPU and file offset of each bad packet.
    pub damage: Vec<(u32, usize)>,
    copies: Vec<Copied>,
    snapshot: bool,
    tolerance: u64,
}

/// How a result compares with the truth.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Score {
    /// Guest stamps that a decoder reaches.
    pub guest: usize,
    /// Of those, the ones that do not hold their true time and were left alone.
    pub left: usize,
    /// Stamps of any kind that were given a time that is not theirs.
    pub wrong: usize,
    /// The largest error of those, in ticks.
    pub worst: u64,
    /// Other bytes that are not what they should be.
    pub stray_bytes: usize,
}

impl Score {
    /// Whether nothing was made worse.
    pub fn is_harmless(&self) -> bool {
        self.wrong == 0 && self.stray_bytes == 0
    }

    /// Whether it is all that could be asked.
    pub fn is_exact(&self) -> bool {
        self.is_harmless() && self.left == 0
    }
}

enum Happening {
    Switch { cpu: u32, from: (u32, u32), to: (u32, u32) },
    Copy(Copied),
}

impl Simulation {
    /// The settings that [`perf_data`](Self::perf_data) records with.
    pub fn setup(&self) -> PtSetup {
        let scenario = &self.scenario;
        PtSetup {
            cpus: scenario.cpus,
            mtc: scenario.mtc,
            cyc: scenario.cyc,
            mtc_period: scenario.mtc_period,
            psb_period: (scenario.psb_bytes / 2048).max(1).ilog2() as u8,
            tsc_ctc_ratio: scenario.tsc_ctc,
            max_non_turbo_ratio: BUS_RATIO,
            snapshot: scenario.snapshot_bytes > 0,
            exclude_user: scenario.rings == Rings::Kernel,
            exclude_kernel: scenario.rings == Rings::User,
            ..PtSetup::default()
        }
    }

    /// Writes the simulation as perf would have recorded it.
    pub fn perf_data(&self) -> Recording {
        let mut writer = self.start_file();
        let mut copies = self.write_run(&mut writer, 0, 0);
        copies.sort_by_key(|copy| copy.cpu);
        Recording::new(self, writer.finish(), copies)
    }

    pub(super) fn start_file(&self) -> PtWriter {
        let mut writer = PtWriter::new(Layout::default(), &self.setup());
        for vm in &self.vms {
            writer.comm(vm.pid, vm.pid, "qemu-system-x86");
            (0..vm.vcpus.len() as u32)
                .for_each(|vcpu| writer.comm(vm.pid, vm.pid + 1 + vcpu, format!("CPU {vcpu}/KVM")));
        }
        (0..self.scenario.cpus).for_each(|cpu| writer.itrace_start(cpu, self.scenario.start_tsc));
        writer
    }

    /// Writes the switches and buffers `delay` ticks late, as if `earlier_runs` of the same length came before.
    pub(super) fn write_run(&self, writer: &mut PtWriter, earlier_runs: usize, delay: u64) -> Vec<Copied> {
        let mut happenings = Vec::new();
        for (cpu, trace) in (0..).zip(&self.cpus) {
            let last = trace.switches.last().filter(|_| earlier_runs > 0);
            let mut from = last.map_or((0, 0), |(_, to)| *to);
            for &(tsc, to) in &trace.switches {
                happenings.push((tsc, Happening::Switch { cpu, from: std::mem::replace(&mut from, to), to }));
            }
            happenings.extend(
                self.copies(cpu, trace).into_iter().map(|copy| (copy.reference, Happening::Copy(copy))),
            );
        }
        happenings.sort_by_key(|(tsc, _)| *tsc);
        let mut copies = Vec::new();
        for (tsc, happening) in happenings {
            match happening {
                Happening::Switch { cpu, from, to } => writer.switch(cpu, tsc + delay, from, to),
                Happening::Copy(copy) => {
                    let CpuTrace { recorded, losses, .. } = &self.cpus[copy.cpu as usize];
                    let aux_offset = (earlier_runs * recorded.len() + copy.range.start) as u64;
                    let (trace, tsc) = (&recorded[copy.range.clone()], tsc + delay);
                    if self.scenario.snapshot_bytes == 0 {
                        writer.aux(
                            copy.cpu,
                            aux_offset,
                            trace.len() as u64,
                            losses.contains(&copy.range.end),
                            tsc,
                        );
                    }
                    let file_offset =
                        writer.auxtrace(copy.cpu, aux_offset, trace, tsc).expect("nothing is compressed");
                    copies.push(Copied { file_offset, ..copy });
                }
            }
        }
        copies
    }

    /// Buffers end at pauses, where no packet is cut. Snapshots start anywhere.
    pub(super) fn copies(&self, cpu: u32, trace: &CpuTrace) -> Vec<Copied> {
        let mut rng = Rng::with_seed(self.scenario.seed ^ u64::from(cpu) << 32);
        let window = self.scenario.snapshot_bytes;
        let mean = if window > 0 { window } else { self.scenario.buffer_bytes };
        let (mut copies, mut done, mut due) = (Vec::new(), 0, mean);
        for &(end, tsc) in &trace.pauses {
            if end > done && (end >= due || trace.losses.contains(&end) || end == trace.recorded.len()) {
                let start = if window > 0 { end.saturating_sub(window) } else { done };
                let (reference, lost_before) = (tsc + COPY_TICKS, trace.losses.contains(&start));
                copies.push(Copied { cpu, range: start..end, reference, lost_before, file_offset: 0 });
                (done, due) = (end, end + rng.usize(mean / 3..mean * 3 / 2));
            }
        }
        copies
    }
}

impl Recording {
    pub(super) fn new(simulation: &Simulation, bytes: Vec<u8>, copies: Vec<Copied>) -> Self {
        let snapshot = simulation.scenario.snapshot_bytes > 0;
        let (mut corrected, mut stamps, mut damage) = (bytes.clone(), Vec::new(), Vec::new());
        for Copied { cpu, range, file_offset, .. } in &copies {
            let trace = &simulation.cpus[*cpu as usize];
            let in_file = |offset: usize| offset - range.start + file_offset;
            let first = trace.stamps.partition_point(|stamp| stamp.offset < range.start);
            // The tail of a stamp that a snapshot starts in stays as it is.
            let whole =
                trace.stamps.get(first).map_or(range.end, |stamp| stamp.offset.min(range.end))..range.end;
            corrected[in_file(whole.start)..in_file(whole.end)].copy_from_slice(&trace.corrected[whole]);
            stamps.extend(trace.stamps[first..].iter().take_while(|stamp| stamp.offset < range.end).map(
                |stamp| TrueStamp {
                    offset: in_file(stamp.offset),
                    spoiled_tma: stamp.spoiled_tma.map(in_file),
                    sync: stamp.sync.filter(|psb| !snapshot || *psb >= range.start),
                    ..*stamp
                },
            ));
            // A snapshot may also start between a TSC and its spoiled TMA.
            let orphan = first
                .checked_sub(1)
                .map(|last| trace.stamps[last])
                .filter(|stamp| stamp.spoiled_tma.is_some_and(|at| at >= range.start));
            stamps.extend(orphan.map(|stamp| TrueStamp {
                offset: *file_offset,
                len: 0,
                spoiled_tma: stamp.spoiled_tma.map(in_file),
                sync: None,
                ..stamp
            }));
            damage.extend(trace.damage.iter().filter(|at| range.contains(at)).map(|at| (*cpu, in_file(*at))));
        }
        Self {
            bytes,
            corrected,
            stamps,
            damage,
            copies,
            snapshot,
            tolerance: simulation.scenario.tolerance(),
        }
    }

    /// The buffers of this file, or of a corrected copy of it, as core takes them.
    pub fn buffers<'a>(&self, file: &'a [u8]) -> Vec<Buffer<'a>> {
        let flags = if self.snapshot { BufferFlags::SNAPSHOT } else { BufferFlags::empty() };
        let buffer = |copy: &Copied| {
            let len = if self.snapshot { copy.range.len().next_multiple_of(8) } else { copy.range.len() };
            Buffer::new(&file[copy.file_offset..][..len], copy.cpu)
                .with_flags(if copy.lost_before { BufferFlags::LOST_BEFORE } else { flags })
                .with_reference(Some(copy.reference))
        };
        self.copies.iter().map(buffer).collect()
    }

    /// Applies a patch to the buffer with this index, in a copy of the file.
    pub fn apply(&self, file: &mut [u8], buffer: usize, patch: &Patch) {
        patch.apply(&mut file[self.copies[buffer].file_offset..], 0);
    }

    /// Where a snapshot's repeat of the one before is all zeros, as perf leaves it, puts the true bytes there.
    pub(super) fn restore_zeroed_repeats(&self, result: &mut [u8]) {
        /// perf may take this many of a repeat's last bytes for padding, or of the next bytes for repeat.
        const MARGIN: usize = 7;
        for pair in self.copies.windows(2).filter(|pair| pair[0].cpu == pair[1].cpu) {
            let (start, len) = (pair[1].file_offset, pair[0].range.end.saturating_sub(pair[1].range.start));
            if len > MARGIN && result[start..][..len - MARGIN].iter().all(|byte| *byte == 0) {
                let repeat = start..start + len + MARGIN;
                result[repeat.clone()].copy_from_slice(&self.corrected[repeat]);
            }
        }
    }

    /// Compares a tool's output with the truth.
    pub fn score(&self, result: &[u8]) -> Score {
        assert_eq!(result.len(), self.bytes.len());
        let (mut score, mut rest) = (Score::default(), result.to_vec());
        for stamp in &self.stamps {
            let place = stamp.offset..stamp.offset + stamp.len;
            let must_change = stamp.owner == Owner::Guest && stamp.sync.is_some();
            let allowed = if stamp.owner == Owner::Guest { self.tolerance } else { 0 };
            let error = if stamp.len == 0 { 0 } else { stamp.error_in(result) };
            score.guest += usize::from(must_change);
            if error > allowed && result[place.clone()] == self.bytes[place.clone()] {
                score.left += usize::from(must_change);
            } else if error > allowed {
                score.wrong += 1;
                score.worst = score.worst.max(error);
            }
            rest[place.clone()].copy_from_slice(&self.bytes[place]);
            if let Some(tma) = stamp.spoiled_tma.map(|at| at..at + 8) {
                let found = &result[tma.clone()];
                let untouched = found == &self.bytes[tma.clone()];
                let mended = found == [0; 8] || found == &self.corrected[tma.clone()] || stamp.len == 0;
                score.stray_bytes += usize::from(if untouched { must_change } else { !mended });
                rest[tma.clone()].copy_from_slice(&self.bytes[tma]);
            }
        }
        if rest != self.bytes {
            score.stray_bytes += rest.iter().zip(&self.bytes).filter(|(one, other)| one != other).count();
        }
        score
    }
}

impl TrueStamp {
    /// Its value in these bytes.
    pub fn value_in(&self, bytes: &[u8]) -> u64 {
        bytes[self.offset..][..self.len].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
    }

    /// How many ticks that value is from its true time.
    pub fn error_in(&self, bytes: &[u8]) -> u64 {
        let mask = if self.len == 8 { u64::MAX } else { TSC_MASK };
        let ahead = self.value_in(bytes).wrapping_sub(self.host_tsc);
        (ahead & mask).min(ahead.wrapping_neg() & mask)
    }
}
