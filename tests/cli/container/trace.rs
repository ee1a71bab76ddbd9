//! The plainest trace with a guest. These tests are about what surrounds it, so they need to cut it at will.

use std::ops::Range;

use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};

/// A guest's TSC offset.
pub(super) const OFFSET: u64 = 0x12_3456_789a_bcde;
/// Each period holds a host PSB+, a VM entry, a guest PSB+ and a VM exit, in this many bytes.
pub(super) const PERIOD: usize = 1001;
/// Where the guest's TSC packet starts within a period.
pub(super) const GUEST_TSC_AT: usize = 516;
const START: u64 = 800_000_000_000;
/// A period lasts two MTC periods, at 100 TSC ticks to the crystal clock's one.
const TICKS: u64 = 1600;

/// The host's TSC just after the trace has reached this length.
pub(super) fn tsc_after(length: usize) -> u64 {
    START + (length.div_ceil(PERIOD) as u64 + 1) * TICKS
}

/// One CPU's trace. With `offset` 0 it is what correlation makes of the trace with any other.
pub(super) fn trace(cpu: u32, periods: usize, offset: u64) -> Vec<u8> {
    let vmcs = [0x02, 0xc8, cpu as u8, 0x10, 0, 0, 0];
    let pip = |in_guest: bool| [0x02, 0x43, in_guest.into(), 0x20 << u8::from(in_guest), 0, 0, 0, 0];
    let mut bytes = Vec::new();
    for half in 0..2 * periods {
        let (in_guest, tsc) = (half % 2 == 1, START + half as u64 * TICKS / 2 + 37);
        let seen = if in_guest { tsc + offset } else { tsc };
        let [ctc_low, ctc_high, ..] = (tsc / 100).to_le_bytes();
        bytes.extend([0x02, 0x82].repeat(8));
        bytes.extend((seen << 8 | 0x19).to_le_bytes());
        bytes.extend([0x02, 0x73, ctc_low, ctc_high, 0, (tsc % 100) as u8, 0]);
        bytes.extend([&pip(in_guest)[..], &vmcs, &[0x02, 0x23]].concat());
        let end = [&pip(!in_guest)[..], &[0x59, (tsc / 800 + 1) as u8]].concat();
        let length = half / 2 * PERIOD + if in_guest { PERIOD } else { GUEST_TSC_AT - 16 };
        bytes.resize(length - end.len(), 0xaa);
        bytes.extend(end);
    }
    bytes
}

/// Begins a recording of these CPUs.
pub(super) fn start(layout: Layout, setup: &PtSetup, cpus: &[u32]) -> PtWriter {
    let mut writer =
        PtWriter::new(layout, &PtSetup { cpus: cpus.iter().max().unwrap() + 1, ..setup.clone() });
    cpus.iter().for_each(|&cpu| writer.itrace_start(cpu, START - TICKS));
    writer
}

/// Cuts a trace of `periods` into buffers that end inside a guest's TSC packet, at each of its bytes in turn.
pub(super) fn awkward_buffers(periods: usize) -> Vec<Range<usize>> {
    let cuts = (1..periods).step_by(5).map(|period| period * PERIOD + GUEST_TSC_AT + period / 5 % 8);
    let cuts: Vec<usize> = [0].into_iter().chain(cuts).chain([periods * PERIOD]).collect();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// A recording in normal mode of CPUs 1 and 5.
pub(super) fn recording(layout: Layout, setup: &PtSetup, periods: usize, offset: u64) -> Vec<u8> {
    let mut writer = start(layout, setup, &[1, 5]);
    let traces = [1, 5].map(|cpu| (cpu, trace(cpu, periods, offset)));
    for range in awkward_buffers(periods) {
        for (cpu, trace) in &traces {
            writer.trace(*cpu, range.start as u64, &trace[range.clone()], tsc_after(range.end));
        }
    }
    writer.finish()
}

/// A recording of about 800 KB, and the same in host time.
pub(super) fn original_and_corrected() -> [Vec<u8>; 2] {
    [OFFSET, 0].map(|offset| recording(Layout::default(), &PtSetup::default(), 400, offset))
}
