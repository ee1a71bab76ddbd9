//! Raw streams that are made to be slow. Four times the bytes should take about four times as long.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use ptcorr_core::packet::Packet;
use ptcorr_tests::ip;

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
    println!("\n|Made to be slow|{} MiB, ms|{} MiB, ms|\n|-|-:|-:|", SIZES_MIB[0], SIZES_MIB[1]);
    for (name, recipe) in RECIPES {
        let [small, large] = SIZES_MIB.map(|mib| {
            let packets = stamp(0, 0, 1, false).into_iter().chain((1..).flat_map(recipe));
            let bytes: Vec<u8> =
                packets.flat_map(|packet| packet.encode().to_vec()).take(mib << 20).collect();
            fs::write(file, bytes).expect("room for the stream");
            let start = Instant::now();
            let output = Command::new(ptcorr)
                .arg("correlate")
                .arg(file)
                .args(["--threads", "1", "--tsc-ctc", "100/1"])
                .output();
            assert!(matches!(output.expect("ptcorr runs").status.code(), Some(0 | 3)), "{name}");
            start.elapsed().as_millis()
        });
        println!("|{name}|{small}|{large}|");
    }
}
