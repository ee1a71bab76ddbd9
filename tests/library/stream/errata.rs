//! A trace that an erratum spoiled must give the events of the clean one.

use std::mem;

use ptcorr_ffi::status::PTCORR_OK;
use ptcorr_ffi::vmx::*;

use super::*;

/// A stay in a guest with an overflow in it, which follows these first bytes of a CYC.
fn overflow_after(cut_cyc: &[u8]) -> Vec<u8> {
    [&encode(&[IN_HOST, ENTRY])[..], cut_cyc, &encode(&[&[Ovf, FUP], EXIT])].concat()
}

fn without(erratum: Errata) -> Errata {
    Errata::all() - erratum
}

#[test]
fn skd007_hides_an_overflow_in_the_tail_of_a_cyc() {
    for cut_cyc in [&[][..], &[0x0f], &[0xff, 0x81], &[0x07, 0x01, 0x01]] {
        let found = events_under(Errata::SKD007, &overflow_after(cut_cyc));
        assert_eq!(story(&found), "in-host vm-entry overflow vm-exit?", "{cut_cyc:x?}");
        assert!(found[3].tsc_is_lower_bound);
    }
    let unaffected = events_under(without(Errata::SKD007), &overflow_after(&[0x0f]));
    assert_eq!(story(&unaffected), "in-host vm-entry vm-exit");
}

#[test]
fn skd007_is_not_seen_in_other_cyc_packets() {
    for cycs in [&[Cyc(33), Cyc(29)][..], &[Cyc(65), Cyc(30)], &[Cyc(1), Cyc(30)], &[Cyc(33), Pad, Cyc(30)]] {
        assert_eq!(story_of(&[IN_HOST, ENTRY, cycs, EXIT]), "in-host vm-entry vm-exit", "{cycs:?}");
    }
}

#[test]
fn skd007_is_seen_among_routine_packets() {
    for count in 0..70 {
        let branches = vec![TNT; count];
        let (before, after) = (encode(&[IN_GUEST, &branches]), encode(&[&[Ovf], &[TNT; 70], EXIT]));
        let found = events_under(Errata::all(), &[&before[..], &[0x0f], &after].concat());
        assert_eq!(story(&found), "in-guest overflow vm-exit?", "after {count} branches");
    }
}

#[test]
fn skd007_is_a_gap_in_c_too() {
    let (bytes, mut events) = (overflow_after(&[0x0f]), [ptcorr_vmx_event::default(); 8]);
    let config = ptcorr_vmx_config { size: size_of::<ptcorr_vmx_config>() as u32, ..Default::default() };
    let (mut consumed, mut count, size) = (0, 0, size_of::<ptcorr_vmx_event>());
    // SAFETY: a tracker is plain bytes, and every pointer is to a live local of the size given.
    let statuses = unsafe {
        let mut tracker: ptcorr_vmx_tracker = mem::zeroed();
        let (input, output) = (bytes.as_ptr(), events.as_mut_ptr());
        [
            ptcorr_vmx_tracker_init(&mut tracker, size_of::<ptcorr_vmx_tracker>(), &config),
            ptcorr_vmx_tracker_feed(
                &mut tracker,
                input,
                bytes.len(),
                &mut consumed,
                output,
                size,
                8,
                &mut count,
            ),
        ]
    };
    assert_eq!((statuses, consumed), ([PTCORR_OK; 2], bytes.len()));
    let kinds: Vec<_> = events[..count].iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [PTCORR_VMX_IN_HOST, PTCORR_VMX_ENTRY, PTCORR_VMX_OVERFLOW, PTCORR_VMX_EXIT]);
    assert_ne!(events[2].flags & PTCORR_VMX_IS_GAP, 0);
    assert_ne!(events[3].flags & PTCORR_VMX_IS_INFERRED, 0);
}

#[test]
fn skd010_drops_the_fup_after_an_overflow() {
    for branch in [TNT, TIP] {
        let exit = last(Kind::Exit, &[IN_GUEST, &[Ovf, branch], EXIT]);
        assert_eq!((exit.inferred, exit.guest_ip), (true, Some(KERNEL | 0x2222)));
    }
}

