//! Exact quantiles, histograms and the greatest few of many numbers.

use std::collections::BTreeMap;

use serde::Serialize;

/// The values from `from` up to, but not including, `below`.
#[derive(Serialize)]
pub(crate) struct Bin {
    pub(crate) from: u64,
    pub(crate) below: u64,
    pub(crate) count: u64,
}

/// Quantiles are by nearest rank, so each is a value that occurred.
#[derive(Serialize)]
pub(crate) struct Quantiles {
    pub(crate) median: Option<u64>,
    pub(crate) p99: Option<u64>,
    pub(crate) max: Option<u64>,
    /// By powers of two, from the least value to the greatest.
    pub(crate) histogram: Vec<Bin>,
}

impl Quantiles {
    /// Of the values of several lists, each of which is in order.
    pub(crate) fn of_sorted(lists: Vec<&[u64]>) -> Self {
        /// Lists shorter than this are joined, since each is searched some hundred times.
        const SHORT: usize = 64;
        let (short, mut lists): (Vec<_>, Vec<_>) = lists.into_iter().partition(|list| list.len() < SHORT);
        let mut joined = short.concat();
        joined.sort_unstable();
        lists.push(&joined);
        let up_to = |bound: u64| -> u64 {
            lists.iter().map(|list| list.partition_point(|value| *value <= bound) as u64).sum()
        };
        let max = lists.iter().filter_map(|list| list.last()).max().copied().unwrap_or(0);
        let tops = (0..=u64::BITS - max.leading_zeros()).map(|bits| (((1_u128 << bits) - 1) as u64).min(max));
        let steps: Vec<_> = tops.map(|top| (top, up_to(top))).collect();
        let before = [0].into_iter().chain(steps.iter().map(|(_, count)| *count));
        let histogram = bins(steps.iter().zip(before).map(|(&(top, count), before)| (top, count - before)));
        Self::new(histogram, |rank| {
            let &(mut high, _) = steps.iter().find(|(_, count)| *count > rank)?;
            let mut low = if rank + 1 == steps.last()?.1 { high } else { high / 2 };
            while low < high {
                let middle = low.midpoint(high);
                if up_to(middle) > rank { high = middle } else { low = middle + 1 }
            }
            Some(low)
        })
    }

    /// `nth` gives the value that has so many before it.
    fn new(histogram: Vec<Bin>, mut nth: impl FnMut(u64) -> Option<u64>) -> Self {
        let count: u64 = histogram.iter().map(|bin| bin.count).sum();
        let [median, p99, max] =
            [50, 99, 100].map(|percent| nth((count * percent).div_ceil(100).checked_sub(1)?));
        Self { median, p99, max, histogram }
    }
}

/// From values and how often each occurs.
fn bins(values: impl Iterator<Item = (u64, u64)>) -> Vec<Bin> {
    let mut by_bits = [0; 65];
    values.for_each(|(value, count)| by_bits[64 - value.leading_zeros() as usize] += count);
    let first = by_bits.iter().position(|&count| count != 0).unwrap_or(0);
    let end = by_bits.iter().rposition(|&count| count != 0).map_or(0, |last| last + 1);
    let bin = |bits: usize| {
        let from = ((1u128 << bits) >> 1) as u64;
        Bin { from, below: from.saturating_mul(2).max(1), count: by_bits[bits] }
    };
    (first..end).map(bin).collect()
}

/// Durations from a stream that may not end. Only distinct ones take memory, and those that add up to T
/// number at most the square root of 2T.
#[derive(Default)]
pub(crate) struct Distribution(BTreeMap<u64, u64>);

impl Distribution {
    pub(crate) fn add(&mut self, value: u64) {
        *self.0.entry(value).or_default() += 1;
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().sum()
    }

    pub(crate) fn summary(&self) -> Quantiles {
        Quantiles::new(bins(self.0.iter().map(|(&value, &count)| (value, count))), |rank| {
            let mut seen = 0;
            self.0.iter().find_map(|(&value, count)| {
                seen += count;
                (seen > rank).then_some(value)
            })
        })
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

    #[inline(always)]
    pub(crate) fn offer(&mut self, weight: u64, item: impl FnOnce() -> T) {
        if self.items.len() < self.limit || self.items.last().is_some_and(|(least, _)| *least < weight) {
            self.insert(weight, item());
        }
    }

    #[cold]
    fn insert(&mut self, weight: u64, item: T) {
        let place = self.items.partition_point(|(other, _)| *other >= weight);
        self.items.insert(place, (weight, item));
        self.items.truncate(self.limit);
    }

    /// Heaviest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same values, summarised both ways.
    fn summaries(values: Vec<u64>) -> [Quantiles; 2] {
        let mut distribution = Distribution::default();
        values.iter().for_each(|&value| distribution.add(value));
        let mut lists: Vec<_> = values.chunks(150).map(<[u64]>::to_vec).collect();
        lists.iter_mut().for_each(|list| list.sort_unstable());
        [distribution.summary(), Quantiles::of_sorted(lists.iter().map(Vec::as_slice).collect())]
    }

    #[test]
    fn quantiles_are_exact() {
        for summary in summaries((1..=1000).rev().flat_map(|value| [value * 7; 2]).collect()) {
            assert_eq!([summary.median, summary.p99, summary.max], [3500, 6930, 7000].map(Some));
        }
        assert!(
            summaries(vec![]).iter().all(|summary| summary.max.is_none() && summary.histogram.is_empty())
        );
    }

    #[test]
    fn bins_cover_every_value() {
        for Quantiles { histogram, .. } in summaries(vec![0, 3, 3, u64::MAX]) {
            let first: Vec<_> = histogram[..3].iter().map(|bin| (bin.from, bin.below, bin.count)).collect();
            assert_eq!(first, [(0, 1, 1), (1, 2, 0), (2, 4, 2)]);
            assert_eq!((histogram.len(), histogram[64].count), (65, 1));
        }
    }
}
