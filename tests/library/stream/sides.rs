//! Who runs, under which VMCS, and which stamps there are.

use ptcorr_core::correlate::{Buffer, Config, arrange, scan};
use ptcorr_core::packet::NO_VMCS;

use super::*;

#[test]
fn nothing_counts_before_the_first_psb() {
    assert_eq!(story_of(&[&[Tsc(5), HOST], ENTRY, EXIT, IN_GUEST]), "in-guest");
}

#[test]
fn a_pip_is_a_transition_only_if_it_changes_the_side() {
    assert_eq!(story_of(&[IN_HOST, &[HOST], ENTRY, &[GUEST], EXIT, &[HOST]]), "in-host vm-entry vm-exit");
}

#[test]
fn a_pip_in_psb_only_states_the_side() {
    assert_eq!(story_of(&[IN_GUEST, IN_GUEST]), "in-guest");
    assert_eq!(story_of(&[IN_GUEST, IN_HOST]), "in-guest lost in-host");
}

#[test]
fn the_side_outlives_a_psb_that_does_not_state_it() {
    assert_eq!(story_of(&[IN_GUEST, &[DISABLE, Psb, PsbEnd, HOST, ENABLE]]), "in-guest vm-exit");
}

#[test]
fn a_vmcs_packet_shows_the_host_unless_it_is_in_psb() {
    let unknown = &[Psb, Vmcs(7), Tsc(1000), PsbEnd];
    assert_eq!(story_of(&[unknown]), "");
    assert_eq!(story_of(&[unknown, &[Vmcs(8)], ENTRY]), "in-host vmcs-load vm-entry");
    assert_eq!(story_of(&[IN_GUEST, &[Vmcs(8)]]), "in-guest lost in-host vmcs-load");
}

#[test]
fn a_vmcs_holds_until_another_is_stated() {
    let vmcs_after = |packets| last(Kind::Entry, &[IN_HOST, packets, ENTRY]).vmcs;
    assert_eq!(vmcs_after(&[Psb, HOST, PsbEnd]), Some(7));
    assert_eq!(vmcs_after(&[Psb, HOST, Vmcs(8), PsbEnd]), Some(8));
    assert_eq!(vmcs_after(&[Vmcs(9)]), Some(9));
    assert_eq!(vmcs_after(&[Vmcs(NO_VMCS)]), None);
}

#[test]
fn after_an_overflow_the_vmcs_is_in_doubt_until_it_is_stated() {
    let overflowed = |packets| story_of(&[IN_HOST, &[Ovf, FUP, HOST, TNT], packets, ENTRY]);
    assert_eq!(overflowed(&[]), "in-host overflow in-host vm-entry?");
    assert_eq!(overflowed(&[Psb, HOST, PsbEnd]), "in-host overflow in-host vm-entry?");
    assert_eq!(overflowed(&[Psb, HOST, Vmcs(7), PsbEnd]), "in-host overflow in-host vm-entry");
    assert_eq!(overflowed(&[Vmcs(7)]), "in-host overflow in-host vmcs-load vm-entry");
}

#[test]
fn an_overflow_forgets_the_side() {
    assert_eq!(story_of(&[IN_GUEST, &[Ovf, FUP, TNT, HOST, TNT]]), "in-guest overflow in-host");
}

#[test]
fn an_overflow_ends_a_psb() {
    assert_eq!(story_of(&[IN_HOST, &[Psb, Ovf, FUP, Vmcs(8)]]), "in-host overflow in-host vmcs-load");
}

#[test]
fn damage_forgets_all_and_nothing_counts_until_a_psb() {
    let rest = encode(&[EXIT, &[Psb, HOST, Tsc(5000), PsbEnd], ENTRY]);
    let found = events_under(Errata::all(), &[&encode(&[IN_GUEST])[..], b"\x02\xff", &rest].concat());
    assert_eq!((story(&found).as_str(), found[3].vmcs), ("in-guest lost in-host vm-entry", None));
}

#[test]
fn with_tracing_off_a_guest_may_exit_but_the_host_stays() {
    for off in [&[TraceStop][..], &[FUP, DISABLE]] {
        assert_eq!(story_of(&[IN_HOST, off, &[ENABLE]]), "in-host trace-off in-host");
        assert_eq!(story_of(&[IN_GUEST, off, &[ENABLE, TNT]]), "in-guest trace-off");
    }
}

#[test]
fn a_cfe_marks_a_transition_that_has_no_pip() {
    let cfe = |kind| Cfe { kind, vector: 0xec, fup: true };
    let data = [Evd { kind: 0, payload: 5 }, Evd { kind: 1, payload: 0x181 }, Evd { kind: 2, payload: 48 }];
    for (kind, vector) in [(8, None), (9, Some(0xec))] {
        let found = events(&[IN_HOST, &[cfe(7), FUP, TIP], &data, &[cfe(kind), FUP, TIP], ENTRY]);
        assert_eq!(story(&found), "in-host vm-entry vm-exit vm-entry");
        let exit = found[2];
        assert_eq!((exit.exit_reason, exit.exit_qualification, exit.vector), (Some(48), Some(0x181), vector));
    }
    assert_eq!(story_of(&[IN_HOST, &[cfe(1), FUP, TIP]]), "in-host");
}

#[test]
fn only_item_2_of_a_wide_basic_pebs_block_is_a_stamp() {
    let stamps = |packets: &[Packet]| {
        let (bytes, mut config, mut count) = (encode(&[IN_HOST, packets]), Config::default(), 0);
        let mut buffers = [Buffer::new(&bytes, 0)];
        let end = arrange(&mut buffers);
        config.verify = true;
        scan(&config, &buffers, 0..end, |_| count += 1);
        count
    };
    for (kind, wide, id, more) in [(4, true, 2, 1), (4, true, 1, 0), (1, true, 2, 0), (4, false, 2, 0)] {
        let block = [Bbp { kind, wide }, Bip { id, payload: 2000, wide }, Bep { fup: false }];
        assert_eq!(stamps(&block), stamps(&[]) + more, "{block:?}");
    }
}
