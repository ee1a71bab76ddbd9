//! Scanning a source for stamps, on several threads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Result, ensure};
use ptcorr_core::correlate::{self, Config, Found, Stamp};
use ptcorr_core::packet::Damage;

use super::{Options, Source};

/// Pieces do not depend on the number of threads, so neither does any result.
const PIECE_BYTES: u64 = 2 << 20;

/// At perf's default PSB period, this many stamps are about 200 GiB of trace.
const MAX_STAMPS: usize = 1 << 24;

const MAX_DAMAGE_LISTED: usize = 1000;

#[derive(Default)]
pub(super) struct Scanned {
    pub(super) stamps: Vec<Stamp>,
    pub(super) damage: Vec<Damage>,
    pub(super) damage_count: u64,
}

/// Puts the pieces' results in order while other pieces are still being scanned.
#[derive(Default)]
struct Gathered {
    all: Scanned,
    next_piece: u64,
    early: BTreeMap<u64, Scanned>,
    stamp_count: usize,
}

pub(super) fn find(source: &Source<'_>, config: &Config, options: &Options) -> Result<Scanned> {
    let pieces = source.end.div_ceil(PIECE_BYTES);
    let task = if config.verify { "Verifying" } else { "Scanning" };
    let progress = options.progress.map(|start| start(task, source.end));
    let (taken, gathered) = (AtomicU64::new(0), Mutex::new(Gathered::default()));
    let work = || {
        while let piece = taken.fetch_add(1, Ordering::Relaxed)
            && piece < pieces
        {
            let (positions, mut scanned) =
                (piece * PIECE_BYTES..(piece + 1) * PIECE_BYTES, Scanned::default());
            correlate::scan(config, &source.buffers, positions.clone(), |found| scanned.note(found));
            if options.report_only {
                source.release(&positions);
            }
            progress.iter().for_each(|advance| advance(PIECE_BYTES));
            if gathered.lock().unwrap_or_else(PoisonError::into_inner).add(piece, scanned) > MAX_STAMPS {
                break;
            }
        }
    };
    let threads = options.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in (1..pieces).take(threads - 1) {
            // The other threads do the work of one that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    let gathered = gathered.into_inner().unwrap_or_else(PoisonError::into_inner);
    ensure!(
        gathered.stamp_count <= MAX_STAMPS,
        "{} holds more than {MAX_STAMPS} timestamps, which is the limit; record for a shorter time, or with a longer \
         psb_period",
        source.input.name()
    );
    Ok(gathered.all)
}

impl Gathered {
    /// Returns how many stamps have been found so far.
    fn add(&mut self, piece: u64, scanned: Scanned) -> usize {
        self.stamp_count += scanned.stamps.len();
        self.early.insert(piece, scanned);
        while let Some(next) = self.early.remove(&self.next_piece) {
            self.all.append(next);
            self.next_piece += 1;
        }
        self.stamp_count
    }
}

impl Scanned {
    fn note(&mut self, found: Found) {
        match found {
            Found::Stamp(stamp) if self.stamps.len() <= MAX_STAMPS => self.stamps.push(stamp),
            Found::Damage(damage) => {
                self.damage_count += 1;
                if self.damage.len() < MAX_DAMAGE_LISTED {
                    self.damage.push(damage);
                }
            }
            _ => {}
        }
    }

    fn append(&mut self, later: Self) {
        if self.stamps.is_empty() {
            self.stamps = later.stamps;
        } else {
            self.stamps.extend(later.stamps);
        }
        self.damage.extend(later.damage.into_iter().take(MAX_DAMAGE_LISTED - self.damage.len()));
        self.damage_count += later.damage_count;
    }
}
