//! The monitor on raw trace, beside the tracker on the same trace in host time.

use std::collections::HashMap;
use std::iter;

use ptcorr_core::correlate::Config;
use ptcorr_core::correlate::live::VmcsEntry;
use ptcorr_core::monitor::Monitor;
use ptcorr_core::vmx::{Event, Kind, Tracker};

/// An MTC may be this much later than the TSC packet after it. Time never steps back, so a clock that knew the time
/// already keeps the MTC's, and one that regains it there takes the TSC's.
const MTC_SLIP: u64 = 64;

/// The events of stretches of trace, which have a loss between each two, fed in chunks of this length.
pub fn monitor_events(
    config: &Config,
    table: &mut [VmcsEntry],
    stretches: &[&[u8]],
    chunk_len: usize,
) -> Vec<Event> {
    let (mut monitor, mut events) = (Monitor::new(config), Vec::new());
    for (index, stretch) in stretches.iter().enumerate() {
        if index > 0 {
            monitor.mark_loss();
        }
        for mut chunk in stretch.chunks(chunk_len) {
            events.extend(iter::from_fn(|| monitor.next_event(table, &mut chunk)));
        }
    }
    monitor.finish();
    events.extend(iter::from_fn(|| monitor.next_event(table, &mut &[][..])));
    events
}

/// The same for trace that is in host time.
pub fn tracker_events(config: &Config, stretches: &[&[u8]]) -> Vec<Event> {
    let (mut tracker, mut events) = (Tracker::with_errata(config.timing, config.errata), Vec::new());
    config.start_tsc.into_iter().for_each(|tsc| tracker.set_reference(tsc));
    for (index, mut stretch) in stretches.iter().copied().enumerate() {
        if index > 0 {
            tracker.mark_loss();
        }
        events.extend(iter::from_fn(|| tracker.next_event(&mut stretch)));
    }
    tracker.finish();
    events.extend(iter::from_fn(|| tracker.next_event(&mut &[][..])));
    events
}

/// Asserts that `found` has the entries and exits of `truth`, each with the true time or none, and that no other
/// event's time is out of place among them. Gives how many of them have a time, and how many there are.
pub fn assert_no_wrong_time(found: &[Event], truth: &[Event], tolerance: u64) -> (usize, usize) {
    let is_transition = |event: &&Event| matches!(event.kind, Kind::Entry | Kind::Exit);
    let outline = |events: &[Event]| -> Vec<_> {
        events.iter().filter(is_transition).map(|event| (event.kind, event.offset, event.vmcs)).collect()
    };
    assert_eq!(outline(found), outline(truth));

    let by_place: HashMap<_, _> = truth.iter().map(|event| ((event.kind, event.offset), event)).collect();
    let mut regained = None;
    for event in found {
        if matches!(event.kind, Kind::InHost | Kind::InGuest) {
            regained = event.tsc;
        }
        let Some(tsc) = event.tsc else { continue };
        let tolerance = if regained == Some(tsc) { MTC_SLIP } else { tolerance };
        let is_right = match by_place.get(&(event.kind, event.offset)).and_then(|event| event.tsc) {
            Some(true_tsc) if is_transition(&event) => tsc.abs_diff(true_tsc) <= tolerance,
            _ => {
                let (before, after) =
                    truth.split_at(truth.partition_point(|other| other.offset < event.offset));
                let earliest = before.iter().rev().find_map(|other| other.tsc);
                let sure =
                    after.iter().filter(|other| other.offset > event.offset && !other.tsc_is_lower_bound);
                let latest = sure.into_iter().find_map(|other| other.tsc);
                earliest.is_none_or(|earliest| tsc + tolerance >= earliest)
                    && latest.is_none_or(|latest| tsc <= latest + tolerance)
            }
        };
        assert!(is_right, "{event:x?}\nbeside {:x?}", by_place.get(&(event.kind, event.offset)));
    }
    let transitions = found.iter().filter(is_transition);
    (transitions.clone().filter(|event| event.tsc.is_some()).count(), transitions.count())
}
