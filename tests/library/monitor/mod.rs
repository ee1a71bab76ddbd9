//! From raw trace to VM events in host time.

mod c_api;
mod forward_pass;
mod times;

use std::ops::Range;

use ptcorr_core::correlate::GivenOffset;
use ptcorr_core::correlate::live::{self, VmcsEntry};
use ptcorr_core::packet::Packet;
use ptcorr_tests::sim::{CpuTrace, Simulation};

fn table_of(given: &[GivenOffset]) -> Vec<VmcsEntry> {
    let mut table = vec![VmcsEntry::EMPTY; 32];
    given.iter().for_each(|given| live::give(&mut table, *given).unwrap());
    table
}

/// The seeds of the mixes to try. `PROPTEST_CASES` asks for more.
fn seeds() -> Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap())
}

/// The true offsets, unless they change: a table holds one for each vCPU.
fn steady_offsets(simulation: &Simulation) -> Vec<GivenOffset> {
    if simulation.scenario.offset_changes == 0 { simulation.offsets() } else { Vec::new() }
}

/// Cuts a range of a CPU's trace where its ring was full.
fn stretches(cpu: &CpuTrace, range: Range<usize>) -> Vec<Range<usize>> {
    let losses = cpu.losses.iter().copied().filter(|loss| range.contains(loss));
    let cuts: Vec<_> = [range.start].into_iter().chain(losses).chain([range.end]).collect();
    cuts.array_windows().map(|[start, end]| *start..*end).collect()
}

fn encode(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.encode().to_vec()).collect()
}
