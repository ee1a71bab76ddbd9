//! Missing or wrong code, and missing trace.

use ptcorr_core::flow::{Cache, CodeSections, FlowDecoder, FlowRecord};
use ptcorr_core::packet::Packet::*;
use ptcorr_core::stream::Errata;

use super::script::*;

const GOES_ON: &str = "begin 20; 1 20>0 return end";

#[test]
fn missing_code_is_one_gap_up_to_the_next_tip_that_has_code() {
    let code: Pieces = &[(0x10, JMP_RAX), (0x20, &[RET])];
    let packets = [on(0x10), tip(0x500), tnt("tn"), tip(0x600), tip(0x700), tnt("t"), tip(0x20), OFF];
    assert_eq!(flow(code, &packets), format!("begin 10; 1 10>500; 0 500 no-code; {GOES_ON}"));
}

#[test]
fn instructions_before_the_end_of_the_code_are_given() {
    let code: Pieces = &[(0x10, &[NOP, NOP, 0xb8, 1]), (0x20, &[RET])];
    assert_eq!(flow(code, &[on(0x10), tip(0x20), OFF]), format!("begin 10; 2 12 no-code; {GOES_ON}"));
}

#[test]
fn bytes_that_are_no_instruction_are_a_gap() {
    let code: Pieces = &[(0x10, &[NOP, 0x06]), (0x20, &[RET])];
    assert_eq!(flow(code, &[on(0x10), tip(0x20), OFF]), format!("begin 10; 1 11 bad-instruction; {GOES_ON}"));
}

#[test]
fn a_trace_that_does_not_fit_the_code_is_a_gap() {
    let after = |bytes, packets: &[_]| {
        flow(&[(0x10, bytes), (0x20, &[RET])], &[&[on(0x10)], packets, &[OFF]].concat())
    };
    let expected = format!("begin 10; 0 10 mismatch; {GOES_ON}");
    assert_eq!(after(&[JZ, 0], &[tip(0x20)]), expected);
    assert_eq!(after(&[RET], &[tnt("n"), tip(0x20)]), expected);
    assert_eq!(after(&[RET], &[on(0x20)]), expected);
    assert_eq!(after(JMP_RAX, &[tnt("t"), tnt("t"), Psb, PsbEnd, on(0x20)]), expected);
    let expected = "begin 10; 0 10 mismatch; begin 20; 0 20 sync; 1 20>0 return end";
    assert_eq!(after(&[JMP, 0, RET], &[Psb, fup(0x20), PsbEnd]), expected);
}

#[test]
fn a_loop_that_uses_no_trace_is_found_and_not_run() {
    let code: Pieces = &[(0x10, &[NOP, JMP, 0, NOP, JMP, 0, JMP, 0xfb]), (0x20, &[RET])];
    assert_eq!(flow(code, &[on(0x10), tip(0x20), OFF]), format!("begin 10; 0 10 endless-loop; {GOES_ON}"));
    assert_eq!(flow(code, &[on(0x10), OFF]), "begin 10; 0 10 endless-loop; 0 0>0 end");
    let recursion: Pieces = &[(0x10, &[CALL, 0xfb, 0xff, 0xff, 0xff])];
    assert_eq!(flow(recursion, &[on(0x10), tnt("t")]), "begin 10; 0 10 endless-loop");
}

#[test]
fn no_return_is_guessed_across_missing_code() {
    let code: Pieces = &[(0x10, CALL_RAX), (0x20, &[RET])];
    let expected = "begin 10; 1 10>500 call; 0 500 no-code; begin 20; 0 20 unknown-return";
    assert_eq!(flow(code, &[on(0x10), tip(0x500), tip(0x20), tnt("t")]), expected);
}

#[test]
fn once_tips_are_deferred_a_gap_lasts_until_a_fup() {
    let code: Pieces = &[(0x10, JMP_RAX), (0x20, &[JZ, 0, 0xff, 0xe0]), (0x30, &[RET])];
    let packets = [on(0x10), tnt("n"), tip(0x20), tip(0x500), tnt("t"), tip(0x20), fup(0x22), tip(0x30), OFF];
    assert_eq!(
        flow(code, &packets),
        "begin 10; 1 10>20; 2 22>500; 0 500 no-code; 0 22>30 call async interrupt; 1 30>0 return end"
    );
}

#[test]
fn an_overflow_ends_at_a_fup_or_where_tracing_begins() {
    let code: Pieces = &[(0x10, &[JZ, 0, NOP, NOP]), (0x20, &[RET])];
    for packet in [fup(0x20), on(0x20)] {
        let text = flow(code, &[on(0x10), tnt("n"), Ovf, packet, OFF]);
        assert_eq!(text, format!("begin 10; 1 12 overflow; {GOES_ON}"));
    }
}

#[test]
fn damage_lasts_until_a_psb() {
    let bytes =
        [&trace(&[on(0x20)])[..], &[0x02, 0xff], &encode(&[tip(0x20)]), &trace(&[on(0x20), OFF])].concat();
    let records = records(config(Errata::empty()), &sections(&[(0x20, &[RET])]), &bytes);
    assert_eq!(text(&records), format!("begin 20; 0 20 damage; {GOES_ON}"));
}

#[test]
fn a_loss_lasts_until_a_psb_unless_a_packet_is_known_to_follow() {
    for (starts_with_packet, expected) in [(false, 1), (true, 2)] {
        let (sections, mut decoder) =
            (sections(&[(0x20, &[RET])]), FlowDecoder::new(config(Errata::empty())));
        let (mut room, mut all) = ([FlowRecord::EMPTY; 8], Vec::new());
        for bytes in [trace(&[on(0x20)]), [encode(&[on(0x20), OFF]), trace(&[on(0x20), OFF])].concat()] {
            let count = decoder.decode(
                &mut &bytes[..],
                &mut CodeSections(&sections),
                &mut Cache::new(&mut []),
                &mut room,
            );
            all.extend_from_slice(&room[..count]);
            decoder.mark_loss(starts_with_packet);
        }
        assert_eq!(text(&all), format!("begin 20; 0 20 lost{}", format!("; {GOES_ON}").repeat(expected)));
    }
}
