//! Recordings as `perf record -e cs_etm//` makes them.

use super::{Event, Layout, Machine, Writer};

const PMU_TYPE: u32 = 9;
const MAGIC_ETM4: u64 = 0x4040_4040_4040_4040;

/// Starts a recording with one ETMv4 for each trace ID, on CPUs 0 and up. CPU `n` has the event ID `100 + n`.
pub fn coresight_writer(layout: Layout, trace_ids: &[u8], snapshot: bool) -> Writer {
    let (cpus, pmu) = (trace_ids.len() as u32, Some(("cs_etm".to_owned(), PMU_TYPE)));
    let (arch, cpuid) = ("aarch64".to_owned(), "0x00000000410fd030".to_owned());
    let machine = Machine { arch, cpuid, cpus, pmu, ..Machine::default() };
    let mut writer =
        Writer::new(layout, &machine, vec![Event::beside_trace("cs_etm//", PMU_TYPE, 100, cpus)]);
    let mut info = writer.fields().words(&[1, u64::from(PMU_TYPE) << 32 | u64::from(cpus), snapshot.into()]);
    for (cpu, &trace_id) in (0..).zip(trace_ids) {
        info =
            info.words(&[MAGIC_ETM4, cpu, 7, 0, trace_id.into(), 0x2800_0ea1, 0x4100_f403, 0x488, 0, 0xcc]);
    }
    writer.auxtrace_info(3, &info);
    writer
}
