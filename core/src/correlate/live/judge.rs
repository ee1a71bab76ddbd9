//! Deciding each stamp as it comes, from what went before it.

use super::table::{self, VmcsEntry, status};
use super::{Counts, Event};
use crate::clock::ticks_between;
use crate::correlate::crystal::{Crystal, MtcRun, Phase, Tma};
use crate::correlate::evidence::{Evidence, ORDER_SLACK, PEBS_DELAY, Seen};
use crate::correlate::fit::{Allowed, Readings};
use crate::correlate::{Config, GuestClock, Patch};
use crate::packet::{Damage, NO_VMCS};

/// With no reference, a time further on than this is more likely a wrong offset than a pause.
const LONGEST_PAUSE: i64 = 1 << 32;

const HOST_CLOCK: GuestClock = GuestClock::new(0);

/// The host times that a stamp can have.
#[derive(Clone, Copy)]
struct Window {
    earliest: i64,
    latest: i64,
    /// MTCs lead all the way up to the stamp.
    tight: bool,
    /// Its time, if they lead up to its TMA too.
    by_mtcs: Option<i64>,
}

/// Whose clock a stamp fits.
#[derive(Clone, Copy)]
enum Reading {
    Host,
    /// With whether anything but a given offset speaks for it.
    Guest {
        checked: bool,
    },
}

#[derive(Clone, Copy)]
enum Verdict {
    Host,
    /// Only because no VMCS has been seen.
    ProvisionalHost,
    /// With whether anything but a given offset speaks for the time.
    Guest(i64, bool),
    Unsolved,
}

/// Times are ticks after `origin`, which is the last proven host stamp once there is one.
#[derive(Clone, Debug)]
pub(super) struct Judge {
    pub(super) counts: Counts,
    pub(super) reference: Option<u64>,
    crystal: Option<Crystal>,
    trust_offsets: bool,
    origin: Option<u64>,
    phase: Option<Phase>,
    floor: i64,
    /// The last stamp with a known time and TMA, and the MTCs since, while no packet has gone unseen.
    chain: Option<(i64, Tma, MtcRun)>,
    saw_vmcs: bool,
    /// No byte has come since the last loss.
    pub(super) is_resuming: bool,
    /// The trace went on after a loss, and no PSB+ has said since whether a VMCS is loaded.
    pub(super) may_have_lost_vmcs: bool,
    /// Stamps since the last PSB+ that count as the host's only because no VMCS has been seen.
    provisional: u64,
    /// The last time that rests on a given offset alone, and its vCPU. A host stamp may yet refute it.
    unchecked: Option<(i64, u64)>,
}

