//! Scanning a recording for stamps, on the caller's threads.

use core::cell::Cell;
use core::ops::Range;

use super::{Error, Recording};
use crate::correlate::{self, Config, Found, Stamp};
use crate::packet::Damage;
use crate::room::{List, NoRoom, Room, bytes_for};

/// What one job scans. It does not depend on the number of threads, so neither does any result.
const JOB_BYTES: u64 = correlate::PIECE_BYTES;

/// Threads wait for each other after this many jobs each, while what they found is put in order.
const JOBS_PER_THREAD: usize = 8;

/// At perf's default PSB period, this many stamps are about 3 TiB of trace.
const MAX_STAMPS: usize = 1 << 28;

/// A CPU sends more than this with each stamp: a TSC packet alone has 8 bytes.
const LEAST_BYTES_PER_STAMP: usize = 10;

/// So many stamps are solved in a moment, however densely they lie.
const FREE_STAMPS: usize = 1 << 16;

/// A scan lists where each buffer starts and when it was saved, beside the stamps.
pub(super) const MARKS_PER_BUFFER: usize = 2;

/// A job with more than this only counts them, so that a trace past the limit is refused without being stored.
const MAX_JOB_STAMPS: usize = JOB_BYTES as usize / LEAST_BYTES_PER_STAMP;

pub(super) const MAX_DAMAGE_LISTED: usize = 1000;

/// How far a scan has come. A quick scan that leaves doubt is followed by one that walks every packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScanProgress {
    /// It walks every packet.
    pub verifying: bool,
    /// The bytes that it has passed.
    pub done: u64,
    /// The bytes in all.
    pub total: u64,
}

/// What a scan found. Its storage serves again for the next.
#[derive(Default)]
pub(super) struct Harvest<'a> {
    pub(super) stamps: List<'a, Stamp>,
    /// The first few bad packets.
    pub(super) damage: List<'a, Damage>,
    pub(super) damage_count: u64,
    stamp_count: usize,
    is_too_dense: bool,
    is_out_of_room: bool,
}

#[derive(Default)]
pub(super) struct ScanJob<'a> {
    positions: Range<u64>,
    found: Harvest<'a>,
}

fn job_count(end: u64, threads: usize) -> usize {
    let wanted = if threads > 1 { threads.saturating_mul(JOBS_PER_THREAD) } else { 1 };
    usize::try_from(end.div_ceil(JOB_BYTES)).map_or(wanted, |pieces| pieces.min(wanted))
}

pub(super) fn lend_jobs<'a>(end: u64, room: &impl Room<'a>) -> Result<&'a mut [ScanJob<'a>], NoRoom> {
    room.lend_with(job_count(end, room.threads()), |_| ScanJob::default())
}

/// The most room that scanning takes, for at most so many positions and stamps.
pub(super) fn bytes_for_scan(end: u64, stamps: usize, threads: usize) -> usize {
    let jobs = job_count(end, threads);
    let lists = List::<Stamp>::bytes_for(0) + List::<Damage>::bytes_for(MAX_DAMAGE_LISTED);
    let stamps = stamps.min(MAX_STAMPS);
    [
        bytes_for::<ScanJob<'_>>(jobs),
        lists.saturating_mul(jobs + 1),
        List::<Stamp>::bytes_for(stamps.min(jobs.saturating_mul(MAX_JOB_STAMPS))),
        List::<Stamp>::bytes_for(stamps),
    ]
    .into_iter()
    .fold(0, usize::saturating_add)
}

