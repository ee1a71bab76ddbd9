//! Running along linked blocks.
//!
//! The traced program's branches are as hard for this CPU to predict as they were for that one. So a step is
//! the same instructions for a conditional, a jump, a call and a return.

use core::hint::select_unpredictable;

use super::cache::{Slot, UNLINKED};
use super::calls::{Caller, Calls};
use super::instruction::Class;
use super::linker::Linker;
use super::record::{FlowCounts, FlowRecord};
use super::walker::Outcomes;
use crate::vmx::BranchFlags;

const CONDITIONAL: u8 = Class::Conditional as u8;
const CALL: u8 = Class::Call as u8;
const RETURN: u8 = Class::Return as u8;
const INDIRECT_JUMP: u8 = Class::IndirectJump as u8;
const INDIRECT_CALL: u8 = Class::IndirectCall as u8;
/// Of the classes that have links, those below this one branch.
const OTHER: u8 = Class::Other as u8;

/// By the value of a class.
#[allow(clippy::indexing_slicing, reason = "runs at compile time")]
static FLAGS: [BranchFlags; 32] = {
    let (mut flags, mut class) = ([BranchFlags::empty(); 32], 0);
    while class < Class::ALL.len() {
        flags[class] = Class::ALL[class].flags();
        class += 1;
    }
    flags
};

/// The records so far. There are some only if `RECORDS`, and for conditionals only if `ALL`.
struct Output<'a, const RECORDS: bool, const ALL: bool> {
    /// Holds what the records have in common.
    template: &'a FlowRecord,
    start: u64,
    tsc: u64,
    /// All instructions, and those before the run.
    instructions: u64,
    given: u64,
    branches: u64,
    records: &'a mut [FlowRecord],
    count: usize,
}

impl<const RECORDS: bool, const ALL: bool> Output<'_, RECORDS, ALL> {
    #[inline(always)]
    fn is_full(&self) -> bool {
        RECORDS && self.count >= self.records.len()
    }

    /// Executes a block. Its record is written even if it is not wanted, since that is hard to predict.
    #[inline(always)]
    fn add(&mut self, slot: Slot<'_>, taken: bool, to: u64) {
        self.instructions = self.instructions.wrapping_add(slot.instructions().into());
        self.branches += u64::from(taken);
        if RECORDS && let Some(record) = self.records.get_mut(self.count) {
            let (len, is_wanted) = (slot.last_len(), taken & (ALL | (slot.class() != CONDITIONAL)));
            let flags = FLAGS.get(usize::from(slot.class() % 32)).copied().unwrap_or_default();
            *record = *self.template;
            (record.start, record.to, record.tsc) = (self.start, to, self.tsc);
            (record.from, record.len) = (slot.end().wrapping_sub(len.into()), len);
            record.instructions = self.instructions.wrapping_sub(self.given) as u32;
            record.flags |= flags;
            self.given = select_unpredictable(is_wanted, self.instructions, self.given);
            self.start = select_unpredictable(is_wanted, to, self.start);
            self.count += usize::from(is_wanted);
        }
    }
}

/// The walker's hot state. What takes a reference to it is inlined, so that it stays in registers.
pub(super) struct Chain<'a, 'lent, 'storage, const RECORDS: bool, const ALL: bool> {
    linker: &'a mut Linker<'lent, 'storage>,
    calls: &'a mut Calls<'lent>,
    depth: usize,
    /// The slot of the block that runs next.
    index: u32,
    output: Output<'a, RECORDS, ALL>,
}

impl<'a, 'lent, 'storage, const RECORDS: bool, const ALL: bool> Chain<'a, 'lent, 'storage, RECORDS, ALL> {
    /// Goes on with a run, at the block in a slot.
    #[inline(always)]
    pub(super) fn new(
        linker: &'a mut Linker<'lent, 'storage>,
        calls: &'a mut Calls<'lent>,
        index: u32,
        run: &'a FlowRecord,
        records: &'a mut [FlowRecord],
    ) -> Self {
        let (start, tsc, instructions) = (run.start, run.tsc, run.instructions.into());
        let output =
            Output { template: run, start, tsc, instructions, given: 0, branches: 0, records, count: 0 };
        Self { linker, calls, depth: 0, index, output }
    }

    /// Counts what it has done. Gives the number of records, the next address, and the unfinished run.
    #[inline(always)]
    pub(super) fn finish(mut self, counts: &mut FlowCounts) -> (usize, u64, FlowRecord) {
        self.flush();
        let Output { template, start, tsc, instructions, given, branches, count, .. } = self.output;
        let given = if RECORDS { given } else { instructions };
        counts.add(template.side, given, branches);
        let run =
            FlowRecord { start, tsc, instructions: instructions.wrapping_sub(given) as u32, ..*template };
        (count, self.linker.cache.slot(self.index).map_or(0, Slot::start), run)
    }

