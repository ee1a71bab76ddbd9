//! The reader as C calls it.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every call passes live locals, or null on purpose")]

use std::ffi::{CStr, c_char};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use ptcorr_ffi::perf_data::*;
use ptcorr_ffi::status::*;
use ptcorr_tests::perf_writer::{Event, Layout, Machine, Origin, Writer, coresight_writer, sample};

use super::{layouts, small_recording};

fn open(bytes: &[u8]) -> (ptcorr_perf_file, ptcorr_perf_reader) {
    unsafe {
        let (mut file, mut reader) = (zeroed(), zeroed());
        assert_eq!(
            ptcorr_perf_file_init(&mut file, size_of_val(&file), bytes.as_ptr(), bytes.len(), null_mut()),
            PTCORR_OK
        );
        assert_eq!(ptcorr_perf_reader_init(&mut reader, size_of_val(&reader), &file), PTCORR_OK);
        (file, reader)
    }
}

/// Calls a function that fills one struct.
fn get<T: Default>(call: impl FnOnce(*mut T, usize) -> ptcorr_status) -> Result<T, ptcorr_status> {
    let mut value = T::default();
    match call(&mut value, size_of::<T>()) {
        PTCORR_OK => Ok(value),
        status => Err(status),
    }
}

/// Calls a function that fills a list: once for its length, and once for its items.
fn list<T: Clone + Default>(call: impl Fn(*mut T, usize, usize, *mut usize) -> ptcorr_status) -> Vec<T> {
    let mut count = 0;
    assert_eq!(call(null_mut(), size_of::<T>(), 0, &mut count), PTCORR_OK);
    let mut items = vec![T::default(); count];
    assert_eq!(call(items.as_mut_ptr(), size_of::<T>(), count, &mut count), PTCORR_OK);
    items
}

fn next(reader: &mut ptcorr_perf_reader) -> Result<ptcorr_perf_record, ptcorr_status> {
    get(|out, size| unsafe { ptcorr_perf_reader_next(reader, out, size) })
}

fn next_of(reader: &mut ptcorr_perf_reader, kind: u32) -> ptcorr_perf_record {
    std::iter::repeat_with(|| next(reader).unwrap()).find(|record| record.kind == kind).unwrap()
}

fn text(name: &[c_char]) -> &str {
    unsafe { CStr::from_ptr(name.as_ptr()) }.to_str().unwrap()
}

