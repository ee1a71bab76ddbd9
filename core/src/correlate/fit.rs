//! Which clock fits a stamp: the one rule of the solver and of the forward pass.

use super::crystal::{Crystal, Phase};
use crate::clock::Tma;

/// The host times that a stamp's own evidence allows.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    pub(super) earliest: i64,
    pub(super) latest: i64,
    /// Its TMA, and the host's phase to read that with.
    pub(super) tma: Option<(Crystal, Phase, Tma)>,
}

impl Allowed {
    /// The stamp's time, if it fits a clock that says `time` and may be `error` ticks off.
    ///
    /// An exact clock keeps its own word, so that time inside a guest stays exact. Else the TMA knows better.
    #[inline]
    pub(super) fn fit(&self, time: i64, error: i64) -> Option<i64> {
        if time < self.earliest - error || time > self.latest + error {
            return None;
        }
        let Some((crystal, phase, tma)) = self.tma else { return Some(time) };
        let by_tma = crystal.nearest(phase, tma, time);
        ((by_tma - time).abs() <= error + crystal.tolerance()).then_some(if error == 0 {
            time
        } else {
            by_tma
        })
    }
}

/// The ways to read a stamp. It gets a time only if they all agree.
#[derive(Clone, Copy)]
pub(super) enum Readings<T> {
    None,
    /// The first that was found, with its time unless only a range is known.
    One(T, Option<i64>),
    Several,
}

impl<T> Readings<T> {
    /// Adds one. Times a tick apart are one time, rounded two ways.
    #[inline]
    pub(super) fn and(self, reading: T, time: Option<i64>) -> Self {
        match self {
            Self::None => Self::One(reading, time),
            Self::One(_, known) if known.zip(time).is_some_and(|(one, other)| (one - other).abs() <= 1) => {
                self
            }
            _ => Self::Several,
        }
    }
}
