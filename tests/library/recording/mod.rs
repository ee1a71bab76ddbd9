//! From the records of a perf.data to its trace in host time.

mod batch_order;
mod c_api;
mod host_time;
mod parts;
mod recorded_clocks;
mod room;
mod sideband;

use ptcorr_core::recording::{Correlated, PerfData, Recording};
use ptcorr_hosted::room::{Arena, HeapRoom};

fn open<'a>(bytes: &'a [u8], arena: &'a Arena) -> Recording<'a> {
    let room = HeapRoom::new(arena, None);
    Recording::new(PerfData::parse(bytes, &room).unwrap(), &room).unwrap()
}

fn correlate<'a>(bytes: &'a [u8], arena: &'a Arena, threads: usize) -> Correlated<'a> {
    let room = HeapRoom::new(arena, threads.try_into().ok());
    Correlated::new(open(bytes, arena), &[], &room, |_| {}).unwrap()
}
