//! From packets to goals for the walk, and from its records to the caller.

use core::ops::Range;

use super::cache::Cache;
use super::code::{Code, Image, Space};
use super::config::{Detail, FlowConfig};
use super::goal::{FupReason, Goal};
use super::instruction::ExecMode;
use super::linked;
use super::reader::BlockReader;
use super::record::{FlowCounts, FlowKind, FlowRecord};
use super::walk::Walk;
use super::walker::{Outcomes, Position, Walker};
use crate::clock::host::{HostClock, HostStamp, StampSource};
use crate::search::Engine;
use crate::stream::{Binding, Interpreter, Side, Step};
use crate::vmx::BranchFlags;

/// Follows the instructions of one CPU's stream, which may come in chunks cut at any byte.
#[derive(Clone, Debug)]
pub struct FlowDecoder {
    config: FlowConfig,
    stream: Interpreter,
    walker: Walker,
    walk: Walk,
    image: Option<Image>,
    counts: FlowCounts,
    /// The offset of the last PSB, and the address in its PSB+.
    psb: (u64, Option<u64>),
    /// A gap or the end, to be given once the last packet has been walked.
    ending: Option<FlowKind>,
    ignores_next_tsc: bool,
    /// A CFE has said that the next FUP is that of a VM entry's instruction.
    awaits_entry: bool,
    /// A packet has come since the start or the last loss.
    is_synchronised: bool,
    /// The part before this one gives the records, up to the first `Sync`.
    is_muted: bool,
    end: u64,
    is_done: bool,
}

impl FlowDecoder {
    /// A decoder at stream offset 0. It starts at the first PSB.
    pub fn new(config: FlowConfig) -> Self {
        Self::for_part(config, 0..u64::MAX, false)
    }

    /// A decoder for a part of a stream, so that threads can share it out, or only some of it is read.
    ///
    /// Its first byte has the offset `part.start`. Feed it until [`is_done`](Self::is_done), which is at the
    /// first `Sync` from `part.end` on. If it `continues` a part that ends at its start, it gives what comes
    /// after that part's records.
    pub fn for_part(config: FlowConfig, part: Range<u64>, continues: bool) -> Self {
        Self {
            config,
            stream: Interpreter::new(part.start, &config.timing, config.errata, Engine::best()),
            walker: Walker::new(HostClock::new(config.timing)),
            walk: Walk::default(),
            image: None,
            counts: FlowCounts::default(),
            psb: (0, None),
            ending: None,
            ignores_next_tsc: false,
            awaits_entry: false,
            is_synchronised: false,
            is_muted: continues,
            end: part.end,
            is_done: false,
        }
    }

    /// Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
    pub fn set_reference(&mut self, tsc: u64) {
        self.walker.clock.set_reference(tsc);
    }

    /// Takes bytes off the front of `input`, writes records and says how many.
    ///
    /// If that is fewer than `records` has room for, `input` is used up or the part is done. Otherwise call
    /// again with the rest, even if none is left. What `records` holds past that number is unspecified.
    pub fn decode(
        &mut self,
        input: &mut &[u8],
        code: &mut dyn Code,
        cache: &mut Cache<'_>,
        records: &mut [FlowRecord],
    ) -> usize {
        self.decode_with(input, code, cache, records, None)
    }

    pub(super) fn decode_with(
        &mut self,
        input: &mut &[u8],
        code: &mut dyn Code,
        cache: &mut Cache<'_>,
        records: &mut [FlowRecord],
        mut stamps: Option<&mut StampSource<'_>>,
    ) -> usize {
        let mut reader = BlockReader::new(code, cache, self.image);
        let mut count = 0;
        while let Some(room @ [_, ..]) = records.get_mut(count..)
            && !self.is_done
        {
            if self.walk.has_goal() {
                if let Some(record) = self.walk.advance(&mut self.walker, &mut reader, &self.config)
                    && let Some((record, place)) = self.admit(record).zip(room.first_mut())
                {
                    *place = record;
                    count += 1;
                }
            } else if let Some(kind) = self.ending.take() {
                self.walk.set_goal(Goal::Break(kind));
                self.walker.next.space = HOST;
            } else {
                if self.is_routine() {
                    count += self.run_linked(input, &mut reader, room);
                }
                if !self.walk.has_goal() {
                    let Some((offset, step)) = self.stream.next(input) else { break };
                    if let Step::Tsc(tsc) = step {
                        let solved = stamps.as_mut().map(|stamps| stamps(offset.wrapping_add(1), tsc));
                        let stamp = solved.unwrap_or_else(|| self.own_stamp(tsc));
                        self.walker.clock.on_stamp(stamp);
                    }
                    self.on_step(&mut reader, offset, step);
                }
            }
        }
        self.image = reader.image;
        count
    }

