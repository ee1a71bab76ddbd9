//! The call stack of one thread, kept from its branches.
//!
//! Counting calls and returns drifts on real code, which has thunks, tail calls, calls that never return and
//! returns to other stacks. So a return is matched by its address, and after every branch the top frame is made
//! the function that runs. A wrong frame lasts only until control passes below it.

use crate::vmx::BranchFlags;

/// A retpoline calls over at most this many bytes, to put a return address where it can overwrite it.
const MAX_RETPOLINE_SKIP: u64 = 7;

/// What symbols say about an address.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Callee {
    /// Any number that is the same for all parts of one function.
    pub function: u32,
    /// The address is the function's first.
    pub is_start: bool,
    /// The function only passes control on, and gets no frame.
    pub is_thunk: bool,
}

/// Hears of the changes to a [`CallStack`].
pub trait StackObserver {
    /// A frame was put on top.
    fn enter(&mut self, frame: &CallFrame);
    /// The top frame was taken off.
    fn leave(&mut self);
}

/// How control came to an address.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Transfer {
    /// A call, with the address after it.
    Call(u64),
    /// An interrupt, exception or system call, with the address at which the code goes on afterwards.
    Interrupt(u64),
    /// A return.
    Return,
    /// IRET, SYSRET and the like.
    InterruptReturn,
    /// A jump, or a transaction's abort.
    Jump,
    /// By a way that was not traced.
    Resume,
}

impl Transfer {
    /// That of a branch, whose instruction ends at `next`; an asynchronous one has no length.
    ///
    /// A VM entry resumes the guest's stack. After an exit the host goes on in the frame that made the entry.
    #[inline]
    pub fn of(flags: BranchFlags, next: u64) -> Self {
        let has = |any| flags.intersects(any);
        let is_far = has(BranchFlags::INTERRUPT | BranchFlags::SYSCALLRET | BranchFlags::ASYNC);
        match (has(BranchFlags::CALL), has(BranchFlags::RETURN)) {
            _ if has(BranchFlags::VMEXIT) => Self::Jump,
            _ if has(BranchFlags::TRACE_BEGIN | BranchFlags::VMENTRY) => Self::Resume,
            (true, _) if is_far => Self::Interrupt(next),
            (true, _) => Self::Call(next),
            (_, true) if is_far => Self::InterruptReturn,
            (_, true) => Self::Return,
            _ => Self::Jump,
        }
    }
}

/// One function that has not returned.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct CallFrame {
    address: u64,
    function: Option<u32>,
    /// `None` if the call was not seen.
    returns_to: Option<u64>,
    is_interrupt: bool,
    is_thunk: bool,
}

impl CallFrame {
    /// Where the function was entered, or first seen.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its [`Callee::function`].
    pub fn function(&self) -> Option<u32> {
        self.function
    }

    fn at(self, address: u64, callee: Option<Callee>) -> Self {
        let is_thunk = callee.is_some_and(|callee| callee.is_thunk);
        Self { address, function: callee.map(|callee| callee.function), is_thunk, ..self }
    }
}

/// A stack in the caller's frames, such as an array or a slice. Calls that go deeper than it holds are counted,
/// and belong to the top frame.
#[derive(Clone, Debug)]
pub struct CallStack<S> {
    storage: S,
    depth: usize,
    calls_beyond: u64,
    /// The last transfer was a call within a function, so a return that matches nothing is a retpoline's jump.
    after_inner_call: bool,
}

impl<S: AsRef<[CallFrame]> + AsMut<[CallFrame]>> CallStack<S> {
    /// An empty stack.
    pub fn new(storage: S) -> Self {
        Self { storage, depth: 0, calls_beyond: 0, after_inner_call: false }
    }

