//! Walking the code, a block at a time, as far as one packet vouches for it: Intel SDM, volume 3C, "Packet
//! Generation Scenarios".
//!
//! This is the whole of the rules. `linked` only repeats the commonest of them, faster.

use super::ahead::{Ahead, look_ahead};
use super::block::Block;
use super::config::FlowConfig;
use super::goal::{FupReason, Goal};
use super::instruction::Class;
use super::reader::BlockReader;
use super::record::{FlowKind, FlowRecord};
use super::walker::{Outcomes, Position, Walker};
use crate::stream::{Errata, Side};
use crate::vmx::{Branch, BranchFlags};

#[derive(Clone, Debug, Default)]
pub(super) struct Walk {
    goal: Option<Goal>,
    /// The direct branches ahead are known to lead to the goal, or to missing code.
    is_clear: bool,
    /// The FUP of an asynchronous branch whose target is still to come.
    source: Option<u64>,
    pub(super) is_abort: bool,
    /// Since the last PSB, a TIP has come after the outcomes of later branches.
    defers_targets: bool,
    /// Outcomes were dropped in a gap. If TIPs are deferred, they may belong after the next ones.
    has_dropped_outcomes: bool,
    /// The last address that was stated came after an overflow, on a CPU with erratum APL12.
    may_be_off: bool,
}

impl Walk {
    pub(super) fn has_goal(&self) -> bool {
        self.goal.is_some()
    }

    pub(super) fn has_source(&self) -> bool {
        self.source.is_some()
    }

    pub(super) fn set_goal(&mut self, goal: Goal) {
        (self.goal, self.is_clear) = (Some(goal), false);
        if !matches!(goal, Goal::Target(_) | Goal::Disable(_)) {
            self.source = None;
        }
        self.has_dropped_outcomes &= matches!(goal, Goal::Outcomes | Goal::Target(_));
    }

    /// Takes one step towards the goal.
    pub(super) fn advance(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        config: &FlowConfig,
    ) -> Option<FlowRecord> {
        let goal = self.goal?;
        let stepped = match goal {
            Goal::Break(kind) => {
                Ok(self.done(Some(if kind.is_gap() { at.gap(kind) } else { at.end_run(kind, 0) })))
            }
            _ if !at.outcomes.is_empty() && !matches!(goal, Goal::Outcomes | Goal::Target(_)) => {
                Err(FlowKind::Mismatch)
            }
            Goal::Off if at.position == Position::Known => Err(FlowKind::Lost),
            Goal::Off => {
                at.position = Position::Off;
                Ok(self.done(None))
            }
            Goal::Enable(address) => self.enable(at, reader, config, address),
            Goal::Target(target) if self.has_source() => Ok(self.interrupt(at, reader, Some(target), false)),
            Goal::Disable(_) if self.has_source() && self.is_entry_with_fup(at, reader, config) => Ok(None),
            Goal::Disable(target) if self.has_source() => Ok(self.interrupt(at, reader, target, true)),
            _ if !at.has_address() => self.resume(at, reader, goal),
            Goal::Outcomes | Goal::Target(_) => self.consume(at, reader, goal),
            Goal::Disable(target) => self.disable(at, reader, config, target),
            Goal::Reach(address, reason) => self.reach(at, reader, config, address, reason),
            Goal::Paging => self.reach_instruction(at, reader, Class::LoadCr3, FlowKind::Paging, 0),
            Goal::Ptwrite(payload) => {
                self.reach_instruction(at, reader, Class::Ptwrite, FlowKind::Ptwrite, payload)
            }
        };
        // The goal stays, and may be where decoding goes on.
        stepped.unwrap_or_else(|kind| Some(at.gap(kind)))
    }

    fn done(&mut self, record: Option<FlowRecord>) -> Option<FlowRecord> {
        self.goal = None;
        record
    }

    fn enable(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        config: &FlowConfig,
        address: u64,
    ) -> Stepped {
        match at.position {
            Position::Stated if config.errata.intersects(Errata::BDM70 | Errata::APL12) => {
                if at.ip == address && at.is_settled() {
                    at.position = Position::Known;
                    return Ok(self.done(None));
                }
            }
            Position::Stated | Position::Known => return Err(FlowKind::Mismatch),
            Position::Off | Position::Lost => {}
        }
        Ok(self.done(Some(at.begin(reader, address))))
    }

    /// Erratum SKD022: the FUP was not that of an interrupt.
    fn is_entry_with_fup(
        &mut self,
        at: &Walker,
        reader: &mut BlockReader<'_, '_>,
        config: &FlowConfig,
    ) -> bool {
        let is_entry = |block: Block| block.instructions == 1 && block.last.class == Class::VmEntry;
        let strikes = config.errata.contains(Errata::SKD022)
            && at.has_address()
            && reader.block(&at.run, at.ip).is_ok_and(is_entry);
        self.source.take_if(|_| strikes).is_some()
    }

