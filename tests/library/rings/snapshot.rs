use std::ops::Range;

use fastrand::Rng;
use ptcorr_core::snapshot::{Overlap, overlap, overlap_at};

const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/// Noise with PSBs and runs of PAD. It need not decode: stitching looks at bytes only.
fn stream(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < len {
        match rng.u8(..40) {
            0 => bytes.extend(PSB),
            1..4 => bytes.extend(vec![0; rng.usize(..12)]),
            _ => bytes.push(rng.u8(..)),
        }
    }
    bytes.truncate(len);
    bytes
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// Checks that joining two windows at `found` gives the stream that they were cut from.
#[track_caller]
fn assert_joins(stream: &[u8], a: Range<usize>, b: Range<usize>, found: Overlap) {
    let (earlier, later) = (padded(&stream[a.clone()]), padded(&stream[b.clone()]));
    let repeat = found.repeat().unwrap_or_else(|| panic!("{a:?} and {b:?} overlap"));
    assert_eq!(earlier[repeat.in_earlier()], later[repeat.in_later()]);
    assert_eq!(a.start + repeat.in_earlier().start, a.start.max(b.start));
    assert!(repeat.in_later().end <= b.len(), "padding counted as trace");
    let joined = [&earlier[..repeat.in_earlier().end], &later[repeat.in_later().end..b.len()]].concat();
    assert_eq!(joined, stream[a.start..b.end], "{a:?} {b:?}");
}

#[test]
fn windows_on_a_stream_are_joined_exactly_or_not_at_all() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let stream = stream(&mut rng, 3000);
        let a = rng.usize(..500)..rng.usize(800..1500);
        let b_end = a.end + [0, rng.usize(..9), rng.usize(..1500)][rng.usize(..3)];
        let b = [a.start, rng.usize(..b_end), (a.end - rng.usize(..40))][rng.usize(..3)]..b_end;
        let found = overlap(&padded(&stream[a.clone()]), &padded(&stream[b.clone()]));
        if b.start >= a.end {
            assert_eq!(found, Overlap::None);
        } else if found != Overlap::None || a.end - b.start > 150 {
            assert_joins(&stream, a, b, found);
        }
    }
}

#[test]
fn offsets_join_windows_that_overlap_or_touch() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let stream = stream(&mut rng, 900);
        let base = [0, u64::MAX - 300][rng.usize(..2)];
        let a = rng.usize(..200)..rng.usize(200..400);
        let b = rng.usize(..500);
        let b = b..b.max(a.end) + rng.usize(..300);
        let offset = |window: &Range<usize>| base.wrapping_add(window.start as u64);
        let found =
            overlap_at(&padded(&stream[a.clone()]), offset(&a), &padded(&stream[b.clone()]), offset(&b));
        if b.start <= a.end {
            assert_joins(&stream, a, b, found);
        } else if b.start > a.end + 7 {
            assert_eq!(found, Overlap::None);
        }
    }
}

#[test]
fn offsets_that_the_bytes_contradict_are_not_believed() {
    assert_eq!(overlap_at(b"abcdefgh", 0, b"stuvwxyz", 4), Overlap::None);
}

#[test]
fn a_short_match_counts_only_if_it_is_varied() {
    let stream = stream(&mut Rng::with_seed(3), 400);
    let join =
        |shared: &[u8]| overlap(&[&stream[..200], shared].concat(), &[shared, &stream[200..]].concat());
    assert_eq!(join(&PSB), Overlap::None);
    assert_eq!(join(&[0; 100]), Overlap::None);
    assert_eq!(join(b"\x19abc"), Overlap::None);
    let varied: Vec<u8> = (1..25u8).map(|n| n.wrapping_mul(n)).collect();
    assert_eq!(join(&varied).repeat().unwrap().in_later().start, 0);
}

#[test]
fn a_loop_without_timestamps_proves_no_continuation() {
    let period = stream(&mut Rng::with_seed(4), 300);
    let looping = period.repeat(10);
    assert_eq!(overlap(&looping[..1000], &looping[1700..2700]), Overlap::None);
    let after_the_loop = [&period[..200], &stream(&mut Rng::with_seed(5), 800)].concat();
    assert_eq!(overlap(&looping[..800], &after_the_loop), Overlap::None);
}

/// A quadratic search would need some 10^11 steps for each of these.
#[test]
fn hostile_input_finishes() {
    let period = stream(&mut Rng::with_seed(6), 100);
    for unit in [&[0][..], &PSB, &period] {
        let plain = unit.repeat((1 << 20) / unit.len());
        let spoiled = [&plain[..plain.len() / 2], &[0xee]].concat();
        for (earlier, later) in [(&plain, &plain), (&plain, &spoiled), (&spoiled, &plain)] {
            assert_eq!(overlap(earlier, later), Overlap::None);
        }
    }
}

#[test]
fn empty_snapshots_do_not_overlap() {
    for (earlier, later) in [(&[][..], &[][..]), (&[], &PSB), (&PSB, &[])] {
        assert_eq!(overlap(earlier, later), Overlap::None);
    }
}
