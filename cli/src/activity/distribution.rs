//! Summaries of endless streams of numbers, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

/// Values that share this many leading bits share a bucket, so a quantile is within 1%.
const KEPT_BITS: u32 = 8;

/// A histogram that stores only the buckets in use, because there is one for every vCPU.
#[derive(Default)]
pub(crate) struct Distribution {
    buckets: BTreeMap<u64, Bucket>,
    count: u64,
    total: u64,
}

#[derive(Default)]
struct Bucket {
    count: u64,
    largest: u64,
}

/// The values from `from` up to, but not including, `below`.
#[derive(Serialize)]
pub(crate) struct Bin {
    pub(crate) from: u64,
    pub(crate) below: u64,
    pub(crate) count: u64,
}

#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) median: Option<u64>,
    pub(crate) p99: Option<u64>,
    pub(crate) max: Option<u64>,
    /// By powers of two, from the least value to the greatest.
    pub(crate) histogram: Vec<Bin>,
}

impl Distribution {
    pub(crate) fn add(&mut self, value: u64) {
        let dropped_bits = (u64::BITS - value.leading_zeros()).saturating_sub(KEPT_BITS);
        let bucket = self.buckets.entry(value >> dropped_bits << dropped_bits).or_default();
        bucket.count += 1;
        bucket.largest = bucket.largest.max(value);
        self.count += 1;
        self.total = self.total.saturating_add(value);
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    pub(crate) fn summary(&self) -> Summary {
        let (median, p99, max) = (self.percentile(50), self.percentile(99), self.percentile(100));
        Summary { median, p99, max, histogram: self.bins() }
    }

    /// By nearest rank. The result is a value that really occurred.
    fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.count * percent).div_ceil(100);
        let mut seen = 0;
        self.buckets.values().find_map(|bucket| {
            seen += bucket.count;
            (seen >= rank).then_some(bucket.largest)
        })
    }

    fn bins(&self) -> Vec<Bin> {
        let mut bins: Vec<Bin> = Vec::new();
        for (&floor, bucket) in &self.buckets {
            while bins.last().is_none_or(|bin| bin.below <= floor) {
                let first = || floor.checked_ilog2().map_or(0, |power| 1 << power);
                let from = bins.last().map_or_else(first, |bin| bin.below);
                bins.push(Bin { from, below: from.saturating_mul(2).max(1), count: 0 });
            }
            if let Some(bin) = bins.last_mut() {
                bin.count += bucket.count;
            }
        }
        bins
    }
}

/// The items with the greatest weights; of equals, the earliest.
pub(crate) struct Heaviest<T> {
    items: Vec<(u64, T)>,
    limit: usize,
}

impl<T> Heaviest<T> {
    pub(crate) fn new(limit: usize) -> Self {
        Self { items: Vec::new(), limit }
    }

    pub(crate) fn offer(&mut self, weight: u64, item: impl FnOnce() -> T) {
        let place = self.items.partition_point(|(other, _)| *other >= weight);
        if place < self.limit {
            self.items.insert(place, (weight, item()));
            self.items.truncate(self.limit);
        }
    }

    /// Heaviest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }
}

/// Counts the most frequent values, by the method of Misra and Gries.
#[derive(Default)]
pub(crate) struct Frequent {
    counts: BTreeMap<u64, u64>,
    shortfall: u64,
}

impl Frequent {
    const CAPACITY: usize = 512;

    pub(crate) fn add(&mut self, value: u64) {
        *self.counts.entry(value).or_default() += 1;
        if self.counts.len() > Self::CAPACITY {
            self.shortfall += 1;
            self.counts.retain(|_, count| {
                *count -= 1;
                *count != 0
            });
        }
    }

    /// By how much a count may be too low: 0 unless there were too many distinct values to keep.
    pub(crate) fn shortfall(&self) -> u64 {
        self.shortfall
    }

    /// Values with their counts, most frequent first.
    pub(crate) fn top(&self, limit: usize) -> Vec<(u64, u64)> {
        let mut top: Vec<_> = self.counts.iter().map(|(value, count)| (*value, *count)).collect();
        top.sort_by_key(|(_, count)| Reverse(*count));
        top.truncate(limit);
        top
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_one_percent() {
        let mut distribution = Distribution::default();
        (1..=100_000).for_each(|value| distribution.add(value * 7));
        let summary = distribution.summary();
        assert!((350_000..353_500).contains(&summary.median.unwrap()));
        assert!((693_000..699_930).contains(&summary.p99.unwrap()));
        assert_eq!(summary.max, Some(700_000));
        assert!(distribution.buckets.len() < 2000);
    }

    #[test]
    fn bins_cover_every_value() {
        let mut distribution = Distribution::default();
        [0, 3, 3, u64::MAX].into_iter().for_each(|value| distribution.add(value));
        let bins = distribution.bins();
        let first: Vec<_> = bins[..3].iter().map(|bin| (bin.from, bin.below, bin.count)).collect();
        assert_eq!(first, [(0, 1, 1), (1, 2, 0), (2, 4, 2)]);
        assert_eq!((bins.len(), bins[64].count), (65, 1));
    }

    #[test]
    fn a_frequent_value_survives_any_number_of_rare_ones() {
        let mut frequent = Frequent::default();
        (0..100_000).for_each(|at| frequent.add(if at % 50 == 49 { 1 } else { at + 2 }));
        let (value, count) = frequent.top(1)[0];
        assert_eq!(value, 1);
        assert!((count..=count + frequent.shortfall()).contains(&2000));
        assert!(frequent.counts.len() <= Frequent::CAPACITY);
    }
}
