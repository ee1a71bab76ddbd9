//! A stamp: evidence, which never changes, and what has been inferred from it.

use crate::clock::{MtcRun, Tma};
use crate::correlate::evidence::{Evidence, Seen, UNSTATED_VMCS};
use crate::packet::NO_VMCS;

/// Times are ticks from the solver's origin. This far out, about 40 days, a bound means "none".
pub(super) const OPEN: i64 = 1 << 53;

/// No clock, or the end of a list.
pub(super) const NONE: u16 = u16::MAX;

/// Whose a stamp is, and how well its time is known.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Verdict {
    /// The host's or a guest's.
    Open,
    /// Open, but its value fits as it stands and is left so.
    Assumed,
    Host,
    /// It looks like the host's. That is checked once the guests' clocks are known.
    PresumedHost,
    /// The host's, but at odds with the others and perhaps damaged. It is no guide to them.
    OddHost,
    /// A guest's, with no time yet.
    Guest,
    EstimatedGuest,
    SolvedGuest,
}

/// What is known of the host's phase at a stamp.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Phasing {
    Unknown,
    /// Good to confirm a known clock, but whatever else follows from it is an estimate.
    Guessed,
    /// Its own value and TMA show the guessed phase.
    ShowsGuess,
    Sure,
    /// Its own value and TMA show the host's phase.
    Shows,
}

/// What replaces a stamp's TMA.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Mend {
    None,
    Pads,
    Tma(Tma),
}

impl Mend {
    pub(super) const fn tma(self) -> Option<Tma> {
        if let Self::Tma(tma) = self { Some(tma) } else { None }
    }
}

/// A timestamp with its evidence, or a mark between timestamps. Only the solver looks inside.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Stamp {
    value: u64,
    mtcs: MtcRun,
    tma: Tma,
    seen: Seen,
    position: [u8; 6],
    /// Without `Seen::STATED_VMCS`, this is the last one that its queue stated.
    vmcs: [u8; 5],
    tma_distance: u8,
    earliest: [u8; 7],
    /// Once `conclude` is done with it, this holds its `Mend`.
    latest: [u8; 7],
    pub(super) clock: u16,
    pub(super) verdict: Verdict,
    pub(super) phasing: Phasing,
}

const _: () = assert!(size_of::<Stamp>() == 48);

#[inline(always)]
const fn pack<const LEN: usize>(number: u64) -> [u8; LEN] {
    match number.to_le_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => [0; LEN],
    }
}

/// Two loads that overlap, for 4 to 8 bytes.
#[inline(always)]
fn unpack<const LEN: usize>(bytes: &[u8; LEN]) -> u64 {
    let word = |word: Option<&[u8; 4]>| u64::from(word.map_or(0, |word| u32::from_le_bytes(*word)));
    word(bytes.first_chunk()) | word(bytes.last_chunk()) << (8 * (LEN - 4))
}

impl Stamp {
    /// A value to fill arrays with.
    pub const EMPTY: Self = Self::new(Evidence::EMPTY);

    #[inline]
    pub(in crate::correlate) const fn new(evidence: Evidence) -> Self {
        let is_stated = evidence.vmcs != UNSTATED_VMCS;
        Self {
            value: evidence.value,
            mtcs: evidence.mtcs,
            tma: evidence.tma,
            seen: if is_stated { evidence.seen.union(Seen::STATED_VMCS) } else { evidence.seen },
            position: pack(evidence.position),
            vmcs: pack(if is_stated { evidence.vmcs } else { NO_VMCS }),
            tma_distance: evidence.tma_distance as u8,
            earliest: pack((-OPEN).cast_unsigned()),
            latest: pack(OPEN.cast_unsigned()),
            clock: NONE,
            verdict: Verdict::Open,
            phasing: Phasing::Unknown,
        }
    }

    /// As much of its evidence as a patch needs.
    pub(super) fn place(&self) -> Evidence {
        let (position, tma_distance) = (self.position(), self.tma_distance.into());
        Evidence { position, tma_distance, value: self.value, seen: self.seen, ..Evidence::EMPTY }
    }

    pub(super) fn position(&self) -> u64 {
        unpack(&self.position)
    }

    pub(super) const fn value(&self) -> u64 {
        self.value
    }

    /// The MTCs since the last stamp or mark.
    pub(super) const fn mtcs(&self) -> MtcRun {
        self.mtcs
    }

    /// Its TMA as it stands, even if that is garbage.
    pub(super) fn raw_tma(&self) -> Option<Tma> {
        self.saw(Seen::TMA).then_some(self.tma)
    }

    pub(super) const fn has_any_tma(&self) -> bool {
        self.saw(Seen::TMA.union(Seen::SPOILED_TMA))
    }

    /// The VMCS that was last stated, or `NO_VMCS`.
    pub(super) fn vmcs(&self) -> u64 {
        unpack(&self.vmcs)
    }

