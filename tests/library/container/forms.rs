//! Headers, features and trace set-up.

use std::fs;

use ptcorr_core::perf_data::{
    Arch, AttrFlags, AuxtraceInfo, Body, Completeness, CpuModel, EtmKind, Feature, File, HardwareId, Task,
    TimeConv,
};
use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{Layout, coresight_writer, kind};

use super::{bodies, layouts, small_recording};

fn payloads(file: &File<'_>) -> Vec<(u64, usize)> {
    let records = file.records().map(Result::unwrap).filter(|it| matches!(it.body(), Ok(Body::Auxtrace(_))));
    records.map(|it| (it.payload_offset(), it.payload().len())).collect()
}

#[test]
fn every_form_gives_the_same_recording() {
    for layout in layouts() {
        let (bytes, [first, second, _]) = small_recording(layout);
        let file = File::parse(&bytes).unwrap();
        assert_eq!(file.completeness(), if layout.pipe { Completeness::Pipe } else { Completeness::Whole });
        assert_eq!(payloads(&file), [(first as u64, 8), (second as u64, 8)], "{layout:?}");

        let model = CpuModel::parse(file.feature(Feature::CPUID).unwrap().text().unwrap()).unwrap();
        assert_eq!((model.family, model.model, model.stepping), (6, 158, 10));
        assert_eq!(file.feature(Feature::NRCPUS).unwrap().number(), Some(4));
        let names: Vec<_> = file.feature(Feature::EVENT_DESC).unwrap().event_names().collect();
        assert_eq!(names, [&b"intel_pt//"[..], b"dummy:u", b"cycles"]);

        let Some(AuxtraceInfo::IntelPt(info)) = file.auxtrace_info() else { panic!("{layout:?}") };
        let config = info.config(file.events()).unwrap();
        assert!(config.tsc && config.mtc && config.cyc && config.branch && config.per_cpu && config.filtered);
        assert!(config.exclude_user && !config.exclude_kernel && !config.exclude_guest && !config.snapshot);
        assert_eq!(
            (config.mtc_period, config.tsc_ctc_ratio, config.max_non_turbo_ratio),
            (3, Some((200, 2)), 24)
        );
        assert_eq!(info.filter(), b"filter main @ /bin/true");
        assert_eq!(file.time_conv().unwrap().to_ns(2401), 1000);

        let vcpu = Task { pid: 10, tid: 11 };
        assert!(
            bodies(&file)
                .any(|it| matches!(it, Body::Comm(it) if (it.task, it.name) == (vcpu, b"CPU 0/KVM")))
        );
        assert!(bodies(&file).any(|it| matches!(it, Body::Switch(it) if it.out && it.other == Some(vcpu))));
        assert!(bodies(&file).any(|it| matches!(it, Body::Aux(it) if (it.offset, it.size) == (64, 8))));
        let indexed =
            bodies(&file).filter_map(|it| if let Body::IdIndex(entries) = it { Some(entries) } else { None });
        let last = indexed.flatten().last().unwrap();
        assert_eq!((last.id, last.queue, last.cpu, last.tid), (300_003, 3, Some(3), None));
    }
}

/// The attr's bytes are what clang emits for powerpc64 from the kernel's header.
#[test]
fn big_endian_bit_fields_are_read_as_a_compiler_lays_them_out() {
    let mut bytes = b"2ELIFREP\0\0\0\0\0\0\0\x10\0\0\0\x40\0\0\0\x48".to_vec();
    let mut attr = [0; 64];
    attr[..16].copy_from_slice(b"\0\0\0\x08\0\0\0\x40\0\0\0\0\0\0\x20\x01");
    attr[40..44].copy_from_slice(&[0x84, 0x01, 0x20, 0x01]);
    bytes.extend(attr);
    let attr = File::parse(&bytes).unwrap().events().next().unwrap().attr;
    let flags =
        AttrFlags::DISABLED | AttrFlags::EXCLUDE_KERNEL | AttrFlags::SAMPLE_ID_ALL | AttrFlags::AUX_OUTPUT;
    assert_eq!((attr.pmu_type, attr.config, attr.flags, attr.precise_ip), (8, 0x2001, flags, 2));
}

