//! A trace in bursts, one of which overflows the collector's sink.

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use ptcorr_core::correlate::GuestClock;
use ptcorr_core::correlate::live::Counts;
use ptcorr_core::packet::find_psb;
use ptcorr_core::vmx::Kind;
use ptcorr_tests::sim::{CpuTrace, Owner, Scenario, Simulation, TrueStamp};

use crate::c_text;
use crate::monitor::true_transitions;

/// As in `c-examples/collector/hardware.h`.
const SINK_SIZE: usize = 512;
const FRAME: usize = 16;
const OVERFLOWING_BURST: usize = 5 * SINK_SIZE;

/// The bytes that are overwritten if the burst from `start` overflows.
fn overwritten(start: usize) -> Range<usize> {
    start..start + OVERFLOWING_BURST - SINK_SIZE
}

/// A stamp that a gap parts from its PSB+ cannot be solved, so the gap must lie clear of them.
fn is_clear_of_stamps(cpu: &CpuTrace, lost: &Range<usize>) -> bool {
    cpu.stamps.iter().all(|stamp| [lost.start, lost.end].iter().all(|cut| stamp.offset.abs_diff(*cut) > 128))
}

fn plan_bursts(cpu: &CpuTrace) -> (Vec<usize>, Range<usize>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut bursts, mut start, mut lost) = (Vec::new(), 0, None);
    while start < cpu.recorded.len() {
        let mut burst = (FRAME * rng.usize(1..SINK_SIZE / FRAME)).min(cpu.recorded.len() - start);
        if lost.is_none() && start > cpu.recorded.len() / 2 && is_clear_of_stamps(cpu, &overwritten(start)) {
            (burst, lost) = (OVERFLOWING_BURST, Some(overwritten(start)));
        }
        bursts.push(burst);
        start += burst;
    }
    (bursts, lost.expect("some place suits a gap"))
}

pub(crate) fn write(folder: &Path) -> io::Result<()> {
    let scenario = Scenario { cpus: 1, cyc: true, retimes: 0.0, decoys: 0.1, ..Scenario::default() };
    let mut simulation = Simulation::run(&scenario);
    let offsets = simulation.offsets();
    let cpu = &mut simulation.cpus[0];
    let padded = cpu.recorded.len().next_multiple_of(FRAME);
    cpu.recorded.resize(padded, 0);
    cpu.corrected.resize(padded, 0);
    let (bursts, lost) = plan_bursts(cpu);

    let vcpus: Vec<_> =
        offsets.iter().filter_map(|given| Some((given.vmcs?, given.clock.offset()))).collect();
    let known = |(vmcs, offset): &(u64, u64)| {
        format!("{{.size = sizeof(ptcorr_offset), .vmcs = {vmcs:#x}, .offset = {offset:#x}}}")
    };
    let source = [
        c_text::traced_cpu(&scenario),
        c_text::traced_machine(&scenario),
        c_text::array("const ptcorr_offset known_offsets", vcpus.iter().map(known)),
        c_text::array("static const uint8_t trace", &cpu.recorded),
        c_text::array("static const uint16_t bursts", bursts),
    ];
    fs::write(folder.join("collector.inc"), source.concat())?;

    // What follows the gap starts at a PSB, and so do the exits that can be seen there.
    let resumed = lost.end + FRAME + find_psb(&cpu.corrected[lost.end + FRAME..]).expect("a PSB follows");
    let exits = true_transitions(&scenario, cpu).into_iter().filter(|event| {
        event.kind == Kind::Exit && !(lost.start..resumed).contains(&(event.offset as usize))
    });
    let rows = exits.map(|exit| format!("{:#x} {:#x}\n", exit.vmcs.unwrap_or(0), exit.tsc.unwrap_or(0)));
    fs::write(folder.join("collector.exits"), rows.collect::<String>())?;

    let kept = cpu.stamps.iter().filter(|stamp| !(lost.start..resumed).contains(&stamp.offset));
    let rows = kept.clone().map(|stamp| format!("{:#x}\n", stamp.host_tsc));
    fs::write(folder.join("collector.stamps"), rows.collect::<String>())?;
    let (guests, hosts): (Vec<&TrueStamp>, _) = kept.partition(|stamp| stamp.owner == Owner::Guest);
    let mut counts = Counts::default();
    (counts.host, counts.rewritten) = (hosts.len() as u64, guests.len() as u64);
    let mut log = format!("the sink overflowed at offset {}: {FRAME} or more bytes lost\n", lost.start);
    log.extend(vcpus.iter().map(|(vmcs, offset)| {
        let clock = format!("GuestClock {{ offset: {offset:#x}, multiplier: {} }}", GuestClock::UNSCALED);
        format!("VMCS Some({vmcs:#x}): Some({clock}), Confirmed\n")
    }));
    log += &format!("{} bytes: {counts:?}\n", cpu.recorded.len() - lost.len());
    fs::write(folder.join("collector.log"), log)
}
