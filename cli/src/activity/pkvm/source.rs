//! One pass over the events of either format: tracked, selected and checked.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use ptcorr_core::pkvm::{Counts, Event, Kind, Slice, Tracker};
use ptcorr_hosted::input::Input;
use ptcorr_hosted::text::counted;
use serde::Serialize;

use super::text::{self, BadLine, Unreadable};
use crate::activity::filter::{Filter, GuestId, Moment, Window};
use crate::activity::layout::seconds;
use crate::activity::perfetto::read::{self as perfetto, Ending};

/// How much of a file is looked at to tell its format.
const HEAD_BYTES: usize = 1 << 20;
const MAX_CPUS: usize = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Format {
    TracePipe,
    Perfetto,
}

impl Format {
    /// The format of a file, plain or gzipped, unless it is neither.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let mut head = Vec::new();
        // What comes before any damage is enough to judge by.
        let _ = unpacked(bytes).take(HEAD_BYTES as u64).read_to_end(&mut head);
        // A blank line and a packet start with the same byte.
        if !head.is_empty() && text::recognises(&head) && !perfetto::is_well_framed(&head) {
            Some(Self::TracePipe)
        } else {
            (head.first() == Some(&perfetto::PACKET_KEY)).then_some(Self::Perfetto)
        }
    }
}

fn unpacked(bytes: &[u8]) -> Box<dyn BufRead + '_> {
    if bytes.starts_with(GZIP_MAGIC) {
        Box::new(BufReader::new(MultiGzDecoder::new(bytes)))
    } else {
        Box::new(bytes)
    }
}

pub(crate) struct Pkvm<'a> {
    input: &'a Input,
    pub(super) format: Format,
    filter: &'a Filter,
    window: Window,
}

/// An event, or the slice that it completes, or both: as much as the selection takes.
pub(super) struct Step {
    /// A loss has the time of the event before it, or 0.
    pub(super) event: Option<Event>,
    /// A slice that overlaps the selected time, whole.
    pub(super) slice: Option<Slice>,
}

/// What a pass found besides events.
pub(super) struct Findings {
    /// The selected part of the time from the first event to the last.
    pub(super) extent: Option<Window>,
    pub(super) faults: Faults,
    pub(super) unreadable: Unreadable,
    pub(super) notes: Vec<String>,
}

/// The trackers' counts, summed over the selected CPUs.
#[derive(Serialize)]
pub(super) struct Faults {
    doubled_enters: u64,
    stray_exits: u64,
    stray_details: u64,
    losses: u64,
    lost_events: u64,
    backward_steps: u64,
    unfinished_slices: u64,
}

#[derive(Default)]
struct Cpu {
    tracker: Tracker,
    latest_ns: u64,
    /// The vCPU that the open slice was entered with.
    vcpu: u64,
}

impl<'a> Pkvm<'a> {
    pub(crate) fn new(input: &'a Input, format: Format, filter: &'a Filter) -> Result<Self> {
        let nanoseconds = |moment, open_end| match moment {
            None => Ok(open_end),
            Some(Moment::Nanoseconds(time)) => Ok(time),
            Some(_) => bail!("pKVM events have no TSC; give --time in seconds"),
        };
        let [start, end] = filter.time.unwrap_or_default();
        let window = Window { start: nanoseconds(start, 0)?, end: nanoseconds(end, u64::MAX)? };
        ensure!(
            filter.vm.iter().all(|id| matches!(id, GuestId::Number(_))),
            "pKVM events have no VMCS; give --vm the thread id that follows `vcpu=`"
        );
        Ok(Self { input, format, filter, window })
    }

    pub(super) fn name(&self) -> String {
        self.input.name()
    }

    pub(super) fn window(&self) -> Window {
        self.window
    }

    pub(super) fn run(&self, mut visit: impl FnMut(Step) -> Result<()>) -> Result<Findings> {
        let mut cpus = BTreeMap::<u32, Cpu>::new();
        let (mut extent, mut any_selected) = (None, false);
        let mut notes = Vec::new();
        let mut sink = |event: Event| {
            let is_loss = event.body.kind() == Kind::Lost;
            if !is_loss {
                extent = Some(Window::widen(extent, event.time_ns));
            }
            if !self.filter.takes_cpu(Some(event.cpu)) {
                return Ok(());
            }
            let step = self.step(cpus.entry(event.cpu).or_default(), event);
            ensure!(cpus.len() <= MAX_CPUS, "it names more than {MAX_CPUS} CPUs; pick some with --cpu");
            any_selected |= step.slice.is_some() || (step.event.is_some() && !is_loss);
            visit(step)
        };
        let unreadable = self.read(&mut sink, &mut notes)?;
        notes.extend(unreadable.first.as_ref().map(|first| unreadable_note(unreadable.count, first)));
        let Some(extent) = extent else { bail!("{}", self.nothing_found(&notes)) };
        if !any_selected {
            let (first, last) = (seconds(extent.start), seconds(extent.end));
            notes.push(format!("the selection matches no event; events run from {first} to {last}"));
        }
        let faults = Faults::of(cpus.values_mut().map(|cpu| &mut cpu.tracker));
        notes.extend(faults.note());
        Ok(Findings { extent: self.window.clip(extent), faults, unreadable, notes })
    }

