//! The C interface of VM transitions and branch flags.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every pointer is to a live local")]

use std::ffi::CStr;
use std::{mem, ptr};

use ptcorr_core::packet::Packet::*;
use ptcorr_core::vmx::{BranchFlags, Kind};
use ptcorr_ffi::branch::*;
use ptcorr_ffi::status::*;
use ptcorr_ffi::vmx::*;
use ptcorr_tests::ip;

use super::vmx::encode;

const CONFIG: ptcorr_vmx_config =
    ptcorr_vmx_config { size: 16, tsc_ticks: 200, ctc_ticks: 2, mtc_period: 0, max_non_turbo_ratio: 0 };

fn init(config: ptcorr_vmx_config) -> (ptcorr_status, ptcorr_vmx_tracker) {
    let mut tracker: ptcorr_vmx_tracker = unsafe { mem::zeroed() };
    (unsafe { ptcorr_vmx_tracker_init(&mut tracker, size_of::<ptcorr_vmx_tracker>(), &config) }, tracker)
}

/// With room for one event a call.
fn feed(tracker: &mut ptcorr_vmx_tracker, mut bytes: &[u8]) -> Vec<ptcorr_vmx_event> {
    let mut events = Vec::new();
    loop {
        let (mut event, mut consumed, mut count) = (ptcorr_vmx_event::default(), 0, 0);
        let (start, length, size) = (bytes.as_ptr(), bytes.len(), size_of_val(&event));
        let status = unsafe {
            ptcorr_vmx_tracker_feed(tracker, start, length, &mut consumed, &mut event, size, 1, &mut count)
        };
        bytes = &bytes[consumed..];
        events.extend((count == 1).then_some(event));
        if status != PTCORR_AGAIN {
            assert_eq!((status, bytes.len()), (PTCORR_OK, 0));
            return events;
        }
    }
}

fn name(what: u32, value: u32) -> Option<&'static CStr> {
    let mut name = ptr::null();
    unsafe { (ptcorr_vmx_value_name(what, value, &mut name) == PTCORR_OK).then(|| CStr::from_ptr(name)) }
}

#[test]
fn bytes_become_events() {
    let pip = |non_root| Pip { cr3: 0x2000, non_root };
    let psb = [Psb, pip(true), Vmcs(7), Tsc(1000), Tma { ctc: 0, fast_counter: 0 }, PsbEnd];
    let exit = [
        Mtc(2),
        Evd { kind: 2, payload: 48 },
        Cfe { kind: 8, vector: 0, fup: true },
        Fup(ip::low16(5)),
        pip(false),
    ];
    let (_, mut tracker) = init(CONFIG);
    let mut now = 0;
    assert_eq!(unsafe { ptcorr_vmx_tracker_now(&tracker, &mut now) }, PTCORR_ABSENT);
    assert_eq!(unsafe { ptcorr_vmx_tracker_set_reference(&mut tracker, 1 << 60) }, PTCORR_OK);
    assert_eq!(feed(&mut tracker, &[encode(&psb), encode(&exit)].concat()).len(), 1);
    assert_eq!(unsafe { ptcorr_vmx_tracker_finish(&mut tracker) }, PTCORR_OK);

    let [exit] = feed(&mut tracker, &[])[..] else { panic!() };
    assert_eq!((exit.kind, exit.tsc, exit.vmcs, exit.guest_ip), (PTCORR_VMX_EXIT, (1 << 60) + 1200, 7, 5));
    let addresses = PTCORR_VMX_HAS_VMCS | PTCORR_VMX_HAS_GUEST_IP | PTCORR_VMX_HAS_GUEST_CR3;
    assert_eq!(exit.flags, PTCORR_VMX_HAS_TSC | PTCORR_VMX_HAS_EXIT_REASON | addresses);
    assert_eq!(name(PTCORR_VMX_NAME_EXIT_REASON, exit.exit_reason), Some(c"EPT violation"));
    assert_eq!((unsafe { ptcorr_vmx_tracker_now(&tracker, &mut now) }, now), (PTCORR_OK, exit.tsc));

    assert_eq!(unsafe { ptcorr_vmx_tracker_mark_loss(&mut tracker) }, PTCORR_OK);
    assert_eq!(unsafe { ptcorr_vmx_tracker_ignore_next_tsc(&mut tracker) }, PTCORR_OK);
    let [lost] = feed(&mut tracker, &encode(&psb))[..] else { panic!() };
    assert_eq!((lost.kind, lost.flags & PTCORR_VMX_IS_GAP), (PTCORR_VMX_LOST, PTCORR_VMX_IS_GAP));
}

