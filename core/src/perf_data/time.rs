//! Between the hardware's counter and perf's nanoseconds.

use core::num::{NonZeroU32, NonZeroU64};

use super::bytes::Cursor;

/// The kernel's mapping from the TSC, or another counter, to perf's time.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TimeConv {
    shift: u32,
    mult: NonZeroU32,
    zero: u64,
    /// A counter narrower than 64 bits is extended from `cycles`, under `mask`.
    cycles: u64,
    mask: u64,
}

impl TimeConv {
    /// From the kernel's three values. `None` if `mult` is 0 or over 32 bits, or `shift` is over 32.
    pub fn new(shift: u64, mult: u64, zero: u64) -> Option<Self> {
        let shift = u32::try_from(shift).ok().filter(|&shift| shift <= 32)?;
        let mult = NonZeroU32::new(u32::try_from(mult).ok()?)?;
        Some(Self { shift, mult, zero, cycles: 0, mask: u64::MAX })
    }

    pub(super) fn read(fields: &mut Cursor<'_>) -> Option<Self> {
        let plain = Self::new(fields.u64()?, fields.u64()?, fields.u64()?)?;
        match (fields.u64(), fields.u64(), fields.u8(), fields.u8()) {
            (_, _, Some(0), Some(_)) => None,
            (Some(cycles), Some(mask), _, Some(1..)) => Some(Self { cycles, mask, ..plain }),
            _ => Some(plain),
        }
    }

    /// The `shift`, `mult` and `zero` that [`new`](Self::new) takes.
    pub fn parts(&self) -> (u32, u32, u64) {
        (self.shift, self.mult.get(), self.zero)
    }

    /// perf's time, in nanoseconds, at a TSC value.
    pub fn to_ns(&self, tsc: u64) -> u64 {
        let tsc = self.cycles.wrapping_add(tsc.wrapping_sub(self.cycles) & self.mask);
        let scaled = (u128::from(tsc) * u128::from(self.mult.get())) >> self.shift;
        self.zero.wrapping_add(scaled as u64)
    }

    /// The TSC at one of perf's times, rounded down.
    pub fn to_tsc(&self, ns: u64) -> u64 {
        // In two steps, to spare small targets a 128-bit division.
        let (elapsed, mult) = (ns.wrapping_sub(self.zero), NonZeroU64::from(self.mult));
        ((elapsed / mult) << self.shift).wrapping_add(((elapsed % mult) << self.shift) / mult)
    }
}
