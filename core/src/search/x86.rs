//! SSE2, which the target guarantees, and AVX2, which is detected at run time.

#![allow(unsafe_code, reason = "vector intrinsics")]

use core::arch::x86_64::*;
use core::sync::atomic::{AtomicU8, Ordering};

use super::generic::{Task, Vector};

/// Only [`units`] makes one, so holding it proves that the CPU has the instructions.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Unit {
    avx2: bool,
}

pub(super) fn units() -> impl Iterator<Item = Unit> {
    has_avx2().then_some(Unit { avx2: true }).into_iter().chain([Unit { avx2: false }])
}

impl Unit {
    pub(super) fn name(self) -> &'static str {
        if self.avx2 { "avx2" } else { "sse2" }
    }

    pub(super) fn run<T: Task>(self, task: T) -> T::Output {
        // SAFETY: `has_avx2` found the features.
        if self.avx2 { unsafe { run_avx2(task) } } else { task.run::<Sse2>() }
    }
}

#[target_feature(enable = "avx2,bmi1,bmi2")]
fn run_avx2<T: Task>(task: T) -> T::Output {
    task.run::<Avx2>()
}

fn has_avx2() -> bool {
    const UNKNOWN: u8 = 2;
    // CPUID traps in a virtual machine, so ask once.
    static CACHE: AtomicU8 = AtomicU8::new(UNKNOWN);
    if CACHE.load(Ordering::Relaxed) == UNKNOWN {
        CACHE.store(detect_avx2().into(), Ordering::Relaxed);
    }
    CACHE.load(Ordering::Relaxed) == 1
}

#[cold]
fn detect_avx2() -> bool {
    const OSXSAVE_AND_AVX: u32 = 1 << 27 | 1 << 28;
    const BMI1_AVX2_AND_BMI2: u32 = 1 << 3 | 1 << 5 | 1 << 8;
    const XMM_AND_YMM_SAVED: u64 = 6;
    __cpuid(0).eax >= 7
        && __cpuid(1).ecx & OSXSAVE_AND_AVX == OSXSAVE_AND_AVX
        && __cpuid_count(7, 0).ebx & BMI1_AVX2_AND_BMI2 == BMI1_AVX2_AND_BMI2
        // SAFETY: OSXSAVE says that XGETBV is enabled.
        && unsafe { _xgetbv(0) } & XMM_AND_YMM_SAVED == XMM_AND_YMM_SAVED
}

macro_rules! vector {
    ($name:ident($register:ty), $lanes:literal, $load:ident, $splat:ident, $equals:ident, $and:ident, $or:ident, $bits:ident) => {
        /// Used only by [`Unit::run`], on a CPU that has its instructions.
        #[derive(Clone, Copy)]
        pub(super) struct $name($register);

        impl Vector for $name {
            const LANES: usize = $lanes;

            #[inline(always)]
            fn load(bytes: &[u8]) -> Self {
                let lanes: &[u8; $lanes] = bytes.first_chunk().unwrap_or(&[0; $lanes]);
                // SAFETY: the CPU has the instruction, which takes any alignment, and the array fills the vector.
                Self(unsafe { $load(lanes.as_ptr().cast()) })
            }

            #[inline(always)]
            fn splat(byte: u8) -> Self {
                // SAFETY: the CPU has the instruction.
                Self(unsafe { $splat(byte.cast_signed()) })
            }

            #[inline(always)]
            fn equals(self, other: Self) -> Self {
                // SAFETY: the CPU has the instruction.
                Self(unsafe { $equals(self.0, other.0) })
            }

            #[inline(always)]
            fn and(self, other: Self) -> Self {
                // SAFETY: the CPU has the instruction.
                Self(unsafe { $and(self.0, other.0) })
            }

            #[inline(always)]
            fn or(self, other: Self) -> Self {
                // SAFETY: the CPU has the instruction.
                Self(unsafe { $or(self.0, other.0) })
            }

            #[inline(always)]
            fn prefetch(address: *const u8) {
                // SAFETY: the CPU has the instruction, which reads nothing and cannot fault.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                // SAFETY: the CPU has the instruction.
                unsafe { $bits(self.0) }.cast_unsigned().into()
            }
        }
    };
}

vector!(
    Sse2(__m128i),
    16,
    _mm_loadu_si128,
    _mm_set1_epi8,
    _mm_cmpeq_epi8,
    _mm_and_si128,
    _mm_or_si128,
    _mm_movemask_epi8
);
vector!(
    Avx2(__m256i),
    32,
    _mm256_loadu_si256,
    _mm256_set1_epi8,
    _mm256_cmpeq_epi8,
    _mm256_and_si256,
    _mm256_or_si256,
    _mm256_movemask_epi8
);
