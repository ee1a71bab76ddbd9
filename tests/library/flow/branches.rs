//! How each kind of branch and event binds to its packets.

use ptcorr_core::flow::ExecMode;
use ptcorr_core::packet::Packet::{self, *};
use ptcorr_core::stream::Errata;

use super::script::*;

#[test]
fn a_conditional_takes_one_outcome_and_gives_a_record_only_if_taken() {
    let code: Pieces = &[(0x10, &[NOP, JZ, 0xfd, JZ, 0xfb, RET])];
    let expected = "begin 10; 2 11>10 conditional; 3 13>10 conditional; 4 15>0 return end";
    assert_eq!(flow(code, &[on(0x10), tnt("tntnn"), OFF]), expected);
    assert_eq!(flow(code, &[on(0x10), tnt("tn"), tnt("t"), tnt("nn"), OFF]), expected);
}

#[test]
fn a_long_tnt_holds_47_outcomes() {
    let text = flow(&[(0x10, &[JZ, 0xfe, RET])], &[on(0x10), tnt(&("t".repeat(46) + "n")), OFF]);
    assert_eq!(text, format!("begin 10; {}2 12>0 return end", "1 10>10 conditional; ".repeat(46)));
}

#[test]
fn each_instruction_that_sends_a_tip_has_the_flags_of_perf() {
    let cases: [(&[u8], &str); 17] = [
        (JMP_RAX, ""),
        (CALL_RAX, " call"),
        (&[RET], " return"),
        (&[0xc2, 8, 0], " return"),
        (&[0xff, 0x28], ""),
        (&[0xff, 0x18], " call"),
        (&[0x48, 0xcb], " return"),
        (&[0xcd, 0x80], " call interrupt"),
        (&[0x48, 0xcf], " return interrupt"),
        (&[0xf2, 0x0f, 0x01, 0xca], " return interrupt"),
        (&[0xf3, 0x0f, 0x01, 0xca], " return interrupt"),
        (&[0xf3, 0x0f, 0x01, 0xec], " return interrupt"),
        (&[0x0f, 0x05], " call syscallret"),
        (&[0x0f, 0x34], " call syscallret"),
        (&[0x48, 0x0f, 0x07], " return syscallret"),
        (&[0x0f, 0x35], " return syscallret"),
        (&[0xd5, 0, 0xa1, 0x20, 0, 0, 0, 0, 0, 0, 0], ""),
    ];
    for (bytes, flags) in cases {
        let text = flow(&[(0x10, bytes)], &[on(0x10), tip(0x20)]);
        assert_eq!(text, format!("begin 10; 1 10>20{flags}; 0 20 end"), "{bytes:x?}");
    }
}

#[test]
fn a_return_is_a_bit_or_a_tip() {
    let code: Pieces = &[(0x10, &[CALL, 0xb, 0, 0, 0, RET]), (0x20, &[RET])];
    for packet in [tnt("t"), tip(0x15)] {
        let expected = "begin 10; 1 10>20 call; 1 20>15 return; 1 15>0 return end";
        assert_eq!(flow(code, &[on(0x10), packet, OFF]), expected);
    }
}

#[test]
fn a_call_of_the_next_instruction_has_no_return() {
    let code: Pieces = &[(0x10, &[CALL, 0xb, 0, 0, 0]), (0x20, &[CALL, 0, 0, 0, 0, 0x58, RET])];
    let expected = "begin 10; 1 10>20 call; 1 20>25 call; 2 26>15 return; 0 15 end";
    assert_eq!(flow(code, &[on(0x10), tnt("t")]), expected);
}

#[test]
fn the_return_of_a_retpoline_drops_its_call() {
    let thunk: &[u8] = &[CALL, 1, 0, 0, 0, 0xcc, RET];
    let code: Pieces = &[(0x10, &[CALL, 0xb, 0, 0, 0]), (0x20, thunk), (0x30, &[RET])];
    let expected = "begin 10; 1 10>20 call; 1 20>26 call; 1 26>30 return; 1 30>15 return; 0 15 end";
    assert_eq!(flow(code, &[on(0x10), tip(0x30), tnt("t")]), expected);
}

