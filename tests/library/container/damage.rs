//! Files that are cut or spoiled.

use fastrand::Rng;
use ptcorr_core::perf_data::{Completeness, ErrorKind, File};
use ptcorr_tests::checks;
use ptcorr_tests::perf_writer::{Event, Layout, Machine, Writer, coresight_writer};

use super::samples::{SampleMaker, random_event};
use super::{layouts, small_recording};

#[test]
fn a_file_cut_anywhere_gives_its_whole_records_and_says_so() {
    for layout in layouts().filter(|layout| !layout.narrow) {
        let (bytes, _) = small_recording(layout);
        let whole: Vec<_> = File::parse(&bytes).unwrap().records().map(Result::unwrap).collect();
        for length in 8..bytes.len() {
            let file = match File::parse(&bytes[..length]) {
                Ok(file) => file,
                Err(error) => {
                    assert!(
                        error.kind == ErrorKind::CutHeader && (length as u64) < whole[0].offset(),
                        "{length}"
                    );
                    continue;
                }
            };
            assert_ne!(file.completeness(), Completeness::Whole);
            let expected = whole.iter().filter(|record| record.payload_offset() <= length as u64);
            let read: Vec<_> = file.records().map_while(Result::ok).collect();
            assert_eq!(read.len(), expected.count(), "{length}");
            for (read, whole) in read.iter().zip(&whole) {
                assert!(read.raw() == whole.raw() && whole.payload().starts_with(read.payload()));
                assert_eq!(read.payload().len() + read.missing() as usize, whole.payload().len());
            }
        }
    }
}

#[test]
fn a_killed_recorder_leaves_all_its_records_and_no_features() {
    let (finished, _) = small_recording(Layout::default());
    let (killed, _) = small_recording(Layout { unfinished: true, ..Layout::default() });
    let [finished, killed] = [&finished, &killed].map(|bytes| File::parse(bytes).unwrap());
    assert_eq!(killed.completeness(), Completeness::Unfinished);
    assert!(killed.records().map(|it| it.unwrap().raw()).eq(finished.records().map(|it| it.unwrap().raw())));
    assert!((0..256).all(|id| killed.feature(id).is_none()));
}

#[test]
fn no_size_or_count_makes_more_work_than_the_file_is_long() {
    let rng = &mut Rng::with_seed(4);
    let mut files: Vec<_> = layouts().map(|layout| small_recording(layout).0).collect();
    files.push(coresight_writer(Layout::default(), &[0x10, 0x12], false).finish());
    for _ in 0..8 {
        let event = random_event(rng, 128);
        let mut writer = Writer::new(Layout::default(), &Machine::default(), vec![event.clone()]);
        let mut maker = SampleMaker { rng, fields: writer.fields(), values: Vec::new() };
        maker.make(&event);
        writer.sample(&Default::default(), 0, 0, &maker.fields);
        files.push(writer.finish());
    }
    for original in files {
        for at in (0..original.len() - 8).step_by(4) {
            for value in [0, 1, u64::MAX, u64::MAX / 8 + 1, rng.u64(..)] {
                let mut bytes = original.clone();
                bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
                checks::perf_data(&bytes);
            }
        }
    }
}

#[test]
fn faults_in_the_header_are_named_and_placed() {
    let (sound, _) = small_recording(Layout::default());
    let attrs_at = u64::from_le_bytes(sound[24..32].try_into().unwrap());
    for (at, new, kind, offset) in [
        (0, &b"PERFILE3"[..], ErrorKind::NotPerfData, 0),
        (0, b"PERFFILE", ErrorKind::ObsoleteFormat, 0),
        (8, &[40], ErrorKind::BadHeader, 8),
        (16, &[0], ErrorKind::BadHeader, 16),
        (40, &[8, 0], ErrorKind::BadHeader, 40),
        (attrs_at + 4, &[63], ErrorKind::BadAttr, attrs_at),
        (attrs_at + 4, &[136], ErrorKind::BadAttr, attrs_at),
    ] {
        let mut bytes = sound.clone();
        bytes[at as usize..][..new.len()].copy_from_slice(new);
        let error = File::parse(&bytes).unwrap_err();
        assert_eq!((error.kind, error.offset), (kind, offset));
    }
}

#[test]
fn too_many_ids_are_refused() {
    let mut bytes = Writer::new(Layout::default(), &Machine::default(), vec![Event::default()]).finish();
    let size = 8 * ((1 << 21) + 1);
    bytes[104 + 128 + 8..][..8].copy_from_slice(&(size as u64).to_le_bytes());
    bytes.resize(size + 4096, 0);
    assert_eq!(File::parse(&bytes).unwrap_err().kind, ErrorKind::TooManyEvents);
}
