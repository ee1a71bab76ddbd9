//! The one pass over the host's records: switches, names and tracepoints.

use super::batcher::Batch;
use super::error::{GuestsError, MAX_VM_EVENTS};
use super::facts::Turn;
use super::interval::{Interval, unite};
use super::mesh::{Mesh, is_merged_in, is_newest_first, is_schedulers, true_time};
use super::ordered::{SmallMap, merge_sort};
use super::schedule::{RecordLoss, Schedule, ThreadChange, ThreadNote};
use super::sieve::{Leftover, PIECES_AT_ONCE, Sieve};
use super::threads::KvmThreads;
use super::turns::{Occupancy, Settled};
use crate::perf_data::{AttrFlags, Body, RecordKind, Task, TimeConv};
use crate::recording::{Entry, Owner, Recording};
use crate::room::{List, NoRoom, Room};
use crate::tracepoint::{Formats, Tracepoint};

/// The most CPUs, or threads that perf followed, whose switches are read.
pub(super) const MAX_OWNERS: usize = 1 << 14;

/// Each of several threads has so many sieves, which evens out their costs.
const SIEVES_PER_THREAD: usize = 4;

/// So many pieces are read before other threads would have started.
const FEW_PIECES: usize = 32;

/// What a pass is to keep.
#[derive(Clone, Copy)]
pub(super) struct SidebandRequest {
    /// From perf's time to ticks; `None` keeps nanoseconds.
    pub(super) clock: Option<TimeConv>,
    /// When the trace ends, in ticks. The last thread on each CPU holds it until then.
    pub(super) trace_end: u64,
    /// Only the turns that touch this interval of ticks, and no tracepoints.
    pub(super) only_turns: Option<Interval>,
}

#[derive(Default)]
pub(super) struct Sideband<'a> {
    pub(super) schedule: Schedule<'a>,
    pub(super) threads: KvmThreads<'a>,
    /// How many entries and exits follow one of their own kind.
    pub(super) unpaired: u64,
    /// The CPUs or threads that have records, in order.
    pub(super) owners: &'a [Owner],
}

struct SidebandPass<'a, 'r, R> {
    room: &'r R,
    mesh: &'r Mesh<'r, 'a>,
    trace_end: u64,
    /// In nanoseconds, as are `first_switch` and `last_record`.
    wanted: Interval,
    /// An event asks for switch records. On an isolated CPU there are none.
    expects_switch_records: bool,
    has_switch_records: bool,
    saw_switch: bool,
    is_cpu_wide: bool,
    first_switch: u64,
    last_record: u64,
    owners: SmallMap<'a, Owner, Occupancy>,
    turns: List<'a, Turn>,
    losses: List<'a, RecordLoss>,
    notes: List<'a, ThreadNote<'a>>,
    wakeups: List<'a, (u32, u64)>,
    batches: List<'a, Batch<'a>>,
    samples: usize,
}

pub(super) fn sieve_count(threads: usize, pieces: usize) -> usize {
    if threads > 1 && pieces > FEW_PIECES {
        threads.saturating_mul(SIEVES_PER_THREAD).min(pieces.div_ceil(PIECES_AT_ONCE))
    } else {
        1
    }
}

impl<'a> Sideband<'a> {
    pub(super) fn read(
        recording: &Recording<'a>,
        request: SidebandRequest,
        room: &impl Room<'a>,
    ) -> Result<Self, GuestsError> {
        let Some(data) = &recording.data else { return Ok(Self::default()) };
        let (attrs, formats) = (data.attrs, Formats::of(&data.header));
        let mesh = Mesh {
            recording,
            data,
            kinds: room.lend_with(attrs.len(), |index| formats.kind_of(attrs.get(index)?))?,
            formats,
            clock: request.clock,
            keeps_samples: request.only_turns.is_none(),
            follows_threads: recording
                .queues
                .iter()
                .any(|queue| matches!(queue.owner, Some(Owner::Thread(_)))),
        };
        let in_ns = |clock: TimeConv, time: Interval| Interval {
            start: clock.to_ns(time.start),
            end: clock.to_ns(time.end),
        };
        let wanted = request.clock.zip(request.only_turns).map(|(clock, time)| in_ns(clock, time));
        let mut pass = SidebandPass {
            room,
            mesh: &mesh,
            trace_end: request.trace_end,
            wanted: wanted.filter(|time| time.start <= time.end).unwrap_or(Interval::ALL),
            has_switch_records: false,
            expects_switch_records: attrs
                .iter()
                .any(|attr| attr.flags.contains(AttrFlags::CONTEXT_SWITCH) && !is_newest_first(attr)),
            saw_switch: false,
            is_cpu_wide: false,
            first_switch: u64::MAX,
            last_record: 0,
            owners: SmallMap::new(MAX_OWNERS),
            turns: List::default(),
            losses: List::default(),
            notes: List::default(),
            wakeups: List::default(),
            batches: List::default(),
            samples: 0,
        };
        let mut rest = data.pieces;
        let count = sieve_count(room.threads(), rest.len());
        let sieves = room.lend_with(count, |_| Sieve::default())?;
        while !rest.is_empty() && !sieves.is_empty() {
            for sieve in sieves.iter_mut() {
                sieve.pieces = rest.split_off(..rest.len().min(PIECES_AT_ONCE)).unwrap_or_default();
            }
            room.share(sieves, |sieve| sieve.failure = sieve.run(&mesh, room).err());
            sieves.iter().try_for_each(|sieve| pass.take_over(sieve))?;
        }
        Ok(pass.finish()?)
    }