    pub(super) fn inherit_vmcs(&mut self, vmcs: u64) {
        if !self.saw(Seen::STATED_VMCS) {
            self.vmcs = pack(vmcs);
        }
    }

    /// Whether any of these was seen.
    pub(super) const fn saw(&self, any: Seen) -> bool {
        self.seen.intersects(any)
    }

    pub(super) const fn is_mark(&self) -> bool {
        !self.saw(Seen::TSC.union(Seen::PEBS))
    }

    /// Whether bounds from before it mean nothing after it.
    pub(super) fn starts_afresh(&self) -> bool {
        self.saw(Seen::NEW_QUEUE | Seen::REWIND)
    }

    pub(super) fn earliest(&self) -> i64 {
        (unpack(&self.earliest) << 8).cast_signed() >> 8
    }

    pub(super) fn latest(&self) -> i64 {
        (unpack(&self.latest) << 8).cast_signed() >> 8
    }

    pub(super) fn set_earliest(&mut self, time: i64) {
        self.earliest = pack(time.cast_unsigned());
    }

    pub(super) fn set_latest(&mut self, time: i64) {
        self.latest = pack(time.cast_unsigned());
    }

    pub(super) fn mend(&self) -> Mend {
        match self.latest {
            [1, ..] => Mend::Pads,
            [2, ctc_low, ctc_high, fast_low, fast_high, ..] => Mend::Tma(Tma {
                ctc: u16::from_le_bytes([ctc_low, ctc_high]),
                fast_counter: u16::from_le_bytes([fast_low, fast_high]),
            }),
            _ => Mend::None,
        }
    }

    pub(super) fn set_mend(&mut self, mend: Mend) {
        self.latest = pack(match mend {
            Mend::None => 0,
            Mend::Pads => 1,
            Mend::Tma(Tma { ctc, fast_counter }) => 2 | u64::from(ctc) << 8 | u64::from(fast_counter) << 24,
        });
    }

    /// Its host time, if the verdict gives it one.
    pub(super) fn time(&self) -> Option<i64> {
        (!matches!(self.verdict, Verdict::Open | Verdict::Guest)).then(|| self.earliest())
    }

    pub(super) fn decide(&mut self, verdict: Verdict, time: i64) {
        self.verdict = verdict;
        self.set_earliest(time);
        self.set_latest(time);
    }

    pub(super) fn is_open(&self) -> bool {
        self.verdict == Verdict::Open && !self.is_mark()
    }

    pub(super) fn is_unsolved(&self) -> bool {
        matches!(self.verdict, Verdict::Open | Verdict::Guest) && !self.is_mark()
    }

    pub(super) fn is_guests(&self) -> bool {
        matches!(self.verdict, Verdict::Guest | Verdict::EstimatedGuest | Verdict::SolvedGuest)
    }

    pub(super) fn is_estimate(&self) -> bool {
        matches!(self.verdict, Verdict::Assumed | Verdict::EstimatedGuest)
    }

    pub(super) fn has_sure_phase(&self) -> bool {
        matches!(self.phasing, Phasing::Sure | Phasing::Shows)
    }

    pub(super) fn shows_phase(&self) -> bool {
        matches!(self.phasing, Phasing::ShowsGuess | Phasing::Shows)
    }

    /// Whether anything limits its time.
    pub(super) fn is_bounded(&self) -> bool {
        self.earliest() > -OPEN || self.latest() < OPEN
    }

    /// Whether `time` is within its bounds, give or take `slack`.
    pub(super) fn allows(&self, time: i64, slack: i64) -> bool {
        (self.earliest() - slack..=self.latest() + slack).contains(&time) && time.abs() < OPEN
    }
}

/// The stamps of each queue in turn.
pub(super) fn queues(stamps: &mut [Stamp]) -> impl Iterator<Item = &mut [Stamp]> {
    runs(stamps, |stamp| stamp.saw(Seen::NEW_QUEUE))
}

/// Cuts the list before each stamp that `starts` picks.
pub(super) fn runs(
    mut rest: &mut [Stamp],
    starts: impl Fn(&Stamp) -> bool,
) -> impl Iterator<Item = &mut [Stamp]> {
    core::iter::from_fn(move || {
        let len = 1 + rest.iter().skip(1).take_while(|stamp| !starts(stamp)).count();
        let (run, tail) = core::mem::take(&mut rest).split_at_mut_checked(len)?;
        rest = tail;
        Some(run)
    })
}

/// Whether a stamp's own packets say that the host made it.
pub(super) fn says_host(stamp: &Stamp) -> bool {
    // Outside PSB+, a VMCS may have been loaded unseen.
    let has_no_vmcs = stamp.saw(Seen::IN_PSB) && stamp.vmcs() == NO_VMCS;
    stamp.saw(Seen::ROOT) || has_no_vmcs && !stamp.saw(Seen::NON_ROOT | Seen::SPOILED_TMA)
}
