//! Stretches of time.

/// From one time to another, in ticks of the model's clock.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Interval {
    /// When it begins.
    pub start: u64,
    /// When it ends.
    pub end: u64,
}

impl Interval {
    /// All of time.
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    /// Its length.
    pub const fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Whether it holds the time. Both ends are included.
    pub const fn contains(self, time: u64) -> bool {
        self.start <= time && time <= self.end
    }

    /// What it shares with `other`, even if that is only an instant.
    pub fn clip(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start <= end).then_some(Self { start, end })
    }

    /// How long it and `other` run together.
    pub fn overlap(self, other: Self) -> u64 {
        self.clip(other).map_or(0, Self::length)
    }

    /// The least interval that holds both.
    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub(super) const fn at(time: u64) -> Self {
        Self { start: time, end: time }
    }
}

/// Those of `items` that touch `wanted`. The items are in order, and do not overlap.
pub(super) fn touching<T>(items: &[T], wanted: Interval, time: impl Fn(&T) -> Interval) -> &[T] {
    let later = items.get(items.partition_point(|item| time(item).end < wanted.start)..).unwrap_or_default();
    super::ordered::leading(later, |item| time(item).start <= wanted.end)
}

/// Joins those that touch, of intervals in order of their starts.
pub(super) fn unite(intervals: &mut [Interval]) -> &[Interval] {
    let mut kept = 0_usize;
    for index in 0..intervals.len() {
        let Some(&next) = intervals.get(index) else { break };
        match intervals.get_mut(kept.wrapping_sub(1)) {
            Some(last) if next.start <= last.end => *last = last.hull(next),
            _ => {
                intervals.get_mut(kept).into_iter().for_each(|slot| *slot = next);
                kept += 1;
            }
        }
    }
    intervals.get(..kept).unwrap_or_default()
}