    /// Says that the next TSC packet to end is in guest time. Records have no time until the one after it.
    pub fn ignore_next_tsc(&mut self) {
        self.ignores_next_tsc = true;
    }

    /// Says that the next input does not continue the last. [`Self::decode`] then reports the loss.
    ///
    /// It goes on at the next PSB, or at once if the input `starts_with_packet`, as after a full ring.
    pub fn mark_loss(&mut self, starts_with_packet: bool) {
        self.stream.restart(self.stream.offset(), starts_with_packet);
        self.walker.offset = self.stream.offset();
        self.lose(FlowKind::Lost);
        self.ignores_next_tsc = false;
    }

    /// Ends the stream. [`Self::decode`] then gives the instructions since the last branch.
    pub fn finish(&mut self) {
        if self.walker.has_address() {
            self.ending.get_or_insert(FlowKind::End);
        }
    }

    /// Whether it has reached the end of its part.
    pub const fn is_done(&self) -> bool {
        self.is_done
    }

    /// The stream offset of the next byte of input.
    pub const fn offset(&self) -> u64 {
        self.stream.offset()
    }

    /// The totals so far.
    pub const fn counts(&self) -> FlowCounts {
        self.counts
    }

    /// Whether the next packets can only be plain branches and time.
    fn is_routine(&self) -> bool {
        self.walker.position == Position::Known
            && self.stream.is_at_rest()
            && self.walker.outcomes.is_empty()
            && !(self.walk.has_source() || self.is_muted)
            && self.walker.is_settled()
    }

    fn run_linked(
        &mut self,
        input: &mut &[u8],
        reader: &mut BlockReader<'_, '_>,
        room: &mut [FlowRecord],
    ) -> usize {
        let Self { stream, walker, counts, config, .. } = self;
        let (count, goal) = linked::run(config.detail, stream, input, walker, reader, counts, room);
        self.walker.offset = self.stream.decoded();
        if let Some(goal) = goal {
            self.walk.set_goal(goal);
        }
        count
    }

    /// Counts a record, and gives it if it is wanted.
    fn admit(&mut self, mut record: FlowRecord) -> Option<FlowRecord> {
        if record.kind == FlowKind::Sync {
            self.is_done = record.to >= self.end;
        }
        if self.is_muted {
            self.is_muted = record.kind != FlowKind::Sync;
            return None;
        }
        if self.config.detail == Detail::Calls && record.flags - BranchFlags::IN_TX == PLAIN_CONDITIONAL {
            (self.walker.run.start, self.walker.run.instructions) = (record.start, record.instructions);
            self.counts.add(record.side, 0, 1);
            return None;
        }
        self.counts.add(record.side, record.instructions.into(), (record.kind == FlowKind::Branch).into());
        self.counts.gaps = self.counts.gaps.wrapping_add(record.kind.is_gap().into());
        if self.config.detail == Detail::Counts {
            (record.start, record.instructions) = (0, 0);
            return record.kind.is_gap().then_some(record);
        }
        Some(record)
    }

    fn lose(&mut self, kind: FlowKind) {
        if core::mem::take(&mut self.is_synchronised) {
            self.ending = Some(kind);
            self.walker.clock.forget();
        }
    }

    fn on_step(&mut self, reader: &mut BlockReader<'_, '_>, offset: u64, step: Step) {
        if let Step::Damage(_) = step {
            self.walker.offset = offset;
            return self.lose(FlowKind::Damage);
        }
        self.walker.offset = self.stream.decoded();
        self.is_synchronised = true;
        // As in `linked`, no later time is before that of a branch's packet, even if it gives no record.
        if matches!(step, Step::Outcomes { .. } | Step::Target(_)) {
            self.walker.clock.tell();
        }
        if !self.walker.clock.on_step(&mut self.stream, step)
            && let Some(goal) = self.goal_of(reader, offset, step)
        {
            self.walk.set_goal(goal);
        }
    }

    /// The host time of a TSC packet that no solution speaks for.
    fn own_stamp(&mut self, tsc: u64) -> HostStamp {
        let is_hosts = match self.stream.last_pip() {
            Some((Side::Host, true)) => true,
            Some((Side::Guest, _)) => false,
            _ => self.stream.loaded_vmcs().is_none(),
        };
        let is_host_time =
            !core::mem::take(&mut self.ignores_next_tsc) && (self.config.is_correlated || is_hosts);
        if is_host_time { HostStamp::sure(tsc) } else { HostStamp::UNSOLVED }
    }

