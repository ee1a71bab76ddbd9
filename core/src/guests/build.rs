//! Builds the model, step by step.

use super::coverage::{self, Coverage};
use super::decode::{decode, measure, owner_of, queues};
use super::error::{GuestsError, MAX_VCPUS, NONE};
use super::exit_sample::exit_samples;
use super::facts::{Basis, Unmatched};
use super::identity::Sightings;
use super::interval::Interval;
use super::join::{bytes_to_join, join};
use super::machines::{arrange, bytes_to_arrange};
use super::mark::Mark;
use super::model::Guests;
use super::ordered::{bytes_to_sort, find, merge_sort};
use super::record_counts::RecordCounts;
use super::roster::Roster;
use super::sideband::{Sideband, SidebandRequest};
use super::stays::Stays;
use super::suspects::{bytes_to_deduce, deduce};
use super::tenures::Tenures;
use super::threads::{KvmThread, KvmThreads};
use super::waits::Waits;
use super::witness::witnessed;
use crate::perf_data::Task;
use crate::recording::{Correlated, Owner};
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::tracepoint::{Formats, TracepointKind};
use crate::vmx::Kind;

impl<'a> Guests<'a> {
    /// Decodes the trace once, on the room's threads, and takes one pass over the records.
    ///
    /// If the trace shows no guest at a known time, or there is none, KVM's tracepoints stand in for it.
    pub fn new(correlated: &Correlated<'a>, room: &impl Room<'a>) -> Result<Self, GuestsError> {
        let guests = Self::by_vcpu(correlated, room)?;
        Ok(if guests.basis == Basis::Tracepoints { guests.with_sample_order(room)? } else { guests })
    }

    /// As [`new`](Self::new), for a caller who goes through one vCPU at a time. With tracepoints alone it saves
    /// most of the work: [`exits`](Self::exits), [`events`](Self::events) and IDs then go by thread, and only then by time.
    pub fn by_vcpu(correlated: &Correlated<'a>, room: &impl Room<'a>) -> Result<Self, GuestsError> {
        Self::build(correlated, room, true)
    }

    /// As [`new`](Self::new), with [`Basis::Trace`] even if the trace shows no guest: for use beside its instructions.
    pub fn in_trace_time(correlated: &Correlated<'a>, room: &impl Room<'a>) -> Result<Self, GuestsError> {
        Self::build(correlated, room, false)
    }

    fn build(
        correlated: &Correlated<'a>,
        room: &impl Room<'a>,
        may_use_tracepoints: bool,
    ) -> Result<Self, GuestsError> {
        let recording = &correlated.recording;
        let formats = recording.data.as_ref().map(|data| Formats::of(&data.header)).unwrap_or_default();
        let marks = decode(correlated, room)?;
        let shows_guest =
            marks.iter().any(|mark| (mark.opens_stay() || mark.is(Kind::Exit)) && mark.time().is_some());
        if may_use_tracepoints && formats.has(TracepointKind::KvmExit) && !shows_guest {
            let sideband = Sideband::read(
                recording,
                SidebandRequest { clock: None, trace_end: 0, only_turns: None },
                room,
            )?;
            let roster = Roster::new(correlated, room)?;
            return Ok(Self::of_tracepoints(sideband, &roster, &formats, room)?);
        }
        coverage::settle(marks);
        let trace_end = marks.iter().filter_map(Mark::time).max().unwrap_or(0);
        let mut sideband = Sideband::read(
            recording,
            SidebandRequest { clock: recording.time_conv, trace_end, only_turns: None },
            room,
        )?;
        if recording.time_conv.is_none() {
            sideband.forget_times();
        }
        let roster = Roster::with(correlated, &sideband.schedule, room)?;
        Ok(Self::of_trace(marks, correlated, sideband, &roster, &formats, room)?)
    }

