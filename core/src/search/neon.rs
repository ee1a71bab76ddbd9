//! NEON, which the target guarantees.

#![allow(unsafe_code, reason = "vector intrinsics")]

use core::arch::aarch64::*;

use super::generic::{Task, Vector};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Unit;

pub(super) fn units() -> impl Iterator<Item = Unit> {
    core::iter::once(Unit)
}

impl Unit {
    pub(super) fn name(self) -> &'static str {
        "neon"
    }

    pub(super) fn run<T: Task>(self, task: T) -> T::Output {
        task.run::<Neon>()
    }
}

#[derive(Clone, Copy)]
struct Neon(uint8x16_t);

impl Vector for Neon {
    const LANES: usize = 16;

    #[inline(always)]
    fn load(bytes: &[u8]) -> Self {
        let lanes: &[u8; 16] = bytes.first_chunk().unwrap_or(&[0; 16]);
        // SAFETY: the target has NEON, and the array is as long as the vector.
        Self(unsafe { vld1q_u8(lanes.as_ptr()) })
    }

    #[inline(always)]
    fn splat(byte: u8) -> Self {
        // SAFETY: the target has NEON.
        Self(unsafe { vdupq_n_u8(byte) })
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Self {
        // SAFETY: the target has NEON.
        Self(unsafe { vceqq_u8(self.0, other.0) })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        // SAFETY: the target has NEON.
        Self(unsafe { vandq_u8(self.0, other.0) })
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        // SAFETY: the target has NEON.
        Self(unsafe { vorrq_u8(self.0, other.0) })
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        let weighted = self.and(Self::load(&[1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128])).0;
        // SAFETY: the target has NEON.
        let halves = unsafe { [vaddv_u8(vget_low_u8(weighted)), vaddv_u8(vget_high_u8(weighted))] };
        u16::from_le_bytes(halves).into()
    }

    #[inline(always)]
    fn any(self) -> bool {
        // SAFETY: the target has NEON.
        unsafe { vmaxvq_u32(vreinterpretq_u32_u8(self.0)) != 0 }
    }
}
