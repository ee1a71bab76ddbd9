//! The fast path: plain branches and time, along blocks that the cache has linked.
//!
//! It does nothing that `walk` would not. At anything else it stops between two blocks, and leaves the rest of
//! the packet to that.

use super::cache::{Cache, Slot, Tag};
use super::config::Detail;
use super::goal::Goal;
use super::instruction::Class;
use super::reader::BlockReader;
use super::record::{FlowCounts, FlowRecord};
use super::returns::Returns;
use super::walker::{Outcomes, Walker};
use crate::packet::Packet;
use crate::packet::parse::parse_common;
use crate::stream::{Interpreter, Step};

const CONDITIONAL: u8 = Class::Conditional as u8;
const JUMP: u8 = Class::Jump as u8;
const CALL: u8 = Class::Call as u8;
const RETURN: u8 = Class::Return as u8;
const INDIRECT_JUMP: u8 = Class::IndirectJump as u8;
const INDIRECT_CALL: u8 = Class::IndirectCall as u8;

/// Takes packets off the front of `input`. Gives the number of records, and the goal of an unfinished packet.
pub(super) fn run(
    detail: Detail,
    stream: &mut Interpreter,
    input: &mut &[u8],
    at: &mut Walker,
    reader: &mut BlockReader<'_, '_>,
    counts: &mut FlowCounts,
    records: &mut [FlowRecord],
) -> (usize, Option<Goal>) {
    match detail {
        Detail::Branches => run_with::<true, true>(stream, input, at, reader, counts, records),
        Detail::Calls => run_with::<true, false>(stream, input, at, reader, counts, records),
        Detail::Counts => run_with::<false, false>(stream, input, at, reader, counts, records),
    }
}

/// The walker's hot state, in registers. It gives records if `RECORDS`, and for conditionals if `ALL`.
struct Chain<'a, const RECORDS: bool, const ALL: bool> {
    cache: &'a Cache<'a>,
    tag: Tag,
    /// The block that runs next.
    slot: Slot<'a>,
    index: u32,
    returns: &'a mut Returns,
    /// Holds what the records have in common.
    template: &'a FlowRecord,
    start: u64,
    tsc: u64,
    /// Those of the run, and those of earlier runs.
    instructions: u64,
    given: u64,
    branches: u64,
    records: &'a mut [FlowRecord],
    count: usize,
}

#[inline(never)]
fn run_with<const RECORDS: bool, const ALL: bool>(
    stream: &mut Interpreter,
    input: &mut &[u8],
    at: &mut Walker,
    reader: &mut BlockReader<'_, '_>,
    counts: &mut FlowCounts,
    records: &mut [FlowRecord],
) -> (usize, Option<Goal>) {
    let Some((index, image)) = reader.cached(&at.run, at.ip).filter(|_| at.has_time_like_clock()) else {
        return (0, None);
    };
    let Some(slot) = reader.cache.slot(index) else { return (0, None) };
    let mut chain = Chain::<RECORDS, ALL> {
        cache: reader.cache,
        tag: Tag::new(image.id, at.run.mode),
        slot,
        index,
        returns: &mut at.returns,
        template: &at.run,
        start: at.run.start,
        tsc: at.run.tsc,
        instructions: at.run.instructions.into(),
        given: 0,
        branches: 0,
        records,
        count: 0,
    };
    let (clock, mut rest, mut last_ip) = (&mut at.clock, *input, stream.last_ip());
    let mut goal = None;
    while let Some(window) = rest.first_chunk() {
        let (packet, len) = parse_common(window);
        match packet {
            Some(Packet::Tnt { bits, count }) => {
                let now = clock.tell().unwrap_or(0);
                let mut outcomes = Outcomes::new(bits.into(), count);
                if now >= image.until || chain.use_outcomes(&mut outcomes, now).is_none() {
                    (at.outcomes, goal) = (outcomes, Some(Goal::Outcomes));
                }
            }
            Some(Packet::Tip(ip)) if let Some(target) = ip.expand(last_ip) => {
                let now = clock.tell().unwrap_or(0);
                last_ip = target;
                if now >= image.until || chain.use_target(target, now).is_none() {
                    goal = Some(Goal::Target(target));
                }
            }
            // An OVF may hide in it: erratum SKD007.
            Some(Packet::Cyc(cycles)) if window.get(len) != Some(&0xf3) || len == 1 => {
                clock.on_step(stream, Step::Cyc(cycles));
            }
            Some(Packet::Mtc(payload)) if clock.is_steady() => {
                clock.on_step(stream, Step::Mtc(payload));
            }
            Some(Packet::Pad) => {}
            _ => break,
        }
        rest = rest.get(len..).unwrap_or_default();
        if goal.is_some() {
            break;
        }
    }
    stream.pass_read(input, input.len() - rest.len(), last_ip);
    let Chain { slot, start, tsc, instructions, given, branches, count, .. } = chain;
    let (given, instructions) = if RECORDS { (given, instructions) } else { (instructions, 0) };
    counts.add(at.run.side, given, branches);
    (at.ip, at.run.start, at.run.tsc, at.run.instructions) = (slot.start(), start, tsc, instructions as u32);
    (count, goal)
}