    /// A size of fixed room that will do for [`new`](Self::new) on so many threads. It takes a pass of its own.
    pub fn bytes_for(correlated: &Correlated<'a>, threads: usize) -> usize {
        let (recording, (marks, decoding)) = (&correlated.recording, measure(correlated, threads));
        let (records, members) = (RecordCounts::of(recording), correlated.solution.stretches().count());
        // With no trace, each loss of records is a mark.
        let marks = marks.max(records.switches);
        let events = marks.max(records.samples);
        let vcpus = events.min(MAX_VCPUS);
        let bytes = [
            decoding,
            records.bytes(recording, threads),
            Roster::bytes_for(correlated, threads),
            List::<Coverage>::bytes_for(marks),
            bytes_to_sort::<Interval>(marks.saturating_add(1)),
            bytes_to_join(marks, records.exits),
            bytes_for::<Option<Task>>(marks),
            bytes_to_deduce(vcpus),
            Sightings::bytes_for(events),
            Tenures::bytes_for(records.notes),
            bytes_to_arrange(vcpus, members),
            List::<Mark>::bytes_for(records.switches),
            bytes_to_sort::<(u64, u32)>(marks),
            bytes_to_sort::<(u64, u32)>(records.samples),
            bytes_for::<u32>(records.samples),
            bytes_for::<(Task, u32)>(vcpus),
            bytes_for::<Owner>(recording.queues.len()),
            Waits::bytes_for(records.switches, vcpus, recording.queues.len(), events),
            Stays::bytes_for(marks, vcpus),
        ];
        bytes.into_iter().fold(0, usize::saturating_add)
    }

    fn of_trace(
        marks: &'a mut [Mark],
        correlated: &Correlated<'a>,
        sideband: Sideband<'a>,
        roster: &Roster<'a>,
        formats: &Formats,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let schedule = &sideband.schedule;
        let samples = exit_samples(sideband.threads, schedule, room)?;
        let queues = queues(correlated);
        let (coverages, traced) = coverage::survey(marks, queues, schedule, room)?;
        let has_reasons = formats.has(TracepointKind::KvmExit);
        let unmatched =
            if has_reasons { join(marks, samples, coverages, schedule, room)? } else { Unmatched::default() };
        let tasks = witnessed(marks, samples, schedule, room)?;
        deduce(marks, tasks, schedule, room)?;
        let mut sightings = Sightings::of_trace(marks, tasks, samples, room)?;
        let mut drafts = sightings.drafts(schedule, room)?;
        sightings.assign(marks, tasks, &mut drafts, schedule, room)?;
        let drafts = drafts.into_slice();
        let (vms, vcpus) = arrange(drafts, roster, &sideband, room)?;
        for mark in marks.iter_mut() {
            mark.vcpu = drafts.get(mark.vcpu as usize).map_or(NONE, |draft| draft.place);
        }

        let order = time_order(marks, room)?;
        let mut waits = Waits::default();
        waits.add_recorded(drafts, vcpus, schedule, room)?;
        waits.add_displaced(order.iter().filter_map(|(_, index)| marks.get(*index as usize)), vcpus, room)?;
        let waits = waits.finish(room)?;
        let mut stays =
            Stays::new(vcpus.len(), waits, marks.iter().filter(|mark| mark.is(Kind::Exit)).count(), room)?;
        stays.add_traced(marks, order, samples, room)?;
        Ok(Self {
            basis: Basis::Trace,
            vms,
            vcpus,
            marks,
            order,
            samples,
            threads: KvmThreads::default(),
            sample_order: &[],
            ranks: &[],
            coverages,
            traced,
            waits,
            unmatched,
            has_too_many_vcpus: sightings.is_overfull(),
            schedule: sideband.schedule,
            by_thread: &[],
            owners: room
                .lend_with(queues.len(), |index| queues.get(index).map_or(Owner::Cpu(0), owner_of))?,
            stays: stays.list.into_slice(),
            starts: stays.first,
            recorded: recorded(formats),
        })
    }

