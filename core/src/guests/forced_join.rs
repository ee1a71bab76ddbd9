//! Joins exits and `kvm_exit` samples where some samples are missing, so that order alone proves nothing.
//!
//! Each sample is still that of an exit, which the trace shows or a gap hides. One pass gives each the earliest
//! that it can have had, and another the latest. Where the two are one exit, no other pairing is possible.

use super::error::NONE;
use super::exit_sample::{CLOCK_SLACK, ExitSample, MAX_CANDIDATES, bounds, may_be_same_ip};
use super::interval::Interval;
use super::mark::{Mark, earliest, latest};
use crate::room::{List, NoRoom, Room};
use crate::vmx::Kind;

/// An exit or a gap: what a sample can have come from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// When its samples can have fired.
    time: Interval,
    ip: Option<u64>,
    /// The exit's mark, or `NONE` for a gap, which can have any number of samples.
    mark: u32,
    /// The sample whose earliest origin it is.
    first_claim: u32,
}

/// Sets the sample of each exit of one queue. `origins` is only space to work in.
pub(super) fn join_queue<'a>(
    marks: &mut [Mark],
    samples: &[ExitSample<'_>],
    origins: &mut List<'a, Origin>,
    room: &impl Room<'a>,
) -> Result<(), NoRoom> {
    list_origins(marks, origins, room)?;
    let mut from = 0;
    for sample in samples {
        from += origins.iter().skip(from).take_while(|origin| origin.time.end < sample.time).count();
        let mut near = origins.iter_mut().enumerate().skip(from).take(MAX_CANDIDATES);
        if let Some((index, origin)) = near.find(|(_, origin)| origin.fits(sample)) {
            (origin.first_claim, from) = (sample.sample, index + usize::from(origin.mark != NONE));
        }
    }
    let mut left: &[Origin] = origins;
    for sample in samples.iter().rev() {
        while let [earlier @ .., last] = left
            && last.time.start > sample.time
        {
            left = earlier;
        }
        let mut near = left.iter().enumerate().rev().take(MAX_CANDIDATES);
        let Some((index, origin)) = near.find(|(_, origin)| origin.fits(sample)) else { continue };
        left = left.get(..index + usize::from(origin.mark == NONE)).unwrap_or_default();
        if let Some(exit) =
            marks.get_mut(origin.mark as usize).filter(|_| origin.first_claim == sample.sample)
        {
            exit.sample = sample.sample;
        }
    }
    Ok(())
}

fn list_origins<'a>(
    marks: &[Mark],
    origins: &mut List<'a, Origin>,
    room: &impl Room<'a>,
) -> Result<(), NoRoom> {
    let gap =
        |start| Origin { time: Interval { start, end: u64::MAX }, ip: None, mark: NONE, first_claim: NONE };
    origins.truncate(0);
    origins.push(room, gap(0))?;
    // The gaps from here on last until a guest is seen to run.
    let mut open = 0;
    for (index, mark) in marks.iter().enumerate() {
        let start = || earliest(marks, index).map_or(0, |time| time.saturating_sub(CLOCK_SLACK));
        if mark.kind.is_none() || (mark.is_gap() && !mark.is(Kind::TimeGap)) {
            origins.push(room, gap(start()))?;
        } else if mark.is(Kind::Exit) {
            let time = bounds(marks, index).unwrap_or_else(|| Interval { start: start(), end: u64::MAX });
            origins
                .push(room, Origin { time, ip: mark.guest_ip(), mark: index as u32, first_claim: NONE })?;
        } else if mark.opens_stay() {
            for origin in origins.iter_mut().skip(open).filter(|origin| origin.mark == NONE) {
                origin.time.end = latest(marks, index).unwrap_or(u64::MAX);
            }
            open = origins.len();
        }
    }
    Ok(())
}

impl Origin {
    fn fits(&self, sample: &ExitSample<'_>) -> bool {
        self.time.contains(sample.time) && may_be_same_ip(self.ip, sample.ip)
    }
}
