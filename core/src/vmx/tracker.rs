//! From bytes to events: joins the packet decoder, the clock and the flow of transitions.

use super::event::Event;
use super::flow::{Flow, Moment};
use crate::clock::{Clock, Timing};
use crate::packet::{Decoded, Decoder, Packet};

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
    timing: Timing,
    decoder: Decoder,
    clock: Clock,
    reference: Option<u64>,
    flow: Flow,
    /// Whether a packet has come since the start or the last loss.
    is_synchronised: bool,
    ignores_next_tsc: bool,
    /// No MTC has yet shown how long the last overflow took.
    awaits_mtc: bool,
}

impl Tracker {
    /// A tracker at stream offset 0. It starts at the first PSB.
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            decoder: Decoder::new(),
            clock: Clock::new(timing),
            reference: None,
            flow: Flow::default(),
            is_synchronised: false,
            ignores_next_tsc: false,
            awaits_mtc: false,
        }
    }

    /// Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
    pub fn set_reference(&mut self, tsc: u64) {
        self.reference = Some(tsc);
        self.clock.set_reference(tsc);
    }

    /// Takes bytes off the front of `input` until they make an event. `None` means that `input` is used up.
    pub fn next_event(&mut self, input: &mut &[u8]) -> Option<Event> {
        loop {
            if let Some(event) = self.flow.take_event() {
                return Some(event);
            }
            match self.decoder.decode(input)? {
                Ok(decoded) => self.packet(&decoded),
                Err(damage) => self.lose(damage.offset),
            }
        }
    }

    /// Says that the next TSC packet to end is in guest time. Events have no time until the one after it.
    pub fn ignore_next_tsc(&mut self) {
        self.ignores_next_tsc = true;
    }

    /// Says that the next input does not continue the last. [`Self::next_event`] then reports the loss.
    pub fn mark_loss(&mut self) {
        let offset = self.decoder.offset();
        self.lose(offset);
        (self.decoder, self.ignores_next_tsc) = (Decoder::at(offset), false);
    }

    /// Ends the stream. [`Self::next_event`] then gives any transition that still waited for its target.
    pub fn finish(&mut self) {
        self.flow.flush();
    }

    /// The host's TSC at the last timing packet, if it is known.
    pub fn now(&self) -> Option<u64> {
        self.clock.now()
    }

    fn moment(&self, offset: u64) -> Moment {
        Moment { offset, tsc: self.clock.now(), is_lower_bound: self.clock.is_lower_bound() }
    }

    #[inline]
    fn packet(&mut self, Decoded { offset, packet, .. }: &Decoded) {
        self.is_synchronised = true;
        match packet {
            Packet::Pad => {}
            Packet::Tsc(_) => self.on_tsc(packet, *offset),
            Packet::Mtc(_) if self.awaits_mtc => {
                self.awaits_mtc = false;
                self.flow.break_time(self.moment(*offset));
                self.clock.update(packet);
                self.flow.announce(self.moment(*offset));
            }
            Packet::Mtc(_) | Packet::Cyc(_) | Packet::Tma { .. } | Packet::Cbr(_) => {
                self.clock.update(packet);
            }
            _ => {
                self.flow.packet(packet, self.moment(*offset));
                if *packet == Packet::Ovf {
                    self.clock.update(packet);
                    self.awaits_mtc = true;
                }
            }
        }
    }

    fn on_tsc(&mut self, packet: &Packet, offset: u64) {
        let before = self.moment(offset);
        if core::mem::take(&mut self.ignores_next_tsc) {
            self.restart_clock();
        } else {
            self.clock.update(packet);
        }
        let step = before.tsc.zip(self.clock.now()).and_then(|(before, now)| now.checked_sub(before));
        let was_behind = |step| before.is_lower_bound && (self.awaits_mtc || step >= self.half_mtc_wrap());
        if step.is_none_or(was_behind) && before.tsc.is_some() {
            self.flow.break_time(before);
        }
        self.awaits_mtc = false;
        self.flow.announce(self.moment(offset));
    }

    /// An overflow hides whole wraps of the MTC or none, so a shorter step than this is ordinary.
    fn half_mtc_wrap(&self) -> u64 {
        self.timing.mtc().map_or(0, |(ratio, period)| ratio.ticks(128 << period).cast_unsigned())
    }

    fn lose(&mut self, offset: u64) {
        if core::mem::take(&mut self.is_synchronised) {
            self.flow.lose(self.moment(offset));
            self.restart_clock();
        }
    }

    fn restart_clock(&mut self) {
        self.reference = self.reference.or(self.clock.now());
        (self.clock, self.awaits_mtc) = (Clock::new(self.timing), false);
        if let Some(reference) = self.reference {
            self.clock.set_reference(reference);
        }
    }
}
