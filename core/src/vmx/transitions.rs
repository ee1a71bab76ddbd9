//! From steps to transitions: Intel SDM, volume 3C, "Tracing and VMX Operation".
//!
//! An entry is PIP (NR=1), TIP. An exit is FUP, PIP (NR=0), TIP. With Event Trace, EVDs and a CFE come first.

use heapless::Deque;

use super::event::{Event, Kind};
use crate::clock::host::HostClock;
use crate::stream::{Interpreter, Side, Step};

/// One packet makes four events at most, and one is taken before a loss can add its own.
const QUEUE_LEN: usize = 5;

/// The place and time of a packet.
#[derive(Clone, Copy, Debug)]
pub(super) struct PacketTime {
    offset: u64,
    pub(super) tsc: Option<u64>,
    pub(super) is_lower_bound: bool,
    is_estimate: bool,
}

impl PacketTime {
    pub(super) fn now(clock: &mut HostClock, offset: u64) -> Self {
        let (is_lower_bound, is_estimate) = (clock.is_lower_bound(), clock.is_estimate());
        Self { offset, tsc: clock.tell(), is_lower_bound, is_estimate }
    }
}

/// The packet that ends a transition's group.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum GroupEnd {
    Branch,
    Enable,
    Other,
}

/// What the packets since the last branch say about the next one.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
struct Prelude {
    has_source: bool,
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
    /// The PIP may be a mere write to CR3. Only this ending says not.
    needs: Option<GroupEnd>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Transitions {
    /// The last side known, which outlives an overflow.
    last_side: Option<Side>,
    /// Whether an event has told the side since the last gap.
    is_announced: bool,
    is_off: bool,
    vmcs: Option<u64>,
    /// An overflow may have hidden the load of another.
    vmcs_is_stale: bool,
    guest_cr3: Option<u64>,
    /// The first time that the host left context since it last surely ran. If only the kernel is traced, that
    /// may have been an entry to a guest's user mode, which need not send a PIP.
    left_context: Option<PacketTime>,
    prelude: Prelude,
    pending: Option<Pending>,
    events: Deque<Event, QUEUE_LEN>,
}

impl Transitions {
    #[inline(always)]
    pub(super) fn take_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether a TNT or TIP would change nothing.
    #[inline(always)]
    pub(super) fn is_at_rest(&self, stream: &Interpreter, has_time: bool) -> bool {
        let must_announce = !self.is_announced && !self.is_off && has_time && stream.side().is_some();
        !must_announce && self.pending.is_none() && self.prelude == Prelude::default()
    }

    /// Takes any step but padding, timing and damage.
    #[inline]
    pub(super) fn on_step(
        &mut self,
        stream: &mut Interpreter,
        clock: &mut HostClock,
        offset: u64,
        step: Step,
    ) {
        let mut now = || PacketTime::now(clock, offset);
        match step {
            Step::Outcomes { .. } | Step::Psb => self.flush(),
            Step::Target(ip) => self.on_target(stream, GroupEnd::Branch, ip, now),
            Step::Enable(ip) => {
                self.on_target(stream, GroupEnd::Enable, ip, now);
                self.is_off = false;
            }
            Step::Disable(ip) => self.on_disable(stream, ip, now()),
            Step::Source(ip) => {
                self.settle(GroupEnd::Other, None);
                (self.prelude.has_source, self.prelude.source_ip) = (true, ip);
            }
            Step::Place(..) => self.settle(GroupEnd::Other, None),
            Step::Paging { cr3, before } => self.on_paging(stream, cr3, before, now()),
            Step::Vmcs { before } => self.on_vmcs(stream, before, now()),
            Step::PsbEnd => self.prelude = Prelude::default(),
            Step::Overflow => {
                self.gap(Kind::Overflow, now());
                (self.is_off, self.vmcs_is_stale) = (false, true);
            }
            Step::Stop => self.switch_off(stream, now()),
            Step::ExitReason(reason) => self.prelude.reason = Some(reason),
            Step::ExitQualification(qualification) => self.prelude.qualification = Some(qualification),
            Step::Crossing(side, vector) => {
                (self.prelude.bound_for, self.prelude.vector) = (Some(side), vector)
            }
            _ => {}
        }
        if !self.is_announced {
            self.announce(stream, clock, offset);
        }
    }

    /// Gives out a transition whose target will never come.
    #[inline]
    pub(super) fn flush(&mut self) {
        self.prelude = Prelude::default();
        self.settle(GroupEnd::Other, None);
    }

    /// Forgets everything but the events not yet taken.
    pub(super) fn lose(&mut self, at: PacketTime) {
        self.gap(Kind::Lost, at);
        (self.last_side, self.is_off, self.vmcs, self.vmcs_is_stale) = (None, false, None, false);
    }

    /// Says that durations do not hold across this point, if one could be running.
    pub(super) fn break_time(&mut self, at: PacketTime) {
        if self.is_announced || self.pending.is_some() {
            self.settle(GroupEnd::Other, None);
            self.push(self.event(Kind::TimeGap, at));
            (self.is_announced, self.left_context) = (false, None);
        }
    }

    /// Tells the side after a gap, as soon as it and the time are known.
    pub(super) fn announce(&mut self, stream: &Interpreter, clock: &mut HostClock, offset: u64) {
        if let Some(side) = stream.side().filter(|_| !stream.in_psb() && clock.now().is_some()) {
            self.announce_at(side, || PacketTime::now(clock, offset));
        }
    }

    fn announce_at(&mut self, side: Side, now: impl FnOnce() -> PacketTime) {
        if !(self.is_announced || self.is_off || self.pending.is_some()) {
            self.push(self.event(if side == Side::Host { Kind::InHost } else { Kind::InGuest }, now()));
            self.is_announced = true;
        }
    }

