//! The host's and the guest's call stack of one strand, and the levels that they make together.

use ptcorr_core::flow::{CallFrame, CallStack, Callee, StackObserver, Transfer};

use super::names::{FunctionNames, NameId, Scope};
use super::strand::{CallEvent, Level, Levels};

/// With a guest's and a host's together, that stays below the 512 levels that Perfetto draws.
const MAX_FRAMES: usize = 200;

/// What a change to a stack needs, and where it is told.
pub(super) struct Desk<'f, 'a> {
    pub(super) names: FunctionNames<'f, 'a>,
    pub(super) events: Vec<CallEvent>,
}

pub(super) struct Stacks {
    pub(super) shown: Levels,
    pub(super) is_in_guest: bool,
    /// The host's, and the guest's. Most threads never need the second, and many neither.
    stacks: [Option<CallStack<Box<[CallFrame]>>>; 2],
    /// The host's levels while the guest runs.
    parked: Vec<Level>,
}

struct Observer<'o, 'f, 'a> {
    desk: &'o mut Desk<'f, 'a>,
    shown: &'o mut Levels,
    scope: &'o Scope,
    is_guest: bool,
}

impl StackObserver for Observer<'_, '_, '_> {
    #[inline]
    fn enter(&mut self, frame: &CallFrame) {
        let name =
            frame.function().map_or_else(|| self.desk.names.unnamed(self.scope, frame.address()), NameId);
        self.shown
            .enter(if self.is_guest { Level::Guest(name) } else { Level::Host(name) }, &mut self.desk.events);
    }

    #[inline]
    fn leave(&mut self) {
        self.shown.leave(&mut self.desk.events);
    }
}

fn is_mark(level: Level) -> bool {
    matches!(level, Level::SwitchedOut | Level::NotTraced | Level::Gap(_))
}

impl Stacks {
    pub(super) fn new(shown: Levels) -> Self {
        Self { shown, is_in_guest: false, stacks: [None, None], parked: Vec::new() }
    }

    /// Puts on top what the strand does in place of running traced code.
    pub(super) fn mark(&mut self, level: Level, events: &mut Vec<CallEvent>) {
        if self.shown.levels.last() != Some(&level) {
            self.unmark(events);
            self.shown.enter(level, events);
        }
    }

    #[inline]
    pub(super) fn unmark(&mut self, events: &mut Vec<CallEvent>) {
        self.shown.leave_while(is_mark, events);
    }

    /// On the side that runs.
    #[inline]
    pub(super) fn follow(
        &mut self,
        transfer: Transfer,
        to: Option<u64>,
        callee: Option<Callee>,
        scope: &Scope,
        desk: &mut Desk<'_, '_>,
    ) {
        self.unmark(&mut desk.events);
        let stack = self.stacks[usize::from(self.is_in_guest)]
            .get_or_insert_with(|| CallStack::new(vec![CallFrame::default(); MAX_FRAMES].into()));
        stack.follow(
            transfer,
            to,
            callee,
            &mut Observer { desk, shown: &mut self.shown, scope, is_guest: self.is_in_guest },
        );
    }

    /// Forgets the frames of the side that runs.
    pub(super) fn clear(&mut self, events: &mut Vec<CallEvent>) {
        let is_in_guest = self.is_in_guest;
        self.shown
            .leave_while(|level| is_in_guest || is_mark(level) || matches!(level, Level::Host(_)), events);
        if let Some(stack) = &mut self.stacks[usize::from(is_in_guest)] {
            stack.forget();
        }
    }

    /// After lost trace, which may hide any number of entries and exits.
    pub(super) fn clear_both(&mut self, events: &mut Vec<CallEvent>) {
        self.shown.leave_while(|_| true, events);
        (self.is_in_guest, self.stacks) = (false, [None, None]);
        self.parked.clear();
    }

    pub(super) fn enter_guest(&mut self, events: &mut Vec<CallEvent>) {
        self.parked =
            self.shown.levels.iter().copied().filter(|level| matches!(level, Level::Host(_))).collect();
        self.shown.leave_while(|level| !matches!(level, Level::Guest(_)), events);
        self.is_in_guest = true;
    }

    pub(super) fn exit_guest(&mut self, exit: Option<usize>, events: &mut Vec<CallEvent>) {
        self.unmark(events);
        self.shown.enter(Level::Exit(exit), events);
        self.parked.drain(..).for_each(|level| self.shown.restore(level, events));
        self.is_in_guest = false;
    }
}
