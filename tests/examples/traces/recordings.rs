//! A perf.data for each way in which trace is laid out in one.

use std::path::Path;
use std::{fs, io};

use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};
use ptcorr_tests::sim::{CpuTrace, Owner, Scenario, Simulation, TrueStamp};

/// Writes one CPU's bytes, recorded or corrected, as it sees fit.
type Arrangement = fn(&mut PtWriter, &CpuTrace, &[u8]);

fn guest_stamps(cpu: &CpuTrace) -> Vec<&TrueStamp> {
    cpu.stamps.iter().filter(|stamp| stamp.owner == Owner::Guest).collect()
}

fn end_tsc(cpu: &CpuTrace) -> u64 {
    cpu.stamps.last().expect("the trace has stamps").host_tsc + 100_000
}

/// Each buffer ends inside a guest stamp, so perf's padding falls there too.
fn cut_stamps(writer: &mut PtWriter, cpu: &CpuTrace, bytes: &[u8]) {
    let mut start = 0;
    for end in guest_stamps(cpu).iter().map(|stamp| stamp.offset + 3).chain([bytes.len()]) {
        writer.trace(0, start as u64, &bytes[start..end], end_tsc(cpu));
        start = end;
    }
}

/// Two losses: one that cuts a packet inside a buffer, which an AUX record marks, and one between buffers.
fn losses(writer: &mut PtWriter, cpu: &CpuTrace, bytes: &[u8]) {
    let stamps = guest_stamps(cpu);
    let psb = |index: usize| stamps[index].sync.expect("nothing is damaged");
    let first = &bytes[..stamps[10].offset];
    let joined = [first, &bytes[psb(15)..psb(25)]].concat();
    writer.aux(0, 0, first.len() as u64, true, end_tsc(cpu));
    writer.auxtrace(0, 0, &joined[..joined.len() - joined.len() % 8], end_tsc(cpu));
    writer.trace(0, psb(30) as u64, &bytes[psb(30)..], end_tsc(cpu));
}

/// Samples that overlap, out of order in the file.
fn samples(writer: &mut PtWriter, cpu: &CpuTrace, bytes: &[u8]) {
    for (first, last) in [(10, 30), (0, 20), (25, 40)] {
        let [start, end] = [first, last].map(|index| cpu.stamps[index].sync.expect("nothing is damaged"));
        writer.aux_sample(0, &bytes[start..end], cpu.stamps[last].host_tsc);
    }
}

pub(crate) fn write(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let save = |name: &str, recorded: Vec<u8>, corrected: Vec<u8>| {
        assert!(recorded != corrected);
        fs::write(folder.join(format!("{name}.data")), recorded)?;
        fs::write(folder.join(format!("{name}.true")), corrected)
    };

    let snapshots = Scenario { snapshot_bytes: 48 << 10, ..Scenario::default() };
    let offset_change = Scenario { offset_changes: 1, ..Scenario::default() };
    for (name, scenario) in [("snapshots", snapshots), ("offset-change", offset_change)] {
        let recording = Simulation::run(&scenario).perf_data();
        save(name, recording.bytes, recording.corrected)?;
    }

    let simulation = Simulation::run(&Scenario { cpus: 1, retimes: 0.0, ..Scenario::default() });
    let cpu = &simulation.cpus[0];
    let arrangements: [(&str, PtSetup, Arrangement); 4] = [
        ("cut-stamps", simulation.setup(), cut_stamps),
        ("per-thread", PtSetup { per_thread: true, ..simulation.setup() }, cut_stamps),
        ("losses", simulation.setup(), losses),
        ("samples", PtSetup { aux_sample: true, ..simulation.setup() }, samples),
    ];
    for (name, setup, arrange) in arrangements {
        let [recorded, corrected] = [&cpu.recorded, &cpu.corrected].map(|bytes| {
            let mut writer = PtWriter::new(Layout::default(), &setup);
            writer.itrace_start(0, simulation.scenario.start_tsc);
            arrange(&mut writer, cpu, bytes);
            writer.finish()
        });
        save(name, recorded, corrected)?;
    }
    Ok(())
}
