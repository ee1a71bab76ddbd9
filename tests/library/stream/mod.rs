//! The rules of the packet interpreter, each on a small trace, as the VM tracker shows them.

mod addresses;
mod errata;
mod sides;
mod truth;

use ptcorr_core::clock::{Ratio, Timing};
use ptcorr_core::packet::Ip;
use ptcorr_core::packet::Packet::{self, *};
use ptcorr_core::stream::Errata;
use ptcorr_core::vmx::{Event, Kind, Tracker};
use ptcorr_tests::ip::{SUPPRESSED, low16};

const KERNEL: u64 = 0xffff_8888_4444_0000;
const HOST: Packet = Pip { cr3: 0x1000, non_root: false };
const GUEST: Packet = Pip { cr3: 0x2000, non_root: true };
const TNT: Packet = Tnt { bits: 1, count: 1 };
const TIP: Packet = Tip(low16(0x1111));
const FUP: Packet = Fup(low16(0x2222));
const ENABLE: Packet = TipPge(low16(0x3333));
const DISABLE: Packet = TipPgd(SUPPRESSED);
const TMA: Packet = Tma { ctc: 0, fast_counter: 0 };
const IN_HOST: &[Packet] = &[Psb, HOST, Vmcs(7), Tsc(1000), TMA, Fup(Ip::full(KERNEL)), PsbEnd];
const IN_GUEST: &[Packet] = &[Psb, GUEST, Vmcs(7), Tsc(1000), TMA, Fup(Ip::full(KERNEL)), PsbEnd];
const ENTRY: &[Packet] = &[GUEST, TIP];
const EXIT: &[Packet] = &[FUP, HOST, TIP];

fn encode(parts: &[&[Packet]]) -> Vec<u8> {
    parts.concat().iter().flat_map(|packet| packet.encode().to_vec()).collect()
}

/// An MTC every 100 ticks.
fn timing() -> Timing {
    let mut timing = Timing::default();
    (timing.tsc_ctc, timing.mtc_period) = (Ratio::new(100, 1), Some(0));
    timing
}

fn track<'a>(mut tracker: Tracker, chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Event> {
    let mut events = Vec::new();
    for mut chunk in chunks {
        events.extend(std::iter::from_fn(|| tracker.next_event(&mut chunk)));
    }
    tracker.finish();
    events.extend(std::iter::from_fn(|| tracker.next_event(&mut &[][..])));
    events
}

/// The events, which must be the same wherever the bytes are cut.
#[track_caller]
fn events_under(errata: Errata, bytes: &[u8]) -> Vec<Event> {
    let tracker = Tracker::with_errata(timing(), errata);
    let whole = track(tracker.clone(), [bytes]);
    assert_eq!(track(tracker.clone(), bytes.chunks(1)), whole);
    for at in 0..bytes.len() {
        assert_eq!(track(tracker.clone(), [&bytes[..at], &bytes[at..]]), whole, "cut at {at}");
    }
    whole
}

#[track_caller]
fn events(parts: &[&[Packet]]) -> Vec<Event> {
    events_under(Errata::all(), &encode(parts))
}

#[track_caller]
fn last(kind: Kind, parts: &[&[Packet]]) -> Event {
    let events = events(parts);
    assert_eq!(events.last().map(|event| event.kind), Some(kind), "{parts:?}: {}", story(&events));
    events[events.len() - 1]
}

/// Such as `in-host overflow vm-exit?`, where the mark says that the event is inferred.
fn story(events: &[Event]) -> String {
    let word = |event: &Event| {
        let is_in_doubt = event.inferred && matches!(event.kind, Kind::Entry | Kind::Exit);
        format!("{}{}", event.kind.name().to_str().unwrap(), if is_in_doubt { "?" } else { "" })
    };
    events.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn story_of(parts: &[&[Packet]]) -> String {
    story(&events(parts))
}
