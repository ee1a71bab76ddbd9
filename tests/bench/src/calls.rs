//! `timeline --calls`, beside `perf script --itrace=cr`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use ptcorr_tests::images::SerialWriter;
use ptcorr_tests::outside;

use crate::table::{race, row};

const SIMULATED_ROUNDS: usize = 30_000;
/// In so short a time the host and the guest have run, so their images are loaded, and little else is done.
const LOADING_SECONDS: f64 = 100e-6;

/// Writes its files in `folder`.
pub fn race_calls(ptcorr: &Path, folder: &Path) {
    let simulated = folder.join("calls");
    SerialWriter::run(SIMULATED_ROUNDS).save(&simulated).expect("room for the recording");
    race_on("simulated", ptcorr, &simulated.join("perf.data"), &simulated.join("guest"), folder);
    // perf takes one guest's kernel, and this recording has only one guest.
    if let Some((manual, guest)) = outside::kvm_emulated("manual").zip(outside::kvm_emulated("guests/web")) {
        race_on("real KVM, emulated CPU", ptcorr, &manual, &guest, folder);
    }
}

fn race_on(title: &str, ptcorr: &Path, recording: &Path, guest: &Path, folder: &Path) {
    // perf needs host time, so both read a correlated copy.
    let (input, output) = (folder.join(title), folder.join("calls.out"));
    output_of(Command::new(ptcorr).arg("correlate").arg(recording).arg("-o").arg(&input));
    let size = fs::metadata(input.join("data")).expect("ptcorr wrote it").len() as usize;

    let perf = |options: &[&str]| {
        let mut perf = Command::new("perf");
        perf.args(["script", "-f", "--itrace=cr", "-i"]).arg(&input).args(options);
        perf.arg("--guestkallsyms").arg(guest.join("kallsyms"));
        output_of(perf.stdout(File::create(&output).expect("room for the output")));
    };
    let own = |command: &str, options: &[&str]| {
        let mut own = Command::new(ptcorr);
        own.arg(command).arg(&input).arg("--guest-kernel").arg(guest).args(options);
        output_of(&mut own)
    };
    let timeline = |options: &[&str]| {
        let output = output.to_str().expect("a plain path");
        own("timeline", &[&["--calls", "--overwrite", "-o", output], options].concat())
    };

    let calls = own("flow", &["--calls"]);
    let start: f64 = calls.split_whitespace().next().and_then(|time| time.parse().ok()).expect("a time");
    let loading = format!("{start:.6},{:.6}", start + LOADING_SECONDS);
    perf(&[]);
    let listing = fs::read_to_string(&output).expect("perf wrote it");
    // perf cannot read the simulated guest's code, which only spares it work.
    assert!(
        listing.contains("vmx_handle_exit")
            && calls.contains("vmx_handle_exit")
            && calls.contains("vfs_write")
    );
    let report = timeline(&[]);
    assert!(!report.contains(" gap"), "{report}");

    println!("\n## Calls, {title}: {} calls and returns, {} MiB", listing.lines().count(), size >> 20);
    let rows = vec![
        row("perf script --itrace=cr", || perf(&[])),
        row("ptcorr timeline --calls --threads 1", || assert_eq!(timeline(&["--threads", "1"]), report)),
        row("ptcorr timeline --calls", || assert_eq!(timeline(&[]), report)),
        row("perf, starting and loading images", || perf(&["--time", &loading])),
        row("ptcorr, starting and loading images", || drop(timeline(&["--time", &loading]))),
    ];
    race("Command", size, rows, || drop(fs::remove_file(&output)));
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program is installed");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}
