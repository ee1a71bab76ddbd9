//! The benchmarks. `tests/bench/run` builds and starts this.

mod decoders;
mod hostile;
mod table;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{self, Buffer, Config, Engine, Found};
use ptcorr_core::packet::find_psb;
use ptcorr_core::perf_data::{self, Body};
use ptcorr_tests::sim::{Scenario, Simulation};

use table::{race, row};

/// The decoders and engines run on this much of one queue.
const STREAM_BYTES: usize = 32 << 20;

fn main() {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let ptcorr = arguments.next().expect("usage: ptcorr-bench PTCORR [PERF_DATA...]");
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut inputs: Vec<PathBuf> = arguments.collect();
    if inputs.is_empty() {
        inputs = simulate(folder.path());
    }
    for (index, input) in inputs.iter().enumerate() {
        let bytes = fs::read(input).expect("a readable recording");
        let name = input.file_name().unwrap_or_default().to_string_lossy();
        println!("\n## {name}, {} MiB", bytes.len() >> 20);
        // A fresh copy, as after recording: a file that was evicted may come back in smaller pages.
        let input = &folder.path().join("in");
        fs::write(input, &bytes).expect("room for a copy");
        run(&mut Command::new("sync"));
        commands(&ptcorr, input, bytes.len());
        if index < 2 {
            writing(&ptcorr, input, &bytes, &folder.path().join("out"));
            streams(&first_stream(&bytes));
        }
    }
    hostile::race_sizes(&ptcorr, &folder.path().join("hostile"));
}

/// 256 MiB each, with perf's default PSB period.
fn simulate(folder: &Path) -> Vec<PathBuf> {
    let sizes = Scenario {
        bytes_per_cpu: 64 << 20,
        psb_bytes: 16 << 10,
        buffer_bytes: 2 << 20,
        ..Scenario::default()
    };
    let plain = Scenario { cpus: 4, vcpus: 4, retimes: 0.01, ..sizes };
    let scenarios = [
        ("plain", plain.clone()),
        ("cyc", Scenario { cyc: true, ..plain.clone() }),
        ("no-mtc", Scenario { mtc: false, ..plain.clone() }),
        ("pebs", Scenario { pebs: 0.9, ..plain }),
    ];
    let write = |(name, scenario): (&str, Scenario)| {
        let path = folder.join(name);
        fs::write(&path, Simulation::run(&scenario).perf_data().bytes).expect("room for the recording");
        path
    };
    scenarios.map(write).to_vec()
}

