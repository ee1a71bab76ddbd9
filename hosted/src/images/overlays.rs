//! Address ranges that are laid over one another in turn.

use std::ops::Range;

/// An aligned stretch of addresses: the logarithm of its size, and its start divided by that size.
type Tile = (u8, u64);

/// Each range is cut into a few tiles, so a search takes no longer for a JIT's many mappings than for a few.
#[derive(Clone, Default)]
pub(super) struct Overlays {
    /// Sorted, each with the number of its range.
    tiles: Vec<(Tile, usize)>,
    /// The sizes that occur, added up as bits.
    sizes: u64,
}

impl Overlays {
    /// Ranges with higher numbers lie on top.
    pub(super) fn new(ranges: impl Iterator<Item = (usize, Range<u64>)>) -> Self {
        let mut this = Self::default();
        for (number, mut rest) in ranges {
            while !rest.is_empty() {
                let order = rest.start.trailing_zeros().min((rest.end - rest.start).ilog2());
                this.tiles.push(((order as u8, rest.start >> order), number));
                this.sizes |= 1 << order;
                rest.start += 1 << order;
            }
        }
        this.tiles.sort_unstable();
        this
    }

    /// Of the ranges that hold an address, the last below a number, and the first from that number on.
    pub(super) fn around(&self, address: u64, number: usize) -> (Option<usize>, Option<usize>) {
        let (mut below, mut above) = (None, None);
        for order in (0..u64::BITS).filter(|order| self.sizes >> order & 1 != 0) {
            let tile = (order as u8, address >> order);
            let (earlier, later) = self.tiles.split_at(self.tiles.partition_point(|it| *it < (tile, number)));
            let own = |it: Option<&(Tile, usize)>| it.filter(|it| it.0 == tile).map(|it| it.1);
            below = below.max(own(earlier.last()));
            above = above.into_iter().chain(own(later.first())).min();
        }
        (below, above)
    }

    /// No range starts or ends between an address and this later one.
    pub(super) fn even_until(&self, address: u64) -> u64 {
        (address | (self.sizes & self.sizes.wrapping_neg()).wrapping_sub(1)).saturating_add(1)
    }
}

#[cfg(test)]
mod tests {
    use super::Overlays;

    #[test]
    fn it_finds_what_a_plain_search_does() {
        let ranges = [8..100, 0..16, 12..20, 40..40, 96..u64::MAX, 12..20, 4..128];
        let overlays = Overlays::new(ranges.iter().cloned().enumerate());
        for address in (0..140).chain([u64::MAX - 1, u64::MAX]) {
            let holds = |number: &usize| ranges[*number].contains(&address);
            for number in 0..=ranges.len() {
                let expected = ((0..number).rfind(holds), (number..ranges.len()).find(holds));
                assert_eq!(overlays.around(address, number), expected);
            }
            let even = address + u64::from(address != u64::MAX)..overlays.even_until(address);
            assert!(!ranges.iter().any(|range| even.contains(&range.start) || even.contains(&range.end)));
        }
    }
}
