use std::num::NonZeroUsize;

use fastrand::Rng;
use ptcorr_core::ring::{Error, Loss, Mode, Reader, Window, WrappingReader, Writer};
use ptcorr_tests::sink_model::{Producer, noise, trace};

fn ring_size(rng: &mut Rng) -> usize {
    if rng.bool() { 1 << rng.usize(..12) } else { rng.usize(1..3000) }
}

/// Favours nothing, whole laps and their neighbours.
fn amount(rng: &mut Rng, size: usize) -> usize {
    match rng.u8(..4) {
        0 => size * rng.usize(..4),
        1 => size * rng.usize(1..3) + rng.usize(..3) - 1,
        2 => rng.usize(..=size),
        _ => rng.usize(..4 * size),
    }
}

fn limit(rng: &mut Rng, size: usize) -> NonZeroUsize {
    NonZeroUsize::new(if rng.bool() { rng.usize(1..=size) } else { usize::MAX }).unwrap()
}

/// Zero, or so near 2^64 that it will overflow.
fn first_head(rng: &mut Rng, size: usize) -> u64 {
    if rng.bool() { 0 } else { u64::MAX - rng.u64(..5 * size as u64) }
}

/// The window's bytes, which every way of getting them must agree on.
fn contents(window: Window, ring: &mut [u8]) -> Vec<u8> {
    let bytes = window.slices(ring).unwrap().concat();
    assert_eq!(window.ranges().map(|range| &ring[range]).concat(), bytes);
    bytes
}

#[test]
fn a_growing_head_gives_the_newest_bytes_and_the_exact_loss() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..400 {
        let size = ring_size(&mut rng);
        let (first, limit) = (first_head(&mut rng, size), limit(&mut rng, size));
        let mut producer = Producer::new(noise(&mut rng, size), (first % size as u64) as usize);
        let mut reader = Reader::new(size, Mode::Snapshot, first).unwrap().with_limit(limit);
        for _ in 0..10 {
            let written = amount(&mut rng, size);
            producer.write(&trace(&mut rng, written));
            let total = producer.history.len();
            let window = reader.read(first.wrapping_add(total as u64)).unwrap();
            let kept = written.min(size).min(limit.get());
            assert_eq!(contents(window, &mut producer.memory), producer.history[total - kept..]);
            assert_eq!(window.lost(), Loss::Exactly((written - kept) as u64));
            assert_eq!(window.offset(), first.wrapping_add((total - kept) as u64));
        }
    }
}

#[test]
fn normal_mode_delivers_every_byte_once() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..400 {
        let size = ring_size(&mut rng);
        let mut tail = first_head(&mut rng, size);
        let mut ring = noise(&mut rng, size);
        let mut writer = Writer::new(size, tail).unwrap();
        let mut reader = Reader::new(size, Mode::Normal, tail).unwrap().with_limit(limit(&mut rng, size));
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        for round in 0.. {
            let room = writer.room(tail).unwrap();
            assert_eq!(room, size - (sent.len() - received.len()));
            if round < 10 {
                let len = amount(&mut rng, size).min(room);
                let bytes = trace(&mut rng, len);
                writer.write(&mut ring, &bytes).unwrap();
                sent.extend(bytes);
            }
            let window = reader.read(writer.head()).unwrap();
            assert_eq!(window.lost(), Loss::NONE);
            received.extend(contents(window, &mut ring));
            tail = window.tail();
            if round >= 10 && window.is_empty() {
                break;
            }
        }
        assert_eq!(received, sent);
    }
}

#[test]
fn a_producer_that_ignores_the_tail_is_reported() {
    let mut reader = Reader::new(10, Mode::Normal, 0).unwrap().with_limit(NonZeroUsize::new(6).unwrap());
    let [first, second] = [reader.read(23).unwrap(), reader.read(23).unwrap()];
    assert_eq!((first.lost(), first.ranges()), (Loss::Exactly(13), [3..9, 0..0]));
    assert_eq!((second.lost(), second.ranges()), (Loss::NONE, [9..10, 0..3]));
}

#[test]
fn a_wrapping_head_gives_the_newest_bytes_and_never_hides_a_lap() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..400 {
        let size = ring_size(&mut rng);
        let limit = limit(&mut rng, size);
        let mut reader = WrappingReader::new(size).unwrap().with_limit(limit);
        let mut producer = Producer::new(vec![0; size], 0);
        if rng.bool() {
            producer = Producer::new(noise(&mut rng, size), rng.usize(..size));
            reader.read(&producer.memory, producer.place as u64).unwrap();
        }
        for _ in 0..10 {
            let written = amount(&mut rng, size);
            producer.write(&trace(&mut rng, written));
            let window = reader.read(&producer.memory, producer.place as u64).unwrap();
            assert!(window.len() <= written);
            assert!(producer.history.ends_with(&contents(window, &mut producer.memory)));
            let missing = (written - window.len()) as u64;
            match window.lost() {
                Loss::Exactly(lost) => assert_eq!(lost, missing),
                Loss::AtLeast(lost) => {
                    assert!(lost <= missing && (missing - lost).is_multiple_of(size as u64))
                }
            }
            // With this much of the ring as evidence, there is no room for doubt.
            if size - written % size >= 512 {
                assert_eq!(window.len(), written.min(size).min(limit.get()));
                assert_eq!(matches!(window.lost(), Loss::Exactly(_)), written < size);
            }
        }
    }
}

#[test]
fn a_full_ring_that_ends_in_zeros_does_not_look_empty() {
    let mut ring = noise(&mut Rng::with_seed(4), 16384);
    ring[8000..].fill(0);
    let mut reader = WrappingReader::new(ring.len()).unwrap();
    assert_eq!(reader.read(&ring, 0).unwrap().len(), ring.len());
    let again = reader.read(&ring, 0).unwrap();
    assert_eq!((again.len(), again.lost()), (0, Loss::NONE));
}

#[test]
fn impossible_arguments_are_refused_and_change_nothing() {
    assert_eq!(Reader::new(0, Mode::Normal, 0).err(), Some(Error::BadSize));
    assert_eq!(Writer::new(usize::MAX, 0).err(), Some(Error::BadSize));
    let mut reader = Reader::new(8, Mode::Snapshot, 100).unwrap();
    assert_eq!(reader.read(99), Err(Error::BadHead));
    let window = reader.read(103).unwrap();
    assert_eq!(window.ranges(), [4..7, 0..0]);
    assert_eq!(window.slices(&[0; 9]), Err(Error::WrongMemory));
    assert_eq!(WrappingReader::new(8).unwrap().read(&[0; 8], 9), Err(Error::BadHead));
    let writer = Writer::new(8, 100).unwrap();
    assert_eq!([writer.room(91), writer.room(101)], [Err(Error::BadTail); 2]);
}
