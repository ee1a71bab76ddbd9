//! What is reported about each vCPU's clock.

use super::clock::Basis;
use super::stamp::NONE;
use super::table::{ClockSlot, Grade, Tally, VcpuClock};
use crate::correlate::GuestClock;
use crate::packet::NO_VMCS;

/// How well a clock is known.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Certainty {
    /// TMA packets fix each time to the tick; to within one where TSC:CTC is not whole.
    Exact,
    /// The user gave it, and TMA packets confirm it.
    Confirmed,
    /// The user gave it, and no TMA packet could confirm it.
    Given,
    /// It is a choice within [`Stretch::interval`].
    Bounded,
    /// The stamps were left in guest time.
    Unknown,
    /// The times are likely right, but the trace does not prove them.
    Estimated,
}

/// Stamps in a row that one vCPU made on one clock.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stretch {
    /// The vCPU, if the trace shows it.
    pub vmcs: Option<u64>,
    /// How well the clock is known.
    pub certainty: Certainty,
    /// The clock. `None` if it is unknown, or if the stamps got their times without one.
    pub clock: Option<GuestClock>,
    /// Whether the rate was given or two stamps show it. If not, the clock may hold only near its stamps.
    pub rate_is_proven: bool,
    /// If it is bounded: the least and greatest offset that fit, at the clock's multiplier.
    pub interval: Option<(u64, u64)>,
    /// The host TSC of the first and of the last stamp, unless they are unsolved.
    pub span: Option<(u64, u64)>,
    /// How many stamps it has.
    pub stamps: u64,
    /// The position of the first; see [`Buffer::locate`](crate::correlate::Buffer::locate).
    pub position: u64,
}

impl Stretch {
    pub(super) fn of(entry: &VcpuClock, origin: u64, slots: &[ClockSlot]) -> Self {
        let clock_at =
            |index: u16| slots.get(usize::from(index)).filter(|_| index != NONE).map(|slot| &slot.clock);
        let (known, Tally { stamps, span, position }) = (clock_at(entry.clock), entry.tally);
        let tsc = |time| origin.wrapping_add_signed(time);
        let span = (entry.grade != Grade::Unsolved && stamps > 0).then(|| (tsc(span.0), tsc(span.1)));
        let certainty = match (entry.grade, known.map(|known| (known.basis, known.support))) {
            (Grade::Unsolved, _) => Certainty::Unknown,
            (_, Some((Basis::Bracket, _))) => Certainty::Bounded,
            (Grade::Estimated, _) => Certainty::Estimated,
            (_, Some((Basis::Given, 0))) => Certainty::Given,
            (_, Some((Basis::Given, _))) => Certainty::Confirmed,
            _ => Certainty::Exact,
        };
        // Where other clocks are scaled, one stamp's offset is likely that of no clock at all.
        let reported = known.filter(|known| !known.is_mere_point).and_then(|known| clock_at(known.tied_to));
        let whole = |clock: GuestClock| match reported {
            Some(reported) if matches!(reported.basis, Basis::Given | Basis::Refuted) => clock,
            _ => clock.with_top_byte(tsc(entry.tally.span.1)),
        };
        let interval = known.filter(|known| known.basis == Basis::Bracket).map(|known| {
            let offset_at = |delay| whole(known.range.clock.delayed(delay)).offset();
            (offset_at(known.range.most_delay), offset_at(known.range.least_delay))
        });
        Self {
            vmcs: (entry.vmcs < NO_VMCS).then_some(entry.vmcs),
            certainty,
            clock: reported.map(|reported| whole(reported.choice.clock)),
            rate_is_proven: known.is_some_and(|known| known.is_established()),
            interval,
            span,
            stamps,
            position,
        }
    }
}