impl<'a> Harvest<'a> {
    /// Finds the damage of the whole recording, and its stamps if they are wanted, in order.
    pub(super) fn gather(
        &mut self,
        recording: &Recording<'a>,
        wants_stamps: bool,
        jobs: &mut [ScanJob<'a>],
        room: &impl Room<'a>,
        on_progress: &mut dyn FnMut(ScanProgress),
    ) -> Result<(), Error> {
        let (config, total) = (&recording.config, recording.end);
        let limit = if wants_stamps { MAX_STAMPS } else { 0 };
        self.clear();
        let mut done = 0;
        while done < total && !jobs.is_empty() {
            on_progress(ScanProgress { verifying: config.verify, done, total });
            for job in jobs.iter_mut() {
                job.positions = done..total.min(done + JOB_BYTES);
                done = job.positions.end;
            }
            room.share(jobs, |ScanJob { positions, found }| {
                found.clear();
                found.scan(config, recording, positions.clone(), limit.min(MAX_JOB_STAMPS), room);
            });
            let count =
                jobs.iter().fold(self.stamp_count, |sum, job| sum.saturating_add(job.found.stamp_count));
            if jobs.iter().any(|job| job.found.is_too_dense) {
                return Err(Error::StampsTooDense(LEAST_BYTES_PER_STAMP));
            }
            if count > limit {
                return Err(Error::TooManyStamps(limit));
            }
            if count > self.stamps.capacity() {
                let expected =
                    if room.is_fixed() { count } else { expected_stamps(count, done, total).min(limit) };
                let reserved = self.stamps.reserve(room, expected, Stamp::EMPTY);
                reserved.or_else(|_| self.stamps.reserve(room, count, Stamp::EMPTY))?;
            }
            for ScanJob { positions, found } in jobs.iter() {
                if found.is_out_of_room || found.stamp_count > found.stamps.len() {
                    self.scan(config, recording, positions.clone(), limit, room);
                } else {
                    self.append(found, room)?;
                }
            }
            if self.is_out_of_room {
                return Err(Error::NoRoom);
            }
        }
        Ok(())
    }

    fn clear(&mut self) {
        self.stamps.truncate(0);
        self.damage.truncate(0);
        (self.damage_count, self.stamp_count, self.is_out_of_room) = (0, 0, false);
    }

    /// Adds what lies among these positions. Stamps beyond `most` are only counted; with 0, not even that.
    fn scan(
        &mut self,
        config: &Config,
        recording: &Recording<'a>,
        positions: Range<u64>,
        most: usize,
        room: &impl Room<'a>,
    ) {
        if positions.is_empty() {
            return;
        }
        let (allowed, is_too_dense) = (Cell::new(self.stamp_count + FREE_STAMPS), Cell::new(false));
        let mut goes_on = |len: usize| {
            allowed.set(allowed.get() + MARKS_PER_BUFFER + len / LEAST_BYTES_PER_STAMP);
            !is_too_dense.get()
        };
        correlate::scan_while(config, recording.buffers, positions, &mut goes_on, &mut |found| match found {
            Found::Stamp(_) if most == 0 => {}
            Found::Stamp(stamp) => {
                self.stamp_count += 1;
                is_too_dense.set(is_too_dense.get() || self.stamp_count > allowed.get());
                if self.stamp_count <= most && !self.is_out_of_room {
                    self.is_out_of_room = self.stamps.push(room, stamp).is_err();
                }
            }
            Found::Damage(damage) => {
                self.damage_count += 1;
                if self.damage.len() < MAX_DAMAGE_LISTED && !self.is_out_of_room {
                    self.is_out_of_room = self.damage.push(room, damage).is_err();
                }
            }
        });
        self.is_too_dense |= is_too_dense.get();
    }

    fn append(&mut self, later: &Self, room: &impl Room<'a>) -> Result<(), NoRoom> {
        self.stamp_count += later.stamp_count;
        self.damage_count += later.damage_count;
        let listed = later.damage.get(..MAX_DAMAGE_LISTED.saturating_sub(self.damage.len()));
        self.damage.extend(room, listed.unwrap_or(&later.damage))?;
        self.stamps.extend(room, &later.stamps)
    }
}

/// How many stamps to make space for, so that the list seldom has to move: it leaves its old storage behind.
fn expected_stamps(count: usize, done: u64, total: u64) -> usize {
    /// The rest is judged by no less than one part in this many, and gets one part in this many to spare.
    const PARTS: u64 = 8;
    if done < total / PARTS {
        return count;
    }
    let to_come = (count as u64).saturating_mul(total - done).checked_div(done).unwrap_or(0);
    usize::try_from(to_come + to_come / PARTS).map_or(usize::MAX, |to_come| count.saturating_add(to_come))
}