impl Judge {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            counts: Counts::default(),
            reference: None,
            crystal: Crystal::new(&config.timing),
            trust_offsets: config.trust_offsets,
            origin: config.start_tsc,
            phase: None,
            floor: 0,
            chain: None,
            saw_vmcs: false,
            is_resuming: false,
            may_have_lost_vmcs: false,
            provisional: 0,
            unchecked: None,
        }
    }

    /// For a TSC packet, gives its host time if that is sure, and the TMA to count MTCs from.
    pub(super) fn on_found(
        &mut self,
        table: &mut [VmcsEntry],
        found: Result<Evidence, Damage>,
        each: &mut dyn FnMut(Event),
    ) -> Option<Option<(u64, Option<Tma>)>> {
        let mut stamp = match found {
            Ok(stamp) => stamp,
            Err(damage) => {
                self.counts.damage += 1;
                each(Event::Damage(damage));
                return None;
            }
        };
        if !self.crystal.is_some_and(|crystal| crystal.is_plausible(stamp.tma)) {
            stamp.seen -= Seen::TMA;
        }
        self.saw_vmcs |= stamp.loaded_vmcs().is_some() || stamp.saw(Seen::NON_ROOT);
        if stamp.saw(Seen::IN_PSB) {
            self.may_have_lost_vmcs = false;
            let doubtful = core::mem::take(&mut self.provisional) * u64::from(self.saw_vmcs);
            self.counts.host -= doubtful;
            self.counts.unsolved += doubtful;
        }
        let window = self.advance(&stamp);
        let verdict = self.judge(table, &stamp, window);
        let (mut true_tma, mut known) = (None, None);
        match verdict {
            Verdict::Host | Verdict::ProvisionalHost => {
                known = matches!(verdict, Verdict::Host).then_some((stamp.value, stamp.tma()));
                self.on_host(table, &stamp, window);
            }
            Verdict::Guest(time, checked) => {
                let patch = Patch::timestamp(&stamp, self.tsc(time));
                *if patch.is_some() { &mut self.counts.rewritten } else { &mut self.counts.unchanged } += 1;
                patch.into_iter().for_each(|patch| each(Event::Patch(patch)));
                true_tma =
                    self.crystal.zip(self.phase).and_then(|(crystal, phase)| crystal.tma_at(phase, time));
                let mended = true_tma.filter(|_| stamp.saw(Seen::SPOILED_TMA));
                known = Some((self.tsc(time), stamp.tma().filter(|_| checked).or(mended)));
                self.on_guest(&stamp, time, checked);
            }
            Verdict::Unsolved => {
                self.counts.unsolved += 1;
                each(if stamp.saw(Seen::PEBS) { Event::UnsolvedPebs } else { Event::Unsolved }(
                    stamp.position,
                ));
            }
        }
        if stamp.saw(Seen::SPOILED_TMA)
            && (stamp.saw(Seen::NON_ROOT) || self.saw_vmcs && !matches!(verdict, Verdict::Host))
        {
            self.counts.mended_tmas += 1;
            each(Event::Patch(Patch::mended_tma(&stamp, true_tma)));
        }
        stamp.saw(Seen::TSC).then_some(known)
    }

    fn tsc(&self, time: i64) -> u64 {
        self.base().wrapping_add_signed(time)
    }

    /// With no origin yet, any 56-bit time is within reach of the middle.
    fn base(&self) -> u64 {
        self.origin.or(self.reference).unwrap_or(1 << 55)
    }

    /// Takes in the MTCs before a stamp. `None` until some host time is known.
    fn advance(&mut self, stamp: &Evidence) -> Option<Window> {
        let origin = self.origin?;
        if let Some((crystal, phase)) = self.crystal.zip(self.phase) {
            self.floor = crystal.floor_after(phase, stamp.mtcs, self.floor).min(1 << 56);
        }
        // A TSC outside PSB+ may follow a stop of the clocks.
        self.chain = self.chain.filter(|_| !stamp.saw(Seen::BROKEN) && stamp.saw(Seen::IN_PSB | Seen::PEBS));
        let span = self.chain.as_mut().zip(self.crystal).and_then(|((_, tma, run), crystal)| {
            run.append(stamp.mtcs);
            crystal.steady_span(*tma, *run)
        });
        let by_mtcs = span.and_then(|span| self.time_within(span, stamp));
        let steady = self.chain.zip(span).map(|((time, ..), (_, most))| time + most);
        // A TMA that they do not lead up to shows a stop.
        let steady = steady.filter(|_| !stamp.saw(Seen::TMA) || by_mtcs.is_some());
        let loose = self.reference.map_or(self.floor + LONGEST_PAUSE, |tsc| ticks_between(origin, tsc));
        let slack = if stamp.saw(Seen::PEBS) { PEBS_DELAY } else { ORDER_SLACK };
        Some(Window {
            earliest: self.floor - slack,
            latest: steady.unwrap_or(loose) + ORDER_SLACK,
            tight: steady.is_some(),
            by_mtcs,
        })
    }

    fn judge(&mut self, table: &mut [VmcsEntry], stamp: &Evidence, window: Option<Window>) -> Verdict {
        let allowed = window.and_then(|window| self.allowed(stamp, window.earliest, window.latest));
        let fits_host = allowed.and_then(|allowed| self.read(HOST_CLOCK, stamp, &allowed)).is_some();
        let no_vmcs = !self.saw_vmcs && stamp.saw(Seen::IN_PSB);
        if stamp.saw(Seen::ROOT) || no_vmcs && (self.phase.is_none() || fits_host) {
            return Verdict::Host;
        }
        let own = table::look_up(table, stamp.vmcs);
        let given = own.filter(VmcsEntry::is_given).and_then(|entry| entry.clock());
        if let Some(clock) = given.filter(|_| self.trust_offsets && stamp.saw(Seen::NON_ROOT)) {
            let fits = allowed.and_then(|allowed| self.read(clock, stamp, &allowed)).is_some();
            return Verdict::Guest(clock.host_ticks(self.base(), stamp.value), fits && stamp.saw(Seen::TMA));
        }
        if let Some(time) = window.and_then(|window| window.by_mtcs) {
            return self.learn(table, stamp, own, time);
        }
        let Some(allowed) = allowed else { return Verdict::Unsolved };

        let tight = window.is_some_and(|window| window.tight);
        let mut readings = Readings::None;
        if fits_host && !stamp.saw(Seen::NON_ROOT | Seen::SPOILED_TMA) {
            readings = readings.and(Reading::Host, Some(ticks_between(self.base(), stamp.value)));
        }
        let others = table::in_use(table).filter(|_| !stamp.saw(Seen::FRESH_VMCS));
        for entry in own.iter().chain(others) {
            let Some(clock) = entry.clock() else { continue };
            let by_tma = stamp.saw(Seen::TMA) && (tight || self.is_told_by_phase(clock));
            let checked = by_tma || tight && entry.is_established();
            let clock = Some(clock).filter(|_| checked || entry.is_given());
            if let Some(time) = clock.and_then(|clock| self.read(clock, stamp, &allowed)) {
                readings = readings.and(Reading::Guest { checked }, Some(time));
            }
        }
        match readings {
            Readings::One(Reading::Guest { checked }, Some(time)) => Verdict::Guest(time, checked),
            Readings::One(Reading::Host, _) if tight || self.phase_rules_out_guest(table, stamp, own) => {
                Verdict::Host
            }
            // With nothing to check it by, a guest whose offset is small and unknown would pass for the host.
            Readings::One(Reading::Host, _) if self.has_no_vmcs() => {
                self.provisional += 1;
                Verdict::ProvisionalHost
            }
            Readings::One(Reading::Host, _) if given.is_some() => Verdict::Host,
            _ => Verdict::Unsolved,
        }
    }

    fn has_no_vmcs(&self) -> bool {
        !self.saw_vmcs && !self.may_have_lost_vmcs
    }

    /// Whether a TMA that is in the host's phase shows that its stamp is no guest's, though no MTCs bound it.
    fn phase_rules_out_guest(&self, table: &[VmcsEntry], stamp: &Evidence, own: Option<VmcsEntry>) -> bool {
        let is_told = |entry: &VmcsEntry| entry.clock().is_some_and(|clock| self.is_told_by_phase(clock));
        let guests_spoil_tmas = self.counts.mended_tmas > 0;
        // One guest with a phase of its own shows that offsets are not chosen to hide that.
        let guests_are_told = own.map_or_else(|| table::in_use(table).any(is_told), |own| is_told(&own));
        stamp.saw(Seen::TMA)
            && (self.has_no_vmcs() || stamp.vmcs == NO_VMCS || guests_spoil_tmas || guests_are_told)
    }

    /// Whether a TMA tells this clock from the host's, or nothing need be told. Whole wraps of the TMA do not show.
    fn is_told_by_phase(&self, clock: GuestClock) -> bool {
        let ahead = ticks_between(0, clock.offset());
        clock.is_scaled() || ahead == 0 || !self.crystal.is_some_and(|crystal| crystal.is_whole_wraps(ahead))
    }

    /// What these bounds and its TMA allow a stamp. `None` while that TMA cannot be read.
    fn allowed(&self, stamp: &Evidence, earliest: i64, latest: i64) -> Option<Allowed> {
        let tma = match stamp.tma() {
            Some(tma) => Some((self.crystal?, self.phase?, tma)),
            None => None,
        };
        Some(Allowed { earliest, latest, tma })
    }

    /// A stamp's host time by this clock, if that fits.
    fn read(&self, clock: GuestClock, stamp: &Evidence, allowed: &Allowed) -> Option<i64> {
        allowed.fit(clock.host_ticks(self.base(), stamp.value), clock.resolution())
    }

    /// The time that a stamp's TMA allows within this span of ticks after the start of the chain.
    #[inline(never)]
    fn time_within(&self, span: (i64, i64), stamp: &Evidence) -> Option<i64> {
        let (time, from, _) = self.chain?;
        let (crystal, tma) = (self.crystal?, stamp.tma()?);
        Some(crystal.nearest(self.phase?, tma, time + crystal.elapsed_within(span, from, tma)?))
    }

    /// Judges a stamp whose host time is known, and notes what it shows of its vCPU.
    fn learn(
        &mut self,
        table: &mut [VmcsEntry],
        stamp: &Evidence,
        own: Option<VmcsEntry>,
        time: i64,
    ) -> Verdict {
        let tolerance = self.crystal.map_or(0, Crystal::tolerance);
        let allowed = self.allowed(stamp, time - tolerance, time + tolerance);
        let reading = |clock| Some((clock, self.read(clock, stamp, allowed.as_ref()?)?));
        let at_face_value = reading(HOST_CLOCK);
        if at_face_value.is_some() && !stamp.saw(Seen::NON_ROOT) {
            return Verdict::Host;
        }
        let given = own.is_some_and(|entry| entry.is_given());
        let ((clock, time), status) = match own.and_then(|entry| reading(entry.clock()?)) {
            Some(known) => (known, if given { status::CONFIRMED } else { status::LEARNED }),
            None => (
                at_face_value.unwrap_or((GuestClock::through(self.tsc(time), stamp.value), time)),
                status::GLIMPSED,
            ),
        };
        if let Some(vmcs) = stamp.loaded_vmcs().filter(|_| stamp.saw(Seen::FRESH_VMCS)) {
            self.counts.contradictions += u64::from(given && status == status::GLIMPSED);
            self.counts.table_full += u64::from(table::store(table, vmcs, clock, status).is_err());
        }
        Verdict::Guest(time, true)
    }

    fn on_host(&mut self, table: &mut [VmcsEntry], stamp: &Evidence, window: Option<Window>) {
        self.counts.host += 1;
        let time = ticks_between(self.base(), stamp.value);
        let in_window =
            window.is_some_and(|window| (window.earliest..=window.latest.max(LONGEST_PAUSE)).contains(&time));
        if stamp.saw(Seen::PEBS) {
            // It shows the top byte that TSC packets lack.
            self.origin =
                if in_window { Some(stamp.value.wrapping_sub(time.cast_unsigned())) } else { self.origin };
            return;
        }
        if !in_window && !stamp.saw(Seen::IN_PSB) {
            return;
        }
        if let Some((_, vmcs)) =
            self.unchecked.take().filter(|(written, _)| time < written - ORDER_SLACK && !self.trust_offsets)
        {
            self.counts.contradictions += 1;
            self.counts.table_full +=
                u64::from(table::store(table, vmcs, GuestClock::new(0), status::CONTRADICTED).is_err());
        }
        // Only a proven stamp sets the phase, lest errors of a tick add up.
        let time = if stamp.saw(Seen::ROOT) || self.phase.is_none() {
            self.origin = Some(self.tsc(time));
            self.phase = stamp.tma().map(|tma| Phase::of(0, tma));
            0
        } else {
            time
        };
        self.floor = time;
        self.chain = stamp.tma().map(|tma| (time, tma, MtcRun::EMPTY));
    }

    fn on_guest(&mut self, stamp: &Evidence, time: i64, checked: bool) {
        if !checked {
            self.counts.unchecked += 1;
            self.unchecked = stamp.loaded_vmcs().filter(|_| self.origin.is_some()).map(|vmcs| (time, vmcs));
        } else if let Some(tma) = stamp.tma() {
            (self.floor, self.chain) = (time, Some((time, tma, MtcRun::EMPTY)));
        }
    }
}
