//! Step 1: what holds for the whole recording.

use super::ratio;
use super::stamp::{OPEN, Stamp, Verdict, says_host};
use crate::clock::{Ratio, Timing, Tma, ticks_between};
use crate::correlate::Config;
use crate::correlate::crystal::{Crystal, Phase};
use crate::correlate::evidence::Seen;
use crate::packet::NO_VMCS;

/// How far a stamp may lie outside the recording's range, whose ends were rounded on their way.
pub(super) const RANGE_SLACK: i64 = 2048;

/// A value this far outside its bounds is no slip of the hardware's.
pub(super) const FAR: i64 = 0x1_0000;

/// Beyond this, about two seconds, two clocks meet by no coincidence: guests start at their own times.
pub(crate) const DISTINCTIVE: i64 = 1 << 32;

/// A trace may start this long, about half a minute, before its sideband does.
const EARLY_START: i64 = 1 << 36;

/// Erratum SKZ84 leaves one TMA in 32768 looking sound. With more than one in this many, they are sound.
pub(super) const SPOILED_FOR_EACH_SOUND: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// The host TSC that times are counted from.
    pub(super) origin: u64,
    /// No stamp is earlier.
    pub(super) start: i64,
    /// The buffers' references can be believed.
    pub(super) has_references: bool,
    pub(super) crystal: Option<Crystal>,
    pub(super) learned_ratio: Option<Ratio>,
    pub(super) ratio_is_refuted: bool,
    /// The trace shows a VMCS or a running guest.
    pub(super) saw_guest: bool,
    /// The kernel is traced, so each load of a VMCS shows.
    pub(super) sees_kernel: bool,
    /// Erratum SKZ84 spoils each guest's TMA.
    pub(super) spoils_tmas: bool,
    /// Guests' TMAs can be read, so no time need come from bounds alone.
    pub(super) tmas_work: bool,
    /// The scan saw every MTC.
    pub(super) has_all_mtcs: bool,
    /// Set by `anchor`: the phase on which all queues agree that show one.
    pub(super) shared_phase: Option<Phase>,
    /// Set by `anchor`: how often the host's time steps back for good.
    pub(super) steps_back: u64,
    /// Set by `estimate`: guessed phases are in use, so no new time is exact.
    pub(super) is_guessing: bool,
}

impl Frame {
    /// The time that a stamp has if it is the host's.
    pub(super) fn face_value(&self, stamp: &Stamp) -> i64 {
        ticks_between(self.origin, stamp.value())
    }

    pub(super) fn tsc(&self, time: i64) -> u64 {
        self.origin.wrapping_add_signed(time)
    }

    pub(super) fn tolerance(&self) -> i64 {
        self.crystal.map_or(0, Crystal::tolerance)
    }

    /// Whether a TMA can check a time that may be this far off, and be met by chance once in 128 at most.
    pub(super) fn can_check(&self, error: i64) -> bool {
        self.crystal.is_some_and(|crystal| error <= crystal.wrap() / 256)
    }

    /// A stamp's TMA, if that can be believed.
    #[inline]
    pub(super) fn tma(&self, stamp: &Stamp) -> Option<Tma> {
        let tma = stamp.raw_tma()?;
        (self.crystal?.is_plausible(tma) && !(self.spoils_tmas && stamp.is_guests())).then_some(tma)
    }

    /// Its TMA, if the host's phase is sure too.
    pub(super) fn sure_tma(&self, stamp: &Stamp) -> Option<Tma> {
        self.tma(stamp).filter(|_| stamp.has_sure_phase())
    }

    /// The host's phase, if the stamp is in host time.
    pub(super) fn face_phase(&self, stamp: &Stamp) -> Option<Phase> {
        Some(Phase::of(self.face_value(stamp), self.tma(stamp)?))
    }

    /// Whether its TMA leaves it one time.
    pub(super) fn is_pinned(&self, stamp: &Stamp) -> bool {
        self.sure_tma(stamp).is_some() && (stamp.latest() - stamp.earliest()).abs() <= 2 * self.tolerance()
    }

    /// Whether its time bounds its neighbours'. A PEBS record comes some time after its event.
    #[inline]
    pub(super) fn is_fixed(&self, stamp: &Stamp) -> bool {
        let is_known = match stamp.verdict {
            Verdict::Host | Verdict::PresumedHost | Verdict::SolvedGuest => true,
            Verdict::Assumed | Verdict::EstimatedGuest => self.is_guessing,
            Verdict::Open | Verdict::Guest | Verdict::OddHost => false,
        };
        is_known && stamp.saw(Seen::TSC)
    }

    /// The vCPU that was loaded, if no other can have been unseen.
    pub(super) fn sure_vmcs(&self, stamp: &Stamp) -> Option<u64> {
        let is_sure = stamp.saw(Seen::FRESH_VMCS) || self.sees_kernel && stamp.saw(Seen::STATED_VMCS);
        (is_sure && stamp.vmcs() != NO_VMCS).then(|| stamp.vmcs())
    }

    pub(super) fn guest_verdict(&self, is_proven: bool) -> Verdict {
        if is_proven && !self.is_guessing { Verdict::SolvedGuest } else { Verdict::EstimatedGuest }
    }
}