    /// An asynchronous branch. Its packets say all, so it needs no code.
    fn interrupt(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        target: Option<u64>,
        disables: bool,
    ) -> Option<FlowRecord> {
        let (from, was_lost) = (self.source.take().unwrap_or(0), !at.has_address());
        let (from_guest, to_guest) =
            (at.run.side != Some(Side::Host), at.next.space.side != Some(Side::Host));
        let branch = match core::mem::take(&mut self.is_abort) {
            true => Branch::TransactionAbort,
            false => Branch::Asynchronous { has_target: target.is_some(), from_guest, to_guest },
        };
        let record = FlowRecord { from, ..at.cross(reader, None, branch.flags(), target, disables) };
        self.done(if was_lost && !disables { at.confirm(reader, record) } else { Some(record) })
    }

    /// Meets a goal with no address to start from.
    fn resume(&mut self, at: &mut Walker, reader: &mut BlockReader<'_, '_>, goal: Goal) -> Stepped {
        let is_off = at.position == Position::Off;
        let record = match goal {
            Goal::Outcomes | Goal::Target(_) if is_off => return Err(FlowKind::Mismatch),
            Goal::Outcomes => {
                (at.outcomes, self.has_dropped_outcomes) = (Outcomes::NONE, true);
                None
            }
            Goal::Target(target)
                if at.run.side == Some(Side::Host) && at.next.space.side == Some(Side::Guest) =>
            {
                Some(at.cross(reader, None, Class::VmEntry.flags(), Some(target), false))
            }
            Goal::Target(_) if self.defers_targets && self.has_dropped_outcomes => None,
            Goal::Target(target) => {
                let record = at.begin(reader, target);
                at.confirm(reader, record)
            }
            Goal::Disable(target) if !is_off => {
                Some(at.cross(reader, None, BranchFlags::empty(), target, true))
            }
            Goal::Reach(address, FupReason::Source) if !is_off => {
                self.source = Some(address);
                None
            }
            Goal::Reach(address, FupReason::Psb(_) | FupReason::Overflow | FupReason::Transaction) => {
                // The goal stays: it is now reached.
                let record = at.begin(reader, address);
                at.position = Position::Stated;
                return Ok(Some(record));
            }
            Goal::Ptwrite(payload) => {
                at.take_time();
                Some(at.end_run(FlowKind::Ptwrite, payload))
            }
            Goal::Paging => {
                at.settle(reader);
                None
            }
            _ => None,
        };
        Ok(self.done(record))
    }

    /// Walks to the next branch that needs trace, and gives it an outcome or the target.
    fn consume(&mut self, at: &mut Walker, reader: &mut BlockReader<'_, '_>, goal: Goal) -> Stepped {
        at.position = Position::Known;
        let block = reader.block(&at.run, at.ip)?;
        if !block.last.class.needs_trace() {
            if !self.is_clear {
                self.check_for_loop(at, reader)?;
            }
            return Ok(at.pass(&block));
        }
        let taken = at.outcomes.is_taken();
        let record = match (block.last.class, goal) {
            (Class::Conditional, Goal::Target(_)) => return Err(FlowKind::Mismatch),
            (_, Goal::Target(target)) => {
                self.defers_targets |= !at.outcomes.is_empty();
                Some(at.take(reader, &block, Some(target), false))
            }
            (Class::Conditional, _) => {
                at.take_time();
                at.execute(&block);
                taken.then(|| at.branch(Some(&block), BranchFlags::empty(), block.target(at.run.mode)))
            }
            (Class::Return, _) if !taken => return Err(FlowKind::Mismatch),
            (Class::Return, _) => {
                let target = at.returns.pop(at.run.is_in_guest()).ok_or(FlowKind::UnknownReturn)?;
                at.take_time();
                at.execute(&block);
                Some(at.branch(Some(&block), BranchFlags::empty(), target))
            }
            // Its TIP is deferred.
            _ => return Ok(self.done(None)),
        };
        if goal == Goal::Outcomes {
            at.outcomes = at.outcomes.rest_if(true);
        }
        (self.goal, self.is_clear) = ((!at.outcomes.is_empty()).then_some(Goal::Outcomes), false);
        Ok(record)
    }

    fn check_for_loop(&mut self, at: &Walker, reader: &mut BlockReader<'_, '_>) -> Result<(), FlowKind> {
        self.is_clear = !matches!(look_ahead(at, reader, None, |_| false), Ahead::Gap(FlowKind::EndlessLoop));
        if self.is_clear { Ok(()) } else { Err(FlowKind::EndlessLoop) }
    }

