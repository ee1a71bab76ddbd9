//! A machine word as a vector, for kernels and firmware that may not touch vector registers.

use super::generic::Vector;

const LOW_BITS: usize = usize::MAX / 0xff;
const HIGH_BITS: usize = LOW_BITS << 7;

/// A comparison sets the high bit of each lane that matched.
#[derive(Clone, Copy)]
pub(super) struct Word(usize);

impl Vector for Word {
    const LANES: usize = size_of::<usize>();

    #[inline(always)]
    fn load(bytes: &[u8]) -> Self {
        Self(bytes.first_chunk().map_or(0, |word| usize::from_le_bytes(*word)))
    }

    #[inline(always)]
    fn splat(byte: u8) -> Self {
        Self(LOW_BITS * usize::from(byte))
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Self {
        // Adding 7F carries into a lane's high bit unless its low bits are zero, and no further.
        let difference = self.0 ^ other.0;
        Self(!(((difference & !HIGH_BITS) + !HIGH_BITS) | difference) & HIGH_BITS)
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        // The product gathers the lanes' bits in its top byte.
        ((self.0 >> 7) as u64).wrapping_mul(0x0102_0408_1020_4080) >> 56
    }

    #[inline(always)]
    fn any(self) -> bool {
        self.0 != 0
    }
}
