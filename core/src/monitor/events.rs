//! One interpreter feeds both the forward pass and the VM tracker.

use crate::clock::host::HostStamp;
use crate::clock::{SLIP_TICKS, ticks_between};
use crate::correlate::Config;
use crate::correlate::live::{Arbiter, Counts, VmcsEntry};
use crate::search::Engine;
use crate::stream::{Interpreter, Step};
use crate::vmx::{Event, Follower};

/// A CPU sends two or three timing packets between a TSC and the end of its PSB+. Leaving out any beyond this
/// many only makes the time coarser until the next MTC.
const MOST_HELD_STEPS: usize = 6;

/// A TSC packet whose time is not known yet, and the timing packets that count from it.
#[derive(Clone, Debug)]
struct Undecided {
    offset: u64,
    /// The stream as it was at the packet.
    stream: Interpreter,
    timing: heapless::Vec<Step, MOST_HELD_STEPS, u8>,
}

/// How the stream stops.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Break {
    Loss,
    End,
}

/// Finds the VM events in one CPU's raw stream, which may come in chunks cut at any byte.
///
/// An event's time is host time or `None`: after a stamp that the forward pass cannot solve, events have no time
/// until one that it can.
#[derive(Clone, Debug)]
pub struct Monitor {
    stream: Interpreter,
    arbiter: Arbiter,
    follower: Follower,
    undecided: Option<Undecided>,
    /// A step that decided a stamp waits until that stamp's events are taken.
    postponed: Option<(u64, Step)>,
    stop: Option<Break>,
}

impl Monitor {
    /// A monitor at stream offset 0. It starts at the first PSB.
    pub fn new(config: &Config) -> Self {
        let mut follower = Follower::new(config.timing);
        config.start_tsc.into_iter().for_each(|tsc| follower.clock.set_reference(tsc));
        let stream =
            Interpreter::new(0, &config.timing, config.errata, config.engine.unwrap_or_else(Engine::best));
        Self { stream, arbiter: Arbiter::new(config), follower, undecided: None, postponed: None, stop: None }
    }

    /// Gives a host TSC from after all the trace that is fed until the next call.
    ///
    /// Without one, a stamp that no MTCs lead up to is solved only if it falls within 2^32 ticks of the last
    /// known time.
    pub fn set_reference(&mut self, tsc: u64) {
        self.arbiter.set_reference(tsc);
        self.follower.clock.set_reference(tsc);
    }

    /// Takes bytes off the front of `input` until they make an event. `None` means that `input` is used up.
    ///
    /// `table` holds the vCPUs' clocks, given or learned. Monitors may share it, taking turns.
    pub fn next_event(&mut self, table: &mut [VmcsEntry], input: &mut &[u8]) -> Option<Event> {
        loop {
            if let Some(event) = self.follower.take_event() {
                return Some(event);
            }
            let (offset, step) = match self.postponed.take() {
                Some(postponed) => postponed,
                None if self.stop.is_some() => {
                    self.break_off(table);
                    continue;
                }
                None => {
                    if self.undecided.is_none() && self.follower.is_at_rest(&self.stream) {
                        self.arbiter.on_mtcs(self.follower.clock.pass_routine(&mut self.stream, input));
                    }
                    let (offset, step) = self.stream.next(input)?;
                    if let Some(stamp) = self.arbiter.on_step(table, &self.stream, offset, step) {
                        self.apply(stamp);
                        // The stamp brought its own TMA.
                        self.postponed = (!matches!(step, Step::Tma(_))).then_some((offset, step));
                        continue;
                    }
                    (offset, step)
                }
            };
            self.follow(offset, step);
        }
    }

    /// Says that the next input does not continue the last. [`Self::next_event`] then reports the loss.
    pub fn mark_loss(&mut self) {
        self.stop = Some(Break::Loss);
    }

    /// Ends the stream. [`Self::next_event`] then gives the events that still waited for a later packet.
    pub fn finish(&mut self) {
        self.stop = self.stop.or(Some(Break::End));
    }

    /// What became of the stamps so far. `rewritten` counts those that a collector would have rewritten.
    pub const fn counts(&self) -> Counts {
        self.arbiter.counts()
    }

    /// The offset of the next byte of input.
    pub const fn offset(&self) -> u64 {
        self.stream.offset()
    }

    #[inline(always)]
    fn follow(&mut self, offset: u64, step: Step) {
        match (step, &mut self.undecided) {
            (Step::Tsc(_), _) => {
                self.undecided =
                    Some(Undecided { offset, stream: self.stream.clone(), timing: heapless::Vec::new() });
            }
            (Step::Tma(_), Some(_)) => {}
            (Step::Mtc(_) | Step::Cyc(_) | Step::Cbr(_), Some(Undecided { timing, .. })) => {
                if timing.is_full() && matches!(step, Step::Cbr(_)) {
                    timing.pop();
                }
                _ = timing.push(step);
            }
            _ => self.follower.on_step(&mut self.stream, offset, step),
        }
    }

    #[inline(never)]
    fn apply(&mut self, stamp: HostStamp) {
        let stamp = if self.would_stall(&stamp) { HostStamp::UNSOLVED } else { stamp };
        if let Some(Undecided { offset, stream, timing }) = &mut self.undecided {
            self.follower.on_stamp(stream, *offset, stamp);
            for step in timing {
                self.follower.clock.on_step(stream, *step);
            }
        }
        self.undecided = None;
    }

    /// With no TMA, MTCs count on only from a time just before. Otherwise the clock would stand at the stamp.
    fn would_stall(&self, stamp: &HostStamp) -> bool {
        let clock = &self.follower.clock;
        let step = clock.now().zip(stamp.tsc).map(|(now, tsc)| ticks_between(now, tsc).unsigned_abs());
        clock.timing().mtc().is_some() && stamp.tma.is_none() && step.is_none_or(|step| step >= SLIP_TICKS)
    }

    /// Takes one of the two steps that end a stream, so that the events of the first can be taken.
    #[inline(never)]
    fn break_off(&mut self, table: &mut [VmcsEntry]) {
        if let Some(stamp) = self.arbiter.on_loss(table) {
            return self.apply(stamp);
        }
        let offset = self.stream.offset();
        if self.stop.take() == Some(Break::Loss) {
            self.follower.lose(offset);
            self.stream.restart(offset, false);
        } else {
            self.follower.flush();
        }
    }
}
