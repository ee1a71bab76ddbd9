//! Each erratum, on a CPU that has it and on one that does not.

use ptcorr_core::packet::Packet::{self, *};
use ptcorr_core::stream::Errata;

use super::script::*;

const CODE: Pieces = &[(0x10, &[NOP, NOP, RET]), (0x20, &[RET])];
const AFTER_OVERFLOW: &str = "begin 10; 0 10 overflow; begin 20; 1 20>0 return end";

#[track_caller]
fn needs(erratum: Errata, code: Pieces<'_>, packets: &[Packet], expected: &str) {
    assert_eq!(flow_with(erratum, code, packets), expected);
    assert_eq!(flow_with(Errata::all(), code, packets), expected);
    assert_ne!(flow(code, packets), expected);
}

#[test]
fn bdm64_a_wrong_tip_before_an_abort() {
    let packets = [on(0x20), tip(0x10), ABORT, fup(0x30), tip(0x20), OFF];
    let expected = "begin 20; 1 20>10 return; 0 30>20 tx_abort; 1 20>0 return end";
    needs(Errata::BDM64, CODE, &packets, expected);
}

#[test]
fn bdm64_hides_no_missing_code_where_no_branch_came_before() {
    let packets = [Psb, fup(0x500), PsbEnd, ABORT, fup(0x30), tip(0x20)];
    let expected = "begin 500; 0 500 sync; 0 500 no-code; 0 30>20 tx_abort; 0 20 end";
    assert_eq!(flow_with(Errata::BDM64, CODE, &packets), expected);
}

#[test]
fn bdm70_a_fup_in_psb_before_tracing_begins() {
    let packets = [Psb, fup(0x10), PsbEnd, on(0x10), OFF];
    needs(Errata::BDM70, CODE, &packets, "begin 10; 0 10 sync; 3 12>0 return end");
}

#[test]
fn skd007_an_overflow_inside_a_cyc() {
    let bytes = [&trace(&[on(0x10)])[..], &[0x07], &encode(&[Ovf, fup(0x20), OFF]), &[0; 16]].concat();
    let flow = |errata| text(&records(config(errata), &sections(CODE), &bytes));
    assert_eq!(flow(Errata::SKD007), AFTER_OVERFLOW);
    assert!(!flow(Errata::empty()).contains("overflow"));
}

#[test]
fn skd010_no_fup_after_an_overflow() {
    let flow = |packets: &[_]| flow_with(Errata::SKD010, CODE, &[&[on(0x10), Ovf], packets].concat());
    assert_eq!(flow(&[tnt("tt"), tip(0x20), OFF]), AFTER_OVERFLOW);
    assert_eq!(flow(&[OFF, on(0x20), OFF]), AFTER_OVERFLOW.replace("overflow", "overflow; 0 0>0 end"));
    assert_eq!(flow(&[Psb, fup(0x20), PsbEnd, OFF]), AFTER_OVERFLOW.replace("20; ", "20; 0 20 sync; "));
}

#[test]
fn skd022_a_fup_at_a_vm_entry_that_ends_the_trace() {
    let packets = [on(0x10), fup(0x10), OFF];
    needs(Errata::SKD022, &[(0x10, VMRESUME)], &packets, "begin 10; 1 10>0 call end vmentry");
}

#[test]
fn skl014_no_target_for_a_jump_out_of_the_filter() {
    let code: Pieces = &[(0x10, &[JMP, 0, JMP, 0xc]), (0x20, &[RET])];
    let flow = |errata| {
        let mut config = config(errata);
        config.address_filters[1] = Some([0x10, 0x1f]);
        text(&records(config, &sections(code), &trace(&[on(0x10), OFF])))
    };
    assert_eq!(flow(Errata::SKL014), "begin 10; 1 10>12; 1 12>20 end");
    assert_eq!(flow(Errata::empty()), "begin 10; 1 10>12; 1 12>20; 1 20>0 return end");
}

#[test]
fn skl168_no_cyc_before_a_psb() {
    let before = [Tsc(1000), Cbr(30), on(0x20), Cyc(5), tip(0x20)];
    let after = [Psb, fup(0x20), Tsc(1100), Cbr(30), PsbEnd, Cyc(7), OFF];
    let records = records(config(Errata::SKL168), &sections(CODE), &trace(&[&before[..], &after].concat()));
    assert_eq!(records.iter().flat_map(|record| record.tsc()).collect::<Vec<_>>(), [1000, 1005, 1100, 1107]);
}

#[test]
fn apl11_a_tip_pgd_after_an_overflow() {
    needs(Errata::APL11, CODE, &[on(0x10), Ovf, OFF, on(0x20), OFF], AFTER_OVERFLOW);
}

#[test]
fn apl12_a_fup_after_an_overflow_while_tracing_is_off() {
    let code: Pieces = &[(0x10, &[NOP, NOP]), (0x20, &[RET])];
    let expected = "begin 10; 0 10 overflow; begin 11; begin 20; 1 20>0 return end";
    needs(Errata::APL12, code, &[on(0x10), Ovf, fup(0x11), on(0x20), OFF], expected);
    let packets = [on(0x10), Ovf, fup(0x11), Pip { cr3: 0x1000, non_root: false }, on(0x20), OFF];
    needs(Errata::APL12, code, &packets, &expected.replace("11; ", "11; 0 11 paging; "));
}

#[test]
fn skz84_a_stray_byte_after_a_tma() {
    let stray = SpoiledTma([1, 2, 3, 4, 5, tnt("t").encode()[0]]);
    let packets = [Psb, fup(0x20), Tsc(1000), stray, PsbEnd, OFF];
    assert_eq!(flow_with(Errata::SKZ84, CODE, &packets), "begin 20; 0 20 sync; 1 20>0 return end");
}
