//! Tracepoints as C reads them.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every call passes live locals")]

use std::ffi::{CStr, c_char};
use std::mem::zeroed;

use ptcorr_ffi::status::*;
use ptcorr_ffi::tracepoint::*;
use ptcorr_tests::perf_writer::{Event, Layout, Machine, Writer};
use ptcorr_tests::sim::tracing_data::{Format, tracing_data};

use super::{pio, x86_exit};

fn open(described: &[Format]) -> ptcorr_tracepoint_formats {
    let (data, mut formats) = (tracing_data(described), unsafe { zeroed() });
    let size = size_of_val(&formats);
    let status =
        unsafe { ptcorr_tracepoint_formats_init_tracing_data(&mut formats, size, data.as_ptr(), data.len()) };
    assert_eq!(status, PTCORR_OK);
    formats
}

fn decode(
    formats: &ptcorr_tracepoint_formats,
    id: u16,
    raw: &[u8],
) -> Result<ptcorr_tracepoint, ptcorr_status> {
    let (mut out, size) = (ptcorr_tracepoint::default(), size_of::<ptcorr_tracepoint>());
    match unsafe { ptcorr_tracepoint_decode(formats, id.into(), raw.as_ptr(), raw.len(), &mut out, size) } {
        PTCORR_OK => Ok(out),
        status => Err(status),
    }
}

fn problem(formats: &ptcorr_tracepoint_formats, index: u32) -> Option<ptcorr_tracepoint_problem> {
    let (mut out, size) = (ptcorr_tracepoint_problem::default(), size_of::<ptcorr_tracepoint_problem>());
    (unsafe { ptcorr_tracepoint_formats_get_problem(formats, index, &mut out, size) } == PTCORR_OK)
        .then_some(out)
}

fn text<'a>(pointer: *const c_char) -> Option<&'a str> {
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str().unwrap())
}

#[test]
fn an_exit_has_its_reason_and_its_port() {
    let format = x86_exit().without("vcpu_id");
    let raw = format.raw(1, &[("exit_reason", 30), ("isa", 1), ("guest_rip", 0x1000), ("info1", 0x3f8_0000)]);
    let exit = decode(&open(std::slice::from_ref(&format)), format.id, &raw).unwrap();
    let known = PTCORR_TRACEPOINT_HAS_IP | PTCORR_TRACEPOINT_HAS_REASON | PTCORR_TRACEPOINT_HAS_QUALIFICATION;
    let expected = ptcorr_tracepoint {
        kind: PTCORR_TRACEPOINT_EXIT,
        flags: known | PTCORR_TRACEPOINT_WRITE,
        ip: 0x1000,
        qualification: 0x3f8_0000,
        isa: PTCORR_ISA_VMX,
        exit_reason: 30,
        access: PTCORR_ACCESS_PORT,
        address: 0x3f8,
        ..Default::default()
    };
    assert_eq!(exit, expected);
    assert_eq!(text(ptcorr_tracepoint_access_name(exit.access, exit.address)), Some("serial"));
}

#[test]
fn each_constant_picks_its_own_names() {
    let isas = [
        PTCORR_ISA_VMX,
        PTCORR_ISA_SVM,
        PTCORR_ISA_ARM_TRAP,
        PTCORR_ISA_ARM_EXCEPTION,
        PTCORR_ISA_UNKNOWN,
        99,
    ];
    let names = [Some("INIT_SIGNAL"), Some("read_cr3"), Some("CP15_32"), Some("ILLEGAL"), None, None];
    assert_eq!(isas.map(|isa| text(ptcorr_tracepoint_reason_name(isa, 3))), names);
    for (access, address, name) in [
        (PTCORR_ACCESS_MSR, 0x6e0, Some("TSC_DEADLINE")),
        (PTCORR_ACCESS_MMIO, 0xfed0_00f0, Some("HPET")),
        (PTCORR_ACCESS_HYPERCALL, 10, Some("SEND_IPI")),
        (PTCORR_ACCESS_HYPERV_CALL, 10, None),
        (PTCORR_ACCESS_NONE, 0x3f8, None),
    ] {
        assert_eq!(text(ptcorr_tracepoint_access_name(access, address)), name);
    }
}

#[test]
fn what_cannot_be_read_is_told_apart() {
    let formats = open(&[pio().without("port")]);
    let raw = pio().raw(1, &[]);
    assert_eq!(
        [pio().id, 99].map(|id| decode(&formats, id, &raw)),
        [Err(PTCORR_E_FORMAT), Err(PTCORR_ABSENT)]
    );
    let first = problem(&formats, 0).unwrap();
    assert_eq!(
        (first.kind, text(first.tracepoint.as_ptr()), text(first.field.as_ptr())),
        (PTCORR_TRACEPOINT_PROBLEM_MISSING_FIELD, Some("kvm:kvm_pio"), Some("port"))
    );
    assert!(problem(&formats, 1).is_none());
}

#[test]
fn a_perf_data_is_searched_for_its_formats() {
    let events = vec![Event::beside_trace("kvm:kvm_exit", 2, 1, 1)];
    let bytes = Writer::new(Layout::default(), &Machine::default(), events).finish();
    let (mut formats, size) = (unsafe { zeroed() }, size_of::<ptcorr_tracepoint_formats>());
    assert_eq!(
        unsafe { ptcorr_tracepoint_formats_init(&mut formats, size, bytes.as_ptr(), bytes.len()) },
        PTCORR_OK
    );
    assert_eq!(problem(&formats, 0).unwrap().kind, PTCORR_TRACEPOINT_PROBLEM_NO_DATA);
    assert_eq!(
        unsafe { ptcorr_tracepoint_formats_init(&mut formats, size, bytes.as_ptr(), 4) },
        PTCORR_E_FORMAT
    );
    assert_eq!(decode(&formats, 0, &[]), Err(PTCORR_E_STATE));
}
