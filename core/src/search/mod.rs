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

use generic::{Find, SkipBranches, Task};

/// What to look for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Needle {
    /// `02 82`.
    Psb,
    /// The first two bytes of PSB, TMA, VMCS, BBP or OVF.
    Landmark,
    /// A landmark, or the one byte that starts a TSC: for traces in which no TMA follows it.
    LandmarkOrTsc,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Kind {
    Plain,
    Word,
    Vector(arch::Unit),
}

/// The instructions that a scan uses. All engines give the same results on intact trace.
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
        self.run(Find { bytes, needle })
    }

    /// From a packet boundary outside a block, the length of a run of PAD, TNT, CYC, TIP and FUP.
    /// It may stop early, and does so near the end of `bytes` and soon after `limit`.
    pub(crate) fn skip_branches(self, bytes: &[u8], limit: usize) -> usize {
        self.run(SkipBranches { bytes, limit })
    }

    fn run<T: Task>(self, task: T) -> T::Output {
        match self.0 {
            Kind::Plain | Kind::Word => task.run::<word::Word>(),
            Kind::Vector(unit) => unit.run(task),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_engine_finds_every_needle_at_every_place() {
        let cases: [(Needle, &[u8]); 7] = [
            (Needle::Psb, &[2, 0x82]),
            (Needle::Landmark, &[2, 0x82]),
            (Needle::Landmark, &[2, 0x73]),
            (Needle::Landmark, &[2, 0xc8]),
            (Needle::Landmark, &[2, 0x63]),
            (Needle::LandmarkOrTsc, &[2, 0xf3]),
            (Needle::LandmarkOrTsc, &[0x19]),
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
                    }
                }
            }
        }
    }
}
