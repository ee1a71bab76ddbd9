//! The model of guests.

mod c_api;
mod kvm;
mod long;
mod mixes;
mod real;

use std::collections::BTreeMap;
use std::convert::Infallible;

use ptcorr_core::correlate::GivenOffset;
use ptcorr_core::guests::{Activity, Guests, Span};
use ptcorr_core::recording::{Correlated, PerfData, Recording};
use ptcorr_hosted::room::{Arena, HeapRoom};

fn correlate<'a>(bytes: &'a [u8], given: &'a [GivenOffset], arena: &'a Arena) -> Correlated<'a> {
    let room = HeapRoom::new(arena, 1.try_into().ok());
    let recording = Recording::new(PerfData::parse(bytes, &room).unwrap(), &room).unwrap();
    Correlated::with_recorded_clocks(recording, given, &[], &room, |_| {}).unwrap()
}

fn guests_of<'a>(correlated: &Correlated<'a>, arena: &'a Arena, threads: usize) -> Guests<'a> {
    Guests::new(correlated, &HeapRoom::new(arena, threads.try_into().ok())).unwrap()
}

fn read<'a>(bytes: &'a [u8], arena: &'a Arena) -> Guests<'a> {
    guests_of(&correlate(bytes, &[], arena), arena, 1)
}

fn spans(guests: &Guests<'_>, vcpu: usize) -> Vec<Span> {
    let mut spans = Vec::new();
    let Ok(()) = guests.visit_spans(vcpu, |span| {
        spans.push(span);
        Ok::<(), Infallible>(())
    });
    spans
}

/// The ticks of each activity within each exit.
fn exit_times(guests: &Guests<'_>) -> BTreeMap<(usize, Activity), u64> {
    let mut times = BTreeMap::new();
    for span in (0..guests.vcpus().len()).flat_map(|vcpu| spans(guests, vcpu)) {
        span.exit.inspect(|exit| *times.entry((*exit, span.activity)).or_default() += span.time.length());
    }
    times
}

fn pid_of(guests: &Guests<'_>, vcpu: usize) -> Option<u32> {
    guests.vms()[guests.vcpus()[vcpu].vm].pid
}
