//! How a guest's TSC follows from the host's.

use core::num::NonZeroU64;

use crate::clock::ticks_between;
use crate::packet::TSC_MASK;

/// Multipliers have 48 fraction bits, as in the VMCS and in KVM.
pub(super) const FRACTION_BITS: u32 = 48;

/// Guest TSC = (host TSC x multiplier >> 48) + offset.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct GuestClock {
    offset: u64,
    multiplier: NonZeroU64,
}

impl GuestClock {
    /// The multiplier of a guest whose TSC runs at the host's rate.
    pub const UNSCALED: u64 = 1 << FRACTION_BITS;
    pub(super) const SLOWEST: u64 = Self::UNSCALED >> 4;
    pub(super) const FASTEST: u64 = Self::UNSCALED << 4;

    /// A clock that runs at the host's rate.
    pub const fn new(offset: u64) -> Self {
        Self { offset, multiplier: NonZeroU64::MIN.saturating_add(Self::UNSCALED - 1) }
    }

    /// A scaled clock, or `None` unless its rate lies between 1/16 and 16 times the host's.
    pub fn scaled(offset: u64, multiplier: u64) -> Option<Self> {
        let multiplier = NonZeroU64::new(multiplier)?;
        (Self::SLOWEST..=Self::FASTEST).contains(&multiplier.get()).then_some(Self { offset, multiplier })
    }

    /// The offset. A trace shows only its low 56 bits, so a learned one takes the guest's TSC to be below 2^56
    /// or else near the host's.
    pub const fn offset(self) -> u64 {
        self.offset
    }

    /// The multiplier, with 48 fraction bits.
    pub const fn multiplier(self) -> u64 {
        self.multiplier.get()
    }

    /// Whether its rate differs from the host's.
    pub const fn is_scaled(self) -> bool {
        self.multiplier.get() != Self::UNSCALED
    }

    /// The unscaled clock that reads `guest` at host time `host`.
    pub(super) fn through(host: u64, guest: u64) -> Self {
        Self::new(ticks_between(host, guest).cast_unsigned())
    }

    /// The same, with the top byte that puts the guest's TSC below 2^56 at this host time, unless the guest
    /// follows the host to within hours.
    pub(super) fn with_top_byte(self, host: u64) -> Self {
        const HOURS: u64 = 1 << 45;
        let guest = (((u128::from(host) * u128::from(self.multiplier.get())) >> FRACTION_BITS) as u64)
            .wrapping_add(self.offset);
        let follows_host = self.offset.cast_signed().unsigned_abs() < HOURS;
        Self {
            offset: if follows_host { self.offset } else { self.offset.wrapping_sub(guest & !TSC_MASK) },
            ..self
        }
    }

    /// Whether the two make the same packets.
    pub(super) fn same_as(self, other: Self) -> bool {
        (self.offset ^ other.offset) & TSC_MASK == 0 && self.multiplier == other.multiplier
    }

    /// How far a host time read from this clock may be off: a slow clock shows one value for several ticks.
    pub(super) fn resolution(self) -> i64 {
        ((Self::UNSCALED - 1) / self.multiplier).cast_signed()
    }

    /// The clock by which each guest value falls `ticks` later in host time.
    pub(super) fn delayed(self, ticks: i64) -> Self {
        let guest_ticks = ((i128::from(ticks) * i128::from(self.multiplier.get())) >> FRACTION_BITS) as u64;
        Self { offset: ticks_between(guest_ticks, self.offset).cast_unsigned(), ..self }
    }

    /// The host TSC at which the guest reads `guest`, taken to lie within 2^55 ticks of `near`.
    #[cfg(feature = "guests")]
    pub(crate) fn host_tsc(self, near: u64, guest: u64) -> u64 {
        near.wrapping_add_signed(self.host_ticks(near, guest))
    }

    /// The first host time at which the guest reads `guest`, in ticks after `origin`.
    pub(super) fn host_ticks(self, origin: u64, guest: u64) -> i64 {
        if !self.is_scaled() {
            return ticks_between(origin.wrapping_add(self.offset), guest);
        }
        let scaled = u128::from(origin) * u128::from(self.multiplier.get());
        let ahead = ticks_between(((scaled >> FRACTION_BITS) as u64).wrapping_add(self.offset), guest);
        let needed = (i128::from(ahead) << FRACTION_BITS) - i128::from(scaled as u64 & (Self::UNSCALED - 1));
        let ticks = self.divide(needed.unsigned_abs() - u128::from(needed > 0)).cast_signed();
        if needed > 0 { ticks + 1 } else { -ticks }
    }

    /// Divides a product by the multiplier, in words: firmware has no room for a division of 128 bits.
    fn divide(self, product: u128) -> u64 {
        const DIGIT_BITS: u32 = u64::BITS - GuestClock::FASTEST.ilog2();
        let (whole, fraction) = ((product >> FRACTION_BITS) as u64, product as u64);
        let (mut quotient, mut rest) = (whole / self.multiplier, whole % self.multiplier);
        for digit in (0..FRACTION_BITS / DIGIT_BITS).rev() {
            rest = rest << DIGIT_BITS | fraction >> (digit * DIGIT_BITS) & ((1 << DIGIT_BITS) - 1);
            (quotient, rest) = (quotient << DIGIT_BITS | (rest / self.multiplier), rest % self.multiplier);
        }
        quotient
    }
}

/// A guest clock that the user knows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct GivenOffset {
    /// The vCPU, as in a VMCS packet. `None` stands for each one that no other entry names.
    pub vmcs: Option<u64>,
    /// Its clock. A vCPU whose clock changed may have several entries.
    pub clock: GuestClock,
    is_recorded: bool,
}

impl GivenOffset {
    /// An entry for one vCPU, or the default.
    pub const fn new(vmcs: Option<u64>, clock: GuestClock) -> Self {
        Self { vmcs, clock, is_recorded: false }
    }

    /// A clock that the recording names. It may be of another time, so it is used only where it fits, and a
    /// vCPU that it does not fit is no [`Contradiction`](super::Contradiction).
    pub const fn recorded(vmcs: Option<u64>, clock: GuestClock) -> Self {
        Self { vmcs, clock, is_recorded: true }
    }

    /// Whether it comes from the recording, and not from the user.
    pub const fn is_recorded(&self) -> bool {
        self.is_recorded
    }
}
