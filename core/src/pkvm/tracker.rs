//! Pairs one CPU's `hyp_enter` and `hyp_exit` events into slices.

use heapless::Vec;

use super::event::{Body, Event, Kind, Reason};

/// The most details that a slice keeps.
pub const MAX_DETAILS: usize = 4;

/// One stay of a CPU in the hypervisor.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Slice {
    /// The CPU.
    pub cpu: u32,
    /// The time of `hyp_enter`.
    pub start_ns: u64,
    /// The time of `hyp_exit`; never before the start.
    pub end_ns: u64,
    /// The reason that `hyp_enter` gave, in mainline Linux.
    pub enter_reason: Reason,
    /// The reason that `hyp_exit` gave, in mainline Linux.
    pub exit_reason: Reason,
    /// The vCPU's thread id, in mainline Linux; 0 for none.
    pub vcpu: u64,
    details: Vec<Body, MAX_DETAILS>,
}

impl Slice {
    /// The last event of each kind between enter and exit, oldest first: the latest [`MAX_DETAILS`].
    pub fn details(&self) -> &[Body] {
        &self.details
    }

    /// The event that explains the slice. It is the last, since a call is logged after its work.
    pub fn cause(&self) -> Option<&Body> {
        self.details.last()
    }

    fn add(&mut self, detail: Body) {
        let others = || self.details.iter().filter(|old| old.kind() != detail.kind());
        let excess = others().count().saturating_sub(MAX_DETAILS - 1);
        let mut kept = Vec::new();
        for body in others().skip(excess).chain([&detail]) {
            // Skipping the excess left room.
            let _ = kept.push(*body);
        }
        self.details = kept;
    }
}

/// What a tracker has seen.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counts {
    /// Complete slices.
    pub slices: u64,
    /// Enters that found a slice open. The earlier slice was dropped.
    pub doubled_enters: u64,
    /// Exits that found no slice open.
    pub stray_exits: u64,
    /// Other events that found no slice open.
    pub stray_details: u64,
    /// Places where the trace buffer dropped events.
    pub losses: u64,
    /// Events dropped there, as far as the trace says.
    pub lost_events: u64,
    /// Events that were earlier than the one before.
    pub backward_steps: u64,
    /// Slices dropped because of a loss, a backward step or the end of the trace.
    pub unfinished: u64,
}

/// The state of one CPU. Keep one for each, and feed it that CPU's events in the order logged.
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    open: Option<Slice>,
    latest_ns: u64,
    counts: Counts,
}

fn count(counter: &mut u64) {
    *counter = counter.saturating_add(1);
}

impl Tracker {
    /// A tracker that has seen nothing, for filling an array.
    pub const NEW: Self = Self {
        open: None,
        latest_ns: 0,
        counts: Counts {
            slices: 0,
            doubled_enters: 0,
            stray_exits: 0,
            stray_details: 0,
            losses: 0,
            lost_events: 0,
            backward_steps: 0,
            unfinished: 0,
        },
    };

    /// Takes the next event, and returns the slice that it completes.
    pub fn feed(&mut self, event: &Event) -> Option<Slice> {
        let kind = event.body.kind();
        if kind == Kind::Lost {
            count(&mut self.counts.losses);
            self.counts.lost_events = self.counts.lost_events.saturating_add(event.body.subject());
            self.finish();
            return None;
        }
        if event.time_ns < self.latest_ns {
            count(&mut self.counts.backward_steps);
            self.finish();
        }
        self.latest_ns = event.time_ns;
        match (kind, &mut self.open) {
            (Kind::HypEnter, _) => self.enter(event),
            (Kind::HypExit, _) => return self.exit(event),
            (_, Some(slice)) => slice.add(event.body),
            (_, None) => count(&mut self.counts.stray_details),
        }
        None
    }

    /// Ends the trace: a slice that is still open is dropped and counted.
    pub fn finish(&mut self) {
        if self.open.take().is_some() {
            count(&mut self.counts.unfinished);
        }
    }

    /// What it has seen so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    fn enter(&mut self, event: &Event) {
        let slice = Slice {
            cpu: event.cpu,
            start_ns: event.time_ns,
            end_ns: event.time_ns,
            enter_reason: event.reason,
            exit_reason: Reason::default(),
            vcpu: event.body.subject(),
            details: Vec::new(),
        };
        if self.open.replace(slice).is_some() {
            count(&mut self.counts.doubled_enters);
        }
    }

    fn exit(&mut self, event: &Event) -> Option<Slice> {
        let Some(mut slice) = self.open.take() else {
            count(&mut self.counts.stray_exits);
            return None;
        };
        count(&mut self.counts.slices);
        slice.end_ns = event.time_ns;
        slice.exit_reason = event.reason;
        // The hypercall that runs a vCPU names it only on the way out.
        if slice.vcpu == 0 {
            slice.vcpu = event.body.subject();
        }
        Some(slice)
    }
}