/// The host leaving context may be an entry to a guest's user mode; a stray TIP.PGD is no such thing.
#[test]
fn apl11_adds_a_tip_pgd_after_an_overflow() {
    let after = |stray| story_of(&[IN_HOST, &[Ovf], stray, &[ENABLE, HOST, TNT], ENTRY]);
    assert_eq!([after(&[]), after(&[DISABLE])], ["in-host overflow in-host vm-entry?"; 2]);
}

#[test]
fn skd022_adds_a_fup_to_an_entry_that_leaves_context() {
    let with = |stray| story_of(&[IN_HOST, stray, &[GUEST, DISABLE, HOST, ENABLE]]);
    assert_eq!([with(&[]), with(&[FUP])], ["in-host vm-entry vm-exit"; 2]);
}

#[test]
fn bdm70_adds_a_fup_to_a_psb_out_of_context() {
    let with = |stray| story_of(&[IN_GUEST, &[DISABLE, Psb], stray, &[PsbEnd, ENABLE], EXIT]);
    assert_eq!([with(&[]), with(&[FUP])], ["in-guest vm-exit"; 2]);
}

/// Its last byte, the stray one, would read as a TSC and swallow what follows.
const SPOILED: Packet = SpoiledTma([0xff, 0xff, 0xff, 0xff, 0xff, 0x19]);

#[test]
fn skz84_spoils_a_tma_and_adds_a_byte() {
    assert_eq!(story_of(&[IN_GUEST, &[Tsc(2000), SPOILED], EXIT]), "in-guest vm-exit");
}

#[test]
fn once_skz84_has_struck_a_tma_that_looks_sound_may_be_spoiled() {
    let story_with = |errata, first: Packet, before: &[Packet], fast_counter, after: &[Packet]| {
        let start =
            encode(&[IN_GUEST, &[Tsc(2000), first], before, &[Tsc(3000), Tma { ctc: 0, fast_counter }]]);
        // The stray byte is no packet's first.
        story(&events_under(errata, &[&start[..], &[0x05], &encode(&[after, EXIT])].concat()))
    };
    let (dropped, damage, all) = ("in-guest vm-exit", "in-guest lost", Errata::all());
    // More than the 100 ticks of a crystal's.
    assert_eq!(story_with(all, SPOILED, &[], 101, &[]), dropped);
    assert_eq!(story_with(all, SPOILED, &[], 99, &[]), damage);
    assert_eq!(story_with(all, TMA, &[], 101, &[]), damage);
    assert_eq!(story_with(without(Errata::SKZ84), SPOILED, &[], 101, &[]), damage);
    // In a PSB+ of the guest that it struck.
    assert_eq!(story_with(all, SPOILED, &[Psb, GUEST, Vmcs(7)], 0, &[PsbEnd]), dropped);
    assert_eq!(story_with(all, SPOILED, &[Psb, GUEST, Vmcs(8)], 0, &[PsbEnd]), damage);
    // A PSB+ that names no guest says nothing of whom it strikes.
    let unnamed = [Psb, Tsc(2500), SPOILED, PsbEnd, Psb, GUEST, Vmcs(7)];
    assert!(story_with(all, TMA, &unnamed, 0, &[PsbEnd]).contains("lost"));
}

#[test]
fn errata_go_by_the_model_and_an_unknown_cpu_has_all() {
    let (broadwell, skylake, server, goldmont) = (0x3d, 0x5e, 0x8f, 0x5c);
    let having = |erratum| {
        [broadwell, skylake, server, goldmont]
            .into_iter()
            .filter(move |model| Errata::of(6, *model).contains(erratum))
    };
    assert!(having(Errata::BDM64).eq([broadwell]));
    assert!(having(Errata::SKD007 | Errata::SKD010).eq([skylake]));
    assert!(having(Errata::SKD022).eq([skylake, server]));
    assert!(having(Errata::APL11).any(|model| model == goldmont));
    assert!(having(Errata::SKZ84).any(|model| model == server));
    assert_eq!(Errata::default(), Errata::all());
}
