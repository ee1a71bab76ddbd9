//! Call stacks across context switches, VM exits and gaps.

use std::collections::HashMap;

use anyhow::Result;
use ptcorr_core::flow::{Detail, FlowKind, FlowRecord, Transfer};
use ptcorr_core::guests::Interval;
use ptcorr_core::perf_data::Task;
use ptcorr_core::recording::Owner;
use ptcorr_core::stream::Side;
use ptcorr_core::vmx::BranchFlags;

use super::cursor::ContextCursor;
use super::exits::ExitFinder;
use super::gaps::GapTally;
use super::merge::Consumer;
use super::names::FunctionNames;
use super::run::Flow;
use super::stacks::{Desk, Stacks};
use super::strand::{CallEvent, Level, Levels, Strand};

/// Events are handed over when there are this many.
const EVENTS_AT_ONCE: usize = 1 << 10;

/// Linux enters this function on the next thread's stack. The switch records lie to either side of that.
const SWITCH_FUNCTION: &[u8] = b"__switch_to";

/// Which strand runs on a queue.
struct Seat {
    cursor: ContextCursor,
    strand: Option<usize>,
    /// When its turn began, and when the next does, by the switch records.
    turn: Interval,
    /// When the guest that runs was entered.
    entered: u64,
}

struct StackFollower<'c, 'f, 'a> {
    flow: &'c Flow<'f, 'a>,
    seats: Vec<Seat>,
    strands: Vec<Strand>,
    stacks: Vec<Stacks>,
    indices: HashMap<Strand, usize>,
    /// The vCPU that each thread ran last.
    vcpus_by_thread: HashMap<u32, usize>,
    exits: ExitFinder<'f, 'a>,
    desk: Desk<'f, 'a>,
    switch_function: u32,
    gaps: GapTally<'f>,
    visit: &'c mut CallVisitor<'c>,
}

/// Takes the next events, with the strands and names that they refer to.
pub type CallVisitor<'v> = dyn FnMut(&[CallEvent], &[Strand], &FunctionNames<'_, '_>) -> Result<()> + 'v;

impl Flow<'_, '_> {
    /// Visits every change to the call stacks, in order of time.
    pub fn calls(&self, visit: &mut CallVisitor<'_>) -> Result<Vec<String>> {
        let (traces, mut names) = (self.traces(), FunctionNames::new(self.symbols));
        let seat = |owner| Seat {
            cursor: ContextCursor::new(owner),
            strand: None,
            turn: Interval::default(),
            entered: 0,
        };
        let mut follower = StackFollower {
            flow: self,
            seats: traces.iter().map(|trace| seat(trace.owner)).collect(),
            strands: Vec::new(),
            stacks: Vec::new(),
            indices: HashMap::new(),
            vcpus_by_thread: self.locator.vcpus_by_thread.clone(),
            exits: ExitFinder::new(self.locator.guests),
            switch_function: names.id(SWITCH_FUNCTION),
            desk: Desk { names, events: Vec::new() },
            gaps: GapTally::default(),
            visit: &mut |events, strands, names| visit(events, strands, names),
        };
        self.run(&traces, Detail::Calls, &mut follower)?;
        follower.stacks.iter_mut().for_each(|stacks| stacks.shown.hide(&mut follower.desk.events));
        follower.hand_over()?;
        Ok(follower.gaps.notes())
    }
}

impl Consumer for StackFollower<'_, '_, '_> {
    fn records(&mut self, queue: usize, records: &[FlowRecord]) -> Result<()> {
        for record in records {
            self.follow(queue, record);
            if self.desk.events.len() >= EVENTS_AT_ONCE {
                self.hand_over()?;
            }
        }
        Ok(())
    }
}

