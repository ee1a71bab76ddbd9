//! Each rule of a call stack, on a few transfers.

use ptcorr_core::flow::{CallFrame, CallStack, Callee, StackObserver, Transfer};

use Transfer::{Call, Interrupt, InterruptReturn, Jump, Resume, Return};

/// Function `n` lies at `0x100 * n`. This one is a thunk.
const THUNK: u64 = 0xe00;
/// From here on there are no symbols.
const STRIPPED: u64 = 0x1000;

/// The stack as its observer hears of it.
struct Heard(Vec<u64>);

impl StackObserver for Heard {
    fn enter(&mut self, frame: &CallFrame) {
        self.0.push(frame.address() >> 8);
    }

    fn leave(&mut self) {
        self.0.pop().unwrap();
    }
}

/// Follows each transfer to its address, or with 0 out of the trace, and checks the functions after it.
#[track_caller]
fn check(steps: &[(Transfer, u64, &[u64])]) {
    let (mut stack, mut heard) = (CallStack::new([CallFrame::default(); 4]), Heard(Vec::new()));
    for (index, &(transfer, to, expected)) in steps.iter().enumerate() {
        let callee =
            Callee { function: (to >> 8) as u32, is_start: to & 0xff == 0, is_thunk: to & !0xff == THUNK };
        stack.follow(transfer, (to != 0).then_some(to), (to < STRIPPED).then_some(callee), &mut heard);
        assert_eq!(heard.0, expected, "step {index}");
        assert!(
            stack.frames().map(|frame| frame.address() >> 8).eq(expected.iter().copied()),
            "step {index}"
        );
    }
}

#[test]
fn a_tail_call_takes_its_callers_place() {
    check(&[
        (Resume, 0x110, &[1]),
        (Call(0x120), 0x200, &[1, 2]),
        (Jump, 0x300, &[1, 3]),
        (Return, 0x120, &[1]),
    ]);
}

#[test]
fn a_return_below_the_first_frame_finds_the_caller() {
    check(&[
        (Resume, 0x310, &[3]),
        (Return, 0x210, &[2]),
        (Return, 0x110, &[1]),
        (Call(0x120), 0x200, &[1, 2]),
    ]);
}

#[test]
fn retpolines_and_return_thunks_get_no_frame() {
    check(&[
        (Resume, 0x110, &[1]),
        (Call(0x120), THUNK, &[1]),
        (Call(THUNK + 5), THUNK + 6, &[1]),
        (Return, 0x200, &[1, 2]),
        (Jump, THUNK, &[1, 2]),
        (Call(THUNK + 5), THUNK + 6, &[1, 2]),
        (Return, 0x300, &[1, 3]),
        (Jump, THUNK + 0x80, &[1, 3]),
        (Return, 0x120, &[1]),
    ]);
}

#[test]
fn a_retpoline_without_symbols_does_not_deepen_the_stack() {
    check(&[
        (Resume, 0x1110, &[0x11]),
        (Call(0x1120), 0x1200, &[0x11, 0x12]),
        (Call(0x1205), 0x120c, &[0x11, 0x12]),
        (Return, 0x1300, &[0x11, 0x12]),
        (Return, 0x1120, &[0x11]),
    ]);
}

#[test]
fn calls_that_only_fill_the_return_predictor_are_no_frames() {
    let stuffing = [(Call(0x215), 0x216, &[1, 2][..]); 32];
    check(
        &[
            &[(Resume, 0x110, &[1][..]), (Call(0x120), 0x200, &[1, 2])],
            &stuffing[..],
            &[(Return, 0x120, &[1])],
        ]
        .concat(),
    );
}

#[test]
fn an_interrupt_ends_where_it_returns_even_to_a_fix_up() {
    for back in [0x118, 0x1f0] {
        check(&[
            (Resume, 0x110, &[1]),
            (Interrupt(0x118), 0x200, &[1, 2]),
            (Call(0x210), 0x300, &[1, 2, 3]),
            (InterruptReturn, 0x320, &[1, 2, 3]),
            (Jump, 0x400, &[1, 2, 4]),
            (InterruptReturn, back, &[1]),
        ]);
    }
}

#[test]
fn an_interrupt_inside_a_thunk_keeps_the_call() {
    check(&[
        (Resume, 0x110, &[1]),
        (Call(0x120), THUNK, &[1]),
        (Interrupt(THUNK), 0x400, &[1, 4]),
        (InterruptReturn, THUNK, &[1]),
        (Jump, 0x200, &[1, 2]),
        (Return, 0x120, &[1]),
    ]);
}

#[test]
fn longjmp_unwinds_and_another_stack_replaces() {
    let deep = [(Resume, 0x110, &[1][..]), (Call(0x120), 0x200, &[1, 2]), (Call(0x220), 0x300, &[1, 2, 3])];
    for last in
        [(Jump, 0x150, &[1][..]), (Return, 0x150, &[1]), (Return, 0x550, &[5]), (InterruptReturn, 0, &[])]
    {
        check(&[&deep[..], &[last]].concat());
    }
}

#[test]
fn a_system_call_that_is_not_traced_keeps_the_stack() {
    check(&[
        (Resume, 0x110, &[1]),
        (Call(0x120), 0x200, &[1, 2]),
        (Interrupt(0x212), 0, &[1, 2]),
        (Resume, 0x212, &[1, 2]),
    ]);
}

#[test]
fn recursion_beyond_the_storage_comes_back_to_the_right_frame() {
    const FULL: &[u64] = &[1, 2, 2, 2];
    let start = [(Resume, 0x110, &[1][..]), (Call(0x120), 0x200, &[1, 2]), (Call(0x220), 0x200, &[1, 2, 2])];
    let end = [(Return, 0x220, &[1, 2, 2][..]), (Return, 0x220, &[1, 2]), (Return, 0x120, &[1])];
    check(&[&start[..], &[(Call(0x220), 0x200, FULL); 11], &[(Return, 0x220, FULL); 10], &end].concat());
}
