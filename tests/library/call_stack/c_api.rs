//! A call stack as C keeps it.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every call passes live locals")]

use ptcorr_ffi::branch::*;
use ptcorr_ffi::flow::*;
use ptcorr_ffi::status::*;

#[test]
fn c_follows_calls_and_hears_which_frames_stay() {
    let mut stack = ptcorr_call_stack { opaque: [0; _] };
    assert_eq!(unsafe { ptcorr_call_stack_init(&mut stack, size_of_val(&stack)) }, PTCORR_OK);
    // Function `n` lies at `0x100 * n`.
    let mut follow = |record: ptcorr_flow_record| {
        let callee = PTCORR_CALLEE_KNOWN | if record.to & 0xff == 0 { PTCORR_CALLEE_START } else { 0 };
        let (function, mut kept) = ((record.to >> 8) as u32, usize::MAX);
        assert_eq!(
            unsafe { ptcorr_call_stack_follow(&mut stack, &record, callee, function, &mut kept) },
            PTCORR_OK
        );
        let frame = |index| {
            let mut address = 0;
            (unsafe { ptcorr_call_stack_frame(&stack, index, &mut address) } == PTCORR_OK).then_some(address)
        };
        (kept, (0..).map_while(frame).collect::<Vec<_>>())
    };
    let branch = |flag, from, to| ptcorr_flow_record {
        kind: PTCORR_FLOW_BRANCH,
        branch_flags: PTCORR_IP_FLAG_BRANCH | flag,
        from,
        to,
        length: 5,
        ..Default::default()
    };
    assert_eq!(follow(branch(PTCORR_IP_FLAG_TRACE_BEGIN, 0, 0x110)), (0, vec![0x110]));
    assert_eq!(follow(branch(PTCORR_IP_FLAG_CALL, 0x120, 0x200)), (1, vec![0x110, 0x200]));
    assert_eq!(follow(branch(0, 0x210, 0x300)), (1, vec![0x110, 0x300]));
    assert_eq!(follow(branch(PTCORR_IP_FLAG_RETURN, 0x310, 0x125)), (1, vec![0x110]));
    let gap =
        ptcorr_flow_record { kind: PTCORR_FLOW_OVERFLOW, flags: PTCORR_FLOW_IS_GAP, ..Default::default() };
    assert_eq!(follow(gap), (0, vec![]));
}