    fn goal_of(&mut self, reader: &mut BlockReader<'_, '_>, offset: u64, step: Step) -> Option<Goal> {
        let was_settled = self.walker.is_settled() && !self.walk.has_source();
        let next = &mut self.walker.next;
        // An entry from a host that is not traced has no FUP.
        self.awaits_entry &= !matches!(step, Step::Target(_) | Step::Enable(_) | Step::Disable(_));
        match step {
            Step::Outcomes { count: 0, .. } => {}
            Step::Outcomes { .. } if !self.walker.outcomes.is_empty() => {
                return Some(Goal::Break(FlowKind::Mismatch));
            }
            Step::Outcomes { bits, count } => {
                self.walker.outcomes = Outcomes::new(bits, count);
                return Some(Goal::Outcomes);
            }
            Step::Target(target) => {
                return Some(target.map_or(Goal::Break(FlowKind::Mismatch), Goal::Target));
            }
            Step::Enable(target) => {
                return Some(target.map_or(Goal::Break(FlowKind::Mismatch), Goal::Enable));
            }
            Step::Disable(target) => return Some(Goal::Disable(target)),
            Step::Source(address) => {
                let reason = if core::mem::take(&mut self.awaits_entry) {
                    FupReason::Other
                } else {
                    FupReason::Source
                };
                return Some(Goal::Reach(address?, reason));
            }
            Step::Place(address, Binding::Psb) => self.psb.1 = address,
            Step::Place(address, Binding::Overflow) => {
                return Some(Goal::Reach(address?, FupReason::Overflow));
            }
            Step::Place(address, Binding::Transaction) => {
                return Some(Goal::Reach(address?, FupReason::Transaction));
            }
            Step::Place(address, Binding::Other) => return Some(Goal::Reach(address?, FupReason::Other)),
            Step::Paging { cr3, before } => {
                (next.space.side, next.space.cr3) = (self.stream.side(), Some(cr3));
                let is_crossing = before.is_some() && before != self.stream.side();
                return (!(is_crossing || self.stream.in_psb() || self.walk.has_source()))
                    .then_some(Goal::Paging);
            }
            Step::Vmcs { .. } => {
                next.space.vmcs = self.stream.loaded_vmcs();
                // The host's VMPTRLD does not change its own code, so it need not be found.
                if !self.stream.in_psb() && was_settled {
                    next.space.side = self.stream.side();
                    self.walker.settle(reader);
                }
            }
            Step::Crossing(side, _) => {
                (next.space.side, self.awaits_entry) = (Some(side), side == Side::Guest)
            }
            Step::Mode { long: true, .. } => next.mode = ExecMode::Bits64,
            Step::Mode { default_32, .. } => {
                next.mode = if default_32 { ExecMode::Bits32 } else { ExecMode::Bits16 }
            }
            Step::Transaction { inside, abort } => {
                (next.is_in_transaction, self.walk.is_abort) = (inside, abort)
            }
            Step::Ptwrite { payload, .. } => return Some(Goal::Ptwrite(payload)),
            Step::Psb => {
                self.psb = (offset, None);
                self.is_done = self.is_muted && offset >= self.end;
            }
            Step::PsbEnd => {
                // With no VMCS loaded, there can be no guest.
                next.space.side = self.stream.side().or(next.space.vmcs.is_none().then_some(Side::Host));
                self.walk.is_abort = false;
                return Some(
                    self.psb.1.map_or(Goal::Off, |address| Goal::Reach(address, FupReason::Psb(self.psb.0))),
                );
            }
            Step::Overflow => {
                self.walker.clock.on_overflow();
                next.space.side = next.space.vmcs.is_none().then_some(Side::Host);
                (next.space.cr3, next.is_in_transaction, self.walk.is_abort) = (None, false, false);
                return Some(Goal::Break(FlowKind::Overflow));
            }
            Step::Stop => return Some(Goal::Off),
            _ => {}
        }
        None
    }
}

/// Only the host switches tracing on, so that is who runs until a packet says otherwise.
const HOST: Space = Space { side: Some(Side::Host), vmcs: None, cr3: None };
const PLAIN_CONDITIONAL: BranchFlags = BranchFlags::BRANCH.union(BranchFlags::CONDITIONAL);
