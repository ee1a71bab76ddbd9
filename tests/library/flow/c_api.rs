//! The C interface of the flow decoder.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every pointer is to a live local")]

use std::ffi::{CStr, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use fastrand::Rng;
use ptcorr_core::flow::{CodeSection, FlowKind, FlowRecord};
use ptcorr_core::packet::Packet::*;
use ptcorr_core::stream::Errata;
use ptcorr_ffi::branch::*;
use ptcorr_ffi::flow::*;
use ptcorr_ffi::status::*;
use ptcorr_tests::flow::{Habits, Lent, Program, c_code, c_decode, c_decoder, c_section};

use super::script::*;

fn decode(
    options: ptcorr_flow_options,
    sections: &[ptcorr_flow_section],
    trace: &[u8],
) -> Vec<ptcorr_flow_record> {
    unsafe {
        c_decode(&mut c_decoder(options).unwrap(), &mut c_code(sections, &mut [0; 600]), trace, Lent::AMPLE)
    }
}

fn counts(decoder: &ptcorr_flow_decoder) -> ptcorr_flow_counts {
    let mut counts = ptcorr_flow_counts::default();
    assert_eq!(unsafe { ptcorr_flow_get_counts(decoder, &mut counts, size_of_val(&counts)) }, PTCORR_OK);
    counts
}

#[test]
fn records_are_those_of_core_with_room_for_any_number() {
    let program = Program::run(&mut Rng::with_seed(1), Habits::default(), 20_000);
    let expected =
        records(config(Errata::all()), &[CodeSection::new(Program::BASE, &program.code)], &program.trace);
    let of_core = |r: &FlowRecord| {
        (r.start, r.from, r.to, r.tsc(), r.instructions, r.flags.bits(), r.kind as u8, r.len)
    };
    let of_c = |r: &ptcorr_flow_record| {
        (r.start, r.from, r.to, Some(r.tsc), r.instructions, r.branch_flags, r.kind, r.length)
    };
    let (sections, mut cache) = ([c_section(Program::BASE, &program.code)], vec![0; 4096]);
    for lent in [Lent::LEAST, Lent::AMPLE, Lent { records: 700, ..Lent::AMPLE }] {
        let mut decoder = c_decoder(ptcorr_flow_options::default()).unwrap();
        let found =
            unsafe { c_decode(&mut decoder, &mut c_code(&sections, &mut cache), &program.trace, lent) };
        assert!(found.iter().map(of_c).eq(expected.iter().map(of_core)), "{lent:?}");
        assert_eq!((counts(&decoder).host, counts(&decoder).gaps), (20_000, 0));
    }
}

#[test]
fn options_choose_the_detail_and_the_part() {
    let program = Program::run(&mut Rng::with_seed(2), Habits { psb_bytes: 200, ..Habits::default() }, 9000);
    let (sections, plain) = ([c_section(Program::BASE, &program.code)], ptcorr_flow_options::default());
    let with =
        |options: ptcorr_flow_options| decode(options, &sections, &program.trace[options.start as usize..]);
    let whole = with(plain);
    let conditionals =
        whole.iter().filter(|record| record.branch_flags & PTCORR_IP_FLAG_CONDITIONAL != 0).count();
    assert!(conditionals > 0);
    assert_eq!(
        with(ptcorr_flow_options { detail: PTCORR_FLOW_DETAIL_CALLS, ..plain }).len(),
        whole.len() - conditionals
    );
    assert_eq!(with(ptcorr_flow_options { detail: PTCORR_FLOW_DETAIL_COUNTS, ..plain }), []);
    let first = with(ptcorr_flow_options { end: 500, ..plain });
    let second = with(ptcorr_flow_options { start: 500, flags: PTCORR_FLOW_CONTINUES, ..plain });
    assert!(!second.is_empty() && [first, second].concat() == whole);
}

#[test]
fn options_give_the_cpu_and_its_filters() {
    let sections = [c_section(0x10, &[JMP, 0xe]), c_section(0x20, &[RET])];
    let end = |cpu_model| {
        let address_filters = [0, 0, 0x10, 0x1f, 0, 0, 0, 0];
        let options = ptcorr_flow_options { cpu_family: 6, cpu_model, address_filters, ..Default::default() };
        decode(options, &sections, &trace(&[on(0x10), OFF])).last().unwrap().from
    };
    assert_eq!((end(0x5e), end(0x5c)), (0x10, 0x20));
}

#[test]
fn a_section_may_belong_to_one_guest() {
    let of_guest = |vmcs, bytes| {
        let flags = (PTCORR_FLOW_IN_GUEST | PTCORR_FLOW_HAS_VMCS).into();
        ptcorr_flow_section { vmcs, flags, ..c_section(0x10, bytes) }
    };
    let sections = [of_guest(6, &[RET]), of_guest(7, &[NOP; 4])];
    let pip = |non_root| Pip { cr3: 0x2000, non_root };
    let packets =
        [Psb, pip(true), Vmcs(7), Tsc(900), fup(0x10), PsbEnd, fup(0x13), pip(false), tip(0x10), OFF];
    let options = ptcorr_flow_options { flags: PTCORR_FLOW_CORRELATED, ..Default::default() };
    let [_, _, exit, gap, _] = decode(options, &sections, &encode(&packets))[..] else { panic!() };
    let known = PTCORR_FLOW_HAS_VMCS | PTCORR_FLOW_HAS_CR3 | PTCORR_FLOW_HAS_TSC;
    let expected = ptcorr_flow_record {
        start: 0x10,
        from: 0x13,
        to: 0x10,
        tsc: 900,
        vmcs: 7,
        cr3: 0x2000,
        instructions: 3,
        flags: known | PTCORR_FLOW_IN_GUEST | PTCORR_FLOW_TO_HOST,
        branch_flags: PTCORR_IP_FLAG_BRANCH
            | PTCORR_IP_FLAG_CALL
            | PTCORR_IP_FLAG_ASYNC
            | PTCORR_IP_FLAG_VMEXIT,
        kind: PTCORR_FLOW_BRANCH,
        length: 0,
        mode: 64,
    };
    assert_eq!(exit, expected);
    assert_eq!(
        (gap.kind, gap.from, gap.flags & PTCORR_FLOW_IS_GAP),
        (PTCORR_FLOW_NO_CODE, 0x10, PTCORR_FLOW_IS_GAP)
    );
}

unsafe extern "C" fn find_image(
    asked: *mut c_void,
    place: *const ptcorr_flow_place,
    image: *mut u32,
    _until: *mut u64,
) -> ptcorr_status {
    unsafe {
        (*asked.cast::<Vec<(u64, u64)>>()).push(((*place).address, (*place).cr3));
        *image = 5;
        if (*place).address < 0x100 { PTCORR_OK } else { PTCORR_ABSENT }
    }
}

/// A byte at a time.
unsafe extern "C" fn read_code(_: *mut c_void, image: u32, address: u64, bytes: *mut *const u8) -> usize {
    static CODE: [u8; 3] = [NOP, 0xff, 0xe0];
    let Some(byte) = CODE.get(address as usize).filter(|_| image == 5) else { return 0 };
    unsafe { *bytes = byte };
    1
}

fn from_callbacks(callbacks: ptcorr_flow_callbacks) -> (ptcorr_status, ptcorr_flow_code) {
    let (mut code, size) = (unsafe { zeroed() }, size_of::<ptcorr_flow_code>());
    (unsafe { ptcorr_flow_code_from_callbacks(&mut code, size, &callbacks, null_mut(), 0) }, code)
}

const CALLBACKS: ptcorr_flow_callbacks = ptcorr_flow_callbacks {
    size: size_of::<ptcorr_flow_callbacks>() as u32,
    flags: 0,
    image: Some(find_image),
    read: Some(read_code),
    context: null_mut(),
};

#[test]
fn callbacks_supply_code_and_the_caller_marks_losses() {
    let mut asked: Vec<(u64, u64)> = Vec::new();
    let (status, mut code) =
        from_callbacks(ptcorr_flow_callbacks { context: (&raw mut asked).cast(), ..CALLBACKS });
    let mut decoder = c_decoder(ptcorr_flow_options::default()).unwrap();
    let trace = trace(&[Tsc(4), Pip { cr3: 0x2000, non_root: false }, on(0), Tsc(9), tip(0x500), tnt("t")]);
    let (records, after_loss) = unsafe {
        assert_eq!(ptcorr_flow_set_reference(&mut decoder, 1 << 60), PTCORR_OK);
        assert_eq!(ptcorr_flow_ignore_next_tsc(&mut decoder), PTCORR_OK);
        let records = c_decode(&mut decoder, &mut code, &trace, Lent::AMPLE);
        assert_eq!(ptcorr_flow_mark_loss(&mut decoder, 0), PTCORR_OK);
        (records, c_decode(&mut decoder, &mut code, &[], Lent::AMPLE))
    };
    let found: Vec<_> = records.iter().map(|record| (record.kind, record.instructions, record.tsc)).collect();
    let tsc = (1 << 60) + 9;
    assert_eq!(
        found,
        [(PTCORR_FLOW_BRANCH, 0, 0), (PTCORR_FLOW_BRANCH, 2, tsc), (PTCORR_FLOW_NO_CODE, 0, tsc)]
    );
    assert_eq!((status, asked), (PTCORR_OK, vec![(0, 0x2000), (0x500, 0x2000)]));
    assert_eq!((after_loss[0].kind, counts(&decoder).gaps), (PTCORR_FLOW_LOST, 2));
}

#[test]
fn bad_arguments_are_refused() {
    let plain = ptcorr_flow_options::default();
    for options in [
        ptcorr_flow_options { detail: 3, ..plain },
        ptcorr_flow_options { flags: 4, ..plain },
        ptcorr_flow_options { cpu_family: 6, cpu_model: 256, ..plain },
    ] {
        assert_eq!(c_decoder(options).err(), Some(PTCORR_E_RANGE));
    }
    assert_eq!(from_callbacks(ptcorr_flow_callbacks { read: None, ..CALLBACKS }).0, PTCORR_E_NULL);
    assert_eq!(from_callbacks(ptcorr_flow_callbacks { flags: 1, ..CALLBACKS }).0, PTCORR_E_RANGE);

    let (mut code, mut cache, section) = (unsafe { zeroed() }, [0_u64; 9], c_section(0, &[RET]));
    let mut prepare = |section: ptcorr_flow_section, skew| unsafe {
        let cache = cache.as_mut_ptr().byte_add(skew).cast();
        ptcorr_flow_code_from_sections(&mut code, size_of::<ptcorr_flow_code>(), &section, 1, cache, 64)
    };
    let both_sides = (PTCORR_FLOW_IN_HOST | PTCORR_FLOW_IN_GUEST).into();
    assert_eq!(prepare(ptcorr_flow_section { flags: both_sides, ..section }, 0), PTCORR_E_RANGE);
    assert_eq!(prepare(ptcorr_flow_section { bytes: null(), ..section }, 0), PTCORR_E_NULL);
    assert_eq!(prepare(section, 1), PTCORR_E_ALIGN);

    let (mut decoder, mut records) = (c_decoder(plain).unwrap(), [ptcorr_flow_record::default(); 2]);
    let mut feed = |code: &mut ptcorr_flow_code, size, capacity| unsafe {
        ptcorr_flow_feed(&mut decoder, code, null(), 0, &mut 0, records.as_mut_ptr(), size, capacity, &mut 0)
    };
    assert_eq!(feed(&mut code, 64, 1), PTCORR_E_STATE);
    let mut code = unsafe { c_code(&[], &mut []) };
    let statuses =
        [(64, 1), (64, 0), (56, 1), (68, 1)].map(|(size, capacity)| feed(&mut code, size, capacity));
    assert_eq!(statuses, [PTCORR_OK, PTCORR_E_RANGE, PTCORR_E_SIZE, PTCORR_E_ALIGN]);
}

#[test]
fn an_instruction_has_its_length() {
    let length = |bytes: &[u8], mode| {
        let mut length = 0;
        (unsafe { ptcorr_flow_instruction_length(bytes.as_ptr(), bytes.len(), mode, &mut length) }, length)
    };
    assert_eq!(
        [16, 32, 64].map(|mode| length(&[0xb8, 0, 0, 0, 0], mode)),
        [3, 5, 5].map(|len| (PTCORR_OK, len))
    );
    assert_eq!(length(&[0xb8, 0], 64).0, PTCORR_NEED_MORE);
    assert_eq!(length(&[0x06], 64).0, PTCORR_E_FORMAT);
    assert_eq!(length(&[NOP], 8).0, PTCORR_E_RANGE);
}

#[test]
fn each_kind_has_its_number_and_name() {
    let name = |kind: u8| unsafe {
        let mut name = null();
        (ptcorr_flow_kind_name(kind.into(), &mut name) == PTCORR_OK).then(|| CStr::from_ptr(name))
    };
    let kinds = [
        (PTCORR_FLOW_BRANCH, c"branch"),
        (PTCORR_FLOW_SYNC, c"sync"),
        (PTCORR_FLOW_PAGING, c"paging"),
        (PTCORR_FLOW_PTWRITE, c"ptwrite"),
        (PTCORR_FLOW_TRANSACTION_BEGIN, c"transaction-begin"),
        (PTCORR_FLOW_TRANSACTION_COMMIT, c"transaction-commit"),
        (PTCORR_FLOW_END, c"end"),
        (PTCORR_FLOW_OVERFLOW, c"overflow"),
        (PTCORR_FLOW_LOST, c"lost"),
        (PTCORR_FLOW_DAMAGE, c"damage"),
        (PTCORR_FLOW_NO_CODE, c"no-code"),
        (PTCORR_FLOW_BAD_INSTRUCTION, c"bad-instruction"),
        (PTCORR_FLOW_MISMATCH, c"mismatch"),
        (PTCORR_FLOW_ENDLESS_LOOP, c"endless-loop"),
        (PTCORR_FLOW_UNKNOWN_RETURN, c"unknown-return"),
    ];
    assert_eq!(kinds.map(|(kind, _)| name(kind)), kinds.map(|(_, name)| Some(name)));
    assert_eq!((kinds.len(), name(0)), (FlowKind::ALL.len(), None));
}
