//! Processor errata that touch a trace, by Intel's ids.

use bitflags::bitflags;

bitflags! {
    /// The errata to allow for. The default, for an unknown processor, is all of them.
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub struct Errata: u16 {
        /// A transaction's abort may follow a TIP with a wrong target.
        const BDM64 = 1;
        /// A PSB+ just before TIP.PGE may hold a FUP, though tracing is off.
        const BDM70 = 1 << 1;
        /// OVF may replace the tail of a CYC of several bytes.
        const SKD007 = 1 << 2;
        /// The FUP or TIP.PGE after OVF may be missing.
        const SKD010 = 1 << 3;
        /// A VM entry that switches tracing off sends a FUP too.
        const SKD022 = 1 << 4;
        /// The TIP.PGD for a direct jump or call out of an address filter may lack its target.
        const SKL014 = 1 << 5;
        /// A CYC, and perhaps an MTC, may be missing before PSB. The TSC in PSB+ makes up for them.
        const SKL168 = 1 << 6;
        /// OVF may be followed by a TIP.PGD, though tracing is off.
        const APL11 = 1 << 7;
        /// OVF may be followed by a FUP, though tracing is off.
        const APL12 = 1 << 8;
        /// A guest's TMA is garbage, and a stray byte follows it. The trace itself shows whether it strikes.
        const SKZ84 = 1 << 9;
    }
}

impl Default for Errata {
    fn default() -> Self {
        Self::all()
    }
}

impl Errata {
    /// Those that a processor of this display family and model may have.
    pub const fn of(family: u16, model: u8) -> Self {
        const BIG_CORE: Errata =
            Errata::BDM70.union(Errata::SKD022).union(Errata::SKL014).union(Errata::SKZ84);
        match (family, model) {
            (6, 0x3d | 0x47 | 0x4f | 0x56) => Self::BDM64.union(Self::BDM70).union(Self::SKZ84),
            (6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => {
                BIG_CORE.union(Self::SKD007).union(Self::SKD010).union(Self::SKL168)
            }
            (6, 0x5c | 0x5f | 0x7a | 0x86 | 0x96 | 0x9c) => Self::APL11.union(Self::APL12).union(Self::SKZ84),
            // Later models may mix big cores and Atom cores.
            _ => BIG_CORE.union(Self::APL11).union(Self::APL12),
        }
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Errata {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "Errata({=u16:#x})", self.bits());
    }
}