#[test]
fn attr_versions_go_by_size() {
    for (attr_size, version) in
        [(0, Some(0)), (64, Some(0)), (96, Some(3)), (136, Some(8)), (100, None), (512, None)]
    {
        let (bytes, _) = small_recording(Layout { attr_size, ..Layout::default() });
        assert_eq!(File::parse(&bytes).unwrap().events().next().unwrap().attr.version(), version);
    }
}

#[test]
fn bytes_that_follow_tracing_data_are_skipped() {
    let mut writer = coresight_writer(Layout { pipe: true, ..Layout::default() }, &[0x10], false);
    writer.record_with_payload(kind::HEADER_TRACING_DATA, 0, writer.fields().u32(24).u32(0), &[0; 24]);
    writer.finish_round();
    let bytes = writer.finish();
    assert_eq!(
        File::parse(&bytes).unwrap().records().last().unwrap().unwrap().kind().0,
        kind::FINISHED_ROUND
    );
}

#[test]
fn coresight_sources_have_their_trace_ids() {
    for layout in layouts() {
        let bytes = coresight_writer(layout, &[0x10, 0x22], true).finish();
        let Some(AuxtraceInfo::CoreSight(info)) = File::parse(&bytes).unwrap().auxtrace_info() else {
            panic!()
        };
        let sources: Vec<_> =
            info.sources().map(|it| (it.kind, it.cpu, it.trace_id, it.registers.len())).collect();
        assert_eq!(sources, [(EtmKind::Etm4, 0, 0x10, 7), (EtmKind::Etm4, 1, 0x22, 7)]);
        assert!(info.snapshot);
    }
    assert_eq!(HardwareId(1 << 56 | 0x1234_5600 | 0x12).coresight_trace_id(), Some(0x12));
    assert_eq!(HardwareId(1 << 60 | 0x12).coresight_trace_id(), None);
}

#[test]
fn time_converts_both_ways() {
    let conv = TimeConv::new(31, 1_789_569_706, 18_446_744_041_015_200_657).unwrap();
    assert_eq!(conv.to_ns(808_742_885_798), 641_258_053_621);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (shift, mult, zero, elapsed) = (rng.u64(..=32), rng.u64(1..1 << 32), rng.u64(..), rng.u64(..));
        let exact = (u128::from(elapsed) << shift) / u128::from(mult);
        assert_eq!(
            TimeConv::new(shift, mult, zero).unwrap().to_tsc(zero.wrapping_add(elapsed)),
            exact as u64
        );
    }
    assert_eq!([TimeConv::new(31, 0, 0), TimeConv::new(33, 1, 0), TimeConv::new(0, 1 << 32, 0)], [None; 3]);
}

#[test]
fn a_short_counter_is_extended() {
    let mut writer = coresight_writer(Layout::default(), &[0x10], false);
    writer.record(
        kind::TIME_CONV,
        0,
        writer.fields().words(&[0, 1, 0, 0x1_fff0, 0xffff]).raw(&[1, 1, 0, 0, 0, 0, 0, 0]),
    );
    assert_eq!(File::parse(&writer.finish()).unwrap().time_conv().unwrap().to_ns(0x10), 0x2_0010);
}

#[test]
fn registers_have_names() {
    let names =
        |arch: &[u8], numbers: [u32; 5]| numbers.map(|it| Arch::parse(arch).unwrap().register_name(it));
    assert_eq!(
        names(b"x86_64", [0, 8, 23, 24, 35]),
        [Some("AX"), Some("IP"), Some("R15"), None, Some("XMM1.hi")]
    );
    assert_eq!(
        names(b"aarch64", [0, 30, 32, 33, 46]),
        [Some("x0"), Some("lr"), Some("pc"), None, Some("vg")]
    );
    assert_eq!(Arch::parse(b"riscv64"), None);
}

/// The offsets are those that `perf report -D` prints, plus the record's 48 bytes.
#[test]
fn payloads_of_real_recordings_are_found() {
    for (name, expected) in [
        ("perf.data.intel_pt-4.14", [(10_736, 12_240), (30_648, 137_728)]),
        ("perf.data.piped.intel_pt-4.14", [(32_656, 76_400), (116_928, 68_192)]),
    ] {
        let Some(path) = outside::shared(&format!("data/quipper/{name}")) else { return };
        assert_eq!(payloads(&File::parse(&fs::read(path).unwrap()).unwrap()), expected);
    }
}
