//! From bytes in host time to events.

use super::event::Event;
use super::follower::Follower;
use crate::clock::Timing;
use crate::clock::host::HostStamp;
use crate::search::Engine;
use crate::stream::{Errata, Interpreter};

/// Finds the VM transitions in one CPU's stream, which may come in chunks cut at any byte.
///
/// ```
/// use ptcorr_core::clock::Timing;
/// use ptcorr_core::packet::{Ip, Packet};
/// use ptcorr_core::vmx::{Kind, Tracker};
///
/// let pip = |non_root| Packet::Pip { cr3: 0x5000, non_root };
/// let psb = [Packet::Psb, pip(false), Packet::Vmcs(0x1bff6a), Packet::Tsc(900), Packet::PsbEnd];
/// let entry = [pip(true), Packet::Tip(Ip::full(0x1234))];
/// let trace: Vec<u8> = psb.iter().chain(&entry).flat_map(|packet| packet.encode().to_vec()).collect();
///
/// let (mut tracker, mut input) = (Tracker::new(Timing::default()), trace.as_slice());
/// assert_eq!(tracker.next_event(&mut input).unwrap().kind, Kind::InHost);
/// let event = tracker.next_event(&mut input).unwrap();
/// assert_eq!((event.kind, event.tsc, event.guest_ip), (Kind::Entry, Some(900), Some(0x1234)));
/// assert_eq!(tracker.next_event(&mut input), None);
/// ```
#[derive(Clone, Debug)]
pub struct Tracker {
    stream: Interpreter,
    follower: Follower,
    ignores_next_tsc: bool,
}

impl Tracker {
    /// A tracker at stream offset 0. It starts at the first PSB, and allows for every erratum.
    pub fn new(timing: Timing) -> Self {
        Self::with_errata(timing, Errata::all())
    }

    /// As [`new`](Self::new), for a known processor.
    pub fn with_errata(timing: Timing, errata: Errata) -> Self {
        let stream = Interpreter::new(0, &timing, errata, Engine::best());
        Self { stream, follower: Follower::new(timing), ignores_next_tsc: false }
    }

    /// Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
    pub fn set_reference(&mut self, tsc: u64) {
        self.follower.clock.set_reference(tsc);
    }

    /// Takes bytes off the front of `input` until they make an event. `None` means that `input` is used up.
    pub fn next_event(&mut self, input: &mut &[u8]) -> Option<Event> {
        let ignores = &mut self.ignores_next_tsc;
        self.follower.next_event(&mut self.stream, input, &mut |_, tsc| {
            if core::mem::take(ignores) { HostStamp::UNSOLVED } else { HostStamp::sure(tsc) }
        })
    }

    /// Says that the next TSC packet to end is in guest time. Events have no time until the one after it.
    pub fn ignore_next_tsc(&mut self) {
        self.ignores_next_tsc = true;
    }

    /// Says that the next input does not continue the last. [`Self::next_event`] then reports the loss.
    pub fn mark_loss(&mut self) {
        let offset = self.stream.offset();
        self.follower.lose(offset);
        self.stream.restart(offset, false);
        self.ignores_next_tsc = false;
    }

    /// Ends the stream. [`Self::next_event`] then gives any transition that still waited for its target.
    pub fn finish(&mut self) {
        self.follower.flush();
    }

    /// The host's TSC at the last timing packet, if it is known.
    pub fn now(&self) -> Option<u64> {
        self.follower.clock.now()
    }
}
