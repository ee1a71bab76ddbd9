//! The last IP, and what a FUP belongs to.

use ptcorr_tests::ip::{low32, low48, signed48};

use super::*;

/// Where a VM entry with this target goes, after those packets.
#[track_caller]
fn expanded(before: &[Packet], target: Ip) -> Option<u64> {
    last(Kind::Entry, &[IN_HOST, before, &[GUEST, Tip(target)]]).guest_ip
}

/// Whether the FUP after these packets counts as the place at which the guest stops.
#[track_caller]
fn fup_is_source(before: &[Packet]) -> bool {
    let source = last(Kind::Exit, &[IN_GUEST, before, EXIT]).guest_ip;
    assert!(source.is_none_or(|ip| ip == KERNEL | 0x2222), "{source:x?}");
    source.is_some()
}

#[test]
fn each_form_takes_the_rest_from_the_last_ip() {
    for (target, address) in [
        (low16(0x1234), Some(0xffff_8888_4444_1234)),
        (low32(0x1234), Some(0xffff_8888_0000_1234)),
        (low48(0x1234), Some(0xffff_0000_0000_1234)),
        (signed48(0x7000_0000_1234), Some(0x7000_0000_1234)),
        (Ip::full(0x0123_4567_89ab_cdef), Some(0x0123_4567_89ab_cdef)),
        (SUPPRESSED, None),
    ] {
        assert_eq!(expanded(&[], target), address, "{target:?}");
    }
    assert_eq!(expanded(&[Tip(Ip::full(0))], signed48(0x8000_0000_1234)), Some(0xffff_8000_0000_1234));
}

#[test]
fn every_packet_with_an_address_sets_the_last_ip_and_one_without_leaves_it() {
    for packet in [Tip, TipPge, TipPgd, Fup] {
        assert_eq!(expanded(&[packet(Ip::full(0x5_0000)), TNT], low16(1)), Some(0x5_0001));
        assert_eq!(expanded(&[packet(SUPPRESSED), TNT], low16(1)), Some(KERNEL | 1));
    }
    let bound = [ExStop { fup: true }, Fup(Ip::full(0x5_0000))];
    assert_eq!(expanded(&bound, low16(1)), Some(0x5_0001));
}

#[test]
fn psb_resets_the_last_ip() {
    assert_eq!(expanded(&[Psb, HOST, PsbEnd], low16(1)), Some(1));
}

#[test]
fn the_last_ip_is_kept_through_a_long_run_of_branches() {
    let tips =
        [Ip::full(0x1111 << 48), signed48(0x2222 << 32), low48(0x3333 << 32), low32(0x4444 << 16), low16(5)];
    let filler = [TNT, Cyc(3), Pad, TNT].repeat(10);
    for (first, second) in tips.iter().flat_map(|first| tips.map(|second| (*first, second))) {
        let run = [&filler[..], &[Tip(first)], &filler, &[Tip(second)], &filler].concat();
        let address = [first, second, low16(9)].iter().try_fold(KERNEL, |last, ip| ip.expand(last));
        assert_eq!(expanded(&run, low16(9)), address, "{first:?} {second:?}");
    }
}

/// Those that say whether a FUP follows.
fn announcers(fup: bool) -> [Packet; 5] {
    [
        Ptw { payload: 1, wide: false, fup },
        ExStop { fup },
        Bep { fup },
        Cfe { kind: 1, vector: 32, fup },
        Trig { vector: 1, count: None, multiple: false, fup },
    ]
}

#[test]
fn a_fup_belongs_to_the_packet_that_announces_it() {
    assert!(fup_is_source(&[]));
    for fup in [false, true] {
        for packet in announcers(fup) {
            assert_eq!(fup_is_source(&[packet]), !fup, "{packet:?}");
        }
    }
}

#[test]
fn a_fup_belongs_to_a_change_of_mode_but_is_the_source_of_an_abort() {
    assert!(!fup_is_source(&[ModeExec { long: true, default_32: false, interrupts: true }]));
    assert!(!fup_is_source(&[ModeTsx { in_transaction: true, abort: false }]));
    assert!(!fup_is_source(&[ModeTsx { in_transaction: false, abort: false }]));
    assert!(fup_is_source(&[ModeTsx { in_transaction: false, abort: true }]));
}

#[test]
fn a_packet_takes_one_fup_and_waits_for_it_only_until_a_branch() {
    let announcer = ExStop { fup: true };
    assert!(!fup_is_source(&[announcer, Pad, Cyc(9), Mtc(1), Cbr(24)]));
    for ender in [FUP, TNT, LongTnt { bits: 0, count: 20 }, TIP, ENABLE, GUEST] {
        assert!(fup_is_source(&[announcer, ender]), "{ender:?}");
    }
}

#[test]
fn a_fup_in_psb_is_no_source() {
    assert_eq!(story_of(&[IN_GUEST, &[DISABLE]]), "in-guest");
    assert_eq!(story_of(&[IN_GUEST, &[FUP, DISABLE]]), "in-guest trace-off");
    assert_eq!(last(Kind::Exit, &[IN_GUEST, &[HOST, TIP]]).guest_ip, None);
}

#[test]
fn the_fup_after_an_overflow_says_where_tracing_resumes_whatever_modes_come_first() {
    let exec = ModeExec { long: true, default_32: false, interrupts: false };
    for modes in [&[][..], &[exec], &[ModeTsx { in_transaction: true, abort: false }]] {
        assert_eq!(story_of(&[IN_GUEST, &[Ovf], modes, &[FUP, HOST, TIP]]), "in-guest overflow in-host");
        assert_eq!(story_of(&[IN_GUEST, &[Ovf], modes, &[FUP], EXIT]), "in-guest overflow vm-exit?");
    }
}

#[test]
fn the_fup_after_a_vm_exits_cfe_is_its_source() {
    assert!(fup_is_source(&[ExStop { fup: true }, Cfe { kind: 8, vector: 0, fup: true }]));
}