    /// A TIP.PGD stands for the next branch's packet. But a filter may end the trace sooner: by address where
    /// the code leaves its range, or by CR3 where that is loaded.
    fn disable(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        config: &FlowConfig,
        target: Option<u64>,
    ) -> Stepped {
        let mode = at.run.mode;
        let leaves = |block: &Block| match (target, block.last.class) {
            (Some(target), class) => !class.needs_trace() && block.target(mode) == target,
            (None, Class::Jump | Class::Call) => config.may_hide_target(block.target(mode)),
            (None, class) => class == Class::LoadCr3,
        };
        if !core::mem::replace(&mut self.is_clear, true)
            && let Ahead::Gap(FlowKind::EndlessLoop) = look_ahead(at, reader, target, leaves)
        {
            return Err(FlowKind::EndlessLoop);
        }
        let block = reader.block_before(&at.run, at.ip, target.unwrap_or(at.ip))?;
        if !block.last.class.needs_trace() && !leaves(&block) {
            return Ok(at.pass(&block));
        }
        let direct = matches!(block.last.class, Class::Jump | Class::Call).then(|| block.target(mode));
        Ok(self.done(Some(at.take(reader, &block, target.or(direct), true))))
    }

    fn reach(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        config: &FlowConfig,
        address: u64,
        reason: FupReason,
    ) -> Stepped {
        if at.ip == address {
            self.may_be_off = reason == FupReason::Overflow && config.errata.contains(Errata::APL12);
            return Ok(self.arrive(at, reader, reason));
        }
        if !core::mem::replace(&mut self.is_clear, true) {
            let mode = at.run.mode;
            let arrives = |block: &Block| !block.last.class.needs_trace() && block.target(mode) == address;
            match look_ahead(at, reader, Some(address), arrives) {
                Ahead::Found => {}
                _ if reason == FupReason::Other => return Ok(self.done(None)),
                _ if self.is_abort
                    && at.position == Position::Known
                    && config.errata.contains(Errata::BDM64) =>
                {
                    at.ip = address;
                    return Ok(None);
                }
                Ahead::Gap(FlowKind::NoCode | FlowKind::BadInstruction) => {}
                _ => return Err(FlowKind::Mismatch),
            }
        }
        let block = reader.block_before(&at.run, at.ip, address)?;
        if block.last.class.needs_trace() { Err(FlowKind::Mismatch) } else { Ok(at.pass(&block)) }
    }

    fn arrive(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        reason: FupReason,
    ) -> Option<FlowRecord> {
        let (kind, value) = match reason {
            FupReason::Source => {
                self.source = Some(at.ip);
                return self.done(None);
            }
            FupReason::Psb(offset) => {
                at.returns.clear();
                (at.position, reader.image, self.defers_targets) = (Position::Stated, None, false);
                (FlowKind::Sync, offset)
            }
            FupReason::Transaction if at.next.is_in_transaction => (FlowKind::TransactionBegin, 0),
            FupReason::Transaction => (FlowKind::TransactionCommit, 0),
            FupReason::Overflow | FupReason::Other => return self.done(None),
        };
        at.take_time();
        let record = at.end_run(kind, value);
        at.settle(reader);
        self.done(Some(record))
    }

    /// For a PIP or PTW, which binds to the next instruction of its class.
    fn reach_instruction(
        &mut self,
        at: &mut Walker,
        reader: &mut BlockReader<'_, '_>,
        class: Class,
        kind: FlowKind,
        value: u64,
    ) -> Stepped {
        let mut block = None;
        if !core::mem::replace(&mut self.is_clear, true) {
            match look_ahead(at, reader, None, |block| block.last.class == class) {
                Ahead::Found => return Ok(None),
                // If tracing is off after all, the packet comes from other code, and none of this ran.
                Ahead::Gap(_) if at.position == Position::Stated && self.may_be_off => {}
                Ahead::Gap(FlowKind::NoCode | FlowKind::BadInstruction) => return Ok(None),
                // The PIP belongs to that branch's TIP.
                Ahead::Branch(last) if last.is_far() && kind == FlowKind::Paging => {
                    return Ok(self.done(None));
                }
                _ => {}
            }
        } else {
            let next = reader.block(&at.run, at.ip)?;
            match next.last.class {
                last if last == class => at.execute(block.insert(next)),
                last if last.needs_trace() => return Err(FlowKind::Mismatch),
                _ => return Ok(at.pass(&next)),
            }
        }
        at.take_time();
        let record = match block {
            Some(block) => at.end_run_with(&block, kind, value),
            None => at.end_run(kind, value),
        };
        at.settle(reader);
        Ok(self.done(Some(record)))
    }
}

/// A step's record, if it made one, or the kind of gap that stopped it.
type Stepped = Result<Option<FlowRecord>, FlowKind>;