pub(super) fn survey(config: &Config, stamps: &mut [Stamp]) -> Frame {
    let (mut all, mut vmcs, mut saw_vmcs) = (Seen::empty(), NO_VMCS, false);
    let (mut spoiled, mut sound) = (0_u64, 0_u64);
    for stamp in stamps.iter_mut() {
        if stamp.saw(Seen::NEW_QUEUE) {
            vmcs = NO_VMCS;
        }
        // A PSB+ out of context may leave the VMCS out.
        stamp.inherit_vmcs(vmcs);
        vmcs = stamp.vmcs();
        saw_vmcs |= vmcs != NO_VMCS;
        all |= stamp.place().seen;
        spoiled += u64::from(stamp.saw(Seen::SPOILED_TMA));
        sound += u64::from(stamp.saw(Seen::NON_ROOT) && stamp.saw(Seen::TMA));
    }
    let (tsc_ctc, ratio_is_refuted) = ratio::check(config.timing.tsc_ctc, stamps);
    let crystal = Crystal::new(&Timing { tsc_ctc, ..config.timing });
    // One alone may be damage.
    let spoils_tmas = spoiled > 1 && sound <= spoiled / SPOILED_FOR_EACH_SOUND
        || spoiled == 1 && is_guests_alone(stamps, sound);
    let mut frame = Frame {
        origin: config.start_tsc.unwrap_or_else(|| pick_origin(stamps)),
        start: if config.start_tsc.is_some() { -RANGE_SLACK } else { -OPEN },
        has_references: all.contains(Seen::REFERENCE),
        crystal,
        learned_ratio: tsc_ctc.filter(|_| tsc_ctc != config.timing.tsc_ctc),
        ratio_is_refuted,
        saw_guest: saw_vmcs || all.intersects(Seen::NON_ROOT | Seen::LAST_PIP_NON_ROOT),
        sees_kernel: all.intersects(Seen::ROOT | Seen::NON_ROOT),
        spoils_tmas,
        tmas_work: crystal.is_some() && all.contains(Seen::TMA) && !spoils_tmas,
        has_all_mtcs: config.verify && config.timing.mtc_period.is_some(),
        shared_phase: None,
        steps_back: 0,
        is_guessing: false,
    };
    check_range(&mut frame, stamps);
    frame
}

/// Whether the one spoiled TMA is a guest's, and the only one of a guest's.
fn is_guests_alone(stamps: &[Stamp], sound: u64) -> bool {
    sound == 0 && stamps.iter().any(|stamp| stamp.saw(Seen::SPOILED_TMA) && stamp.saw(Seen::NON_ROOT))
}

/// A host TSC from about the time of the trace, with its top byte if anything shows that.
fn pick_origin(stamps: &[Stamp]) -> u64 {
    /// Half-way round, so that any 56-bit time is within reach.
    const MIDDLE: u64 = 1 << 55;
    let first = |wanted: fn(&Stamp) -> bool| stamps.iter().find(|stamp| wanted(stamp)).map(Stamp::value);
    if let Some(reference) = first(|stamp| stamp.saw(Seen::REFERENCE)) {
        return reference;
    }
    let Some(host) = first(|stamp| stamp.saw(Seen::TSC) && says_host(stamp)) else {
        return first(|stamp| stamp.saw(Seen::TSC)).unwrap_or(MIDDLE);
    };
    let pebs = stamps.iter().filter(|stamp| stamp.saw(Seen::PEBS) && !stamp.saw(Seen::NON_ROOT));
    let nearest = pebs.map(Stamp::value).min_by_key(|value| ticks_between(*value, host).abs());
    nearest.filter(|value| ticks_between(*value, host).abs() < EARLY_START).unwrap_or(host)
}

/// Drops an end of the recording's time range if most of the stamps that are surely the host's break it.
fn check_range(frame: &mut Frame, stamps: &[Stamp]) {
    let (start, mut ceiling) = (frame.start, OPEN);
    let (mut hosts, mut early, mut late) = (0_usize, 0, 0);
    for stamp in stamps.iter().rev() {
        let time = frame.face_value(stamp);
        if stamp.saw(Seen::REFERENCE) {
            ceiling = ceiling.min(time);
        } else if stamp.starts_afresh() {
            ceiling = OPEN;
        } else if stamp.saw(Seen::ROOT) && stamp.saw(Seen::IN_PSB) {
            hosts += 1;
            early += usize::from(time < start);
            late += usize::from(time > ceiling + FAR);
            if time < frame.start && time > -EARLY_START {
                frame.start = -EARLY_START;
            }
        }
    }
    if early > hosts / 2 {
        frame.start = -OPEN;
    }
    frame.has_references &= late <= hosts / 2;
}

/// Whether only its bounds say anything of a guest's stamp, and no clock has it yet.
pub(super) fn has_only_bounds(frame: &Frame, stamp: &Stamp) -> bool {
    let has_bounds = || stamp.is_bounded() && stamp.earliest() <= stamp.latest();
    stamp.verdict == Verdict::Guest && !frame.tmas_work && frame.tma(stamp).is_none() && has_bounds()
}