    /// Keeps only the threads' names, for when perf's time cannot be set against the trace's.
    pub(super) fn forget_times(&mut self) {
        self.schedule = Schedule { notes: self.schedule.notes, ..Schedule::default() };
        self.threads = KvmThreads::default();
    }
}

impl<'a, R: Room<'a>> SidebandPass<'a, '_, R> {
    fn ticks(&self, nanoseconds: u64) -> u64 {
        self.mesh.ticks(nanoseconds)
    }

    fn take_over(&mut self, sieve: &Sieve<'a>) -> Result<(), GuestsError> {
        sieve.failure.map_or(Ok(()), Err)?;
        let Mesh { recording, data, .. } = self.mesh;
        for &batch in sieve.batches.iter() {
            self.samples += batch.samples.len();
            self.batches.push(self.room, batch)?;
        }
        if self.samples > MAX_VM_EVENTS {
            return Err(GuestsError::TooManyEvents);
        }
        for leftover in sieve.leftovers.iter() {
            match *leftover {
                Leftover::Reached(owner, time) => {
                    if let Some(state) = self.owners.entry(self.room, owner, Occupancy::new(owner))? {
                        self.last_record = self.last_record.max(state.advance(time));
                    }
                }
                Leftover::Record(piece, offset) => {
                    let Some(Ok(record)) = data.records_from(piece, offset).next() else { continue };
                    match data.entry_in(piece, record) {
                        entry if entry.is_from_guest() || is_merged_in(recording, &entry) => {}
                        entry if record.kind() == RecordKind::LOST_SAMPLES => self.visit_total(&entry)?,
                        entry => self.visit(&entry)?,
                    }
                }
            }
        }
        Ok(())
    }

    /// perf ends with a count of all that each event lost, which has no time.
    #[cold]
    fn visit_total(&mut self, entry: &Entry<'a>) -> Result<(), NoRoom> {
        let is_total = entry.id.time.is_none_or(|time| time == 0) && !entry.record.is_filtered_out();
        let cpu = self.mesh.recording.indexed(entry).map_or(entry.id.cpu, |event| event.cpu);
        if let (Ok(Body::Lost(count)), Some(owner)) = (entry.record.body(), cpu.map(Owner::Cpu))
            && is_total
            && !self.mesh.follows_threads
            && let Some(state) = self.owners.entry(self.room, owner, Occupancy::new(owner))?
        {
            state.lost_in_all(count);
        }
        Ok(())
    }

    #[inline]
    fn visit(&mut self, entry: &Entry<'a>) -> Result<(), NoRoom> {
        let time = true_time(entry.id.time);
        let body = if entry.record.kind() == RecordKind::SAMPLE { None } else { entry.record.body().ok() };
        if let Some((task, change)) = body.as_ref().and_then(thread_change) {
            self.notes.push(
                self.room,
                ThreadNote { task, time: time.map_or(0, |time| self.ticks(time)), change },
            )?;
        }
        let Some((time, task)) = time.zip(entry.id.task) else { return Ok(()) };
        let owner = self.mesh.owner(task, entry.id.cpu);
        let kind = self.mesh.kind_of(entry).filter(|kind| is_schedulers(*kind));
        let tracepoint = kind.and_then(|kind| self.mesh.decode(kind, entry));
        if let Some(Tracepoint::Wakeup { tid }) = tracepoint.filter(|_| self.mesh.keeps_samples) {
            self.wakeups.push(self.room, (tid, self.ticks(time)))?;
        }
        let Some(state) = self.owners.entry(self.room, owner, Occupancy::new(owner))? else { return Ok(()) };
        self.last_record = self.last_record.max(time);
        if entry.event.is_some_and(|(_, attr)| is_newest_first(attr)) {
            let settled = state.goes_back(time);
            return self.keep(settled);
        }
        if let Some(Body::Lost(count)) = body {
            let settled = state.loses(count, Some(task).filter(|task| task.tid != u32::MAX), time);
            return self.keep(settled);
        }
        let now = state.advance(time);
        let settled = match (body, tracepoint) {
            (Some(Body::Switch(switch)), _) => {
                (self.saw_switch, self.is_cpu_wide) = (true, switch.other.is_some());
                self.has_switch_records = true;
                if switch.out {
                    state.leaves(task, switch.other, switch.preempted, now)
                } else {
                    state.comes(task, switch.other, now)
                }
            }
            (Some(Body::ItraceStart(task)), _) => {
                state.starts_tracing(task, now);
                Settled::default()
            }
            (Some(Body::Exit(task)), _) => {
                let settled = state.ends(task, now);
                return self.keep(settled);
            }
            (_, Some(Tracepoint::Switch(switch))) if !self.has_switch_records => {
                let pid = if task.tid == switch.previous_tid { task.pid } else { u32::MAX };
                let (previous, next) =
                    (Task { pid, tid: switch.previous_tid }, Task { pid: u32::MAX, tid: switch.next_tid });
                // Where perf follows threads it never sees them come, and never sees the idle task.
                self.is_cpu_wide |= switch.previous_tid == 0;
                self.saw_switch = self.is_cpu_wide;
                state.leaves(previous, Some(next), switch.preempted, now)
            }
            _ => return Ok(()),
        };
        self.first_switch = self.first_switch.min(time);
        self.keep(settled)
    }

