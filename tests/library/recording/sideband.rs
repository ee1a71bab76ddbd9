//! Each record's side, and the fields that say which code ran.

use ptcorr_core::perf_data::{Body, File, HardwareId, Mode, RecordKind};
use ptcorr_hosted::room::Arena;
use ptcorr_tests::outside::kvm_emulated;
use ptcorr_tests::perf_writer::{Layout, Origin, PtSetup, PtWriter};

use super::open;

const GUEST_KERNEL: u16 = 4;

fn writer() -> PtWriter {
    PtWriter::new(Layout::default(), &PtSetup::default())
}

fn at(time: u64) -> Origin {
    Origin { time, ..Origin::default() }
}

#[test]
fn a_guests_records_are_not_the_hosts() {
    let mut pt = writer();
    for (misc, time, name) in [(0, 500, "qemu"), (GUEST_KERNEL, 7, "uname")] {
        let body = pt.writer.fields().u32(1).u32(1).name(name.as_bytes());
        pt.writer.kernel_record(RecordKind::COMM.0, misc, body, &at(time));
    }
    let (file, arena) = (pt.finish(), Arena::default());
    let recording = open(&file, &arena);
    let is_comm = |kind| kind == RecordKind::COMM;
    assert_eq!(recording.sideband(is_comm).map(|entry| entry.id.time).collect::<Vec<_>>(), [Some(500)]);
    assert_eq!(recording.data.as_ref().unwrap().entries_of(is_comm).count(), 2);
    assert_eq!(recording.time_range, Some((500, 500)));
}

#[test]
fn a_loss_that_perf_repeats_at_the_end_counts_once() {
    const FILTERED: u16 = 1 << 15;
    let lost = |records: &[(RecordKind, u16, u64, u64)]| {
        let mut pt = writer();
        for &(kind, misc, time, count) in records {
            let words = if kind == RecordKind::LOST { vec![100, count] } else { vec![count] };
            pt.writer.kernel_record(kind.0, misc, pt.writer.fields().words(&words), &at(time));
        }
        open(&pt.finish(), &Arena::default()).losses.records
    };
    let (told, samples) = (RecordKind::LOST, RecordKind::LOST_SAMPLES);
    assert_eq!(lost(&[(told, 0, 10, 30), (told, 0, 20, 12), (samples, 0, 0, 42)]), 42);
    assert_eq!(lost(&[(told, 0, 10, 30), (samples, 0, 0, 42)]), 42, "the ring was still full at the end");
    assert_eq!(lost(&[(told, 0, 10, 30), (samples, 0, 15, 5)]), 35, "the hardware dropped these");
    assert_eq!(lost(&[(samples, FILTERED, 0, 9)]), 0);
}

#[test]
fn mappings_and_changes_to_the_kernels_code_are_read_in_either_byte_order() {
    for big_endian in [false, true] {
        let mut pt = PtWriter::new(Layout { big_endian, ..Layout::default() }, &PtSetup::default());
        let fields = pt.writer.fields();
        let mapping = |protection| {
            let head = fields.clone().u32(5).u32(6).words(&[0x1000, 0x2000, 0]);
            head.raw(&[3, 0, 0, 0]).raw(&[0xab; 20]).u32(protection).u32(2).name(b"/bin/x")
        };
        pt.writer.kernel_record(RecordKind::MMAP2.0, 2 | 1 << 14, mapping(5), &at(1));
        pt.writer.kernel_record(RecordKind::MMAP2.0, 2, mapping(3), &at(2));
        let poke = fields.clone().u64(0x9000).u16(1).u16(3).raw(&[0xcc, 0x0f, 0x1f, 0]);
        pt.writer.kernel_record(RecordKind::TEXT_POKE.0, 1, poke, &at(3));
        let symbol = fields.clone().u64(0xa000).u32(64).u16(1).u16(1).name(b"bpf_prog");
        pt.writer.kernel_record(RecordKind::KSYMBOL.0, 1, symbol, &at(4));

        let (file, arena) = (pt.finish(), Arena::default());
        let recording = open(&file, &arena);
        let entries = recording.sideband(RecordKind::is_kernel);
        let bodies: Vec<_> = entries.map(|entry| entry.record.body().unwrap()).collect();
        let [Body::Mmap(code), Body::Mmap(data), Body::TextPoke(poke), Body::Ksymbol(symbol)] = &bodies[..]
        else {
            panic!("{bodies:?}")
        };
        assert_eq!((code.build_id, code.executable, code.name), (Some(&[0xab; 3][..]), true, &b"/bin/x"[..]));
        assert_eq!((data.build_id, data.executable), (None, false));
        assert_eq!((poke.address, poke.old, poke.new), (0x9000, &[0xcc][..], &[0x0f, 0x1f, 0][..]));
        assert_eq!(
            (symbol.address, symbol.length, symbol.removed, symbol.name),
            (0xa000, 64, true, &b"bpf_prog"[..])
        );
    }
}

#[test]
fn build_ids_and_merged_guests_are_read() {
    let mut pt = writer();
    let identity = [&[7; 20][..], &[16, 0, 0, 0]].concat();
    let body = pt.writer.fields().u32(444).raw(&identity).name(b"[guest.kernel.kallsyms]");
    pt.writer.record(RecordKind::HEADER_BUILD_ID.0, GUEST_KERNEL | 1 << 15, body);
    let index = pt.writer.fields().words(&[2, 100, 0, 0, 9, 900, 0, 0, 9, 0, 0, 444, 1]);
    pt.writer.record(RecordKind::ID_INDEX.0, 0, index);
    let file = pt.finish();
    let bodies: Vec<_> =
        File::parse(&file).unwrap().records().map(|it| it.unwrap().body().unwrap()).collect();
    let [.., Body::BuildId(kernel), Body::IdIndex(index)] = &bodies[..] else { panic!("{bodies:?}") };
    assert_eq!((kernel.pid, kernel.mode, kernel.id), (444, Mode::GuestKernel, &[7; 16][..]));
    assert_eq!(index.clone().map(|entry| entry.guest).collect::<Vec<_>>(), [None, Some((444, 1))]);
}

#[test]
fn a_coresight_sink_is_named_from_minor_version_1_on() {
    assert_eq!(HardwareId(0x0100_0012_3456_7810).coresight_sink(), Some(0x1234_5678));
    assert_eq!(HardwareId(0x10).coresight_sink(), None);
    assert_eq!(HardwareId(0x1100_0012_3456_7810).coresight_sink(), None);
}

#[test]
fn each_full_ring_of_real_kvm_is_counted() {
    for name in ["default", "small-ring", "full-at-once"] {
        let Some((path, truth)) = kvm_emulated(name).zip(kvm_emulated(&format!("{name}.truth"))) else {
            return;
        };
        let stops =
            std::fs::read_to_string(truth).unwrap().lines().filter(|line| line.starts_with("stop ")).count();
        let file = std::fs::read(path).unwrap();
        assert_eq!(open(&file, &Arena::default()).losses.full_ring, stops as u64, "{name}");
    }
}
