//! Raw streams that are made to be slow, beside `--verify` on ordinary trace of the same size.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use ptcorr_core::packet::Packet;
use ptcorr_tests::ip;
use ptcorr_tests::sim::Scenario;

const ROUNDS: usize = 5;
const SIZES_MIB: [usize; 2] = [16, 64];

/// The packets of step `n`.
type Recipe = fn(u64) -> Vec<Packet>;

fn stamp(tsc: u64, true_tsc: u64, vmcs: u64, non_root: bool) -> Vec<Packet> {
    let tma = Packet::Tma { ctc: (true_tsc / 100) as u16, fast_counter: (true_tsc % 100) as u16 };
    let context = [Packet::Fup(ip::low16(0)), Packet::Pip { cr3: 0, non_root }, Packet::Vmcs(vmcs)];
    [&[Packet::Psb][..], &context, &[Packet::Tsc(tsc), tma, Packet::PsbEnd]].concat()
}

const RECIPES: [(&str, Recipe); 6] = [
    ("all PSB", |_| vec![Packet::Psb]),
    ("all TSC", |n| vec![Packet::Tsc(n.wrapping_mul(0x9e37_79b9_7f4a_7c15))]),
    ("all decoys", |_| vec![Packet::Ptw { payload: 0x1973_0219_c802_8202, wide: true, fup: false }]),
    ("a new VMCS in every packet", |n| vec![Packet::Vmcs(n)]),
    ("a new VMCS and clock in every PSB+", |n| {
        stamp(1000 * n + (n % 2) * ((n * n) << 8), 1000 * n, n, n % 2 == 1)
    }),
    ("one VMCS, a new clock in every PSB+", |n| {
        stamp(1000 * n + (n % 2) * ((n * n * n) << 8), 1000 * n, 1, n % 2 == 1)
    }),
];

pub fn race_sizes(ptcorr: &Path, file: &Path) {
    let time = |bytes: Vec<u8>, options: &[&str]| {
        fs::write(file, bytes).expect("room for the stream");
        let mut command = Command::new(ptcorr);
        command.arg("correlate").arg(file).args(["--threads", "1"]).args(options);
        let mut runs = [(); ROUNDS].map(|()| run(&mut command));
        runs.sort();
        runs[ROUNDS / 2]
    };
    let ordinary = Scenario::named("speed").expect("a benchmark");
    let usual = SIZES_MIB.map(|mib| time(ordinary.large_perf_data(mib << 20), &["--verify"]).0);
    println!(
        "\n|Made to be slow|{} MiB, ms|Times|{} MiB, ms|Times|\n|-|-:|-:|-:|-:|",
        SIZES_MIB[0], SIZES_MIB[1]
    );
    println!("|ordinary trace, --verify|{}|1|{}|1|", usual[0].as_millis(), usual[1].as_millis());
    for (name, recipe) in RECIPES {
        print!("|{name}|");
        for (mib, usual) in SIZES_MIB.into_iter().zip(usual) {
            let packets = stamp(0, 0, 1, false).into_iter().chain((1..).flat_map(recipe));
            let bytes = packets.flat_map(|packet| packet.encode().to_vec()).take(mib << 20).collect();
            let (time, is_refused) = time(bytes, &["--tsc-ctc", "100/1"]);
            let remark = if is_refused { ", refused" } else { "" };
            print!("{}{remark}|{:.1}|", time.as_millis(), time.div_duration_f64(usual));
        }
        println!();
    }
}

/// How long it takes, and whether it refuses the input for passing a limit.
fn run(command: &mut Command) -> (Duration, bool) {
    let start = Instant::now();
    let output = command.output().expect("ptcorr runs");
    let (time, message) = (start.elapsed(), String::from_utf8_lossy(&output.stderr));
    let is_refused = output.status.code() == Some(1) && message.contains("limit");
    assert!(is_refused || matches!(output.status.code(), Some(0 | 3)), "{message}");
    (time, is_refused)
}
