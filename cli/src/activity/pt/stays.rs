//! From events to spans of time: in a guest, handling an exit, and switched out.

use std::collections::HashMap;

use anyhow::Result;
use ptcorr_core::vmx::{Event, Kind};

use super::guests::Guests;
use super::merge::Item;
use super::sideband::Switch;
use crate::activity::filter::Window;

/// When perf follows threads, it stops and starts the trace within this many ticks of a switch record.
const SWITCH_SLACK: u64 = 1 << 18;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Activity {
    Guest,
    ExitHandling,
    SwitchedOut,
}

/// Time that a vCPU spent on one activity, with no gap inside.
pub(super) struct Span<'a> {
    pub(super) activity: Activity,
    /// The lane that it is on, or has left.
    pub(super) lane: usize,
    pub(super) tsc: Window,
    /// The exit that is being handled, or that ends the stay in the guest.
    pub(super) exit: Option<&'a Event>,
    /// The trace does not show both the entry and the exit of a stay in the guest.
    pub(super) is_partial: bool,
}

/// From an exit to the same vCPU's next entry.
#[derive(Clone, Copy)]
pub(super) struct RoundTrip {
    pub(super) exit: Event,
    pub(super) exit_lane: usize,
    pub(super) entry_lane: usize,
    pub(super) tsc: Window,
    /// The ticks that the vCPU was on a CPU. They are 0 if no timing packet came meanwhile.
    pub(super) handling: u64,
}

/// Takes what [`Stays`] finds. A vCPU is an index into [`Guests::vcpus`].
pub(super) trait Observer {
    fn span(&mut self, vcpu: usize, span: &Span<'_>) -> Result<()>;

    fn round_trip(&mut self, _vcpu: usize, _trip: &RoundTrip) {}
}

struct Stay {
    vcpu: usize,
    since: u64,
    is_partial: bool,
}

#[derive(Default)]
struct LaneState {
    stay: Option<Stay>,
    /// The vCPU that last began to handle an exit here.
    handler: Option<usize>,
    /// A vCPU that entered elsewhere before this lane's coarse clock reached its exit.
    overtaken: Option<usize>,
    gaps: u64,
    is_visible: bool,
    visible_since: u64,
    /// When tracing was switched off, if that is why nothing is visible.
    off_since: Option<u64>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// With the lane's count of gaps at its start.
    Handling { gaps: u64 },
    /// With all lanes' count of gaps, unless switch records vouch for it.
    SwitchedOut { gaps: Option<u64> },
}

/// A round trip that has begun.
#[derive(Clone, Copy)]
struct Outing {
    trip: RoundTrip,
    is_whole: bool,
    phase: Phase,
    lane: usize,
    since: u64,
}

#[derive(Clone, Copy, Default)]
enum VcpuState {
    #[default]
    Unknown,
    InGuest {
        lane: usize,
    },
    Out(Outing),
}

pub(super) struct Stays<'a, O> {
    guests: &'a Guests,
    has_switches: bool,
    lanes: Vec<LaneState>,
    vcpus: Vec<VcpuState>,
    /// The vCPU that each thread last exited from. A nested guest's thread has several.
    by_thread: HashMap<u32, usize>,
    gaps: u64,
    pub(super) observer: O,
}

impl<'a, O: Observer> Stays<'a, O> {
    pub(super) fn new(guests: &'a Guests, lanes: usize, has_switches: bool, observer: O) -> Self {
        Self {
            guests,
            has_switches,
            lanes: (0..lanes).map(|_| LaneState::default()).collect(),
            vcpus: vec![VcpuState::Unknown; guests.vcpus.len()],
            by_thread: HashMap::new(),
            gaps: 0,
            observer,
        }
    }

    pub(super) fn feed(&mut self, lane: usize, item: &Item) -> Result<()> {
        match item {
            Item::Switch(switch) => self.on_switch(lane, switch),
            Item::End(tsc) => self.on_gap(lane, *tsc, false),
            Item::Event(event) if event.kind.is_gap() => {
                self.on_gap(lane, event.tsc, event.kind == Kind::TraceOff)
            }
            // A gap came before any event that has no time, so nothing is open.
            Item::Event(event) => event.tsc.map_or(Ok(()), |tsc| self.on_event(lane, event, tsc)),
        }
    }

