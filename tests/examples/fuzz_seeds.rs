//! Writes inputs for the fuzzers to start from: `cargo run -p ptcorr-tests --example fuzz_seeds -- DIR`.

use std::path::PathBuf;
use std::{env, fs, io};

use fastrand::Rng;
use ptcorr_tests::flow::{Habits, Program};
use ptcorr_tests::perf_writer::{Layout, coresight_writer};
use ptcorr_tests::sim::{Scenario, Simulation};

const PKVM_TEXT: &str = "[002]\t  7.000010: hyp_enter reason=smc vcpu=0\n[002]\t  7.000013: host_smc id=3288334337 forwarded=0\n\
    [002]\t  7.000014: host_mem_abort esr=0x92000046 addr=0x1000\n[002]\t  7.000015: hyp_exit\nCPU:2 [LOST 17 EVENTS]\n";

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: fuzz_seeds DIR"))?);
    let small = Scenario {
        cpus: 1,
        bytes_per_cpu: 1500,
        psb_bytes: 200,
        guest_ticks: 1500,
        pebs: 0.3,
        cyc: true,
        ..Scenario::default()
    };
    let simulation = Simulation::run(&small);
    let (trace, file) = (&simulation.cpus[0].recorded, simulation.perf_data().bytes);
    let calls_on_a_file =
        [[25, 0, 0], [28, 0, 0]].into_iter().chain([[29, 200, 0]; 30]).flatten().collect::<Vec<u8>>();
    let program = |seed, defers_targets| {
        let habits = Habits { defers_targets, psb_bytes: 200, ..Habits::default() };
        Program::run(&mut Rng::with_seed(seed), habits, 600).as_fuzz_input()
    };
    let seeds = [
        ("flow", program(1, false)),
        ("flow", program(2, true)),
        ("flow", [&program(3, false)[..], &trace[..]].concat()),
        ("packets", [&[6, 100, 0, 0, 1, 3, 24], &trace[..]].concat()),
        ("correlation", [&[2, 6, 3, 0], &trace[..]].concat()),
        ("correlation", (0x42..=0xff).collect()),
        ("c_api", [&calls_on_a_file[..], &file].concat()),
        ("c_api", [&[0; 96], &trace[..]].concat()),
        ("perf_data", file),
        ("perf_data", coresight_writer(Layout::default(), &[0x10, 0x12], false).finish()),
        ("pkvm_text", PKVM_TEXT.into()),
    ];
    for (index, (target, bytes)) in seeds.into_iter().enumerate() {
        fs::create_dir_all(root.join(target))?;
        fs::write(root.join(target).join(format!("seed-{index}")), bytes)?;
    }
    Ok(())
}