    fn read(&self, sink: &mut dyn FnMut(Event) -> Result<()>, notes: &mut Vec<String>) -> Result<Unreadable> {
        let bytes = unpacked(self.input.bytes());
        let context = || format!("stopped reading {}", self.name());
        match self.format {
            Format::TracePipe => text::read(bytes, sink).with_context(context),
            Format::Perfetto => {
                if let Ending::Cut(offset) = perfetto::read(bytes, sink).with_context(context)? {
                    notes.push(format!("the trace is cut short inside the packet at offset {offset:#x}"));
                }
                Ok(Unreadable::default())
            }
        }
    }

    fn step(&self, cpu: &mut Cpu, mut event: Event) -> Step {
        let slice = cpu.tracker.feed(&event);
        let mut vcpu = cpu.vcpu;
        match event.body.kind() {
            Kind::Lost => (event.time_ns, cpu.vcpu) = (cpu.latest_ns, 0),
            Kind::HypEnter => (vcpu, cpu.vcpu) = (event.body.subject(), event.body.subject()),
            Kind::HypExit => {
                (vcpu, cpu.vcpu) = (slice.as_ref().map_or(event.body.subject(), |slice| slice.vcpu), 0)
            }
            _ => {}
        }
        cpu.latest_ns = event.time_ns;
        let takes_vcpu = self.filter.vm.is_empty()
            || u32::try_from(vcpu).is_ok_and(|vcpu| self.filter.vm.contains(&GuestId::Number(vcpu)));
        let overlaps = |slice: &Slice| self.window.clip(span(slice)).is_some();
        Step {
            event: Some(event).filter(|event| {
                self.window.contains(event.time_ns) && (takes_vcpu || event.body.kind() == Kind::Lost)
            }),
            slice: slice.filter(|slice| takes_vcpu && overlaps(slice)),
        }
    }

    fn nothing_found(&self, notes: &[String]) -> String {
        let (what, advice) = match self.format {
            Format::TracePipe => (
                "text",
                "give a perf.data, an Intel PT stream, a Perfetto trace, or the hypervisor's trace_pipe from \
                 hyp/, hypervisor/ or remotes/hypervisor/ under /sys/kernel/tracing",
            ),
            Format::Perfetto => ("a Perfetto trace", "record the ftrace events hyp/* or hypervisor/*"),
        };
        let why = notes.first().map(|note| format!(" ({note})")).unwrap_or_default();
        format!("{} is {what} with no pKVM events{why}; {advice}", self.name())
    }
}

pub(super) fn span(slice: &Slice) -> Window {
    Window { start: slice.start_ns, end: slice.end_ns }
}

fn unreadable_note(count: u64, BadLine { number, text, problem }: &BadLine) -> String {
    format!("{} could not be read; the first is line {number}, as {problem}: {text}", counted(count, "line"))
}

impl Faults {
    fn of<'t>(trackers: impl Iterator<Item = &'t mut Tracker>) -> Self {
        let finished = |tracker: &mut Tracker| {
            tracker.finish();
            tracker.counts()
        };
        let counts: Vec<_> = trackers.map(finished).collect();
        let sum = |field: fn(&Counts) -> u64| counts.iter().map(field).fold(0, u64::saturating_add);
        Self {
            doubled_enters: sum(|counts| counts.doubled_enters),
            stray_exits: sum(|counts| counts.stray_exits),
            stray_details: sum(|counts| counts.stray_details),
            losses: sum(|counts| counts.losses),
            lost_events: sum(|counts| counts.lost_events),
            backward_steps: sum(|counts| counts.backward_steps),
            unfinished_slices: sum(|counts| counts.unfinished),
        }
    }

    fn note(&self) -> Option<String> {
        let faults = [
            (self.doubled_enters, "doubled enter"),
            (self.stray_exits, "stray exit"),
            (self.stray_details, "stray event"),
            (self.losses, "gap"),
            (self.lost_events, "lost event"),
            (self.backward_steps, "backward time step"),
            (self.unfinished_slices, "unfinished slice"),
        ];
        let found = faults.iter().filter(|(count, _)| *count != 0).map(|(count, noun)| counted(*count, noun));
        let found: Vec<_> = found.collect();
        (!found.is_empty()).then(|| format!("the trace has {}; no slice spans one", found.join(", ")))
    }
}
