//! What collectors write, and `ptcorr convert`.

mod monitor;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ptcorr_core::perf_data::{Completeness, File, RecordKind};
use ptcorr_core::writer::{TraceSetup, TraceWriter};
use ptcorr_tests::outside::tool;
use ptcorr_tests::perf_writer::{Compression, Layout, PtSetup, PtWriter};
use ptcorr_tests::sim::{Scenario, Simulation};

use crate::run::{ExpectStatus, ptcorr};

/// Two CPUs' trace, still in guest time, in chunks that cut packets.
fn collected() -> (Simulation, Vec<u8>) {
    let scenario = Scenario { bytes_per_cpu: 32 << 10, ..Scenario::default() };
    let simulation = Simulation::run(&scenario);
    let mut setup = TraceSetup::at_frequency(2, scenario.config().timing, 2_400_000_000).unwrap();
    setup.start_tsc = Some(scenario.start_tsc);
    let mut bytes = Vec::new();
    let send = &mut |more: &[u8]| bytes.extend_from_slice(more);
    setup.write_header(send);
    for (number, cpu) in (0..).zip(&simulation.cpus) {
        let mut writer = TraceWriter::new(&setup, number);
        cpu.recorded.chunks(333).for_each(|chunk| writer.write(chunk, None, send));
    }
    (simulation, bytes)
}

/// The input's path, the output's path, and the report.
fn convert(folder: &Path, bytes: &[u8]) -> (PathBuf, PathBuf, String) {
    let (input, output) = (folder.join("pipe.data"), folder.join("file.data"));
    fs::write(&input, bytes).unwrap();
    let report =
        ptcorr().arg("convert").arg(&input).arg("--overwrite").arg("-o").arg(&output).exits(0).stdout;
    (input, output, report)
}

fn events(path: &Path) -> String {
    ptcorr().arg("events").arg(path).exits(0).stdout
}

#[test]
fn both_forms_of_a_collectors_output_show_every_exit() {
    let (folder, (simulation, bytes)) = (tempfile::tempdir().unwrap(), collected());
    let (pipe, file, _) = convert(folder.path(), &bytes);
    let exits =
        simulation.cpus.iter().flat_map(|cpu| &cpu.transitions).filter(|transition| !transition.entry);
    assert_eq!(events(&pipe).matches("vm-exit").count(), exits.count());
    assert_eq!(events(&pipe), events(&file));
}

#[test]
fn perf_lists_the_packets_of_the_file_form() {
    let Some(perf) = tool("perf") else { return };
    let (folder, (simulation, bytes)) = (tempfile::tempdir().unwrap(), collected());
    let (_, file, _) = convert(folder.path(), &bytes);
    let dump = Command::new(perf).args(["report", "-D", "-f", "-i"]).arg(file).exits(0).stdout;
    assert!(!dump.contains("Bad packet"));
    assert_eq!(
        dump.matches(" TSC 0x").count(),
        simulation.cpus.iter().map(|cpu| cpu.stamps.len()).sum::<usize>()
    );
}

#[test]
fn a_converted_pipe_has_the_events_features_and_records_of_the_file_form() {
    let folder = tempfile::tempdir().unwrap();
    let setup = PtSetup { tracepoints: vec![("kvm:kvm_exit".to_owned(), 7)], ..PtSetup::default() };
    let plain = Layout::default();
    for layout in
        [plain, Layout { big_endian: true, ..plain }, Layout { compression: Compression::Type81, ..plain }]
    {
        let [pipe, expected] = [true, false].map(|pipe| {
            let mut writer = PtWriter::new(Layout { pipe, ..layout }, &setup);
            writer.writer.tracing_data(b"16 bytes of text");
            writer.tracepoint(0, 0, 900, (5, 6), b"raw");
            writer.trace(0, 0, b"\x02\x23", 1000);
            writer.finish()
        });
        assert!(fs::read(convert(folder.path(), &pipe).1).unwrap() == expected, "{layout:?}");
    }
}

#[test]
fn a_cut_pipe_keeps_the_trace_that_it_has() {
    let (folder, (_, bytes)) = (tempfile::tempdir().unwrap(), collected());
    let last = File::parse(&bytes)
        .unwrap()
        .records()
        .map(Result::unwrap)
        .filter(|record| record.payload().len() > 100);
    let last = last.last().unwrap();
    for (end, kept) in [(last.payload_offset() + 21, Some(21)), (last.offset() + 21, None)] {
        let (_, file, report) = convert(folder.path(), &bytes[..end as usize]);
        assert!(
            report.contains(&format!("ends inside the record at offset {:#x}", last.offset())),
            "{report}"
        );
        let converted = fs::read(file).unwrap();
        let file = File::parse(&converted).unwrap();
        let record = file.records().last().unwrap().unwrap();
        assert_eq!((file.completeness(), record.kind()), (Completeness::Whole, RecordKind::AUXTRACE));
        assert!(kept.is_none_or(|len| record.payload() == &last.payload()[..len]));
    }
}

#[test]
fn file_form_is_copied_and_other_input_refused() {
    let (folder, (simulation, _)) = (tempfile::tempdir().unwrap(), collected());
    let bytes = simulation.perf_data().bytes;
    let (input, output, report) = convert(folder.path(), &bytes);
    assert!(fs::read(output).unwrap() == bytes && report.contains("file form already"));

    fs::write(&input, &simulation.cpus[0].recorded).unwrap();
    let output = folder.path().join("none.data");
    let refusal = ptcorr().arg("convert").arg(&input).arg("-o").arg(&output).exits(1).stderr;
    assert!(refusal.contains("no perf.data header") && !output.exists(), "{refusal}");
}