#[test]
fn only_the_last_64_calls_are_kept() {
    let code: Pieces = &[(0x10, &[JZ, 5, CALL, 0xf9, 0xff, 0xff, 0xff, RET])];
    let packets = [&[on(0x10)][..], &[tnt("n"); 70], &[tnt("t"); 66]].concat();
    let text = flow(code, &packets);
    assert_eq!(text.matches("1 17>17 return").count(), 64);
    assert!(text.ends_with("0 17 unknown-return"), "{text}");
}

#[test]
fn a_psb_forgets_the_calls() {
    let code: Pieces = &[(0x10, &[CALL, 0xb, 0, 0, 0]), (0x20, &[RET])];
    let expected = "begin 10; 1 10>20 call; 0 20 sync; 0 20 unknown-return";
    assert_eq!(flow(code, &[on(0x10), Psb, fup(0x20), PsbEnd, tnt("t")]), expected);
}

#[test]
fn a_tip_may_come_after_the_outcomes_of_later_branches() {
    let code: Pieces = &[(0x10, &[JZ, 0, 0xff, 0xd0]), (0x20, &[JZ, 0, RET])];
    let expected = "begin 10; 2 12>20 call; 1 20>22 conditional; 1 22>14 return; 0 14 end";
    assert_eq!(flow(code, &[on(0x10), tnt("n"), tip(0x20), tnt("tt")]), expected);
    assert_eq!(flow(code, &[on(0x10), tnt("ntt"), tip(0x20)]), expected);
}

#[test]
fn an_interrupt_comes_before_the_instruction_that_its_fup_names() {
    let code: Pieces = &[(0x10, &[NOP, JMP, 0, NOP, NOP, RET]), (0x20, &[0x48, 0xcf])];
    assert_eq!(
        flow(code, &[on(0x10), fup(0x14), tip(0x20), tip(0x14), fup(0x14), OFF]),
        "begin 10; 2 11>13; 1 14>20 call async interrupt; 1 20>14 return interrupt; 0 14>0 async end"
    );
}

#[test]
fn an_interrupt_ends_a_jump_to_itself() {
    let text = flow(&[(0x10, &[NOP, JMP, 0xfe])], &[on(0x10), fup(0x11), OFF]);
    assert_eq!(text, "begin 10; 1 11>0 async end");
}

#[test]
fn a_filter_ends_the_trace_where_the_code_leaves_it() {
    let ends = |bytes, packet| flow(&[(0x10, bytes)], &[on(0x10), packet]);
    assert_eq!(ends(&[JMP, 0, JMP, 0xc], off_to(0x20)), "begin 10; 1 10>12; 1 12>20 end");
    assert_eq!(ends(&[NOP, NOP, NOP, RET], off_to(0x12)), "begin 10; 2 11>12 end");
    assert_eq!(ends(&[JZ, 0xe], off_to(0x20)), "begin 10; 1 10>20 conditional end");
    assert_eq!(ends(&[NOP, 0x0f, 0x22, 0xd8, NOP], OFF), "begin 10; 2 11>0 end");
}

#[test]
fn a_load_of_cr3_on_the_way_to_user_mode_does_not_end_the_trace() {
    let code = [MOV_CR3, &[NOP, 0x48, 0x0f, 0x07]].concat();
    let text = flow(&[(0x10, &code)], &[on(0x10), Pip { cr3: 0x1000, non_root: false }, OFF]);
    assert_eq!(text, "begin 10; 1 10 paging; 2 14>0 return syscallret end");
}

