//! Recordings as `perf record -e intel_pt//` makes them.

use super::writer::padded;
use super::{AuxBuffer, Event, Layout, Machine, Origin, Writer, flag, kind, sample};

const PMU_TYPE: u32 = 8;
const PMU_TRACEPOINT: u32 = 2;
const TIME_SHIFT: u64 = 31;
const SWITCH_OUT: u16 = 1 << 13;
// Indices of the events. The IDs of each start at `ID_STEP` times one more than that.
const PT: usize = 0;
const SIDEBAND: usize = 1;
const SAMPLED: usize = 2;
const ID_STEP: u64 = 100_000;

/// How Intel PT is set up.
#[allow(missing_docs, reason = "perf's own terms")]
#[derive(Clone, Debug)]
pub struct PtSetup {
    /// One more than the highest CPU number; with `per_thread`, the number of threads.
    pub cpus: u32,
    pub cpuid: String,
    pub tsc: bool,
    pub mtc: bool,
    pub cyc: bool,
    pub event_trace: bool,
    pub mtc_period: u8,
    pub psb_period: u8,
    pub tsc_ctc_ratio: (u32, u32),
    /// The TSC runs at this many times 100 MHz.
    pub max_non_turbo_ratio: u8,
    /// perf's time when the TSC is 0.
    pub time_zero: u64,
    pub snapshot: bool,
    /// The sideband asks for records of context switches.
    pub switch_records: bool,
    /// Rings follow threads. Where a method takes CPU `n`, it then means thread `FIRST_TID + n`.
    pub per_thread: bool,
    /// Adds the event that [`PtWriter::aux_sample`] needs.
    pub aux_sample: bool,
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub filter: String,
    /// The name and ID of each tracepoint, such as `kvm:kvm_exit`. Give their formats to [`Writer::tracing_data`].
    pub tracepoints: Vec<(String, u64)>,
}

impl Default for PtSetup {
    fn default() -> Self {
        Self {
            cpus: 1,
            cpuid: Machine::default().cpuid,
            tsc: true,
            mtc: true,
            cyc: false,
            event_trace: false,
            mtc_period: 3,
            psb_period: 0,
            tsc_ctc_ratio: (200, 2),
            max_non_turbo_ratio: 24,
            time_zero: 0,
            snapshot: false,
            switch_records: true,
            per_thread: false,
            aux_sample: false,
            exclude_user: false,
            exclude_kernel: false,
            filter: String::new(),
            tracepoints: Vec::new(),
        }
    }
}

impl PtSetup {
    /// The first thread of a recording with `per_thread`.
    pub const FIRST_TID: u32 = 7000;

    fn time_mult(&self) -> u64 {
        (10 << TIME_SHIFT) / u64::from(self.max_non_turbo_ratio)
    }

    /// perf's time, in nanoseconds, at a TSC value.
    pub fn time(&self, tsc: u64) -> u64 {
        self.time_zero.wrapping_add(((u128::from(tsc) * u128::from(self.time_mult())) >> TIME_SHIFT) as u64)
    }

