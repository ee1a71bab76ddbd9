//! Scanning arranged buffers, whole or in pieces that threads can share out.

use core::ops::Range;

use super::buffer::{Buffer, BufferFlags, Joint};
use super::evidence::{Evidence, Seen};
use super::scanner::Scanner;
use super::{Config, Stamp};
use crate::packet::{Damage, PSB, find_psb};

/// How often a scan asks whether to go on.
const CHUNK_BYTES: usize = 256 << 10;

/// Something that a scan found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Found {
    /// An entry for the list that [`solve`](super::solve) takes.
    Stamp(Stamp),
    /// A bad packet; its offset is a position. Without [`Config::verify`], most go unnoticed.
    Damage(Damage),
}

/// A place where a scan can start with no history: a PSB, or the start of an unbroken stream.
#[derive(Clone, Copy)]
struct Boundary {
    buffer: usize,
    position: u64,
    starts_stream: bool,
}

/// Finds the stamps in a range of positions, in order.
///
/// Both ends move up to the next PSB, so ranges that tile the positions find each stamp once.
pub fn scan(config: &Config, buffers: &[Buffer<'_>], range: Range<u64>, mut each: impl FnMut(Found)) {
    scan_while(config, buffers, range, &mut |_| true, &mut each);
}

/// As [`scan`], but it tells `goes_on` the length of each chunk, and passes over those that this refuses.
pub(crate) fn scan_while(
    config: &Config,
    buffers: &[Buffer<'_>],
    range: Range<u64>,
    goes_on: &mut dyn FnMut(usize) -> bool,
    each: &mut dyn FnMut(Found),
) {
    let Some(first) = boundary(buffers, range.clone()) else { return };
    let stop = boundary(buffers, range.end..u64::MAX);
    let positions = first.position..stop.map_or(u64::MAX, |stop| stop.position);
    let mut sink = |found: Result<Evidence, Damage>| {
        each(found.map_or_else(Found::Damage, |e| Found::Stamp(Stamp::new(e))))
    };
    let mark = |position, value, seen| Ok(Evidence { position, value, seen, ..Evidence::EMPTY });

    let mut scanner = Scanner::new(config, first.position);
    for (index, buffer) in buffers.iter().enumerate().skip(first.buffer) {
        let stop_here = stop.filter(|stop| stop.buffer == index);
        if stop_here.is_some_and(|stop| stop.starts_stream) {
            break;
        }
        if !buffer.continues() && (index > first.buffer || first.starts_stream) {
            if index > first.buffer {
                scanner.finish(&mut sink);
                scanner = Scanner::new(config, buffer.position());
            }
            sink(mark(buffer.position(), 0, opening(buffer)));
            if buffer.starts_with_packet() {
                scanner.start_without_psb();
            }
        }
        let chunks = buffer.fresh_within(&positions).1.chunks(CHUNK_BYTES);
        chunks.take_while(|chunk| goes_on(chunk.len())).for_each(|chunk| scanner.feed(chunk, &mut sink));
        if stop_here.is_some() {
            break;
        }
        if let Some(reference) = buffer.reference() {
            let next = buffers.get(index + 1);
            let paused =
                next.is_some_and(|next| next.continues() && next.flags.contains(BufferFlags::SNAPSHOT));
            if next.is_none_or(|next| !next.continues()) {
                // The last TSC may still wait for a TMA, and belongs before the reference.
                scanner.restart(&mut sink);
            }
            let seen = if paused { Seen::REFERENCE | Seen::PAUSED } else { Seen::REFERENCE };
            sink(mark(scanner.settled(), reference, seen));
        }
    }
    scanner.finish(&mut sink);
}

fn opening(buffer: &Buffer<'_>) -> Seen {
    Seen::BROKEN
        | match buffer.joint {
            Joint::NewQueue if buffer.flags.contains(BufferFlags::PER_THREAD) => {
                Seen::NEW_QUEUE | Seen::PER_THREAD
            }
            Joint::NewQueue => Seen::NEW_QUEUE,
            Joint::Rewind => Seen::REWIND,
            Joint::Gap | Joint::Continues => Seen::empty(),
        }
}

/// The first boundary among these positions.
fn boundary(buffers: &[Buffer<'_>], range: Range<u64>) -> Option<Boundary> {
    // A PSB counts only if the bytes after it are in sight: its run of `02 82` might go on.
    let sight = range.start..range.end.saturating_add(2 * PSB.len() as u64);
    let first = buffers.partition_point(|buffer| buffer.fresh_positions().end < range.start);
    let nearby = buffers.iter().enumerate().skip(first);
    nearby
        .take_while(|(_, buffer)| buffer.fresh_positions().start < range.end)
        .find_map(|(index, buffer)| {
            if !buffer.continues() && buffer.position() >= range.start {
                return Some(Boundary { buffer: index, position: buffer.position(), starts_stream: true });
            }
            let (start, bytes) = buffer.fresh_within(&sight);
            let psb = find_psb(bytes).filter(|psb| psb + PSB.len() + 2 <= bytes.len())?;
            Some(Boundary { buffer: index, position: start + psb as u64, starts_stream: false })
        })
        .filter(|found| found.position < range.end)
}
