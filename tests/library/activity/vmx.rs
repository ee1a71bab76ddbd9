//! VM transitions from packet lists, and branch flags.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ptcorr_core::clock::{Ratio, Timing};
use ptcorr_core::packet::Packet::{self, *};
use ptcorr_core::packet::{Ip, NO_VMCS};
use ptcorr_core::vmx::Kind::{self, *};
use ptcorr_core::vmx::{Branch, Event, Tracker};
use ptcorr_tests::ip;
use ptcorr_tests::outside;

const HOST: Packet = Pip { cr3: 0x1000, non_root: false };
const GUEST: Packet = Pip { cr3: 0x2000, non_root: true };
const TNT: Packet = Tnt { bits: 1, count: 1 };
const TIP: Packet = Tip(Ip::full(0xffff_8000_0000_1111));
const FUP: Packet = Fup(ip::low16(0x2222));
const ENABLE: Packet = TipPge(ip::low16(0x3333));
const DISABLE: Packet = TipPgd(ip::SUPPRESSED);
const TMA: Packet = Tma { ctc: 0, fast_counter: 0 };
/// PSB+ in the host, in a guest, and out of context.
const IN_HOST: &[Packet] = &[Psb, FUP, HOST, Vmcs(7), Tsc(1000), TMA, PsbEnd];
const IN_GUEST: &[Packet] = &[Psb, FUP, GUEST, Vmcs(7), Tsc(1000), TMA, PsbEnd];
const IN_USER_MODE: &[Packet] = &[Psb, Vmcs(7), Tsc(1000), TMA, PsbEnd];

/// An MTC every 100 ticks.
fn tracker() -> Tracker {
    let mut timing = Timing::default();
    (timing.tsc_ctc, timing.mtc_period) = (Ratio::new(100, 1), Some(0));
    Tracker::new(timing)
}

pub(super) fn encode(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.encode().to_vec()).collect()
}

fn feed(tracker: &mut Tracker, mut bytes: &[u8]) -> Vec<Event> {
    std::iter::from_fn(|| tracker.next_event(&mut bytes)).collect()
}

fn track<'a>(mut tracker: Tracker, chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Event> {
    let mut events: Vec<_> = chunks.into_iter().flat_map(|chunk| feed(&mut tracker, chunk)).collect();
    tracker.finish();
    events.extend(feed(&mut tracker, &[]));
    events
}

fn events(start: &[Packet], rest: &[Packet]) -> Vec<Event> {
    track(tracker(), [&encode(start)[..], &encode(rest)])
}

fn kinds(start: &[Packet], rest: &[Packet]) -> Vec<Kind> {
    events(start, rest).iter().map(|event| event.kind).collect()
}

fn times(events: &[Event]) -> Vec<(Kind, Option<u64>)> {
    events.iter().map(|event| (event.kind, event.tsc)).collect()
}

#[test]
fn transitions_have_time_addresses_and_vmcs() {
    let new_cr3 = Pip { cr3: 0x9000, non_root: true };
    let rest = [Vmcs(8), Mtc(1), GUEST, TIP, new_cr3, TNT, FUP, Mtc(3), HOST, Mtc(4), Tip(ip::low16(0x4444))];
    let [found, load, entry, exit] = events(IN_HOST, &rest)[..] else { panic!() };
    assert_eq!((found.kind, found.vmcs, load.kind, load.vmcs), (InHost, Some(7), VmcsLoad, Some(8)));
    assert_eq!((entry.kind, entry.tsc, entry.vmcs), (Entry, Some(1100), Some(8)));
    assert_eq!((entry.guest_ip, entry.guest_cr3), (Some(0xffff_8000_0000_1111), Some(0x2000)));
    assert_eq!((exit.kind, exit.tsc, exit.guest_cr3), (Exit, Some(1300), Some(0x9000)));
    assert_eq!((exit.guest_ip, exit.host_ip), (Some(0xffff_8000_0000_2222), Some(0xffff_8000_0000_4444)));
    assert!(!entry.inferred && !exit.inferred && exit.exit_reason.is_none());
}

