//! Lining one byte string up with another, in linear time and constant space.
//!
//! This is Crochemore's matching on ordered alphabets, in the form given by Kärkkäinen, Kempa and
//! Puglisi. Unlike the usual searches it also finds a match that runs off the end of the text.

const BLOCK: usize = 32;

/// The first position up to `last` from which `text` agrees with `pattern` until either ends.
pub(super) fn first_agreement(text: &[u8], pattern: &[u8], last: usize) -> Option<usize> {
    let mut position = 0;
    let mut matched = 0;
    let mut suffix = MaximalSuffix::NEW;
    loop {
        if matched == 0 {
            position += hopeless_positions(text.get(position..)?, pattern, last.checked_sub(position)?);
        }
        let rest = text.get(position..).filter(|rest| position <= last && !rest.is_empty())?;
        matched += common_prefix(rest.get(matched..)?, pattern.get(matched..)?);
        if matched == rest.len() || matched == pattern.len() {
            return Some(position);
        }
        if let Some(period) = suffix.short_period(pattern.get(..matched)?) {
            position += period;
            matched -= period;
            suffix.examined = matched;
        } else {
            position += matched / 3 + 1;
            matched = 0;
            suffix = MaximalSuffix::NEW;
        }
    }
}

/// The first position at which all of `pattern` is in `text`.
pub(super) fn find(text: &[u8], pattern: &[u8]) -> Option<usize> {
    first_agreement(text, pattern, text.len().checked_sub(pattern.len())?)
}

/// Counts leading positions that two of the pattern's bytes rule out, giving up soon after `enough`.
fn hopeless_positions(text: &[u8], pattern: &[u8], enough: usize) -> usize {
    // The second probe is a byte unlike the first, so that runs of padding are ruled out too.
    let Some(&first) = pattern.first() else { return 0 };
    let Some((distance, &second)) = pattern.iter().take(BLOCK).enumerate().find(|&(_, &byte)| byte != first)
    else {
        return text.iter().take(enough).take_while(|&&byte| byte != first).count();
    };
    let shifted = text.get(distance..).unwrap_or_default();
    let mut skipped = 0;
    for (here, there) in text.as_chunks::<BLOCK>().0.iter().zip(shifted.as_chunks::<BLOCK>().0) {
        let mut hits = here.iter().zip(there).map(|(&a, &b)| (a == first) & (b == second));
        // Folding without an early exit lets the compiler compare the whole block at once.
        if skipped > enough || hits.clone().fold(false, |any, hit| any | hit) {
            return skipped + hits.position(|hit| hit).unwrap_or(0);
        }
        skipped += BLOCK;
    }
    skipped
}

pub(super) fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|&(a, b)| u64::from_ne_bytes(*a) == u64::from_ne_bytes(*b)).count();
    whole + a.iter().skip(whole).zip(b.iter().skip(whole)).take_while(|(a, b)| a == b).count()
}

/// The lexicographically greatest suffix of the pattern's first `examined` bytes, and its period.
struct MaximalSuffix {
    examined: usize,
    start: usize,
    period: usize,
}

impl MaximalSuffix {
    const NEW: Self = Self { examined: 1, start: 0, period: 1 };

    /// The period of `prefix`, if it repeats at least three times. `prefix` extends what was examined.
    fn short_period(&mut self, prefix: &[u8]) -> Option<usize> {
        while let Some(byte) = prefix.get(self.examined) {
            let expected = prefix.get(self.examined - self.period)?;
            if byte > expected {
                self.examined -= (self.examined - self.start).checked_rem(self.period)?;
                self.start = self.examined;
                self.period = 1;
            } else if byte < expected {
                self.period = self.examined - self.start + 1;
            }
            self.examined += 1;
        }
        let periodic = self.period <= prefix.len() / 3
            && common_prefix(prefix.get(..self.start)?, prefix.get(self.period..)?) == self.start;
        periodic.then_some(self.period)
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::first_agreement;

    fn naive(text: &[u8], pattern: &[u8], last: usize) -> Option<usize> {
        (0..text.len().min(last + 1)).find(|&at| text[at..].iter().zip(pattern).all(|(a, b)| a == b))
    }

    #[test]
    fn agrees_with_the_naive_search_on_nearly_periodic_strings() {
        let mut state = 1u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % limit
        };
        for _ in 0..30_000 {
            let unit: Vec<u8> = (0..=below(7)).map(|_| below(3) as u8).collect();
            let [text, pattern] = [200, 80].map(|longest| {
                let mut bytes: Vec<u8> =
                    unit.iter().copied().cycle().skip(below(7)).take(1 + below(longest)).collect();
                for _ in 0..below(4) {
                    let at = below(bytes.len());
                    bytes[at] = below(3) as u8;
                }
                bytes
            });
            let last = below(300);
            let expected = naive(&text, &pattern, last);
            assert_eq!(first_agreement(&text, &pattern, last), expected, "{text:?} {pattern:?} {last}");
        }
    }
}
