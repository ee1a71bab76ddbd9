//! From packets to transitions: Intel SDM, volume 3C, "Tracing and VMX Operation".
//!
//! An entry is PIP (NR=1), TIP. An exit is FUP, PIP (NR=0), TIP. With Event Trace, EVDs and a CFE come first.

use heapless::Deque;

use super::event::{Event, Kind};
use crate::packet::{Ip, NO_VMCS, Packet};

const CFE_VM_ENTRY: u8 = 7;
const CFE_VM_EXIT: u8 = 8;
const CFE_VM_EXIT_WITH_VECTOR: u8 = 9;
const EVD_EXIT_QUALIFICATION: u8 = 1;
const EVD_EXIT_REASON: u8 = 2;

/// One packet makes four events at most, and one is taken before a loss can add its own.
const QUEUE_LEN: usize = 4;

/// The place and time of a packet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) offset: u64,
    pub(super) tsc: Option<u64>,
    pub(super) is_lower_bound: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Side {
    Host,
    Guest,
}

/// The packet that ends a transition's group.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Ending {
    Branch,
    Enable,
    Other,
}

/// What the packets since the last branch say about the next one.
#[derive(Clone, Copy, Debug, Default)]
struct Prelude {
    /// The next FUP belongs to another packet, and is no source of a branch.
    fup_is_claimed: bool,
    has_fup: bool,
    source_ip: Option<u64>,
    /// Where a CFE says that the branch goes.
    bound_for: Option<Side>,
    reason: Option<u32>,
    qualification: Option<u64>,
    vector: Option<u8>,
}

/// A transition that waits for its target address.
#[derive(Clone, Copy, Debug)]
struct Pending {
    event: Event,
    /// With the side before it unknown, the PIP may be a mere write to CR3. Only this ending says not.
    needs: Option<Ending>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Flow {
    side: Option<Side>,
    /// The last side known, which outlives an overflow.
    last_side: Option<Side>,
    /// Whether an event has told the side since the last gap.
    is_announced: bool,
    is_off: bool,
    in_psb: bool,
    vmcs: Option<u64>,
    /// An overflow may have hidden the load of another.
    vmcs_is_stale: bool,
    guest_cr3: Option<u64>,
    last_ip: u64,
    prelude: Prelude,
    pending: Option<Pending>,
    events: Deque<Event, QUEUE_LEN>,
}

impl Flow {
    pub(super) fn take_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Takes any packet but padding and timing.
    #[inline]
    pub(super) fn packet(&mut self, packet: &Packet, at: Moment) {
        match *packet {
            Packet::Tnt { .. } | Packet::LongTnt { .. } => self.end_group(Ending::Other, None),
            Packet::Tip(ip) => self.on_target(Ending::Branch, ip),
            Packet::TipPge(ip) => {
                self.on_target(Ending::Enable, ip);
                self.is_off = false;
            }
            Packet::TipPgd(ip) => self.on_disable(ip, at),
            Packet::Fup(ip) => self.on_fup(ip),
            Packet::Pip { cr3, non_root } => {
                self.on_pip(cr3, if non_root { Side::Guest } else { Side::Host }, at)
            }
            Packet::Vmcs(vmcs) => self.on_vmcs(vmcs, at),
            Packet::Psb => {
                self.flush();
                (self.in_psb, self.last_ip) = (true, 0);
            }
            Packet::PsbEnd => (self.in_psb, self.prelude) = (false, Prelude::default()),
            Packet::Ovf => self.on_overflow(at),
            Packet::TraceStop => self.switch_off(at),
            Packet::Evd { kind: EVD_EXIT_REASON, payload } => self.prelude.reason = Some(payload as u32),
            Packet::Evd { kind: EVD_EXIT_QUALIFICATION, payload } => {
                self.prelude.qualification = Some(payload)
            }
            Packet::Cfe { kind, vector, fup } => self.on_cfe(kind, vector, fup),
            Packet::ModeExec { .. }
            | Packet::ModeTsx { .. }
            | Packet::Ptw { fup: true, .. }
            | Packet::ExStop { fup: true }
            | Packet::Bep { fup: true }
            | Packet::Trig { fup: true, .. } => self.prelude.fup_is_claimed = true,
            _ => {}
        }
        if !self.is_announced {
            self.announce(at);
        }
    }