    fn on_gap(&mut self, lane: usize, tsc: Option<u64>, is_off: bool) -> Result<()> {
        self.end_stay(lane, tsc, None)?;
        let state = &mut self.lanes[lane];
        (state.is_visible, state.off_since, state.overtaken) = (false, tsc.filter(|_| is_off), None);
        state.gaps += 1;
        self.gaps += 1;
        Ok(())
    }

    fn on_event(&mut self, lane: usize, event: &Event, now: u64) -> Result<()> {
        let state = &mut self.lanes[lane];
        if !state.is_visible {
            (state.is_visible, state.visible_since, state.off_since) = (true, now, None);
        }
        let vcpu = self.guests.index_of(lane, event);
        if event.kind != Kind::InHost
            && let Some(displaced) = state.handler.filter(|handler| Some(*handler) != vcpu)
        {
            self.leave(displaced, lane, now, false)?;
        }
        match (event.kind, vcpu) {
            (Kind::Entry | Kind::InGuest, Some(vcpu)) => {
                self.enter(vcpu, lane, now, event.kind == Kind::Entry)
            }
            (Kind::Exit, Some(vcpu)) => self.exit(vcpu, lane, now, event),
            (Kind::VmcsLoad, Some(vcpu)) => self.arrive(vcpu, lane, now),
            _ => Ok(()),
        }
    }

    fn on_switch(&mut self, lane: usize, switch: &Switch) -> Result<()> {
        match self.by_thread.get(&switch.task.tid) {
            Some(&vcpu) if switch.out => self.leave(vcpu, lane, switch.tsc, true),
            Some(&vcpu) => self.arrive(vcpu, lane, switch.tsc),
            None => Ok(()),
        }
    }

    fn enter(&mut self, vcpu: usize, lane: usize, now: u64, is_seen: bool) -> Result<()> {
        self.end_stay(lane, Some(now), None)?;
        match self.vcpus[vcpu] {
            VcpuState::InGuest { lane: other } => {
                self.end_stay(other, Some(now), None)?;
                self.lanes[other].overtaken = Some(vcpu);
            }
            VcpuState::Out(mut outing) if is_seen => {
                self.end_phase(vcpu, &mut outing, now, false)?;
                if outing.is_whole {
                    (outing.trip.entry_lane, outing.trip.tsc.end) = (lane, now);
                    self.observer.round_trip(vcpu, &outing.trip);
                }
            }
            _ => {}
        }
        self.vcpus[vcpu] = VcpuState::InGuest { lane };
        self.lanes[lane].stay = Some(Stay { vcpu, since: now, is_partial: !is_seen });
        Ok(())
    }

    fn exit(&mut self, vcpu: usize, lane: usize, now: u64, exit: &Event) -> Result<()> {
        self.end_stay(lane, Some(now), Some(exit))?;
        let tsc = Window { start: now, end: now };
        let trip = RoundTrip { exit: *exit, exit_lane: lane, entry_lane: lane, tsc, handling: 0 };
        if self.lanes[lane].overtaken.take() == Some(vcpu) {
            self.observer.round_trip(vcpu, &trip);
            return Ok(());
        }
        if let VcpuState::InGuest { lane: other } = self.vcpus[vcpu] {
            self.end_stay(other, Some(now), None)?;
        }
        let phase = Phase::Handling { gaps: self.lanes[lane].gaps };
        self.vcpus[vcpu] = VcpuState::Out(Outing { trip, is_whole: true, phase, lane, since: now });
        self.lanes[lane].handler = Some(vcpu);
        self.by_thread.extend(self.guests.vcpus[vcpu].tid.map(|tid| (tid, vcpu)));
        Ok(())
    }

