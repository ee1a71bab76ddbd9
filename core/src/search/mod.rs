//! Byte searches, written once over a vector type and run on the widest one the CPU has.
//!
//! A hit is only a hint: a payload can spell any packet.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
#[path = "neon.rs"]
mod arch;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[path = "x86.rs"]
mod arch;
#[cfg(not(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2")
)))]
#[path = "no_vectors.rs"]
mod arch;
mod generic;
mod word;

use generic::Find;
pub(crate) use generic::{STEP, Task, Vector, bits_where};

/// What to look for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Needle {
    /// `02`, then either of these.
    Pair(u8, u8),
    /// The first two bytes of PSB, of BBP, or of what follows a TSC: TMA, CBR or OVF.
    Landmark,
    /// The first two bytes of PSB or BBP, or the one that starts a TSC: for traces that may have no TMA.
    LandmarkOrTsc,
    /// One byte.
    Byte(u8),
}

impl Needle {
    pub(crate) const PSB: Self = Self::Pair(0x82, 0x82);
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Kind {
    Plain,
    Word,
    Vector(arch::Unit),
}

/// The instructions that a scan uses. All give the same results, so only tests and benchmarks choose.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Engine(Kind);

impl Engine {
    /// Parses every packet, one at a time: the reference for the others.
    pub const PLAIN: Self = Self(Kind::Plain);

    /// The fastest engine on this CPU.
    pub fn best() -> Self {
        Self(arch::units().next().map_or(Kind::Word, Kind::Vector))
    }

    /// Every engine that this CPU can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        arch::units().map(Kind::Vector).chain([Kind::Word, Kind::Plain]).map(Self)
    }

    /// `avx2`, `sse2`, `neon`, `word` or `plain`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Plain => "plain",
            Kind::Word => "word",
            Kind::Vector(unit) => unit.name(),
        }
    }

    /// The offset of the first hit.
    pub(crate) fn find(self, bytes: &[u8], needle: Needle) -> Option<usize> {
        self.run(Find::<false> { bytes, needle })
    }

    /// The offset of the last hit of a `Pair` or a `Byte`.
    pub(crate) fn rfind(self, bytes: &[u8], needle: Needle) -> Option<usize> {
        self.run(Find::<true> { bytes, needle })
    }

    #[inline]
    pub(crate) fn run<T: Task>(self, task: T) -> T::Output {
        match self.0 {
            Kind::Plain | Kind::Word => task.run::<word::Word>(),
            Kind::Vector(unit) => unit.run(task),
        }
    }
}

/// Asks for the memory so many bytes past the start of an item, where a walk would otherwise wait for it.
#[cfg(feature = "perf-data")]
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(item: &T, distance: usize) {
    let _address = core::ptr::from_ref(item).cast::<u8>().wrapping_add(distance);
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    <arch::Sse2 as Vector>::prefetch(_address);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_engine_finds_every_needle_at_every_place() {
        let cases: [(Needle, &[u8]); 8] = [
            (Needle::PSB, &[2, 0x82]),
            (Needle::Landmark, &[2, 0x82]),
            (Needle::Landmark, &[2, 0x73]),
            (Needle::Landmark, &[2, 0x03]),
            (Needle::Landmark, &[2, 0x63]),
            (Needle::Landmark, &[2, 0xf3]),
            (Needle::LandmarkOrTsc, &[0x19]),
            (Needle::Byte(0x59), &[0x59]),
        ];
        for engine in Engine::available() {
            for (needle, pattern) in cases {
                for len in (0..70).chain([127, 128, 129, 130, 300]) {
                    let near_misses = [2, 0x43, 0x82, 0x73, 3, 0xc8, 0x18].iter().cycle().take(len);
                    let hay: std::vec::Vec<u8> = near_misses.copied().collect();
                    assert_eq!(engine.find(&hay, needle), None);
                    for at in 0..(len + 1).saturating_sub(pattern.len()) {
                        let mut hay = hay.clone();
                        hay[at..at + pattern.len()].copy_from_slice(pattern);
                        assert_eq!(engine.find(&hay, needle), Some(at), "{engine:?} {needle:?} {len}");
                        if let [2, second] = *pattern {
                            assert_eq!(
                                engine.rfind(&hay, Needle::Pair(second, 1)),
                                Some(at),
                                "{engine:?} {len}"
                            );
                        }
                    }
                }
            }
        }
    }
}