fn run(command: &mut Command) -> Output {
    let output = command.output().expect("the program is installed");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

fn offset_lines(output: &Output) -> BTreeSet<String> {
    String::from_utf8_lossy(&output.stderr)
        .lines()
        .filter(|line| line.starts_with("VMCS:"))
        .map(str::to_owned)
        .collect()
}

fn commands(ptcorr: &Path, input: &Path, size: usize) {
    let dry_run = |program: &Path| {
        Command::new(program).args(["inject", "--vm-time-correlation=dry-run", "-i"]).arg(input).output()
    };
    let answer = |options: &[&str]| {
        let report = run(Command::new(ptcorr).arg("correlate").arg(input).args(options)).stdout;
        String::from_utf8_lossy(&report)
            .lines()
            .filter(|line| line.contains(" offset ") || line.starts_with("Stamps"))
            .collect::<String>()
    };
    let (offsets, report) = (offset_lines(&dry_run(ptcorr).expect("ptcorr runs")), answer(&["--verify"]));
    let perf = || offset_lines(&dry_run(Path::new("perf")).expect("perf is installed"));

    let mut rows = Vec::new();
    match perf() {
        found if found.is_empty() => println!("\nperf finds no offsets in it."),
        found if found != offsets => println!("\nperf finds other offsets in it: {found:?}"),
        _ => rows.push(row("perf inject, dry run", || assert_eq!(perf(), offsets))),
    }
    rows.push(row("read the file", || {
        let (mut file, mut chunk) = (File::open(input).expect("it was read before"), vec![0; 128 << 10]);
        let lengths = std::iter::repeat_with(|| file.read(&mut chunk).expect("it was read before"));
        assert_eq!(lengths.take_while(|len| *len > 0).sum::<usize>(), size);
    }));
    for options in [
        &["--threads", "1"][..],
        &["--threads", "2"],
        &["--threads", "1", "--verify"],
        &["--threads", "2", "--verify"],
    ] {
        rows.push(row(format!("ptcorr correlate {}", options.join(" ")), || {
            assert_eq!(answer(options), report)
        }));
    }
    race("Command", size, rows, || {});
}

fn writing(ptcorr: &Path, input: &Path, original: &[u8], output: &Path) {
    let correlate = || run(Command::new(ptcorr).arg("correlate").arg(input).arg("-o").arg(output));
    correlate();
    let corrected = fs::read(output).expect("ptcorr wrote it");
    let again = run(Command::new(ptcorr).arg("correlate").arg(output)).stdout;
    assert!(String::from_utf8_lossy(&again).contains("Stamps: 0 rewritten"));
    let copy = || {
        run(Command::new("cp").arg(input).arg(output));
        run(Command::new("sync").arg(output));
    };
    let check_and_remove = || {
        let written = fs::read(output).expect("the last row wrote it");
        assert!(written == original || written == corrected);
        fs::remove_file(output).expect("it is ours");
        run(&mut Command::new("sync"));
    };
    let rows = vec![row("cp, then sync", copy), row("ptcorr correlate -o", || drop(correlate()))];
    race("Writing", original.len(), rows, check_and_remove);
    check_and_remove();
}

/// The start of the first queue, from one PSB to another.
fn first_stream(bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut queue) = (Vec::new(), None);
    for record in perf_data::File::parse(bytes).expect("a perf.data").records().flatten() {
        if let Ok(Body::Auxtrace(buffer)) = record.body()
            && *queue.get_or_insert(buffer.queue) == buffer.queue
        {
            stream.extend_from_slice(record.payload());
        }
    }
    let end = stream.len().min(STREAM_BYTES).saturating_sub(128 << 10);
    stream.truncate(find_psb(&stream[end..]).map_or(stream.len(), |psb| end + psb));
    stream.split_off(find_psb(&stream).expect("a PSB"))
}

fn streams(stream: &[u8]) {
    let checksum = decoders::libipt(stream);
    let decoder = |name, decode: fn(&[u8]) -> u64| row(name, move || assert_eq!(decode(stream), checksum));
    let rows = vec![
        decoder("libipt", decoders::libipt),
        decoder("iptr-decoder", decoders::iptr),
        decoder("ptcorr, `for` loop", decoders::ptcorr_by_next),
        decoder("ptcorr, `fold`", decoders::ptcorr_by_fold),
    ];
    race("Decoding every packet", stream.len(), rows, || {});

    let mut buffers = [Buffer::new(stream, 0)];
    let end = correlate::arrange(&mut buffers);
    let scan = |engine, verify| {
        let (mut config, mut stamps) = (Config::default(), Vec::new());
        (config.engine, config.verify, config.has_tma) = (Some(engine), verify, true);
        config.timing.tsc_ctc = Ratio::new(100, 1);
        correlate::scan(&config, &buffers, 0..end, |found| {
            stamps.extend(if let Found::Stamp(stamp) = found { Some(stamp) } else { None })
        });
        stamps
    };
    let expected = [false, true].map(|verify| scan(Engine::PLAIN, verify));
    let engines: Vec<Engine> = Engine::available().collect();
    let mut rows = Vec::new();
    for (verify, kind) in [(true, "walk"), (false, "search")] {
        for &engine in engines.iter().rev().filter(|engine| verify || **engine != Engine::PLAIN) {
            let (scan, expected) = (&scan, &expected[usize::from(verify)]);
            rows.push(row(format!("{} {kind}", engine.name()), move || {
                assert!(scan(engine, verify) == *expected)
            }));
        }
    }
    race("Scanning", stream.len(), rows, || {});
}