#[test]
fn an_overflow_that_skd007_hides_in_a_cyc_is_a_gap() {
    let (pip, address) = (|non_root| Pip { cr3: 0x2000, non_root }, ip::low16(5));
    let before = encode(&[Psb, pip(false), Vmcs(7), Tsc(1000), PsbEnd, pip(true), Tip(address)]);
    let after = encode(&[Fup(address), Fup(address), pip(false), Tip(address)]);
    // The second has the first byte of a longer CYC before the OVF.
    for overflow in [&b"\x02\xf3"[..], b"\x07\x02\xf3"] {
        let events = feed(&mut init(CONFIG).1, &[&before, overflow, &after].concat());
        let kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
        assert_eq!(kinds, [PTCORR_VMX_IN_HOST, PTCORR_VMX_ENTRY, PTCORR_VMX_OVERFLOW, PTCORR_VMX_EXIT]);
        assert_ne!(events[2].flags & PTCORR_VMX_IS_GAP, 0);
        assert_ne!(events[3].flags & PTCORR_VMX_IS_INFERRED, 0);
    }
}

#[test]
fn an_impossible_clock_is_refused() {
    assert_eq!(init(ptcorr_vmx_config { size: 16, ..Default::default() }).0, PTCORR_OK);
    assert_eq!(init(ptcorr_vmx_config { ctc_ticks: 0, ..CONFIG }).0, PTCORR_E_RANGE);
    assert_eq!(init(ptcorr_vmx_config { mtc_period: 16, ..CONFIG }).0, PTCORR_E_RANGE);
    assert_eq!(init(ptcorr_vmx_config { size: 4, ..CONFIG }).0, PTCORR_E_SIZE);
}

#[test]
fn every_kind_has_its_constant() {
    let kinds = [
        (PTCORR_VMX_ENTRY, c"vm-entry"),
        (PTCORR_VMX_EXIT, c"vm-exit"),
        (PTCORR_VMX_VMCS_LOAD, c"vmcs-load"),
        (PTCORR_VMX_IN_HOST, c"in-host"),
        (PTCORR_VMX_IN_GUEST, c"in-guest"),
        (PTCORR_VMX_OVERFLOW, c"overflow"),
        (PTCORR_VMX_LOST, c"lost"),
        (PTCORR_VMX_TRACE_OFF, c"trace-off"),
        (PTCORR_VMX_TIME_GAP, c"time-gap"),
    ];
    assert_eq!(kinds.len(), Kind::ALL.len());
    for (kind, expected) in kinds {
        assert_eq!(name(PTCORR_VMX_NAME_KIND, kind), Some(expected));
    }
}

#[test]
fn the_first_matching_fact_decides_a_branch() {
    let classify = |facts| {
        let (vmresume, mut flags) = ([0x0f, 0x01, 0xc3], 0);
        let status = unsafe { ptcorr_branch_classify(facts, vmresume.as_ptr(), vmresume.len(), &mut flags) };
        if status == PTCORR_OK { Ok(flags & !PTCORR_IP_FLAG_BRANCH) } else { Err(status) }
    };
    let exit = PTCORR_BRANCH_IS_ASYNC | PTCORR_BRANCH_HAS_TARGET | PTCORR_BRANCH_FROM_GUEST;
    let call = PTCORR_IP_FLAG_CALL | PTCORR_IP_FLAG_ASYNC;
    assert_eq!(classify(0), Ok(PTCORR_IP_FLAG_CALL | PTCORR_IP_FLAG_VMENTRY));
    assert_eq!(classify(exit), Ok(call | PTCORR_IP_FLAG_VMEXIT));
    assert_eq!(classify(exit | PTCORR_BRANCH_TO_GUEST), Ok(call | PTCORR_IP_FLAG_INTERRUPT));
    assert_eq!(classify(PTCORR_BRANCH_IS_ASYNC), Ok(PTCORR_IP_FLAG_ASYNC | PTCORR_IP_FLAG_TRACE_END));
    assert_eq!(classify(exit | PTCORR_BRANCH_IS_ABORT), Ok(PTCORR_IP_FLAG_TX_ABORT));
    assert_eq!(classify(1 << 5), Err(PTCORR_E_RANGE));
    assert_eq!(BranchFlags::INTR_TOGGLE.bits(), PTCORR_IP_FLAG_INTR_TOGGLE);
}