    /// From the outermost to the one that runs.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &CallFrame> {
        self.all().iter().filter(|frame| !frame.is_thunk)
    }

    /// Drops every frame, as after a gap.
    pub fn forget(&mut self) {
        (self.depth, self.calls_beyond, self.after_inner_call) = (0, 0, false);
    }

    /// Follows a transfer to `to`, which is `None` if that code is not traced. `callee` is `None` where
    /// there is no symbol.
    #[inline]
    pub fn follow(
        &mut self,
        transfer: Transfer,
        to: Option<u64>,
        callee: Option<Callee>,
        observer: &mut impl StackObserver,
    ) {
        let after_inner_call = core::mem::take(&mut self.after_inner_call);
        let Some(to) = to else {
            match transfer {
                Transfer::Return => self.truncate(self.depth.saturating_sub(1), observer),
                Transfer::InterruptReturn => self.truncate(0, observer),
                _ => {}
            }
            return;
        };
        match transfer {
            Transfer::Call(next) if self.is_inner_call(next, to, callee) => self.after_inner_call = true,
            Transfer::Call(next) | Transfer::Interrupt(next) => {
                let is_interrupt = matches!(transfer, Transfer::Interrupt(_));
                self.push(
                    CallFrame { returns_to: Some(next), is_interrupt, ..CallFrame::default() }.at(to, callee),
                    observer,
                );
            }
            Transfer::Jump | Transfer::Resume if self.calls_beyond != 0 => {}
            Transfer::Return | Transfer::InterruptReturn if self.calls_beyond != 0 => {
                self.calls_beyond -= u64::from(!after_inner_call);
            }
            Transfer::Jump => self.jump(to, callee, observer),
            Transfer::Return | Transfer::InterruptReturn | Transfer::Resume => {
                if let Some(index) = self.all().iter().rposition(|frame| frame.returns_to == Some(to)) {
                    self.truncate(index, observer);
                    self.run(to, callee, observer);
                } else if transfer == Transfer::Return {
                    self.stray_return(to, callee, after_inner_call, observer);
                } else if transfer == Transfer::InterruptReturn {
                    self.stray_interrupt_return(to, callee, observer);
                } else {
                    self.resume(to, callee, observer);
                }
            }
        }
    }

    fn all(&self) -> &[CallFrame] {
        self.storage.as_ref().get(..self.depth).unwrap_or_default()
    }

    fn is_on_top(&self, callee: Option<Callee>) -> bool {
        self.all().last().is_some_and(|top| top.function == callee.map(|callee| callee.function))
    }

    /// Retpolines make such calls, and so do code that asks for its own address and code that fills the return
    /// predictor after a VM exit.
    fn is_inner_call(&self, next: u64, to: u64, callee: Option<Callee>) -> bool {
        let is_short = to.wrapping_sub(next) <= MAX_RETPOLINE_SKIP;
        match callee {
            Some(Callee { is_start: true, .. }) => false,
            Some(Callee { is_thunk, .. }) => is_thunk && is_short || self.is_on_top(callee),
            None => is_short,
        }
    }

    fn push(&mut self, frame: CallFrame, observer: &mut impl StackObserver) {
        let Some(slot) = self.storage.as_mut().get_mut(self.depth) else {
            self.calls_beyond = self.calls_beyond.saturating_add(1);
            return;
        };
        *slot = frame;
        self.depth = self.depth.saturating_add(1);
        if !frame.is_thunk {
            observer.enter(&frame);
        }
    }

    fn truncate(&mut self, depth: usize, observer: &mut impl StackObserver) {
        for _ in self.all().iter().skip(depth).filter(|frame| !frame.is_thunk) {
            observer.leave();
        }
        (self.depth, self.calls_beyond) = (depth.min(self.depth), 0);
    }

    /// Makes the top frame the function at `to`. A tail call so takes its caller's place.
    fn run(&mut self, to: u64, callee: Option<Callee>, observer: &mut impl StackObserver) {
        if !self.is_on_top(callee) && !callee.is_some_and(|callee| callee.is_thunk) {
            let top = self.all().last().copied().unwrap_or_default();
            self.truncate(self.depth.saturating_sub(1), observer);
            self.push(top.at(to, callee), observer);
        }
    }

    /// Goes back to the function's innermost frame, and says whether it has one.
    fn unwind_to(&mut self, callee: Option<Callee>, observer: &mut impl StackObserver) -> bool {
        let Some(callee) = callee.filter(|callee| !callee.is_thunk) else { return false };
        let found = self.all().iter().rposition(|frame| frame.function == Some(callee.function));
        found.inspect(|index| self.truncate(index.saturating_add(1), observer)).is_some()
    }

    /// A jump into the middle of a caller is a longjmp or a thrown exception.
    fn jump(&mut self, to: u64, callee: Option<Callee>, observer: &mut impl StackObserver) {
        if callee.is_some_and(|callee| callee.is_start) || !self.unwind_to(callee, observer) {
            self.run(to, callee, observer);
        }
    }

    fn stray_return(
        &mut self,
        to: u64,
        callee: Option<Callee>,
        is_jump: bool,
        observer: &mut impl StackObserver,
    ) {
        if is_jump || callee.is_some_and(|callee| callee.is_start || callee.is_thunk) {
            return self.jump(to, callee, observer);
        }
        if self.unwind_to(callee, observer) {
            return;
        }
        // A frame whose call was seen, and that returns elsewhere, has changed to another stack.
        let is_other_stack = self.all().last().is_some_and(|top| top.returns_to.is_some());
        self.truncate(if is_other_stack { 0 } else { self.depth.saturating_sub(1) }, observer);
        self.push(CallFrame::default().at(to, callee), observer);
    }

    /// To a fault's fix-up, a signal's handler or a new program; or to the next instruction, to serialize.
    fn stray_interrupt_return(&mut self, to: u64, callee: Option<Callee>, observer: &mut impl StackObserver) {
        if callee.is_none() || !self.is_on_top(callee) {
            self.truncate(self.all().iter().rposition(|frame| frame.is_interrupt).unwrap_or(0), observer);
            self.resume(to, callee, observer);
        }
    }

    fn resume(&mut self, to: u64, callee: Option<Callee>, observer: &mut impl StackObserver) {
        let is_thunk = callee.is_some_and(|callee| callee.is_thunk);
        if !is_thunk && !self.is_on_top(callee) && !self.unwind_to(callee, observer) {
            self.push(CallFrame::default().at(to, callee), observer);
        }
    }
}
