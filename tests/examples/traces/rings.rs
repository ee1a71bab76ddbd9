//! Recordings for the mock of Linux's AUX ring to replay.

use std::path::Path;
use std::{fs, io};

use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};
use ptcorr_tests::sim::{Scenario, Simulation};

/// As in `tests/c/collectors.py`.
const RING_SIZE: usize = 32 << 10;

pub(crate) fn write(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let scenario = Scenario { cpus: 1, cyc: true, bytes_per_cpu: 1 << 20, ..Scenario::default() };
    let simulation = Simulation::run(&scenario);
    let cpu = &simulation.cpus[0];
    let psbs: Vec<usize> = cpu.stamps.iter().filter_map(|stamp| stamp.sync).collect();
    let tsc_after = |end| cpu.stamps.iter().find(|stamp| stamp.offset >= end).map(|stamp| stamp.host_tsc);

    let mut writer = PtWriter::new(Layout::default(), &simulation.setup());
    let (mut start, mut head) = (0, 0);
    for round in 1.. {
        let is_full = round % 20 == 0;
        let len = if is_full { RING_SIZE } else { RING_SIZE / 4 + 3 };
        let Some(tsc) = tsc_after(start + len) else { break };
        writer.aux(0, head, len as u64, is_full, tsc);
        writer.auxtrace(0, head, &cpu.recorded[start..start + len], tsc);
        (start, head) = (start + len, head + len as u64);
        if is_full {
            start = psbs.iter().copied().find(|psb| *psb > start + RING_SIZE).unwrap_or(cpu.recorded.len());
        }
    }
    fs::write(folder.join("small-ring"), writer.finish())?;

    let mut writer = PtWriter::new(Layout::default(), &PtSetup { snapshot: true, ..simulation.setup() });
    for start in (1..).map(|round| round * (3 * RING_SIZE + 1000)) {
        let Some(tsc) = tsc_after(start + RING_SIZE) else { break };
        writer.auxtrace(0, start as u64, &cpu.recorded[start..start + RING_SIZE], tsc);
    }
    fs::write(folder.join("snapshot"), writer.finish())
}