    fn of_tracepoints(
        sideband: Sideband<'a>,
        roster: &Roster<'a>,
        formats: &Formats,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let (threads, schedule) = (sideband.threads, &sideband.schedule);
        let tasks = threads.0.iter().filter(|thread| thread.runs_guest()).map(|thread| thread.task);
        let mut sightings = Sightings::of_threads(tasks, room)?;
        let drafts = sightings.drafts(schedule, room)?.into_slice();
        let (vms, vcpus) = arrange(drafts, roster, &sideband, room)?;
        let thread = |index: usize| {
            drafts.get(index).and_then(|draft| Some((draft.task?, draft.place))).unwrap_or_default()
        };
        let by_thread = room.lend_with(drafts.len(), thread)?;
        let (starts, extent) = (room.lend(vcpus.len(), NONE)?, threads.extent());
        for (thread, index) in threads.0.iter().zip(0..u32::MAX) {
            let start = find(by_thread, thread.task).and_then(|vcpu| starts.get_mut(*vcpu as usize));
            start.into_iter().for_each(|start| *start = index);
        }
        let mut marks = List::default();
        for loss in schedule.losses {
            if let Some(time) = extent.and_then(|extent| extent.clip(loss.time)) {
                marks.push(room, Mark::loss(loss.owner, time.start))?;
            }
        }
        merge_sort(&mut marks, room, |mark| mark.ticks)?;

        let mut waits = Waits::default();
        waits.add_recorded(drafts, vcpus, schedule, room)?;
        if !schedule.has_switches() {
            waits.expect(threads.0.iter().map(|thread| thread.halts.total()).sum(), room)?;
        }
        for (index, (vcpu, start)) in vcpus.iter().zip(starts.iter()).enumerate() {
            if let Some(thread) = threads.0.get(*start as usize).filter(|_| !vcpu.has_switches) {
                waits.add_halts(index, thread, room)?;
            }
        }
        let waits = waits.finish(room)?;
        let has_entries = formats.has(TracepointKind::KvmEntry);
        Ok(Self {
            basis: Basis::Tracepoints,
            vms,
            vcpus,
            order: time_order(&marks, room)?,
            marks: marks.into_slice(),
            samples: &[],
            threads,
            sample_order: &[],
            ranks: &[],
            coverages: &[],
            traced: room.lend(usize::from(extent.is_some()), extent.unwrap_or_default())?,
            waits,
            unmatched: Unmatched { exits: 0, tracepoints: if has_entries { sideband.unpaired } else { 0 } },
            has_too_many_vcpus: sightings.is_overfull(),
            schedule: sideband.schedule,
            by_thread,
            owners: sideband.owners,
            stays: &[],
            starts,
            recorded: recorded(formats),
        })
    }

    /// Puts the entries and exits of all threads in order of time.
    fn with_sample_order(self, room: &impl Room<'a>) -> Result<Self, NoRoom> {
        let all = || {
            self.threads.0.iter().flat_map(KvmThread::numbered).filter(|(sample, _)| sample.is_transition())
        };
        let mut each = all().map(|(sample, number)| (sample.time, number));
        let sample_order = room.lend_with(all().count(), |_| each.next().unwrap_or_default())?;
        merge_sort(sample_order, room, |(time, _)| *time)?;
        let ranks = room.lend(self.threads.count(), NONE)?;
        for ((_, number), rank) in sample_order.iter().zip(0..u32::MAX) {
            ranks.get_mut(*number as usize).into_iter().for_each(|slot| *slot = rank);
        }
        Ok(Self { sample_order, ranks, ..self })
    }
}

/// The marks' indices in order of time. Those of one queue keep their order, also where they have no time.
fn time_order<'a>(marks: &[Mark], room: &impl Room<'a>) -> Result<&'a [(u64, u32)], NoRoom> {
    let mut latest = 0;
    let order = room.lend_with(marks.len(), |index| {
        let Some(mark) = marks.get(index) else { return (0, 0) };
        let time = mark.time().unwrap_or(0).max(latest);
        latest = if mark.kind.is_some() { time } else { 0 };
        (time, index as u32)
    })?;
    merge_sort(order, room, |(time, _)| *time)?;
    Ok(order)
}

fn recorded(formats: &Formats) -> u64 {
    let kinds = TracepointKind::ALL.iter().filter(|kind| formats.has(**kind));
    kinds.fold(0, |bits, kind| bits | 1 << *kind as u32)
}