    /// Gives out a transition whose target will never come.
    pub(super) fn flush(&mut self) {
        self.end_group(Ending::Other, None);
    }

    /// Forgets everything but the events not yet taken.
    pub(super) fn lose(&mut self, at: Moment) {
        self.gap(Kind::Lost, at);
        *self = Self { events: core::mem::take(&mut self.events), ..Self::default() };
    }

    /// Says that durations do not hold across this point, if one could be running.
    pub(super) fn break_time(&mut self, at: Moment) {
        if self.is_announced || self.pending.is_some() {
            self.settle(Ending::Other, None);
            self.push(self.event(Kind::TimeGap, at));
            self.is_announced = false;
        }
    }

    /// Tells the side after a gap, as soon as it and the time are known.
    pub(super) fn announce(&mut self, at: Moment) {
        if let Some(side) = self.side
            && at.tsc.is_some()
            && !(self.is_announced || self.is_off || self.in_psb || self.pending.is_some())
        {
            self.push(self.event(side.found(), at));
            self.is_announced = true;
        }
    }

    fn on_target(&mut self, ending: Ending, ip: Ip) {
        let target = self.expand(ip);
        self.end_group(ending, target);
    }

    /// With the kernel traced, nothing but clearing TraceEn stops tracing asynchronously and without a target.
    fn on_disable(&mut self, ip: Ip, at: Moment) {
        let is_asynchronous = self.prelude.has_fup;
        self.on_target(Ending::Branch, ip);
        if is_asynchronous && ip == Ip::SUPPRESSED && self.last_side.is_some() {
            self.switch_off(at);
        }
    }

    fn switch_off(&mut self, at: Moment) {
        if !self.is_off {
            self.gap(Kind::TraceOff, at);
        }
        // The host that switches tracing off also switches it on. A guest may exit meanwhile.
        self.side = self.side.filter(|side| *side == Side::Host);
        self.is_off = true;
    }

    fn on_overflow(&mut self, at: Moment) {
        self.gap(Kind::Overflow, at);
        (self.side, self.in_psb, self.is_off, self.vmcs_is_stale) = (None, false, false, true);
        self.prelude.fup_is_claimed = true;
    }

    fn on_fup(&mut self, ip: Ip) {
        let ip = self.expand(ip);
        self.settle(Ending::Other, None);
        if !core::mem::take(&mut self.prelude.fup_is_claimed) && !self.in_psb {
            (self.prelude.has_fup, self.prelude.source_ip) = (true, ip);
        }
    }

    fn on_cfe(&mut self, kind: u8, vector: u8, fup: bool) {
        self.prelude.bound_for = match kind {
            CFE_VM_ENTRY => Some(Side::Guest),
            CFE_VM_EXIT | CFE_VM_EXIT_WITH_VECTOR => Some(Side::Host),
            _ => None,
        };
        self.prelude.vector = (kind == CFE_VM_EXIT_WITH_VECTOR).then_some(vector);
        self.prelude.fup_is_claimed = fup && self.prelude.bound_for.is_none();
    }

    fn on_vmcs(&mut self, vmcs: u64, at: Moment) {
        if !self.in_psb {
            self.flush();
        }
        (self.vmcs, self.vmcs_is_stale) = (Some(vmcs).filter(|vmcs| *vmcs != NO_VMCS), false);
        if !self.in_psb {
            // Only the host runs VMPTRLD: a guest's own causes an exit.
            self.restate(Side::Host, at);
            self.announce(at);
            self.push(self.event(Kind::VmcsLoad, at));
        }
    }