    /// Uses up a TNT, or as much of it as it can.
    #[inline(always)]
    pub(super) fn use_outcomes(&mut self, outcomes: &mut Outcomes, now: u64) -> Option<()> {
        while self.follow_links(outcomes, now).is_none() {
            self.make_way(outcomes, now)?;
        }
        Some(())
    }

    #[inline(always)]
    fn follow_links(&mut self, outcomes: &mut Outcomes, now: u64) -> Option<()> {
        let slots = self.linker.cache.slots();
        let mut slot = slots.get(self.index)?;
        while !outcomes.is_empty() {
            let (class, [last, above]) = (slot.class(), self.calls.top(self.depth)?);
            let (is_conditional, is_return) = (class == CONDITIONAL, class == RETURN);
            let goes = outcomes.is_taken() | !is_conditional;
            let index = select_unpredictable(is_return & outcomes.is_taken(), last.next, slot.link(goes));
            let next = slots.get(index).filter(|_| !self.output.is_full())?;

            *above = Caller { slot: self.index, next: slot.link(false) };
            self.depth = self.depth + usize::from(class == CALL) - usize::from(is_return);
            self.calls.deepest = self.calls.deepest.max(self.depth);
            let uses_outcome = is_conditional | is_return;
            self.output.tsc = select_unpredictable(uses_outcome, now, self.output.tsc);
            *outcomes = outcomes.rest_if(uses_outcome);
            self.output.add(slot, goes & (class < OTHER), next.start());
            (self.index, slot) = (index, next);
        }
        Some(())
    }

    /// Mends what stopped `follow_links`, if it can.
    #[inline(always)]
    fn make_way(&mut self, outcomes: &mut Outcomes, now: u64) -> Option<()> {
        let block = self.linker.cache.slot(self.index).filter(|_| !self.output.is_full())?.block();
        let Some([last, _]) = self.calls.top(self.depth) else {
            self.flush();
            return Some(());
        };
        match block.last.class {
            Class::Conditional => self.linker.link(self.index, outcomes.is_taken()).map(drop),
            Class::Return if !outcomes.is_taken() => None,
            Class::Return if self.depth > 0 => {
                self.linker.link(last.slot, false).map(|next| last.next = next)
            }
            Class::Return => {
                self.flush();
                let target = self.calls.older.last()?;
                let next = self.linker.slot_at(target)?;
                self.calls.older.discard_last();
                *outcomes = outcomes.rest_if(true);
                self.branch_to(next, target, now)
            }
            class if class.needs_trace() => None,
            _ => self.linker.link_direct(self.index),
        }
    }

    /// Goes to a TIP's target, or as far towards its branch as it can.
    #[inline(always)]
    pub(super) fn use_target(&mut self, target: u64, now: u64) -> Option<()> {
        let next = self.linker.slot_at(target)?;
        loop {
            let slot = self.linker.cache.slot(self.index).filter(|_| !self.output.is_full())?;
            let (class, caller) = (slot.class(), Caller { slot: self.index, next: slot.link(false) });
            let Some([last, above]) = self.calls.top(self.depth) else {
                self.flush();
                continue;
            };
            let last = last.slot;
            *above = caller;
            match class {
                CONDITIONAL => return None,
                INDIRECT_JUMP => break,
                INDIRECT_CALL => {
                    self.deepen(true);
                    break;
                }
                RETURN => {
                    self.return_to(last, target);
                    break;
                }
                _ if slot.link(true) == UNLINKED => {
                    (!slot.block().last.class.needs_trace()).then_some(())?;
                    self.linker.link_direct(self.index)?;
                }
                _ => {
                    self.index = slot.link(true);
                    self.output.add(slot, class < OTHER, self.linker.cache.slot(self.index)?.start());
                    self.deepen(class == CALL);
                }
            }
        }
        self.branch_to(next, target, now)
    }

    #[inline(always)]
    fn return_to(&mut self, caller: u32, target: u64) {
        let is_in_guest = self.output.template.is_in_guest();
        if let Some(caller) = self.linker.cache.slot(caller) {
            self.depth -= 1;
            self.calls.older.note_return(Some(caller.end()), target, is_in_guest);
        } else {
            self.flush();
            self.calls.older.return_to(target, is_in_guest);
        }
    }

    #[inline(always)]
    fn deepen(&mut self, is_call: bool) {
        self.depth += usize::from(is_call);
        self.calls.deepest = self.calls.deepest.max(self.depth);
    }

    #[inline(always)]
    fn branch_to(&mut self, next: u32, target: u64, now: u64) -> Option<()> {
        self.output.tsc = now;
        self.output.add(self.linker.cache.slot(core::mem::replace(&mut self.index, next))?, true, target);
        Some(())
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.calls.flush(core::mem::take(&mut self.depth), self.linker.cache);
    }
}
