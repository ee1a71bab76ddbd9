use fastrand::Rng;
use ptcorr_core::coresight::{BARRIER, Deformatter, Event, Framing, SyncFinder};
use ptcorr_tests::sink_model::{bursts, format, noise, through_port};

pub(super) const VECTOR: &[u8] = b"\x21\xaa\x10\xbb\x23\xcc\x42\xdd\x21\xee\x00\x11\x22\x33\x01\x06";
const IDS: &[u8] = &[0x01, 0x10, 0x11, 0x6f];

/// Feeds `bytes` in pieces of the lengths that `piece` gives.
pub(super) fn events(
    deformatter: &mut Deformatter,
    bytes: &[u8],
    mut piece: impl FnMut() -> usize,
) -> Vec<Event> {
    let (mut events, mut rest) = (Vec::new(), bytes);
    while !rest.is_empty() {
        let mut input = rest.split_off(..piece().min(rest.len())).unwrap();
        events.extend(std::iter::from_fn(|| deformatter.next(&mut input)));
        assert!(input.is_empty());
    }
    events
}

fn whole(framing: Framing, bytes: &[u8]) -> Vec<Event> {
    events(&mut Deformatter::new(framing), bytes, || usize::MAX)
}

/// The bytes that belong to a source, as (ID, byte).
fn items(events: &[Event]) -> Vec<(u8, u8)> {
    let mut items = Vec::new();
    for event in events {
        if let Event::Data(run) = event
            && let Some(id) = run.source()
        {
            items.extend(run.bytes().iter().map(|&byte| (id, byte)));
        }
    }
    items
}

#[test]
fn a_known_frame_is_split_by_source() {
    let ids = [0x10, 0x10, 0x10, 0x10, 0x11, 0x11, 0x10, 0x10, 0x10, 0x10, 0x10];
    let expected: Vec<_> = ids.into_iter().zip(*b"\xaa\x11\xbb\xcc\x42\xdd\xee\x00\x11\x22\x33").collect();
    assert_eq!(items(&whole(Framing::Memory, VECTOR)), expected);
}

#[test]
fn formatted_bytes_come_back_however_the_input_is_cut() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let sent = bursts(&mut rng, IDS, 500);
        let frames = format(&sent);
        let port = [noise(&mut rng, 21), through_port(&mut rng, &frames)].concat();
        for (framing, bytes) in [(Framing::Memory, frames), (Framing::Port, port)] {
            let mut deformatter = Deformatter::new(framing);
            let found = events(&mut deformatter, &bytes, || rng.usize(..40));
            assert_eq!(items(&found), sent);
            assert_eq!(found, whole(framing, &bytes));
            assert_eq!((deformatter.offset(), deformatter.pending()), (bytes.len() as u64, 0));
        }
    }
}

#[test]
fn after_a_barrier_bytes_have_no_owner_until_an_id() {
    let frames = format(&[(0x10, 2); 60]);
    let found = whole(Framing::Memory, &[&frames[..16], &BARRIER, &frames[16..32], VECTOR].concat());
    let ids: Vec<_> =
        found.iter().map(|event| if let Event::Data(run) = event { run.id() } else { Some(0xff) }).collect();
    assert_eq!(ids, [Some(0x10), Some(0xff), None, Some(0x10), Some(0x11), Some(0x10)]);
    assert_eq!(found[1], Event::Barrier);
}

#[test]
fn a_restart_skips_the_frame_that_a_gap_cut() {
    let frames = VECTOR.repeat(3);
    for cut in 1..=16 {
        let mut deformatter = Deformatter::new(Framing::Memory);
        events(&mut deformatter, &frames[..21], || 5);
        assert_eq!(deformatter.pending(), 5);
        deformatter.restart_at(4096 + cut as u64);
        assert_eq!(events(&mut deformatter, &frames[cut..], || 5), whole(Framing::Memory, &frames[16..]));
    }
}

#[test]
fn a_port_that_drops_bytes_recovers_at_the_next_frame_sync() {
    let intact = whole(Framing::Memory, VECTOR);
    for kept in 1..14 {
        let bytes = [&BARRIER[..4], VECTOR, &VECTOR[..kept], &BARRIER[..4], VECTOR].concat();
        assert_eq!(
            whole(Framing::Port, &bytes),
            [&intact[..], &[Event::SyncLost], &intact].concat(),
            "{kept}"
        );
    }
}

#[test]
fn the_first_a_sync_is_found_across_pieces() {
    let bytes = [&[0; 10][..], &[0x80, 7], &[0; 300], &[0x80], &[0; 11], &[0x80]].concat();
    for cut in 0..bytes.len() {
        let mut finder = SyncFinder::new();
        assert_eq!(finder.feed(&bytes[..cut]), (cut > 312).then_some(301));
        assert_eq!(finder.feed(&bytes[cut..]), Some(301));
    }
}
