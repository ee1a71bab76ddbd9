//! Builds the model, step by step.

use core::convert::Infallible;

use super::between::Sight;
use super::coverage::{self, Coverage};
use super::decode::{decode, measure, owner_of, queues};
use super::error::{GuestsError, MAX_VCPUS, NONE};
use super::facts::{Basis, Unmatched};
use super::identity::Sightings;
use super::interval::Interval;
use super::join::{bytes_to_join, join};
use super::machines::{arrange, bytes_to_arrange};
use super::mark::Mark;
use super::model::Guests;
use super::ordered::{bytes_to_sort, merge_sort, with_key};
use super::record_counts::RecordCounts;
use super::roster::Roster;
use super::sample::Said;
use super::sideband::{Sideband, SidebandRequest};
use super::stays::{Known, Stays};
use super::suspects::{bytes_to_deduce, deduce};
use super::tenures::Tenures;
use super::waits::Waits;
use super::witness::witnessed;
use crate::perf_data::Task;
use crate::recording::{Correlated, Owner};
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::search::prefetch;
use crate::tracepoint::{Formats, TracepointKind};
use crate::vmx::Kind;

impl<'a> Guests<'a> {
    /// Decodes the trace once, on the room's threads, and takes one pass over the records.
    ///
    /// If the trace shows no guest at a known time, or there is none, KVM's tracepoints stand in for it.
    pub fn new(correlated: &Correlated<'a>, room: &impl Room<'a>) -> Result<Self, GuestsError> {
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
            records.bytes(recording),
            Roster::bytes_for(correlated),
            List::<Coverage>::bytes_for(marks),
            bytes_to_sort::<Interval>(marks.saturating_add(1)),
            bytes_to_join(marks, records.samples),
            bytes_for::<Option<Task>>(marks),
            bytes_to_deduce(vcpus),
            Sightings::bytes_for(events),
            Tenures::bytes_for(records.notes),
            bytes_to_arrange(vcpus, members),
            List::<Mark>::bytes_for(records.switches),
            bytes_to_sort::<(u64, u32)>(marks),
            bytes_for::<(Task, u32)>(vcpus),
            bytes_for::<Owner>(recording.queues.len()),
            Waits::bytes_for(records.switches, vcpus, recording.queues.len(), events),
            Stays::bytes_for(events, vcpus),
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
        let (samples, schedule) = (sideband.samples, &sideband.schedule);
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
        let guests = Self {
            basis: Basis::Trace,
            vms,
            vcpus,
            marks,
            order,
            samples,
            coverages,
            traced,
            waits,
            unmatched,
            has_too_many_vcpus: sightings.is_overfull(),
            schedule: sideband.schedule,
            by_thread: &[],
            owners: room
                .lend_with(queues.len(), |index| queues.get(index).map_or(Owner::Cpu(0), owner_of))?,
            stays: &[],
            first_stays: &[],
            recorded: recorded(formats),
        };
        Ok(guests.with_stays(stays))
    }

    fn of_tracepoints(
        sideband: Sideband<'a>,
        roster: &Roster<'a>,
        formats: &Formats,
        room: &impl Room<'a>,
    ) -> Result<Self, NoRoom> {
        let (samples, schedule) = (sideband.samples, &sideband.schedule);
        let mut sightings = Sightings::of_threads(sideband.kvm_threads.iter().map(|(task, _)| *task), room)?;
        let drafts = sightings.drafts(schedule, room)?.into_slice();
        let (vms, vcpus) = arrange(drafts, roster, &sideband, room)?;
        let thread = |index: usize| {
            drafts.get(index).and_then(|draft| Some((draft.task?, draft.place))).unwrap_or_default()
        };
        let by_thread = room.lend_with(drafts.len(), thread)?;
        let extent = samples
            .first()
            .zip(samples.last())
            .map(|(first, last)| Interval { start: first.time, end: last.time });
        let mut marks = List::default();
        for loss in schedule.losses {
            if let Some(time) = extent.and_then(|extent| extent.clip(loss.time)) {
                marks.push(room, Mark::loss(loss.owner, time.start))?;
            }
        }
        merge_sort(&mut marks, room, |mark| mark.ticks)?;

        let mut waits = Waits::default();
        waits.add_recorded(drafts, vcpus, schedule, room)?;
        waits.add_halts(samples, by_thread, vcpus, room)?;
        let waits = waits.finish(room)?;
        let exits = samples.iter().filter(|sample| matches!(sample.said, Said::Exit { .. })).count();
        let mut stays = Stays::new(vcpus.len(), waits, exits, room)?;
        let has_entries = formats.has(TracepointKind::KvmEntry);
        let unpaired = stays.add_sampled(samples, by_thread, schedule, room)?;
        let guests = Self {
            basis: Basis::Tracepoints,
            vms,
            vcpus,
            order: time_order(&marks, room)?,
            marks: marks.into_slice(),
            samples,
            coverages: &[],
            traced: room.lend(usize::from(extent.is_some()), extent.unwrap_or_default())?,
            waits,
            unmatched: Unmatched { exits: 0, tracepoints: if has_entries { unpaired } else { 0 } },
            has_too_many_vcpus: sideband.has_too_many_threads,
            schedule: sideband.schedule,
            by_thread,
            owners: sideband.owners,
            stays: &[],
            first_stays: &[],
            recorded: recorded(formats),
        };
        Ok(guests.with_stays(stays))
    }

    /// Pairs each exit with its vCPU's next entry.
    fn with_stays(self, Stays { list, first, .. }: Stays<'a>) -> Self {
        let stays = list.into_slice();
        for (vcpu, (about, first)) in self.vcpus.iter().zip(first.iter()).enumerate() {
            let sight = Sight {
                basis: self.basis,
                coverages: self.coverages,
                schedule: &self.schedule,
                has_switches: about.has_switches,
            };
            let (mut waits, mut index) = (with_key(self.waits, vcpu, |wait| wait.vcpu), *first as usize);
            while let Some((stay, next)) =
                stays.get(index).and_then(|stay| Some((stay, stays.get(stay.next as usize)?)))
            {
                stays.get(next.next as usize).into_iter().for_each(|later| prefetch(later, 0));
                let Ok(handling) =
                    sight.walk((Some(stay), Some(next)), &mut waits, &mut |_, _, _| Ok::<(), Infallible>(()));
                let Some(stay) = stays.get_mut(index) else { break };
                stay.known.set(Known::HANDLING, handling.is_some());
                (stay.handling, index) = (handling.unwrap_or(0), stay.next as usize);
            }
        }
        Self { stays, first_stays: first, ..self }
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
