//! From steps to events: joins the clock and the transitions, and says where time breaks.

use super::event::Event;
use super::transitions::{PacketTime, Transitions};
use crate::clock::Timing;
use crate::clock::host::{HostClock, HostStamp, StampSource};
use crate::stream::{Interpreter, Step};

#[derive(Clone, Debug)]
pub(crate) struct Follower {
    pub(crate) clock: HostClock,
    transitions: Transitions,
    /// Whether a packet has come since the start or the last loss.
    is_synchronised: bool,
    /// No MTC has yet shown how long the last overflow took.
    awaits_mtc: bool,
}

impl Follower {
    pub(crate) fn new(timing: Timing) -> Self {
        let (clock, transitions) = (HostClock::new(timing), Transitions::default());
        Self { clock, transitions, is_synchronised: false, awaits_mtc: false }
    }

    /// Takes bytes off the front of `input` until they make an event. `None` means that `input` is used up.
    pub(crate) fn next_event(
        &mut self,
        stream: &mut Interpreter,
        input: &mut &[u8],
        stamps: &mut StampSource<'_>,
    ) -> Option<Event> {
        loop {
            if let Some(event) = self.take_event() {
                return Some(event);
            }
            if self.is_at_rest(stream) {
                self.clock.pass_routine(stream, input);
            }
            match stream.next(input)? {
                (offset, Step::Tsc(tsc)) => {
                    self.on_stamp(stream, offset, stamps(offset.wrapping_add(1), tsc))
                }
                (offset, step) => self.on_step(stream, offset, step),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn take_event(&mut self) -> Option<Event> {
        self.transitions.take_event()
    }

    /// Whether no routine packet can make an event.
    #[inline(always)]
    pub(crate) fn is_at_rest(&self, stream: &Interpreter) -> bool {
        !self.awaits_mtc && self.transitions.is_at_rest(stream, self.clock.now().is_some())
    }

    /// Takes any step but a TSC.
    #[inline(always)]
    pub(crate) fn on_step(&mut self, stream: &mut Interpreter, offset: u64, step: Step) {
        if let Step::Damage(_) = step {
            return self.lose(offset);
        }
        self.is_synchronised = true;
        if self.awaits_mtc && matches!(step, Step::Mtc(_)) {
            self.awaits_mtc = false;
            self.transitions.break_time(PacketTime::now(&mut self.clock, offset));
            self.clock.on_step(stream, step);
            self.transitions.announce(stream, &mut self.clock, offset);
        } else if !self.clock.on_step(stream, step) {
            self.transitions.on_step(stream, &mut self.clock, offset, step);
            if step == Step::Overflow {
                self.clock.on_overflow();
                self.awaits_mtc = true;
            }
        }
    }

    pub(crate) fn on_stamp(&mut self, stream: &Interpreter, offset: u64, stamp: HostStamp) {
        self.is_synchronised = true;
        let before = PacketTime::now(&mut self.clock, offset);
        self.clock.on_stamp(stamp);
        let step = before.tsc.zip(self.clock.now()).and_then(|(before, now)| now.checked_sub(before));
        let was_behind = |step| before.is_lower_bound && (self.awaits_mtc || step >= self.half_mtc_wrap());
        if step.is_none_or(was_behind) && before.tsc.is_some() {
            self.transitions.break_time(before);
        }
        self.awaits_mtc = false;
        self.transitions.announce(stream, &mut self.clock, offset);
    }

    /// Says that trace is missing at this offset.
    pub(crate) fn lose(&mut self, offset: u64) {
        if core::mem::take(&mut self.is_synchronised) {
            self.transitions.lose(PacketTime::now(&mut self.clock, offset));
            self.clock.forget();
            self.awaits_mtc = false;
        }
    }

    /// Gives out a transition whose target will never come.
    pub(crate) fn flush(&mut self) {
        self.transitions.flush();
    }

    /// An overflow hides whole wraps of the MTC or none, so a shorter step than this is ordinary.
    fn half_mtc_wrap(&self) -> u64 {
        self.clock.timing().mtc().map_or(0, |(ratio, period)| ratio.ticks(128 << period).cast_unsigned())
    }
}
