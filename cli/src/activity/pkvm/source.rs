//! One pass over the events of either format: tracked, selected and checked.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use ptcorr_core::guests::Interval;
use ptcorr_core::pkvm::{Event, Kind, Slice, Tracker};
use ptcorr_hosted::input::Input;
use ptcorr_hosted::text::counted;
use serde::Serialize;

use super::contents::Contents;
use super::faults::Faults;
use super::live::LiveStream;
use super::text::{self, BadLine, Unreadable};
use super::unknown_time::UnknownTime;
use crate::activity::filter::{Filter, GuestId, TimeBound};
use crate::activity::perfetto::read::{self as perfetto, TraceEnd};
use crate::activity::pt::TimeBase;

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

fn unpacked(bytes: &[u8]) -> Box<dyn Read + '_> {
    if bytes.starts_with(GZIP_MAGIC) { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) }
}

pub(crate) struct Pkvm<'a> {
    input: &'a Input,
    pub(super) format: Format,
    filter: Option<&'a Filter>,
    window: Interval,
}

/// An event, or the slice that it completes, or both: as much as the selection takes.
pub(super) struct SelectedEvent {
    /// A loss has the time of the event before it, or 0.
    pub(super) event: Option<Event>,
    /// A slice that overlaps the selected time, whole.
    pub(super) slice: Option<Slice>,
}

/// What a pass found besides events.
pub(super) struct Findings {
    pub(super) contents: Contents,
    /// The selected part of the time from the first event to the last.
    pub(super) traced: Option<Interval>,
    /// For each selected CPU, how much of that time its events do not account for.
    pub(super) unknown: BTreeMap<u32, u64>,
    pub(super) faults: Faults,
    pub(super) unreadable: Unreadable,
    pub(super) notes: Vec<String>,
}

#[derive(Default)]
struct CpuState {
    unknown: UnknownTime,
    tracker: Tracker,
    latest_ns: u64,
    /// The vCPU that the open slice was entered with.
    vcpu: u64,
}

impl<'a> Pkvm<'a> {
    pub(crate) fn new(input: &'a Input, format: Format, filter: &'a Filter) -> Result<Self> {
        let times = || filter.time.into_iter().flatten().flatten();
        ensure!(
            input.rest().is_none() || !times().any(|moment| matches!(moment, TimeBound::Share(_))),
            "a live stream has no end yet, so --time cannot take percentages of it; save it to a file first"
        );
        let extent =
            filter.has_relative_time().then(|| Self::whole(input, format).stored_extent()).transpose()?;
        let window = TimeBase::Nanoseconds.window(filter, extent.flatten())?;
        ensure!(
            filter.vm.iter().all(|id| matches!(id, GuestId::Number(_))),
            "pKVM events have no VMCS; give --vm the thread id that follows `vcpu=`"
        );
        Ok(Self { input, format, filter: Some(filter), window })
    }

    pub(super) fn whole(input: &'a Input, format: Format) -> Self {
        Self { input, format, filter: None, window: Interval::ALL }
    }

    /// From the first event to the last; of a live stream, to the last that has been read.
    fn stored_extent(&self) -> Result<Option<Interval>> {
        let mut contents = Contents::default();
        let mut sink = |event| {
            contents.add(&event);
            Ok(())
        };
        self.read(io::empty(), &mut sink, &mut Vec::new())?;
        Ok(contents.extent)
    }

    pub(super) fn name(&self) -> String {
        self.input.name()
    }

    pub(super) fn window(&self) -> Interval {
        self.window
    }

    pub(super) fn run(&self, visit: impl FnMut(SelectedEvent) -> Result<()>) -> Result<Findings> {
        self.run_live(visit, &|| Ok(()))
    }

    /// Calls `before_waiting` whenever it is about to wait for more of a stream.
    pub(super) fn run_live(
        &self,
        mut visit: impl FnMut(SelectedEvent) -> Result<()>,
        before_waiting: &dyn Fn() -> io::Result<()>,
    ) -> Result<Findings> {
        let mut cpus = BTreeMap::<u32, CpuState>::new();
        let (mut contents, mut any_selected) = (Contents::default(), false);
        let mut sink = |event: Event| {
            contents.add(&event);
            if self.filter.is_some_and(|filter| !filter.takes_cpu(Some(event.cpu))) {
                return Ok(());
            }
            let step = self.step(cpus.entry(event.cpu).or_default(), event);
            ensure!(cpus.len() <= MAX_CPUS, "it names more than {MAX_CPUS} CPUs; pick some with --cpu");
            any_selected |= step.event.is_some() && event.body.kind() != Kind::Lost;
            visit(step)
        };
        let mut notes = Vec::new();
        let unreadable = match self.input.rest() {
            Some(stream) => self.read(LiveStream::new(stream, before_waiting)?, &mut sink, &mut notes)?,
            None => self.read(io::empty(), &mut sink, &mut notes)?,
        };
        notes.extend(unreadable.first.as_ref().map(|first| unreadable_note(unreadable.count, first)));
        let Some(extent) = contents.extent else { bail!("{}", self.nothing_found(&notes)) };
        if !any_selected {
            notes.push(format!("the selection matches no event; {}", contents.choices()));
        }
        cpus.values_mut().for_each(|cpu| cpu.tracker.finish());
        let faults = Faults::of(&cpus.values().map(|cpu| cpu.tracker.counts()).collect::<Vec<_>>());
        notes.extend(faults.note());
        let traced = self.window.clip(extent);
        let unknown =
            cpus.into_iter().filter_map(|(number, cpu)| Some((number, cpu.unknown.within(traced?))));
        Ok(Findings { contents, traced, unknown: unknown.collect(), faults, unreadable, notes })
    }

    fn read(
        &self,
        rest: impl Read,
        sink: &mut dyn FnMut(Event) -> Result<()>,
        notes: &mut Vec<String>,
    ) -> Result<Unreadable> {
        let bytes = unpacked(self.input.bytes()).chain(rest);
        let context = || format!("stopped reading {}", self.name());
        match self.format {
            Format::TracePipe => text::read(bytes, sink).with_context(context),
            Format::Perfetto => {
                let ending = perfetto::read(BufReader::new(bytes), self.input.size(), sink);
                if let TraceEnd::Cut(offset) = ending.with_context(context)? {
                    notes.push(format!("the trace is cut short inside the packet at offset {offset:#x}"));
                }
                Ok(Unreadable::default())
            }
        }
    }

    fn step(&self, cpu: &mut CpuState, mut event: Event) -> SelectedEvent {
        let slice = cpu.tracker.feed(&event);
        cpu.unknown.feed(&event, slice.is_some(), self.window);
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
        let wanted = self.filter.map_or(&[][..], |filter| &filter.vm);
        let takes_vcpu = wanted.is_empty()
            || u32::try_from(vcpu).is_ok_and(|vcpu| wanted.contains(&GuestId::Number(vcpu)));
        let overlaps = |slice: &Slice| self.window.clip(span(slice)).is_some();
        SelectedEvent {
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

pub(super) fn span(slice: &Slice) -> Interval {
    Interval { start: slice.start_ns, end: slice.end_ns }
}

fn unreadable_note(count: u64, BadLine { number, text, problem }: &BadLine) -> String {
    format!("{} could not be read; the first is line {number}, as {problem}: {text}", counted(count, "line"))
}