#[test]
fn a_pt_recording_reads_alike_in_every_form() {
    for layout in layouts() {
        let (bytes, [first, _, sampled]) = small_recording(layout);
        let at = |offset: u64, length: u64| &bytes[offset as usize..][..length as usize];
        let (file, mut reader) = open(&bytes);
        let header = get(|out, size| unsafe { ptcorr_perf_file_get_header(&file, out, size) }).unwrap();
        let form = u32::from(layout.big_endian) * PTCORR_PERF_FILE_BIG_ENDIAN
            + u32::from(layout.pipe) * PTCORR_PERF_FILE_PIPE;
        assert_eq!((header.flags, header.event_count), (form, 3));
        let event = |index| get(|out, size| unsafe { ptcorr_perf_file_get_event(&file, index, out, size) });
        assert_eq!(event(0).map(|it| (it.pmu_type, it.config[0])), Ok((8, 0xe603)));
        assert_eq!(event(3).err(), Some(PTCORR_ABSENT));
        let ids =
            list(|out, _, room, count| unsafe { ptcorr_perf_file_get_event_ids(&file, 1, out, room, count) });
        assert_eq!(ids, [200_000, 200_001, 200_002, 200_003]);
        let arch = get(|out, size| unsafe { ptcorr_perf_file_get_feature(&file, 6, out, size) }).unwrap();
        assert_eq!(at(arch.text_offset, arch.text_length), b"x86_64");

        let pt = get(|out, size| unsafe { ptcorr_perf_file_get_pt(&file, out, size) }).unwrap();
        let on =
            PTCORR_PERF_TRACE_TSC | PTCORR_PERF_TRACE_MTC | PTCORR_PERF_TRACE_CYC | PTCORR_PERF_TRACE_BRANCH;
        assert_eq!(
            pt.flags,
            on | PTCORR_PERF_TRACE_PER_CPU | PTCORR_PERF_TRACE_EXCLUDE_USER | PTCORR_PERF_TRACE_FILTERED
        );
        assert_eq!(
            (pt.mtc_period, pt.tsc_ctc_numerator, pt.tsc_ctc_denominator, pt.cpu_model),
            (3, 200, 2, 158)
        );
        assert_eq!(at(pt.filter_offset, pt.filter_length), b"filter main @ /bin/true");
        assert_eq!(get(|out, _| unsafe { ptcorr_perf_file_tsc_to_ns(&file, 2401, out) }), Ok(1000));
        assert_eq!(get(|out, _| unsafe { ptcorr_perf_file_ns_to_tsc(&file, 1000, out) }), Ok(2400));

        next_of(&mut reader, PTCORR_PERF_RECORD_ID_INDEX);
        let index = list(|out, size, room, count| unsafe {
            ptcorr_perf_reader_get_id_index(&reader, out, size, room, count)
        });
        assert_eq!((index.len(), index[2].id, index[2].cpu, index[2].tid), (3, 300_000, 0, PTCORR_PERF_NONE));
        let comm = next_of(&mut reader, PTCORR_PERF_RECORD_COMM);
        assert_eq!((comm.subject_tid, at(comm.data_offset, comm.data_length)), (11, &b"CPU 0/KVM"[..]));
        let aux = next_of(&mut reader, PTCORR_PERF_RECORD_AUX);
        assert_eq!(
            (aux.event, aux.cpu, aux.time_ns, aux.flags, aux.values),
            (0, 3, 2999, PTCORR_PERF_HAS_TIME, [0, 5, 0])
        );
        let trace = next_of(&mut reader, PTCORR_PERF_RECORD_AUXTRACE);
        assert_eq!(
            (text(&trace.kind_name), trace.cpu, trace.tid, trace.values),
            ("AUXTRACE", 3, PTCORR_PERF_NONE, [0, 7200, 0])
        );
        assert_eq!((trace.data_offset, trace.data_length), (first as u64, 8));
        assert_eq!(next_of(&mut reader, PTCORR_PERF_RECORD_SAMPLE).event, 2);
        let sample = get(|out, size| unsafe { ptcorr_perf_reader_get_sample(&reader, out, size) }).unwrap();
        assert_eq!((sample.aux_offset, sample.aux_length), (sampled as u64, 8));
        assert_eq!(next(&mut reader).err(), Some(PTCORR_END));
    }
}

#[test]
fn the_lists_of_a_sample_are_reachable_in_bare_records() {
    let sample_type =
        sample::IP | sample::READ | sample::CALLCHAIN | sample::BRANCH_STACK | sample::REGS_INTR;
    let events =
        vec![Event { sample_type, read_format: 0b1101, sample_regs_intr: 1 | 1 << 32, ..Event::default() }];
    let layout = Layout { big_endian: true, ..Layout::default() };
    let machine = Machine { arch: "aarch64".to_owned(), ..Machine::default() };
    let mut main = Writer::new(layout, &machine, events.clone());
    main.finish_round();
    let main = main.finish();
    let mut writer = Writer::bare(layout, events);
    // The branch's flags are what clang emits for powerpc64.
    let branch = writer.fields().words(&[1, 0xa, 0xb]).raw(&[0x91, 0x23, 0x45, 0, 0, 0, 0, 0]);
    let rest = writer
        .fields()
        .words(&[2, 99, 5, 50, 6, 60])
        .words(&[2, 0x10, 0x20])
        .raw(&branch.bytes)
        .words(&[2, 7, 8]);
    writer.sample(&Origin::default(), 0x1234, 0, &rest);
    let bare = writer.finish();

    let (file, mut reader) = open(&main);
    let status = unsafe {
        ptcorr_perf_reader_init_bare(&mut reader, size_of_val(&reader), &file, bare.as_ptr(), bare.len())
    };
    assert_eq!((status, next(&mut reader).unwrap().offset), (PTCORR_OK, 0));
    let sample = get(|out, size| unsafe { ptcorr_perf_reader_get_sample(&reader, out, size) }).unwrap();
    assert_eq!((sample.ip, sample.time_enabled), (0x1234, 99));
    let counters = list(|out, size, room, count| unsafe {
        ptcorr_perf_reader_get_counters(&reader, out, size, room, count)
    });
    assert!(counters.iter().map(|it| (it.value, it.id)).eq([(5, 50), (6, 60)]));
    assert_eq!(
        list(|out, _, room, count| unsafe { ptcorr_perf_reader_get_callchain(&reader, out, room, count) }),
        [0x10, 0x20]
    );
    let branches = list(|out, size, room, count| unsafe {
        ptcorr_perf_reader_get_branches(&reader, out, size, room, count)
    });
    let flags = PTCORR_PERF_BRANCH_MISPREDICTED | PTCORR_PERF_BRANCH_ABORT;
    assert!(
        branches
            .iter()
            .map(|it| (it.from, it.to, it.flags, it.cycles, it.kind))
            .eq([(0xa, 0xb, flags, 0x1234, 5)])
    );
    let registers = |which, out, size, room, count| unsafe {
        ptcorr_perf_reader_get_registers(&reader, which, out, size, room, count)
    };
    let sampled = list(|out, size, room, count| registers(PTCORR_PERF_REGS_INTR, out, size, room, count));
    assert!(sampled.iter().map(|it| (text(&it.name), it.value)).eq([("x0", 7), ("pc", 8)]));
    assert_eq!(registers(PTCORR_PERF_REGS_USER, null_mut(), 0, 0, &mut 0), PTCORR_ABSENT);
    assert_eq!(registers(9, null_mut(), 0, 0, &mut 0), PTCORR_E_RANGE);
}