    /// Learns the side from something that is no transition. A contradiction shows that trace is missing.
    fn restate(&mut self, side: Side, at: Moment) {
        if self.side.is_some_and(|known| known != side) && self.is_announced {
            self.gap(Kind::Lost, at);
        }
        (self.side, self.last_side, self.is_off) = (Some(side), Some(side), false);
    }

    fn on_pip(&mut self, cr3: u64, side: Side, at: Moment) {
        self.settle(Ending::Other, None);
        let prelude = core::mem::take(&mut self.prelude);
        let (before, last_known) = (self.side, self.last_side);
        if self.in_psb {
            self.restate(side, at);
        }
        (self.side, self.last_side, self.is_off) = (Some(side), Some(side), false);
        if side == Side::Guest {
            self.guest_cr3 = Some(cr3);
        }
        if self.in_psb || before == Some(side) {
            return;
        }
        let is_proven = before.is_some() || prelude.bound_for == Some(side);
        let needs = match side {
            _ if is_proven => None,
            Side::Host if prelude.has_fup => None,
            Side::Host if self.vmcs.is_some() => Some(Ending::Enable),
            Side::Guest if last_known == Some(Side::Host) => Some(Ending::Branch),
            _ => return,
        };
        let mut event = self.transition(side, &prelude, at);
        event.inferred |= !is_proven;
        self.pending = Some(Pending { event, needs });
    }

    fn transition(&self, to: Side, prelude: &Prelude, at: Moment) -> Event {
        match to {
            Side::Guest => Event { host_ip: prelude.source_ip, ..self.event(Kind::Entry, at) },
            Side::Host => Event {
                guest_ip: prelude.source_ip,
                guest_cr3: self.guest_cr3,
                exit_reason: prelude.reason,
                exit_qualification: prelude.qualification,
                vector: prelude.vector,
                ..self.event(Kind::Exit, at)
            },
        }
    }

    #[inline]
    fn end_group(&mut self, ending: Ending, target: Option<u64>) {
        self.prelude = Prelude::default();
        if self.pending.is_some() {
            self.settle(ending, target);
        }
    }

    fn settle(&mut self, ending: Ending, target: Option<u64>) {
        let Some(Pending { mut event, needs }) = self.pending.take() else { return };
        if needs.is_none_or(|needed| needed == ending) {
            match event.kind {
                Kind::Entry => event.guest_ip = target,
                _ => event.host_ip = target,
            }
            self.is_announced = event.tsc.is_some();
            self.push(event);
        }
    }

    fn gap(&mut self, kind: Kind, at: Moment) {
        self.flush();
        self.push(self.event(kind, at));
        (self.is_announced, self.guest_cr3) = (false, None);
    }

    fn expand(&mut self, ip: Ip) -> Option<u64> {
        self.last_ip = ip.expand(self.last_ip)?;
        Some(self.last_ip)
    }

    fn event(&self, kind: Kind, at: Moment) -> Event {
        Event {
            kind,
            offset: at.offset,
            tsc: at.tsc,
            tsc_is_lower_bound: at.is_lower_bound,
            inferred: self.vmcs_is_stale && self.vmcs.is_some(),
            vmcs: self.vmcs,
            guest_ip: None,
            guest_cr3: self.guest_cr3.filter(|_| matches!(kind, Kind::Entry | Kind::InGuest)),
            host_ip: None,
            exit_reason: None,
            exit_qualification: None,
            vector: None,
        }
    }

    fn push(&mut self, event: Event) {
        let pushed = self.events.push_back(event);
        debug_assert!(pushed.is_ok(), "QUEUE_LEN is too small");
    }
}

impl Side {
    fn found(self) -> Kind {
        match self {
            Self::Host => Kind::InHost,
            Self::Guest => Kind::InGuest,
        }
    }
}
