//! The C interface of the pKVM tracker.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every pointer is to a live local")]

use std::ffi::{CStr, c_char};
use std::{mem, ptr};

use ptcorr_core::pkvm::Kind;
use ptcorr_ffi::pkvm::*;
use ptcorr_ffi::status::*;

fn parse(line: &str) -> (ptcorr_status, ptcorr_pkvm_event) {
    let mut event = ptcorr_pkvm_event::default();
    let size = size_of_val(&event);
    (unsafe { ptcorr_pkvm_line_parse(line.as_ptr().cast(), line.len(), &mut event, size) }, event)
}

fn name(call: impl FnOnce(*mut *const c_char) -> ptcorr_status) -> Result<&'static CStr, ptcorr_status> {
    let mut name = ptr::null();
    match call(&mut name) {
        PTCORR_OK => Ok(unsafe { CStr::from_ptr(name) }),
        status => Err(status),
    }
}

#[test]
fn lines_become_a_slice() {
    let mut tracker: ptcorr_pkvm_tracker = unsafe { mem::zeroed() };
    let mut slice = ptcorr_pkvm_slice::default();
    let mut feed = |tracker: &mut ptcorr_pkvm_tracker, event: ptcorr_pkvm_event| unsafe {
        ptcorr_pkvm_tracker_feed(tracker, &event, &mut slice, size_of::<ptcorr_pkvm_slice>())
    };
    let enter = parse("[005] 1.000001: hyp_enter reason=smc vcpu=9").1;
    assert_eq!(feed(&mut tracker, enter), PTCORR_E_STATE);
    assert_eq!(unsafe { ptcorr_pkvm_tracker_init(&mut tracker, size_of_val(&tracker)) }, PTCORR_OK);
    assert_eq!(feed(&mut tracker, ptcorr_pkvm_event { size: 8, ..enter }), PTCORR_E_SIZE);
    assert_eq!(feed(&mut tracker, ptcorr_pkvm_event { body: Default::default(), ..enter }), PTCORR_E_RANGE);
    assert_eq!(feed(&mut tracker, enter), PTCORR_NEED_MORE);
    assert_eq!(feed(&mut tracker, parse("[005] 1.000002: host_smc id=6 forwarded=1").1), PTCORR_NEED_MORE);
    assert_eq!(feed(&mut tracker, parse("[005] 1.000003: hyp_exit").1), PTCORR_OK);
    assert_eq!(feed(&mut tracker, parse("[005] 1.000004: hyp_enter").1), PTCORR_NEED_MORE);

    assert_eq!((slice.cpu, slice.start_ns, slice.end_ns, slice.vcpu), (5, 1_000_001_000, 1_000_003_000, 9));
    assert_eq!(unsafe { CStr::from_ptr(slice.enter_reason.as_ptr()) }, c"smc");
    let [cause, ..] = slice.details;
    assert_eq!((slice.detail_count, cause.kind, cause.argument_count), (1, PTCORR_PKVM_HOST_SMC, 2));
    assert_eq!(cause.arguments[..2], [6, 1]);

    let mut counts = ptcorr_pkvm_counts::default();
    assert_eq!(unsafe { ptcorr_pkvm_tracker_finish(&mut tracker) }, PTCORR_OK);
    assert_eq!(unsafe { ptcorr_pkvm_tracker_counts(&tracker, &mut counts, size_of_val(&counts)) }, PTCORR_OK);
    assert_eq!((counts.slices, counts.unfinished, counts.doubled_enters), (1, 1, 0));
}

#[test]
fn lines_without_an_event_say_why() {
    assert_eq!(parse("# comment").0, PTCORR_ABSENT);
    assert_eq!(parse("[000] 1.0: func").0, PTCORR_ABSENT);
    assert_eq!(parse("[000] 1.").0, PTCORR_E_FORMAT);
}

#[test]
fn every_kind_has_its_constant() {
    let kinds = [
        (PTCORR_PKVM_HYP_ENTER, c"hyp_enter"),
        (PTCORR_PKVM_HYP_EXIT, c"hyp_exit"),
        (PTCORR_PKVM_LOST, c"lost"),
        (PTCORR_PKVM_HOST_HCALL, c"host_hcall"),
        (PTCORR_PKVM_HOST_SMC, c"host_smc"),
        (PTCORR_PKVM_HOST_MEM_ABORT, c"host_mem_abort"),
        (PTCORR_PKVM_HOST_FFA_CALL, c"host_ffa_call"),
        (PTCORR_PKVM_IOMMU_IDMAP, c"iommu_idmap"),
        (PTCORR_PKVM_PSCI_MEM_PROTECT, c"psci_mem_protect"),
        (PTCORR_PKVM_IOMMU_IDMAP_COMPLETE, c"iommu_idmap_complete"),
        (PTCORR_PKVM_VCPU_ILLEGAL_TRAP, c"vcpu_illegal_trap"),
    ];
    assert_eq!(kinds.len(), Kind::ALL.len());
    for (kind, expected) in kinds {
        let found = name(|out| unsafe { ptcorr_pkvm_value_name(PTCORR_PKVM_NAME_KIND, kind.into(), out) });
        assert_eq!(found, Ok(expected));
    }
}

#[test]
fn values_and_arguments_have_names() {
    let value = |what, value| name(|out| unsafe { ptcorr_pkvm_value_name(what, value, out) });
    assert_eq!(value(PTCORR_PKVM_NAME_SMCCC_CALL, 0x8400_0002), Ok(c"PSCI_CPU_OFF"));
    assert_eq!(value(PTCORR_PKVM_NAME_SMCCC_CALL, 0xb200_0000), Err(PTCORR_ABSENT));
    assert_eq!(value(PTCORR_PKVM_NAME_SMCCC_OWNER, 0xb200_0000), Ok(c"trusted OS call"));
    assert_eq!(value(PTCORR_PKVM_NAME_ESR_CLASS, 0x8200_000f), Ok(c"instruction abort"));
    assert_eq!(value(PTCORR_PKVM_NAME_ESR_FAULT, 0x8200_000f), Ok(c"permission fault"));
    assert_eq!(value(0, 0), Err(PTCORR_E_RANGE));
    let argument = |kind, index| name(|out| unsafe { ptcorr_pkvm_argument_name(kind, index, out) });
    assert_eq!(argument(PTCORR_PKVM_HOST_MEM_ABORT, 1), Ok(c"addr"));
    assert_eq!(argument(PTCORR_PKVM_HOST_MEM_ABORT, 2), Err(PTCORR_ABSENT));
}
