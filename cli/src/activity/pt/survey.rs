//! What a pass over the trace finds besides events: how much time it covers, and where it fails to.

use ptcorr_core::vmx::{Event, Kind};
use ptcorr_hosted::text::counted;
use serde::Serialize;

use super::merge::Item;
use super::source::Pt;
use crate::activity::filter::Window;

/// Within the selected CPUs and time.
#[derive(Default, Serialize)]
pub(super) struct Gaps {
    overflows: u64,
    losses: u64,
    trace_offs: u64,
    time_gaps: u64,
}

pub(super) struct Findings {
    /// The selected ticks in which any CPU was being recorded. The time between snapshots is not.
    pub(super) traced: u64,
    pub(super) gaps: Gaps,
    pub(super) notes: Vec<String>,
}

pub(super) struct Survey<'a> {
    source: &'a Pt<'a>,
    is_recording: Vec<bool>,
    lanes_recording: usize,
    latest_tsc: u64,
    traced: u64,
    gaps: Gaps,
    /// From the first sign of a guest to the last.
    guest_extent: Option<Window>,
    guest_events: u64,
    selected_guest_events: u64,
    untimed: u64,
}

impl<'a> Survey<'a> {
    pub(super) fn new(source: &'a Pt<'a>) -> Self {
        Self {
            source,
            is_recording: vec![false; source.lane_count()],
            lanes_recording: 0,
            latest_tsc: 0,
            traced: 0,
            gaps: Gaps::default(),
            guest_extent: None,
            guest_events: 0,
            selected_guest_events: 0,
            untimed: 0,
        }
    }

    pub(super) fn see(&mut self, lane: usize, item: &Item) {
        match item {
            Item::Switch(_) => {}
            Item::End(tsc) => self.advance(lane, *tsc, false),
            Item::Event(event) => {
                let is_recording =
                    event.kind != Kind::Lost && (event.tsc.is_some() || self.is_recording[lane]);
                self.advance(lane, event.tsc, is_recording);
                self.count(event, self.source.selects(lane, event.tsc));
            }
        }
    }

    fn advance(&mut self, lane: usize, tsc: Option<u64>, is_recording: bool) {
        let step = Window { start: self.latest_tsc, end: tsc.unwrap_or(0).max(self.latest_tsc) };
        if self.lanes_recording != 0 {
            self.traced += self.source.window.clip(step).map_or(0, Window::length);
        }
        self.latest_tsc = step.end;
        let was_recording = std::mem::replace(&mut self.is_recording[lane], is_recording);
        self.lanes_recording = self.lanes_recording + usize::from(is_recording) - usize::from(was_recording);
    }

    fn count(&mut self, event: &Event, is_selected: bool) {
        let counter = match event.kind {
            Kind::Entry | Kind::Exit | Kind::InGuest => {
                self.guest_events += 1;
                match event.tsc {
                    Some(tsc) => self.guest_extent = Some(Window::widen(self.guest_extent, tsc)),
                    None => self.untimed += u64::from(is_selected),
                }
                &mut self.selected_guest_events
            }
            Kind::Overflow => &mut self.gaps.overflows,
            Kind::Lost => &mut self.gaps.losses,
            Kind::TraceOff => &mut self.gaps.trace_offs,
            Kind::TimeGap => &mut self.gaps.time_gaps,
            _ => return,
        };
        *counter += u64::from(is_selected);
    }

    /// Adds its own notes to those on the recording.
    pub(super) fn finish(self, mut notes: Vec<String>) -> Findings {
        if self.guest_events == 0 {
            notes.push(format!("the trace shows no VM entry or exit: {}", self.source.why_no_transitions()));
        } else if let Some(extent) = self.guest_extent.filter(|_| self.selected_guest_events == 0) {
            let [first, last] = [extent.start, extent.end].map(|tsc| self.source.time_base.show(tsc));
            notes.push(format!("the selection matches no entry or exit; they run from {first} to {last}"));
        }
        if self.untimed != 0 {
            notes.push(format!("the time of {} is not known", counted(self.untimed, "transition")));
        }
        let Gaps { overflows, losses, trace_offs, .. } = self.gaps;
        let gaps = [(overflows, "overflow"), (losses, "missing part"), (trace_offs, "pause")];
        let gaps: Vec<_> =
            gaps.iter().filter(|(count, _)| *count != 0).map(|(count, noun)| counted(*count, noun)).collect();
        if !gaps.is_empty() {
            notes.push(format!(
                "the trace has {}; no time in a guest or handling an exit spans one",
                gaps.join(", ")
            ));
        }
        Findings { traced: self.traced, gaps: self.gaps, notes }
    }
}
