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
}