impl StackFollower<'_, '_, '_> {
    fn hand_over(&mut self) -> Result<()> {
        (self.visit)(&self.desk.events, &self.strands, &self.desk.names)?;
        self.desk.events.clear();
        Ok(())
    }

    #[inline]
    fn follow(&mut self, queue: usize, record: &FlowRecord) {
        let (tsc, seat) = (record.tsc().unwrap_or(0), &self.seats[queue]);
        let is_in_guest = record.space().side == Some(Side::Guest);
        let is_resumed = record.flags.contains(BranchFlags::TRACE_BEGIN);
        let mut strand = match seat.strand {
            Some(strand) if !is_resumed && (tsc < seat.turn.end || is_in_guest) => strand,
            _ => self.take_turn(queue, record, false),
        };
        self.advance(queue, strand, record);
        let was_in_guest = self.stacks[strand].is_in_guest;
        if was_in_guest != is_in_guest {
            strand = self.cross(queue, strand, record, is_in_guest);
        }
        self.stacks[strand].shown.instructions += u64::from(record.instructions);

        if record.kind != FlowKind::Branch {
            if record.kind.is_gap() {
                self.gap(queue, strand, record);
            }
            return;
        }
        let to_guest = record.target_side() == Some(Side::Guest);
        if to_guest != is_in_guest {
            strand = self.cross(queue, strand, record, to_guest);
        }
        let is_off = record.flags.contains(BranchFlags::TRACE_END);
        let to = (!is_off).then_some(record.to);
        let scope = self.seats[queue]
            .cursor
            .at(&self.flow.locator, &mut self.desk.names, record, record.target_side())
            .scope;
        let callee = to.and_then(|to| self.desk.names.callee(&scope, to));
        if callee.is_some_and(|callee| callee.is_start && callee.function == self.switch_function) {
            strand = self.switch(queue, strand, record);
        }
        let transfer = match Transfer::of(record.flags, record.from.wrapping_add(record.len.into())) {
            // An exit from code that is not traced shows only as the trace's beginning.
            Transfer::Resume if was_in_guest && !to_guest => Transfer::Jump,
            transfer => transfer,
        };
        self.stacks[strand].follow(transfer, to, callee, &scope, &mut self.desk);
        if is_off {
            self.stacks[strand].mark(Level::NotTraced, &mut self.desk.events);
        }
    }

    /// Brings a strand to a record's time and place, and into or out of the selection.
    #[inline]
    fn advance(&mut self, queue: usize, strand: usize, record: &FlowRecord) {
        let (shown, selection) = (&mut self.stacks[strand].shown, &self.flow.selection);
        let (before, tsc) = (shown.tsc, record.tsc().unwrap_or(0).max(shown.tsc));
        let window = selection.time.unwrap_or(Interval::ALL);
        shown.owner = self.seats[queue].cursor.owner;
        if shown.is_shown && tsc > window.end {
            shown.tsc = window.end;
            shown.hide(&mut self.desk.events);
        } else if !shown.is_shown && window.contains(tsc) {
            let vcpu = if let Strand::Vcpu(vcpu) = self.strands[strand] { Some(vcpu) } else { None };
            if selection.takes_vcpu(vcpu) {
                shown.tsc = before.max(window.start);
                shown.show(&mut self.desk.events);
            }
        }
        shown.tsc = tsc;
    }

    fn index_of(&mut self, strand: Strand, owner: Owner) -> usize {
        *self.indices.entry(strand).or_insert_with(|| {
            self.stacks.push(Stacks::new(Levels::new(self.strands.len() as u32, owner)));
            self.strands.push(strand);
            self.strands.len() - 1
        })
    }

    /// Gives the queue to the thread of the first turn that is not over at a record's time.
    #[cold]
    fn take_turn(&mut self, queue: usize, record: &FlowRecord, must_be_new: bool) -> usize {
        let (seat, schedule) = (&mut self.seats[queue], self.flow.locator.guests.schedule());
        let (owner, tsc) = (seat.cursor.owner, record.tsc().unwrap_or(0));
        let turns = if let Owner::Cpu(_) = owner {
            schedule.turns_on(owner, Interval { start: tsc, end: u64::MAX })
        } else {
            &[]
        };
        // The trace's time may lag, so a turn that has been left is never taken up again.
        let left = turns
            .partition_point(|turn| turn.time.start < seat.turn.start.saturating_add(must_be_new.into()));
        let (task, turns) = (schedule.task_at(owner, tsc), &turns[left..]);
        seat.turn.start = turns.first().map_or(seat.turn.start, |turn| turn.time.start);
        seat.turn.end = turns.get(1).map_or(u64::MAX, |turn| turn.time.start);
        let strand = match turns.first().map(|turn| turn.task).or(task) {
            Some(Task { tid: 0, .. }) => Strand::Idle(owner),
            Some(task) => {
                self.vcpus_by_thread.get(&task.tid).map_or(Strand::Thread(task), |vcpu| Strand::Vcpu(*vcpu))
            }
            None if let Some(kept) = seat.strand.filter(|_| !must_be_new) => return kept,
            None => Strand::Unknown(owner),
        };
        let index = self.index_of(strand, owner);
        self.seat(queue, index, record);
        self.resume_exit(index, record);
        index
    }

    /// Decoding may start, or go on after a gap, in the middle of an exit.
    fn resume_exit(&mut self, strand: usize, record: &FlowRecord) {
        let stacks = &mut self.stacks[strand];
        if let (Strand::Vcpu(vcpu), [], false) =
            (self.strands[strand], &stacks.shown.levels[..], stacks.is_in_guest)
            && record.space().side != Some(Side::Guest)
            && let Some(exit) = record.tsc().and_then(|tsc| self.exits.open_at(vcpu, tsc))
        {
            stacks.exit_guest(Some(exit), &mut self.desk.events);
        }
    }

    /// Puts a strand on a queue, in place of the one that was there.
    fn seat(&mut self, queue: usize, strand: usize, record: &FlowRecord) {
        let owner = self.seats[queue].cursor.owner;
        if let Some(old) = self.seats[queue].strand.replace(strand).filter(|old| *old != strand) {
            let old = &mut self.stacks[old];
            // It may have gone on elsewhere by now.
            if old.shown.owner == owner && old.shown.levels.last() != Some(&Level::NotTraced) {
                old.mark(Level::SwitchedOut, &mut self.desk.events);
            }
        }
        self.advance(queue, strand, record);
    }

    /// The kernel changes threads. Nothing tells a guest's threads apart, so there the stack starts anew.
    #[cold]
    fn switch(&mut self, queue: usize, strand: usize, record: &FlowRecord) -> usize {
        let next = if self.stacks[strand].is_in_guest { strand } else { self.take_turn(queue, record, true) };
        if next == strand {
            self.stacks[strand].clear(&mut self.desk.events);
        }
        next
    }

    /// A VM entry or exit. The VMCS says better than the switch records which strand enters.
    #[cold]
    fn cross(&mut self, queue: usize, mut strand: usize, record: &FlowRecord, to_guest: bool) -> usize {
        let (seat, tsc) = (&mut self.seats[queue], record.tsc().unwrap_or(0));
        if !to_guest {
            let guest_ip = record.flags.contains(BranchFlags::VMEXIT).then_some(record.from);
            let exit = match self.strands[strand] {
                Strand::Vcpu(vcpu) => self.exits.ending(vcpu, seat.entered, tsc, guest_ip),
                _ => None,
            };
            self.stacks[strand].exit_guest(exit, &mut self.desk.events);
            return strand;
        }
        seat.entered = tsc;
        let (owner, locator) = (seat.cursor.owner, &self.flow.locator);
        if let Some(vcpu) =
            seat.cursor.at(locator, &mut self.desk.names, record, Some(Side::Guest)).context.vcpu
        {
            self.vcpus_by_thread.extend(locator.guests.vcpus()[vcpu].tid.map(|tid| (tid, vcpu)));
            let index = self.index_of(Strand::Vcpu(vcpu), owner);
            self.seat(queue, index, record);
            strand = index;
        }
        if !self.stacks[strand].is_in_guest {
            self.stacks[strand].enter_guest(&mut self.desk.events);
        }
        strand
    }

    /// What was called or left in a gap is unknown, so no frame outlives one.
    #[cold]
    fn gap(&mut self, queue: usize, strand: usize, record: &FlowRecord) {
        let (seat, stacks, locator) = (&mut self.seats[queue], &mut self.stacks[strand], &self.flow.locator);
        if stacks.shown.is_shown {
            let current = seat.cursor.at(locator, &mut self.desk.names, record, record.space().side);
            self.gaps.add(locator.images, &current.context, record);
        }
        if matches!(record.kind, FlowKind::Overflow | FlowKind::Lost | FlowKind::Damage) {
            stacks.clear_both(&mut self.desk.events);
            seat.strand = None;
        } else {
            stacks.clear(&mut self.desk.events);
        }
        stacks.mark(Level::Gap(record.kind), &mut self.desk.events);
    }
}
