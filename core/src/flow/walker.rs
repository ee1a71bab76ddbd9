//! Where the decoder is in the code, and the records that it makes as it moves.

use super::block::Block;
use super::code::Space;
use super::instruction::{Class, ExecMode};
use super::reader::BlockReader;
use super::record::{FlowKind, FlowRecord};
use super::returns::Returns;
use crate::clock::host::HostClock;
use crate::stream::Side;
use crate::vmx::BranchFlags;

/// The outcomes of a TNT that are left: the oldest in the top bit, and a set bit below the last.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Outcomes(u64);

impl Outcomes {
    pub(super) const NONE: Self = Self(1 << 63);

    #[inline(always)]
    pub(super) fn new(bits: u64, count: u8) -> Self {
        Self((bits << 1 | 1).wrapping_shl(63_u32.wrapping_sub(count.into())))
    }

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    #[inline(always)]
    pub(super) fn is_taken(self) -> bool {
        self.0 >> 63 == 1
    }

    #[inline(always)]
    pub(super) fn rest_if(self, is_used: bool) -> Self {
        Self(self.0 << u32::from(is_used))
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Position {
    /// Tracing is off.
    Off,
    /// Tracing may be on, and a gap has said that the address is unknown.
    Lost,
    /// A FUP after PSB or OVF has given the address, though by errata BDM70 and APL12 tracing may be off.
    Stated,
    Known,
}

/// What packets have said of the next branch that leaves the run's space or mode.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Next {
    pub(super) space: Space,
    pub(super) mode: ExecMode,
    pub(super) is_in_transaction: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Walker {
    pub(super) position: Position,
    /// The next instruction to run.
    pub(super) ip: u64,
    /// The record in the making. Its time is that of the last branch that sent a packet.
    pub(super) run: FlowRecord,
    pub(super) next: Next,
    /// Outcomes stay here while the branch before them waits for a deferred TIP.
    pub(super) outcomes: Outcomes,
    pub(super) returns: Returns,
    pub(super) clock: HostClock,
    /// For gaps: how far the stream has been read.
    pub(super) offset: u64,
}

impl Walker {
    pub(super) fn new(clock: HostClock) -> Self {
        Self {
            position: Position::Off,
            ip: 0,
            run: FlowRecord::EMPTY,
            next: Next::default(),
            outcomes: Outcomes::NONE,
            returns: Returns::EMPTY,
            clock,
            offset: 0,
        }
    }

    pub(super) fn has_address(&self) -> bool {
        matches!(self.position, Position::Stated | Position::Known)
    }

    /// Whether the next time that it takes will be as good as the run's.
    pub(super) fn has_time_like_clock(&self) -> bool {
        let FlowRecord { has_tsc, tsc_is_lower_bound, tsc_is_estimate, .. } = self.run;
        (has_tsc, tsc_is_lower_bound, tsc_is_estimate)
            == (self.clock.now().is_some(), self.clock.is_lower_bound(), self.clock.is_estimate())
    }

    /// Whether no packet has announced a change that is still to come.
    pub(super) fn is_settled(&self) -> bool {
        let is_in_transaction = self.run.flags.contains(BranchFlags::IN_TX);
        self.next == Next { space: self.run.space(), mode: self.run.mode, is_in_transaction }
    }

    /// Gives the run the time of the last packet.
    pub(super) fn take_time(&mut self) {
        let tsc = self.clock.tell();
        (self.run.tsc, self.run.has_tsc) = (tsc.unwrap_or(0), tsc.is_some());
        (self.run.tsc_is_lower_bound, self.run.tsc_is_estimate) =
            (self.clock.is_lower_bound(), self.clock.is_estimate());
    }

    /// Makes the announced changes.
    pub(super) fn settle(&mut self, reader: &mut BlockReader<'_, '_>) {
        if self.next.space != self.run.space() {
            reader.image = None;
        }
        match (self.run.is_in_guest(), self.next.space.side == Some(Side::Guest)) {
            (false, true) => self.returns.enter_guest(),
            (true, false) => self.returns.leave_guest(),
            _ => {}
        }
        self.run.set_space(self.next.space);
        self.run.mode = self.next.mode;
        self.run.flags.set(BranchFlags::IN_TX, self.next.is_in_transaction);
    }

    /// Adds a block to the run.
    pub(super) fn execute(&mut self, block: &Block) {
        self.run.instructions = self.run.instructions.wrapping_add(block.instructions.into());
        (self.position, self.ip) = (Position::Known, block.end());
        if block.pushes_return() {
            self.returns.push(block.end());
        }
    }

    /// Ends the run before the next instruction.
    pub(super) fn end_run(&mut self, kind: FlowKind, value: u64) -> FlowRecord {
        let from = if self.has_address() { self.ip } else { 0 };
        let start = if self.run.instructions == 0 { 0 } else { self.run.start };
        let record = FlowRecord { kind, start, from, to: value, ..self.run };
        (self.run.start, self.run.instructions) = (self.ip, 0);
        record
    }

    /// Ends the run with the last instruction of a block that it has executed.
    pub(super) fn end_run_with(&mut self, block: &Block, kind: FlowKind, value: u64) -> FlowRecord {
        FlowRecord { from: block.last_address(), len: block.last.len, ..self.end_run(kind, value) }
    }

    /// Ends the run with a block's branch, or with one that no instruction made.
    pub(super) fn branch(&mut self, block: Option<&Block>, flags: BranchFlags, to: u64) -> FlowRecord {
        let mut record = match block {
            Some(block) => self.end_run_with(block, FlowKind::Branch, to),
            None => self.end_run(FlowKind::Branch, to),
        };
        record.flags |= flags | block.map_or(BranchFlags::BRANCH, |block| block.last.class.flags());
        (self.position, self.ip, self.run.start) = (Position::Known, to, to);
        record
    }

    /// Starts to follow the code at an address.
    pub(super) fn begin(&mut self, reader: &mut BlockReader<'_, '_>, address: u64) -> FlowRecord {
        (self.position, reader.image) = (Position::Off, None);
        self.take_time();
        self.settle(reader);
        self.branch(None, BranchFlags::TRACE_BEGIN, address)
    }

    /// Executes a block that needs no trace.
    pub(super) fn pass(&mut self, block: &Block) -> Option<FlowRecord> {
        self.execute(block);
        matches!(block.last.class, Class::Jump | Class::Call)
            .then(|| self.branch(Some(block), BranchFlags::empty(), block.target(self.run.mode)))
    }

    /// Executes a block whose target a TIP or TIP.PGD has given.
    pub(super) fn take(
        &mut self,
        reader: &mut BlockReader<'_, '_>,
        block: &Block,
        target: Option<u64>,
        disables: bool,
    ) -> FlowRecord {
        self.execute(block);
        if block.last.class == Class::Return {
            self.returns.return_to(target.unwrap_or(0), self.run.is_in_guest());
        }
        self.cross(reader, Some(block), BranchFlags::empty(), target, disables)
    }

    /// A branch with a TIP or TIP.PGD, after which the announced changes hold.
    pub(super) fn cross(
        &mut self,
        reader: &mut BlockReader<'_, '_>,
        block: Option<&Block>,
        mut flags: BranchFlags,
        target: Option<u64>,
        disables: bool,
    ) -> FlowRecord {
        if disables {
            flags |= BranchFlags::BRANCH | BranchFlags::TRACE_END;
        }
        self.take_time();
        let record = FlowRecord {
            target_side: self.next.space.side,
            ..self.branch(block, flags, target.unwrap_or(0))
        };
        self.settle(reader);
        if disables {
            self.position = Position::Off;
        }
        record
    }

    /// A gap goes on unless a branch has led out of it: to code, or to the other side.
    pub(super) fn confirm(
        &mut self,
        reader: &mut BlockReader<'_, '_>,
        record: FlowRecord,
    ) -> Option<FlowRecord> {
        if record.side == record.target_side && reader.block(&self.run, self.ip).is_err() {
            self.position = Position::Lost;
            return None;
        }
        Some(record)
    }

    pub(super) fn gap(&mut self, kind: FlowKind) -> FlowRecord {
        let record = self.end_run(kind, self.offset);
        if self.run.is_in_guest() && !matches!(kind, FlowKind::Overflow | FlowKind::Lost | FlowKind::Damage) {
            self.returns.clear_for_guest();
        } else {
            self.returns.clear();
        }
        (self.position, self.outcomes) = (Position::Lost, Outcomes::NONE);
        record
    }
}