    /// The vCPU's thread leaves a lane, by its switch record or because another VMCS is in use there.
    fn leave(&mut self, vcpu: usize, lane: usize, now: u64, by_record: bool) -> Result<()> {
        if let VcpuState::Out(outing @ Outing { phase: Phase::Handling { .. }, .. }) = self.vcpus[vcpu]
            && outing.lane == lane
        {
            let is_followed = self.has_switches && self.guests.vcpus[vcpu].tid.is_some();
            let phase = Phase::SwitchedOut { gaps: (!is_followed).then_some(self.gaps) };
            self.change_phase(vcpu, outing, phase, lane, now, by_record)?;
        }
        Ok(())
    }

    /// The vCPU's thread comes onto a lane, by its switch record or by loading its VMCS.
    fn arrive(&mut self, vcpu: usize, lane: usize, now: u64) -> Result<()> {
        let VcpuState::Out(outing) = self.vcpus[vcpu] else { return Ok(()) };
        let is_there = matches!(outing.phase, Phase::Handling { .. }) && outing.lane == lane;
        if is_there || self.lanes[lane].stay.is_some() {
            return Ok(());
        }
        if let Some(displaced) = self.lanes[lane].handler.replace(vcpu) {
            self.leave(displaced, lane, now, false)?;
        }
        self.change_phase(vcpu, outing, Phase::Handling { gaps: self.lanes[lane].gaps }, lane, now, false)
    }

    fn change_phase(
        &mut self,
        vcpu: usize,
        mut outing: Outing,
        phase: Phase,
        lane: usize,
        now: u64,
        is_switch_out: bool,
    ) -> Result<()> {
        self.end_phase(vcpu, &mut outing, now, is_switch_out)?;
        self.vcpus[vcpu] = VcpuState::Out(Outing { phase, lane, since: now, ..outing });
        Ok(())
    }

    fn end_phase(&mut self, vcpu: usize, outing: &mut Outing, now: u64, is_switch_out: bool) -> Result<()> {
        let tsc = Window { start: outing.since, end: now };
        let (activity, is_seen) = match outing.phase {
            Phase::Handling { gaps } => {
                (Activity::ExitHandling, self.lanes[outing.lane].shows(tsc, gaps, is_switch_out))
            }
            Phase::SwitchedOut { gaps } => (Activity::SwitchedOut, gaps.is_none_or(|gaps| gaps == self.gaps)),
        };
        if !is_seen || tsc.start > tsc.end {
            outing.is_whole = false;
            return Ok(());
        }
        if activity == Activity::ExitHandling {
            outing.trip.handling = outing.trip.handling.saturating_add(tsc.length());
        }
        let exit = outing.is_whole.then_some(&outing.trip.exit);
        self.observer.span(vcpu, &Span { activity, lane: outing.lane, tsc, exit, is_partial: false })
    }

    fn end_stay(&mut self, lane: usize, now: Option<u64>, exit: Option<&Event>) -> Result<()> {
        let Some(Stay { vcpu, since, is_partial }) = self.lanes[lane].stay.take() else { return Ok(()) };
        self.vcpus[vcpu] = VcpuState::Unknown;
        let Some(end) = now.filter(|now| *now >= since) else { return Ok(()) };
        let (tsc, is_partial) = (Window { start: since, end }, is_partial || exit.is_none());
        self.observer.span(vcpu, &Span { activity: Activity::Guest, lane, tsc, exit, is_partial })
    }
}

impl LaneState {
    /// Whether the trace covers all of a span that ends now, and began when it had had `gaps` gaps.
    fn shows(&self, span: Window, gaps: u64, is_switch_out: bool) -> bool {
        let stopped_for_switch = is_switch_out
            && self.gaps == gaps + 1
            && self.off_since.is_some_and(|off| span.end <= off.saturating_add(SWITCH_SLACK));
        let is_unbroken = self.is_visible && self.gaps == gaps;
        (is_unbroken || stopped_for_switch) && self.visible_since <= span.start.saturating_add(SWITCH_SLACK)
    }
}