#[test]
fn event_trace_gives_the_reason() {
    let cfe = |kind| Cfe { kind, vector: 0xec, fup: true };
    let (qualification, reason) = (Evd { kind: 1, payload: 0x181 }, Evd { kind: 2, payload: 1 });
    let rest =
        [cfe(7), FUP, GUEST, TIP, qualification, reason, cfe(9), FUP, HOST, TIP, GUEST, TIP, FUP, HOST];
    let [_, entry, exit, _, plain_exit] = events(IN_HOST, &rest)[..] else { panic!() };
    assert_eq!(entry.host_ip, Some(0x2222));
    assert_eq!((exit.exit_reason, exit.exit_qualification, exit.vector), (Some(1), Some(0x181), Some(0xec)));
    assert_eq!((plain_exit.kind, plain_exit.exit_reason, plain_exit.vector), (Exit, None, None));
}

#[test]
fn restating_and_writing_cr3_are_no_transitions() {
    assert_eq!(kinds(IN_GUEST, &[IN_GUEST, &[GUEST, TIP, FUP, TIP]].concat()), [InGuest]);
    assert_eq!(kinds(IN_HOST, &[IN_HOST, &[HOST, TIP]].concat()), [InHost]);
    assert_eq!(kinds(IN_USER_MODE, &[ENABLE, GUEST, DISABLE]), [InGuest]);
    assert_eq!(kinds(IN_USER_MODE, &[ENABLE, HOST, TIP]), [InHost]);
}

#[test]
fn a_psb_that_contradicts_the_side_shows_a_loss() {
    assert_eq!(kinds(IN_HOST, IN_GUEST), [InHost, Lost, InGuest]);
}

#[test]
fn transitions_need_no_branch_packets() {
    assert_eq!(kinds(IN_HOST, &[GUEST, HOST, GUEST]), [InHost, Entry, Exit, Entry]);
}

#[test]
fn user_mode_is_no_gap_in_a_kernel_trace() {
    let iret = Cfe { kind: 2, vector: 0, fup: true };
    let rest = [GUEST, DISABLE, ENABLE, iret, FUP, DISABLE, HOST, ENABLE, DISABLE, ENABLE];
    assert_eq!(kinds(IN_HOST, &rest), [InHost, Entry, Exit]);
    assert_eq!(kinds(IN_USER_MODE, &[HOST, ENABLE]), [Exit]);
}

#[test]
fn a_user_only_trace_has_no_events() {
    assert_eq!(kinds(IN_USER_MODE, &[ENABLE, FUP, DISABLE, ENABLE, DISABLE]), []);
}

#[test]
fn switching_off_is_a_gap() {
    let found = events(IN_HOST, &[FUP, DISABLE, Tsc(9000), ENABLE, GUEST, TIP, TraceStop]);
    let expected = [(InHost, 1000), (TraceOff, 1000), (InHost, 9000), (Entry, 9000), (TraceOff, 9000)];
    assert_eq!(times(&found), expected.map(|(kind, tsc)| (kind, Some(tsc))));
}

#[test]
fn after_an_overflow_transitions_are_inferred_from_their_shape() {
    let [.., entry] = events(IN_HOST, &[Ovf, FUP, GUEST, TIP])[..] else { panic!() };
    assert_eq!((entry.kind, entry.inferred, entry.tsc_is_lower_bound), (Entry, true, true));
    assert_eq!(kinds(IN_HOST, &[Ovf, FUP, GUEST, TNT]), [InHost, Overflow, InGuest]);
    assert_eq!(kinds(IN_GUEST, &[Ovf, FUP, GUEST, TIP]), [InGuest, Overflow, InGuest]);
    assert_eq!(kinds(IN_GUEST, &[Ovf, FUP, HOST, TIP]), [InGuest, Overflow, InHost]);
    assert_eq!(kinds(IN_GUEST, &[Ovf, FUP, FUP, HOST, TIP]), [InGuest, Overflow, Exit]);
}

#[test]
fn no_duration_spans_the_clock_catching_up() {
    let found = events(IN_GUEST, &[Ovf, FUP, FUP, HOST, TIP, Mtc(9), Tsc(1900 + 25_600)]);
    let expected = [(Exit, 1000), (TimeGap, 1000), (InHost, 1900), (TimeGap, 1900), (InHost, 27_500)];
    assert_eq!(times(&found[2..]), expected.map(|(kind, tsc)| (kind, Some(tsc))));
    assert_eq!(kinds(IN_HOST, &[Ovf, Mtc(9), HOST, TNT, Tsc(1950)]), [InHost, Overflow, InHost]);
}

#[test]
fn an_ignored_stamp_is_never_a_time() {
    let mut tracker = tracker();
    let mut found = feed(&mut tracker, &encode(IN_GUEST));
    tracker.ignore_next_tsc();
    found.extend(feed(&mut tracker, &encode(&[Tsc(1 << 50), TMA, Mtc(1), FUP, HOST, TIP, Tsc(2000)])));
    assert_eq!(times(&found[1..]), [(TimeGap, Some(1000)), (Exit, None), (InHost, Some(2000))]);
}