#[test]
fn a_transaction_begins_and_then_commits_or_aborts() {
    let code: Pieces = &[(0x10, &[NOP; 8]), (0x20, &[RET])];
    let tsx = |in_transaction| ModeTsx { in_transaction, abort: false };
    let ends = |last: &[Packet]| flow(code, &[&[on(0x10), tsx(true), fup(0x11)], last].concat());
    let begin = "begin 10; 1 11 transaction-begin";
    assert_eq!(ends(&[tsx(false), fup(0x13)]), format!("{begin}; 2 13 transaction-commit; 0 13 end"));
    assert_eq!(
        ends(&[ABORT, fup(0x13), tip(0x20), OFF]),
        format!("{begin}; 2 13>20 tx_abort in_tx; 1 20>0 return end")
    );
}

#[test]
fn a_ptw_binds_to_the_next_ptwrite() {
    let code: Pieces = &[(0x10, &[NOP, 0xf3, 0x0f, 0xae, 0xe0, 0xf3, 0x0f, 0xae, 0xe0])];
    let ptw = |payload, fup| Ptw { payload, wide: false, fup };
    let trace = trace(&[on(0x10), ptw(7, true), fup(0x11), ptw(8, false)]);
    let records = records(config(Errata::empty()), &sections(code), &trace);
    assert_eq!(text(&records), "begin 10; 2 11 ptwrite; 1 15 ptwrite; 0 19 end");
    assert_eq!(records.iter().filter_map(|record| record.payload()).collect::<Vec<_>>(), [7, 8]);
}

#[test]
fn the_fup_of_a_power_event_is_no_interrupt() {
    let packets = [on(0x10), ExStop { fup: true }, fup(0x11), tip(0x20)];
    assert_eq!(flow(&[(0x10, &[NOP, 0xf4, RET])], &packets), "begin 10; 3 12>20 return; 0 20 end");
}

#[test]
fn the_mode_changes_with_the_next_tip() {
    // In 64, 32 and 16 bits, these are two, four and seven instructions.
    let code: Pieces = &[(0x10, &[0x48, 0xb8, 0, 0, NOP, NOP, 0xb8, 0, 0, NOP, 0xcb, 0xcb])];
    let mode = |long, default_32| ModeExec { long, default_32, interrupts: false };
    let trace = trace(&[on(0x10), mode(false, true), tip(0x10), mode(false, false), tip(0x10), OFF]);
    let records = records(config(Errata::empty()), &sections(code), &trace);
    let runs: Vec<_> = records[1..].iter().map(|record| (record.mode, record.instructions)).collect();
    assert_eq!(runs, [(ExecMode::Bits64, 2), (ExecMode::Bits32, 4), (ExecMode::Bits16, 7)]);
}

#[test]
fn a_jump_wraps_at_the_end_of_a_short_address() {
    let mode = |default_32| ModeExec { long: false, default_32, interrupts: false };
    let code: Pieces = &[(0xffff_fff0, &[JMP, 0x1e]), (0x10, &[RET])];
    let expected = "begin fffffff0; 1 fffffff0>10; 1 10>0 return end";
    assert_eq!(flow(code, &[mode(true), on(0xffff_fff0), OFF]), expected);
    let code: Pieces = &[(0xf_f000, &[0xe9, 0x0d, 0x10]), (0xf_0010, &[RET])];
    let expected = "begin ff000; 1 ff000>f0010; 1 f0010>0 return end";
    assert_eq!(flow(code, &[mode(false), on(0xf_f000), OFF]), expected);
}

#[test]
fn an_instruction_may_straddle_sections() {
    let code: Pieces = &[(0x10, &[NOP, 0xb8, 1]), (0x13, &[2]), (0x14, &[3, 4, RET])];
    assert_eq!(flow(code, &[on(0x10), OFF]), "begin 10; 3 16>0 return end");
}

#[test]
fn a_run_may_be_longer_than_any_block() {
    let code = [&[NOP; 0x1000][..], &[RET]].concat();
    assert_eq!(flow(&[(0, &code)], &[on(0), OFF]), "begin 0; 4097 1000>0 return end");
}
