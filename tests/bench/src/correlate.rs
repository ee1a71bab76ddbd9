//! `correlate`, beside `perf inject --vm-time-correlation` and a plain read.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Output};

use ptcorr_tests::outside;
use ptcorr_tests::sim::{Named, Scenario};

use crate::table::{race, row};

const USUAL_BYTES: usize = 256 << 20;
const LARGE_BYTES: usize = 10 * USUAL_BYTES;

/// Writes its recordings in `folder`.
pub fn race_simulated(ptcorr: &Path, folder: &Path) {
    let input = &folder.join("in");
    for Named { name, scenario, .. } in Named::benchmarks() {
        let bytes = scenario.large_perf_data(USUAL_BYTES);
        race_on_copy(ptcorr, name, &bytes, input);
        if name == "speed" {
            writing(ptcorr, input, &bytes, &folder.join("out"));
            read_back(input);
            commands(ptcorr, "speed, evicted and read back", input);
        }
    }
    if let Some(troubled) = outside::kvm_emulated("troubled") {
        race_file(ptcorr, &troubled.join("data"), folder);
    }
}

pub fn race_large(ptcorr: &Path, folder: &Path) {
    let bytes = Scenario::named("speed").expect("a benchmark").large_perf_data(LARGE_BYTES);
    race_on_copy(ptcorr, "speed", &bytes, &folder.join("in"));
}

pub fn race_file(ptcorr: &Path, path: &Path, folder: &Path) {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    race_on_copy(ptcorr, &path.to_string_lossy(), &bytes, &folder.join("in"));
}

/// A fresh copy, as after recording.
fn race_on_copy(ptcorr: &Path, title: &str, bytes: &[u8], copy: &Path) {
    fs::write(copy, bytes).expect("room for a copy");
    run(&mut Command::new("sync"));
    commands(ptcorr, title, copy);
}

/// A file that was evicted may come back in smaller pages, which take longer to map.
fn read_back(path: &Path) {
    let file = File::open(path).expect("it was written before");
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).expect("a file that can be evicted");
    plain_read(path);
}

fn plain_read(path: &Path) -> usize {
    let (mut file, mut chunk) = (File::open(path).expect("it was written before"), vec![0; 128 << 10]);
    let lengths = std::iter::repeat_with(|| file.read(&mut chunk).expect("it was written before"));
    lengths.take_while(|len| *len > 0).sum()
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

fn commands(ptcorr: &Path, title: &str, input: &Path) {
    let size = plain_read(input);
    println!("\n## {title}, {} MiB", size >> 20);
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
        found => {
            if found != offsets {
                println!("\nperf finds other offsets in it.");
            }
            rows.push(row("perf inject, dry run", move || assert_eq!(perf(), found)));
        }
    }
    rows.push(row("read the file", || assert_eq!(plain_read(input), size)));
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