    #[inline(always)]
    fn keep(&mut self, Settled { turn, loss }: Settled) -> Result<(), NoRoom> {
        let in_ticks = |this: &Self, time: Interval| Interval {
            start: if time.start == 0 { 0 } else { this.ticks(time.start) },
            end: if time.end == u64::MAX { u64::MAX } else { this.ticks(time.end) },
        };
        if let Some(turn) = turn.filter(|turn| turn.time.clip(self.wanted).is_some()) {
            self.turns.push(self.room, Turn { time: in_ticks(self, turn.time), ..turn })?;
        }
        loss.map_or(Ok(()), |loss| {
            self.losses.push(self.room, RecordLoss { time: in_ticks(self, loss.time), ..loss })
        })
    }

    fn finish(mut self) -> Result<Sideband<'a>, NoRoom> {
        let room = self.room;
        for index in 0..self.owners.entries.len() {
            let Some(&(_, state)) = self.owners.entries.get(index) else { break };
            self.keep(state.finish())?;
            self.keep(state.overwritten())?;
        }
        // The thread that tracing starts in is soon out of date, unless switches are recorded.
        let has_switches = (self.saw_switch || self.expects_switch_records) && self.first_switch != u64::MAX;
        let end = self.ticks(self.last_record).max(self.trace_end);
        let extent = has_switches.then(|| Interval { start: self.ticks(self.first_switch).min(end), end });
        match extent {
            Some(Interval { start, end }) => {
                let within = |time: u64| time.max(start).min(end);
                for Turn { time, .. } in self.turns.iter_mut() {
                    *time = Interval { start: within(time.start), end: within(time.end) };
                }
            }
            None => self.turns.truncate(0),
        }
        merge_sort(&mut self.turns, room, |turn| turn.owner)?;
        merge_sort(&mut self.notes, room, |note| (note.task.tid, note.time))?;
        merge_sort(&mut self.wakeups, room, |wakeup| *wakeup)?;
        merge_sort(&mut self.losses, room, |loss| (loss.owner, loss.time.start))?;
        let any_losses = room.lend_with(self.losses.len(), |index| {
            self.losses.get(index).map(|loss| loss.time).unwrap_or_default()
        })?;
        merge_sort(any_losses, room, |time| time.start)?;
        let schedule = Schedule {
            turns: self.turns.into_slice(),
            notes: self.notes.into_slice(),
            wakeups: self.wakeups.into_slice(),
            losses: self.losses.into_slice(),
            any_losses: unite(any_losses),
            extent,
            is_cpu_wide: self.is_cpu_wide,
        };
        let (threads, unpaired) = KvmThreads::gather(self.batches, room)?;
        let owner = |index: usize| self.owners.entries.get(index).map_or(Owner::Cpu(0), |(owner, _)| *owner);
        Ok(Sideband {
            owners: room.lend_with(self.owners.entries.len(), owner)?,
            schedule,
            threads,
            unpaired,
        })
    }
}

fn thread_change<'a>(body: &Body<'a>) -> Option<(Task, ThreadChange<'a>)> {
    Some(match *body {
        Body::Comm(comm) => (comm.task, ThreadChange::Named(comm.name)),
        Body::Fork { task, parent } => (task, ThreadChange::Began { parent_tid: parent.tid }),
        Body::ItraceStart(task) => (task, ThreadChange::Traced),
        Body::Exit(task) => (task, ThreadChange::Ended),
        _ => return None,
    })
}