    #[inline]
    fn on_target(
        &mut self,
        stream: &mut Interpreter,
        ending: GroupEnd,
        ip: Option<u64>,
        now: impl FnOnce() -> PacketTime,
    ) {
        let prelude = core::mem::take(&mut self.prelude);
        // A PIP would have used up the prelude, so the CFE alone marks this one.
        if let Some(side) = prelude.bound_for {
            self.settle(GroupEnd::Other, None);
            stream.cross_to(side);
            (self.last_side, self.left_context) = (Some(side), None);
            self.pending = Some(Pending { event: self.transition(side, &prelude, now()), needs: None });
        }
        self.settle(ending, ip);
    }

    /// With the kernel traced, nothing but clearing TraceEn stops tracing asynchronously and without a target.
    fn on_disable(&mut self, stream: &mut Interpreter, ip: Option<u64>, at: PacketTime) {
        let is_asynchronous = self.prelude.has_source && self.prelude.bound_for.is_none();
        self.on_target(stream, GroupEnd::Branch, ip, || at);
        if is_asynchronous && ip.is_none() && stream.has_seen_pip() {
            self.switch_off(stream, at);
        } else if stream.side() == Some(Side::Host) && self.vmcs.is_some() && stream.has_seen_pip() {
            let again = self.left_context.map(|first| PacketTime { is_lower_bound: true, ..first });
            self.left_context = again.or(Some(at));
        }
    }

    fn switch_off(&mut self, stream: &mut Interpreter, at: PacketTime) {
        if !self.is_off {
            self.gap(Kind::TraceOff, at);
        }
        stream.pause();
        self.is_off = true;
    }

    fn on_vmcs(&mut self, stream: &Interpreter, before: Option<Side>, at: PacketTime) {
        if !stream.in_psb() {
            self.flush();
        }
        (self.vmcs, self.vmcs_is_stale) = (stream.loaded_vmcs(), false);
        if !stream.in_psb() {
            self.restate(before, Side::Host, at);
            if at.tsc.is_some() {
                self.announce_at(Side::Host, || at);
            }
            self.push(self.event(Kind::VmcsLoad, at));
        }
    }

    /// Learns the side from something that is no transition. A contradiction shows that trace is missing.
    fn restate(&mut self, before: Option<Side>, side: Side, at: PacketTime) {
        let left_context = self.left_context.take();
        match left_context {
            _ if before.is_none_or(|before| before == side) => {}
            Some(entry) if side == Side::Guest => self.push_unmarked_entry(entry),
            _ if self.is_announced => self.gap(Kind::Lost, at),
            _ => {}
        }
        (self.last_side, self.is_off) = (Some(side), false);
    }

    fn on_paging(&mut self, stream: &Interpreter, cr3: u64, before: Option<Side>, at: PacketTime) {
        let Some(side) = stream.side() else { return };
        self.settle(GroupEnd::Other, None);
        let (prelude, last_known) = (core::mem::take(&mut self.prelude), self.last_side);
        if stream.in_psb() {
            self.restate(before, side, at);
        }
        (self.last_side, self.is_off) = (Some(side), false);
        if side == Side::Guest {
            self.guest_cr3 = Some(cr3);
        }
        let is_proven = before.is_some_and(|before| before != side) || prelude.bound_for == Some(side);
        let may_be_in_guest = before.is_none() || self.left_context.is_some();
        let needs = match side {
            _ if stream.in_psb() => return,
            Side::Guest if is_proven && self.left_context.is_some() && prelude.bound_for.is_none() => {
                Some(GroupEnd::Branch)
            }
            _ if is_proven && before != Some(side) => None,
            Side::Host if may_be_in_guest && prelude.has_source => None,
            Side::Host if may_be_in_guest && self.vmcs.is_some() => Some(GroupEnd::Enable),
            Side::Guest if before.is_none() && last_known == Some(Side::Host) => Some(GroupEnd::Branch),
            _ => return,
        };
        let mut event = self.transition(side, &prelude, at);
        event.inferred |= !is_proven;
        self.pending = Some(Pending { event, needs });
    }

    fn transition(&self, to: Side, prelude: &Prelude, at: PacketTime) -> Event {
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

    fn push_unmarked_entry(&mut self, at: PacketTime) {
        self.push(Event { inferred: true, guest_cr3: None, ..self.event(Kind::Entry, at) });
        self.is_announced = at.tsc.is_some();
    }

    #[inline]
    fn settle(&mut self, ending: GroupEnd, target: Option<u64>) {
        let Some(Pending { mut event, needs }) = self.pending.take() else { return };
        let left_context = self.left_context.take();
        let is_transition = needs.is_none_or(|needed| needed == ending);
        // An exit, or a guest's own write to CR3, shows that the host left context by an entry.
        if let Some(entry) = left_context.filter(|_| is_transition == (event.kind == Kind::Exit)) {
            self.push_unmarked_entry(entry);
        }
        if is_transition {
            *if event.kind == Kind::Entry { &mut event.guest_ip } else { &mut event.host_ip } = target;
            self.is_announced = event.tsc.is_some();
            self.push(event);
        }
    }

    fn gap(&mut self, kind: Kind, at: PacketTime) {
        self.flush();
        self.push(self.event(kind, at));
        (self.is_announced, self.guest_cr3, self.left_context) = (false, None, None);
    }

    fn event(&self, kind: Kind, at: PacketTime) -> Event {
        Event {
            kind,
            offset: at.offset,
            tsc: at.tsc,
            tsc_is_lower_bound: at.is_lower_bound,
            tsc_is_estimate: at.is_estimate,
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
