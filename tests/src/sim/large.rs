//! Recordings of benchmark size, made at the speed of copying: one run, repeated at later times.

use super::{Scenario, Simulation};

/// One run is at most this long, over all CPUs. That is far more than a branch predictor can learn.
const RUN_BYTES: usize = 16 << 20;

impl Scenario {
    /// A perf.data with about this much trace over all CPUs, whatever `bytes_per_cpu` says, and no truth.
    ///
    /// The clocks stop for a few CTC wraps between the repeats.
    pub fn large_perf_data(&self, trace_bytes: usize) -> Vec<u8> {
        assert!(!self.scaled && self.offset_changes == 0, "a repeat adds the same to every clock");
        let runs = trace_bytes.div_ceil(RUN_BYTES);
        let bytes_per_cpu = trace_bytes / runs / self.cpus as usize;
        let mut simulation = Simulation::run(&Self { bytes_per_cpu, ..self.clone() });
        let ends = simulation.cpus.iter().flat_map(|cpu| cpu.pauses.last()).map(|(_, tsc)| *tsc);
        // After a whole number of wraps of both CTC and MTC, every TMA and MTC is true again.
        let wrap = u64::from(self.tsc_ctc.0) << 16.max(8 + self.mtc_period);
        let period = (ends.max().unwrap_or(self.start_tsc) - self.start_tsc).next_multiple_of(wrap) + wrap;
        let mut writer = simulation.start_file();
        for run in 0..runs {
            simulation.write_run(&mut writer, run, run as u64 * period);
            for cpu in &mut simulation.cpus {
                for stamp in &cpu.stamps {
                    let later = stamp.value_in(&cpu.recorded).wrapping_add(period).to_le_bytes();
                    cpu.recorded[stamp.offset..][..stamp.len].copy_from_slice(&later[..stamp.len]);
                }
            }
        }
        writer.finish()
    }
}