#[test]
fn coresight_sources_are_listed() {
    let bytes = coresight_writer(Layout::default(), &[0x10, 0x22], true).finish();
    let (file, _) = open(&bytes);
    let sources =
        list(|out, size, room, count| unsafe { ptcorr_perf_file_get_etms(&file, out, size, room, count) });
    let last = sources[1];
    assert_eq!(
        (last.kind, last.flags, last.cpu, last.trace_id),
        (PTCORR_PERF_ETM4, PTCORR_PERF_TRACE_SNAPSHOT, 1, 0x22)
    );
    assert_eq!((last.register_count, last.registers[6]), (7, 0xcc));
    assert_eq!(
        get(|out, size| unsafe { ptcorr_perf_file_get_pt(&file, out, size) }).err(),
        Some(PTCORR_ABSENT)
    );
}

#[test]
fn bad_arguments_and_bad_files_get_a_status() {
    let (bytes, [first, ..]) = small_recording(Layout::default());
    let (mut file, mut reader) = open(&bytes[..first - 1]);
    assert_eq!(
        get(|out, size| unsafe { ptcorr_perf_reader_get_sample(&reader, out, size) }).err(),
        Some(PTCORR_E_STATE)
    );
    let mut record = ptcorr_perf_record::default();
    unsafe {
        assert_eq!(ptcorr_perf_reader_next(&mut reader, &mut record, 8), PTCORR_E_SIZE);
        assert_eq!(ptcorr_perf_reader_next(&mut zeroed(), &mut record, size_of_val(&record)), PTCORR_E_STATE);
        let ended = std::iter::repeat_with(|| {
            ptcorr_perf_reader_next(&mut reader, &mut record, size_of_val(&record))
        });
        assert_eq!({ ended }.find(|&status| status != PTCORR_OK), Some(PTCORR_NEED_MORE));
        assert_eq!(record.offset as usize, first - 48);

        let (size, mut fault) = (size_of_val(&file), u64::MAX);
        assert_eq!(
            ptcorr_perf_file_init(null_mut(), size, bytes.as_ptr(), bytes.len(), null_mut()),
            PTCORR_E_NULL
        );
        assert_eq!(ptcorr_perf_file_init(&mut file, size, null(), 8, null_mut()), PTCORR_E_NULL);
        assert_eq!(
            ptcorr_perf_file_init(&mut file, 8, bytes.as_ptr(), bytes.len(), null_mut()),
            PTCORR_E_SIZE
        );
        assert_eq!(
            (ptcorr_perf_file_init(&mut file, size, null(), 0, &mut fault), fault),
            (PTCORR_E_FORMAT, 0)
        );
        assert_eq!(
            (ptcorr_perf_file_init(&mut file, size, bytes.as_ptr(), 20, &mut fault), fault),
            (PTCORR_NEED_MORE, 20)
        );
    }
}
