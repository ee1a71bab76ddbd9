//! Scanning a source for stamps, on several threads.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use ptcorr_core::correlate::{self, Config, Found, Stamp};
use ptcorr_core::packet::Damage;
use rayon::prelude::*;

use super::Source;
use crate::progress;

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

pub(super) fn find(source: &Source<'_>, config: &Config, threads: Option<NonZeroUsize>) -> Result<Scanned> {
    let pieces = source.end.div_ceil(PIECE_BYTES) as usize;
    let bar = progress::bar(if config.verify { "Verifying" } else { "Scanning" }, source.end);
    let total = AtomicUsize::new(0);
    let scan_piece = |piece: usize| {
        let mut scanned = Scanned::default();
        let start = piece as u64 * PIECE_BYTES;
        if total.load(Ordering::Relaxed) <= MAX_STAMPS {
            correlate::scan(config, &source.buffers, start..start + PIECE_BYTES, |found| scanned.note(found));
        }
        scanned.stamps.shrink_to_fit();
        total.fetch_add(scanned.stamps.len(), Ordering::Relaxed);
        bar.inc(PIECE_BYTES);
        scanned
    };
    let threads =
        threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from).min(pieces);
    let pool = (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build());
    let pool = pool.transpose().context("cannot start threads; try --threads 1")?;
    let parts: Vec<Scanned> = match &pool {
        // One piece at a time, so that the threads finish together.
        Some(pool) => pool.install(|| (0..pieces).into_par_iter().with_max_len(1).map(scan_piece).collect()),
        None => (0..pieces).map(scan_piece).collect(),
    };
    let total = total.into_inner();
    ensure!(
        total <= MAX_STAMPS,
        "{} holds more than {MAX_STAMPS} timestamps, which is the limit; record for a shorter time, or with a longer \
         psb_period",
        source.input.name()
    );
    let mut all = Scanned { stamps: Vec::with_capacity(total), ..Scanned::default() };
    for part in parts {
        all.stamps.extend(part.stamps);
        all.damage.extend(part.damage.into_iter().take(MAX_DAMAGE_LISTED - all.damage.len()));
        all.damage_count += part.damage_count;
    }
    Ok(all)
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
}