    /// Intel PT, the sideband, the sampled event if there is one, and the tracepoints.
    pub fn events(&self) -> Vec<Event> {
        let event = |index: usize, name: &str, pmu_type| {
            let mut event = Event::beside_trace(name, pmu_type, ID_STEP * (index as u64 + 1), self.cpus);
            event.sample_type &= if self.per_thread { !sample::CPU } else { u64::MAX };
            event
        };
        let bit = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        let mut pt = event(PT, "intel_pt//", PMU_TYPE);
        pt.config = 0x2001 | bit(self.cyc, 2) | bit(self.tsc, 0x400) | bit(self.event_trace, 1 << 31);
        pt.config |=
            bit(self.mtc, 0x200 | u64::from(self.mtc_period) << 14) | u64::from(self.psb_period) << 24;
        pt.flags |=
            bit(self.exclude_user, flag::EXCLUDE_USER) | bit(self.exclude_kernel, flag::EXCLUDE_KERNEL);
        let mut sideband = Event { config: 9, ..event(SIDEBAND, "dummy:u", 1) };
        sideband.flags |= bit(self.switch_records, flag::CONTEXT_SWITCH) | flag::COMM | flag::MMAP;
        let mut sampled = Event { aux_sample_size: 60 << 10, ..event(SAMPLED, "cycles", 0) };
        sampled.sample_type |= sample::AUX;
        let tracepoints = (self.first_tracepoint()..).zip(&self.tracepoints).map(|(index, (name, id))| {
            let mut tracepoint = Event { config: *id, ..event(index, name, PMU_TRACEPOINT) };
            tracepoint.sample_type |= sample::PERIOD | sample::RAW;
            tracepoint
        });
        [pt, sideband].into_iter().chain(self.aux_sample.then_some(sampled)).chain(tracepoints).collect()
    }

    fn first_tracepoint(&self) -> usize {
        SAMPLED + usize::from(self.aux_sample)
    }
}

/// Writes an Intel PT recording. Times are TSC values; call the methods in their order.
///
/// Methods that write trace give its file offset, unless it is compressed.
pub struct PtWriter {
    /// For records that have no method here.
    pub writer: Writer,
    setup: PtSetup,
}

impl PtWriter {
    /// Writes all that comes before the first kernel record.
    pub fn new(layout: Layout, setup: &PtSetup) -> Self {
        let pmu = Some(("intel_pt".to_owned(), PMU_TYPE));
        let machine = Machine { cpuid: setup.cpuid.clone(), cpus: setup.cpus, pmu, ..Machine::default() };
        let mut this = Self { writer: Writer::new(layout, &machine, setup.events()), setup: setup.clone() };
        let time = [TIME_SHIFT, setup.time_mult(), setup.time_zero];
        this.writer.record(kind::TIME_CONV, 0, this.writer.fields().words(&time));
        if setup.aux_sample {
            this.index_ids();
        }
        let (switches, (numerator, denominator)) =
            (if setup.per_thread { 2 } else { 3 }, setup.tsc_ctc_ratio);
        let mut info = (this.writer.fields().u64(PMU_TYPE.into()).words(&time))
            .words(&[1, 0x400, 0x800, switches, setup.snapshot.into(), (!setup.per_thread).into()])
            .words(&[0x200, 0x3c000, numerator.into(), denominator.into(), 2])
            .words(&[setup.max_non_turbo_ratio.into(), setup.filter.len() as u64]);
        if !setup.filter.is_empty() {
            info = info.name(setup.filter.as_bytes());
        }
        this.writer.auxtrace_info(1, &if setup.event_trace { info.u64(1) } else { info });
        this
    }

    /// Starts a `data.N` of a folder.
    pub fn bare(layout: Layout, setup: &PtSetup) -> Self {
        Self { writer: Writer::bare(layout, setup.events()), setup: setup.clone() }
    }

    fn index_ids(&mut self) {
        for cpu in 0..self.setup.cpus {
            let ring = self.ring(cpu);
            let [on_cpu, in_thread] = [ring.cpu, ring.tid].map(|number| number.map_or(u64::MAX, u64::from));
            let entry = |event| [self.origin(event, cpu, 0).id, cpu.into(), on_cpu, in_thread];
            let entries = [PT, SIDEBAND, SAMPLED].map(entry).concat();
            self.writer.record(kind::ID_INDEX, 0, self.writer.fields().u64(3).words(&entries));
        }
    }

    fn ring(&self, cpu: u32) -> AuxBuffer {
        let tid = self.setup.per_thread.then_some(PtSetup::FIRST_TID + cpu);
        AuxBuffer { queue: cpu, tid, cpu: tid.is_none().then_some(cpu), ..AuxBuffer::default() }
    }