#[test]
fn a_loss_or_damage_forgets_the_vmcs_and_side() {
    let after = encode(&[HOST, TIP, Psb, HOST, Tsc(5000), PsbEnd, Vmcs(NO_VMCS)]);
    let mut tracker = tracker();
    let mut found = feed(&mut tracker, &encode(IN_GUEST));
    tracker.mark_loss();
    tracker.mark_loss();
    found.extend(feed(&mut tracker, &after));
    assert_eq!(times(&found[1..]), [(Lost, Some(1000)), (InHost, Some(5000)), (VmcsLoad, Some(5000))]);
    assert_eq!((found[2].vmcs, found[3].vmcs), (None, None));
    let damaged = track(self::tracker(), [&encode(IN_GUEST)[..], b"\x02\xff", &after]);
    assert_eq!(times(&damaged), times(&found));
}

#[test]
fn a_real_snapshot_has_four_vcpus() {
    let Some(path) = outside::shared("data/vmpt/snapshot.pt") else { return };
    let found = track(Tracker::new(Timing::default()), [&std::fs::read(path).unwrap()[..]]);
    let transitions: Vec<_> = found.iter().filter(|event| matches!(event.kind, Entry | Exit)).collect();
    assert_eq!(transitions.len(), 82);
    for pair in transitions.chunks(2) {
        assert_eq!((pair[0].kind, pair[1].kind, pair[0].vmcs), (Entry, Exit, pair[1].vmcs));
        assert!(pair[0].guest_ip.and(pair[1].guest_ip).and(pair[1].host_ip).is_some());
    }
    let vcpus: std::collections::BTreeSet<_> = transitions.iter().filter_map(|event| event.vmcs).collect();
    assert_eq!(Vec::from_iter(vcpus), [0x7c43d, 0x3f9f98, 0x418c93, 0x45aff4]);
}

#[test]
fn branch_flags_are_perfs() {
    let asynchronous =
        |has_target, from_guest, to_guest| Branch::Asynchronous { has_target, from_guest, to_guest };
    for (branch, bits) in [
        (Branch::TransactionAbort, 0x81),
        (asynchronous(false, true, false), 0x221),
        (asynchronous(true, true, false), 0x1023),
        (asynchronous(true, true, true), 0x63),
        (asynchronous(true, false, false), 0x63),
        (Branch::Instruction(&[0x0f, 0x01, 0xc2]), 0x803),
        (Branch::Instruction(&[0x0f, 0x01, 0xc3, 0x90]), 0x803),
        (Branch::Instruction(&[0x0f, 0x01, 0xc1]), 0),
        (Branch::Instruction(&[0x0f, 0x01]), 0),
    ] {
        assert_eq!(branch.flags().bits(), bits, "{branch:?}");
    }
}

fn any_packets() -> impl Strategy<Value = Vec<Packet>> {
    const PACKETS: &[Packet] = &[
        HOST,
        GUEST,
        HOST,
        GUEST,
        TNT,
        TIP,
        FUP,
        ENABLE,
        DISABLE,
        TMA,
        Psb,
        PsbEnd,
        PsbEnd,
        Ovf,
        TraceStop,
        Vmcs(8),
        Mtc(5),
        Tsc(1 << 20),
        Tsc(1 << 30),
    ];
    prop::collection::vec(prop::sample::select(PACKETS), 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn chunks_change_nothing(packets in any_packets(), size in 1..40_usize, flip in any::<prop::sample::Index>()) {
        let mut bytes = encode(&[IN_HOST, &packets].concat());
        *flip.get_mut(&mut bytes) ^= 0x82;
        prop_assert_eq!(track(tracker(), bytes.chunks(size)), track(tracker(), [&bytes[..]]));
    }

    #[test]
    fn sides_alternate_between_gaps(packets in any_packets()) {
        let mut in_guest = None;
        for event in events(IN_HOST, &packets) {
            match event.kind {
                Entry => prop_assert_ne!(in_guest.replace(true), Some(true)),
                Exit => prop_assert_ne!(in_guest.replace(false), Some(false)),
                InGuest | InHost => prop_assert_eq!(in_guest.replace(event.kind == InGuest), None),
                VmcsLoad => prop_assert_eq!(in_guest, Some(false)),
                _ => in_guest = None,
            }
        }
    }
}
