//! What one thread is in the middle of. For a vCPU that is its guest's frames, then an exit, then the host's.

use ptcorr_core::flow::FlowKind;
use ptcorr_core::perf_data::Task;
use ptcorr_core::recording::Owner;

use super::names::NameId;

/// What has a call stack.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Strand {
    /// One of the model's vCPUs, with the host's thread that runs it.
    Vcpu(usize),
    /// Any other thread of the host.
    Thread(Task),
    /// A CPU's idle task.
    Idle(Owner),
    /// Whatever runs on a CPU, where no record says what.
    Unknown(Owner),
}

/// One level of a stack.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Level {
    /// A function of the host.
    Host(NameId),
    /// A function of a guest.
    Guest(NameId),
    /// A VM exit, with its ID in the model if it is there.
    Exit(Option<usize>),
    /// The thread is on no CPU.
    SwitchedOut,
    /// Tracing is off, as in user mode when only the kernel is traced.
    NotTraced,
    /// Instructions are missing.
    Gap(FlowKind),
}

impl Level {
    /// Whether its time is not the strand's own, or may not be.
    pub(super) fn is_absence(self) -> bool {
        matches!(self, Self::SwitchedOut | Self::Gap(FlowKind::Overflow | FlowKind::Lost | FlowKind::Damage))
    }
}

/// What happens to a stack.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum StackChange {
    /// A level is put on top.
    Enter(Level),
    /// A level that was entered earlier is put back on top: a host's frame at an exit, or any frame at the start
    /// of the selected time.
    Restore(Level),
    /// The top level is taken off.
    Leave,
}

/// A change to a stack. Every level that is entered is left, and a strand's times never go back.
#[derive(Clone, Copy, Debug)]
pub struct CallEvent {
    /// An index into the list of strands.
    pub strand: u32,
    /// Where it runs, or ran last.
    pub owner: Owner,
    /// The host's TSC, or 0 if the trace has no time.
    pub tsc: u64,
    /// How many the strand ran since its last event.
    pub instructions: u64,
    /// How many levels lie below this one.
    pub depth: u32,
    /// What happens.
    pub change: StackChange,
}

/// A strand's levels. They change unseen until it comes into the selection.
pub(super) struct Levels {
    index: u32,
    pub(super) levels: Vec<Level>,
    pub(super) owner: Owner,
    pub(super) tsc: u64,
    pub(super) instructions: u64,
    pub(super) is_shown: bool,
}

impl Levels {
    pub(super) fn new(index: u32, owner: Owner) -> Self {
        Self { index, levels: Vec::new(), owner, tsc: 0, instructions: 0, is_shown: false }
    }

    #[inline]
    fn tell(&mut self, depth: usize, change: StackChange, events: &mut Vec<CallEvent>) {
        if self.is_shown {
            let instructions = std::mem::take(&mut self.instructions);
            events.push(CallEvent {
                strand: self.index,
                owner: self.owner,
                tsc: self.tsc,
                instructions,
                depth: depth as u32,
                change,
            });
        }
    }

    #[inline]
    pub(super) fn enter(&mut self, level: Level, events: &mut Vec<CallEvent>) {
        self.tell(self.levels.len(), StackChange::Enter(level), events);
        self.levels.push(level);
    }

    pub(super) fn restore(&mut self, level: Level, events: &mut Vec<CallEvent>) {
        self.tell(self.levels.len(), StackChange::Restore(level), events);
        self.levels.push(level);
    }

    #[inline]
    pub(super) fn leave(&mut self, events: &mut Vec<CallEvent>) {
        if self.levels.pop().is_some() {
            self.tell(self.levels.len(), StackChange::Leave, events);
        }
    }

    #[inline]
    pub(super) fn leave_while(&mut self, is_over: impl Fn(Level) -> bool, events: &mut Vec<CallEvent>) {
        while self.levels.last().is_some_and(|level| is_over(*level)) {
            self.leave(events);
        }
    }

    pub(super) fn show(&mut self, events: &mut Vec<CallEvent>) {
        (self.is_shown, self.instructions) = (true, 0);
        std::mem::take(&mut self.levels).into_iter().for_each(|level| self.restore(level, events));
    }

    /// Leaves every level for whoever watches, and keeps them.
    pub(super) fn hide(&mut self, events: &mut Vec<CallEvent>) {
        (0..self.levels.len()).rev().for_each(|depth| self.tell(depth, StackChange::Leave, events));
        self.is_shown = false;
    }
}