    fn origin(&self, event: usize, cpu: u32, tsc: u64) -> Origin {
        let (id, tid) = (ID_STEP * (event as u64 + 1) + u64::from(cpu), self.ring(cpu).tid.unwrap_or(0));
        Origin { event, id, pid: tid, tid, time: self.setup.time(tsc), cpu }
    }

    /// Names a thread that was there before the recording began.
    pub fn comm(&mut self, pid: u32, tid: u32, name: impl AsRef<[u8]>) {
        self.writer.comm(pid, tid, name.as_ref(), &Origin { time: 0, ..self.origin(SIDEBAND, 0, 0) });
    }

    /// Tracing begins on a CPU.
    pub fn itrace_start(&mut self, cpu: u32, tsc: u64) {
        let origin = self.origin(PT, cpu, tsc);
        let body = self.writer.fields().u32(origin.pid).u32(origin.tid);
        self.writer.kernel_record(kind::ITRACE_START, 0, body, &origin);
    }

    /// A CPU switches between two threads, each given as (pid, tid).
    pub fn switch(&mut self, cpu: u32, tsc: u64, from: (u32, u32), to: (u32, u32)) {
        for (misc, (pid, tid), other) in [(SWITCH_OUT, from, to), (0, to, from)] {
            let origin = Origin { pid, tid, ..self.origin(SIDEBAND, cpu, tsc) };
            let body = self.writer.fields().u32(other.0).u32(other.1);
            self.writer.kernel_record(kind::SWITCH_CPU_WIDE, misc, body, &origin);
        }
    }

    /// A buffer of trace that perf copied at `tsc`, with its AUX record unless it is a snapshot.
    pub fn trace(&mut self, cpu: u32, aux_offset: u64, trace: &[u8], tsc: u64) -> Option<usize> {
        if !self.setup.snapshot {
            self.aux(cpu, aux_offset, trace.len() as u64, false, tsc);
        }
        self.auxtrace(cpu, aux_offset, trace, tsc)
    }

    /// An AUX record alone. With `lost_after`, it says that trace was lost at its end.
    pub fn aux(&mut self, cpu: u32, aux_offset: u64, size: u64, lost_after: bool, tsc: u64) {
        self.writer.aux(aux_offset, size, lost_after.into(), &self.origin(PT, cpu, tsc));
    }

    /// A buffer of trace without its AUX record.
    pub fn auxtrace(&mut self, cpu: u32, aux_offset: u64, trace: &[u8], tsc: u64) -> Option<usize> {
        let offset =
            self.writer.auxtrace(&AuxBuffer { offset: aux_offset, reference: tsc, ..self.ring(cpu) }, trace);
        self.writer.finish_round();
        offset
    }

    /// A sample that carries trace, of under 64 KiB.
    pub fn aux_sample(&mut self, cpu: u32, trace: &[u8], tsc: u64) -> Option<usize> {
        let trace = padded(trace);
        let rest = self.writer.fields().u64(trace.len() as u64).raw(&trace);
        let end = self.writer.sample(&self.origin(SAMPLED, cpu, tsc), 0x40_1000, 0, &rest);
        end.map(|end| end - trace.len())
    }

    /// A hit of the tracepoint with this index in the setup, in a thread given as (pid, tid).
    pub fn tracepoint(&mut self, index: usize, cpu: u32, tsc: u64, (pid, tid): (u32, u32), raw: &[u8]) {
        let origin = Origin { pid, tid, ..self.origin(self.setup.first_tracepoint() + index, cpu, tsc) };
        let size = (raw.len() + 4).next_multiple_of(8) - 4;
        let rest =
            self.writer.fields().u64(1).u32(size as u32).with(|out| out.raw(raw).zeros(size - raw.len()));
        self.writer.sample(&origin, 0xffff_ffff_c000_0000, 0, &rest);
    }

    /// The whole file.
    pub fn finish(self) -> Vec<u8> {
        self.writer.finish()
    }
}