impl<'a, const RECORDS: bool, const ALL: bool> Chain<'a, RECORDS, ALL> {
    #[inline(always)]
    fn use_outcomes(&mut self, outcomes: &mut Outcomes, now: u64) -> Option<()> {
        while !outcomes.is_empty() {
            match self.slot.class() {
                CONDITIONAL => {
                    let taken = outcomes.is_taken();
                    let next = self.ready(self.slot.link(taken))?;
                    self.tsc = now;
                    self.branch(Class::Conditional, taken, next);
                }
                RETURN if outcomes.is_taken() => {
                    let (target, caller) = self.returns.last()?;
                    let next = self.ready(self.cache.slot(caller)?.link(false))?;
                    next.1.is(self.tag, target).then_some(())?;
                    self.returns.discard_last();
                    self.tsc = now;
                    self.branch(Class::Return, true, next);
                }
                _ => {
                    self.pass()?;
                    continue;
                }
            }
            *outcomes = outcomes.rest();
        }
        Some(())
    }

    #[inline(always)]
    fn use_target(&mut self, target: u64, now: u64) -> Option<()> {
        let next = self.cache.find(self.tag, target)?;
        let class = loop {
            match self.slot.class() {
                RETURN => break Class::Return,
                INDIRECT_JUMP => break Class::IndirectJump,
                INDIRECT_CALL => break Class::IndirectCall,
                CONDITIONAL => return None,
                _ => self.pass()?,
            }
        };
        let next = self.ready(next)?;
        match class {
            Class::Return => self.returns.return_to(target, self.template.is_in_guest()),
            Class::IndirectCall => self.returns.push(self.slot.end(), self.index),
            _ => {}
        }
        self.tsc = now;
        self.branch(class, true, next);
        Some(())
    }

    /// Executes a block that needs no trace. Any other but a conditional has no such link.
    #[inline(always)]
    fn pass(&mut self) -> Option<()> {
        let next = self.ready(self.slot.link(true))?;
        match self.slot.class() {
            JUMP => self.branch(Class::Jump, true, next),
            CALL => {
                if next.1.start() != self.slot.end() {
                    self.returns.push(self.slot.end(), self.index);
                }
                self.branch(Class::Call, true, next);
            }
            _ => self.branch(Class::Other, false, next),
        }
        Some(())
    }

    /// The block to go on to, if it is linked and there is room for a record.
    #[inline(always)]
    fn ready(&self, index: u32) -> Option<(u32, Slot<'a>)> {
        (!RECORDS || self.count < self.records.len()).then_some((index, self.cache.slot(index)?))
    }

    /// The record is written even if the branch is not taken, since that is hard to predict.
    #[inline(always)]
    fn branch(&mut self, class: Class, taken: bool, (index, next): (u32, Slot<'a>)) {
        self.instructions = self.instructions.wrapping_add(self.slot.instructions().into());
        self.branches += u64::from(taken);
        if RECORDS
            && (ALL || class != Class::Conditional)
            && let Some(record) = self.records.get_mut(self.count)
        {
            let len = self.slot.last_len();
            *record = *self.template;
            (record.start, record.to, record.tsc) = (self.start, next.start(), self.tsc);
            (record.from, record.len) = (self.slot.end().wrapping_sub(len.into()), len);
            (record.instructions, record.flags) =
                (self.instructions as u32, self.template.flags | class.flags());
            let ended = core::hint::select_unpredictable(taken, self.instructions, 0);
            (self.given, self.instructions) = (self.given.wrapping_add(ended), self.instructions - ended);
            self.start = core::hint::select_unpredictable(taken, next.start(), self.start);
            self.count += usize::from(taken);
        }
        (self.index, self.slot) = (index, next);
    }
}
