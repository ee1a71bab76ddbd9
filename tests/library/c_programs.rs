//! The hosted C examples, built against the installed library. `make check` does much more.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use ptcorr_tests::outside::{project_root, tool};
use ptcorr_tests::sim::kvm::{KvmRun, KvmScenario};
use ptcorr_tests::sim::{Named, Offsets, Owner, Scenario, Simulation};
use tempfile::TempDir;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// An example, built with only the installed header and archive, and a folder for its files.
fn built(example: &str) -> Option<(PathBuf, TempDir)> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let (make, cc, _) = (tool("make")?, tool("cc")?, tool("readelf")?);
    let folder = tempfile::tempdir().unwrap();
    let (prefix, program) = (folder.path(), folder.path().join("program"));
    let _alone = INSTALLING.lock();
    output_of(Command::new(make).current_dir(project_root()).arg("install").env("PREFIX", prefix));
    output_of(
        Command::new(cc)
            .current_dir(prefix)
            .args(["-std=gnu99", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-o"])
            .args([&program, &project_root().join("c-examples").join(example)])
            .arg("lib/libptcorr.a"),
    );
    Some((program, folder))
}

#[test]
fn a_file_is_corrected_in_each_scenario_that_needs_no_offset() {
    let Some((program, folder)) = built("file/correlate.c") else { return };
    for Named { name, scenario, .. } in Named::scored().into_iter().filter(|it| !it.scenario.offsets_given) {
        let recording = Simulation::run(&scenario).perf_data();
        let (input, output) = (folder.path().join("in"), folder.path().join(name));
        fs::write(&input, &recording.bytes).unwrap();
        output_of(Command::new(&program).args([&input, &output]));
        assert!(recording.score(&fs::read(output).unwrap()).is_exact(), "{name}");
        assert!(fs::read(input).unwrap() == recording.bytes, "{name}");
    }
}

#[test]
fn each_exit_of_a_file_is_listed_with_its_process_and_time() {
    const CYC_TICKS: u64 = 100;
    let Some((program, folder)) = built("file/exits.c") else { return };
    let default = KvmScenario::default();
    let run = KvmRun::of(&KvmScenario { base: Scenario { cyc: true, ..default.base.clone() }, ..default });
    let input = folder.path().join("in");
    fs::write(&input, run.perf_data().bytes).unwrap();
    let listing = output_of(Command::new(program).arg(input));
    assert_eq!(listing.lines().count(), run.exits.len());
    for truth in &run.exits {
        let start = format!("{} {} {:#x} 0x", truth.exit.cpu, truth.pid, truth.vmcs);
        let times = listing.lines().filter_map(|line| line.strip_prefix(&start)?.split(' ').next());
        let mut times = times.map(|time| u64::from_str_radix(time, 16).unwrap());
        assert!(times.any(|time| time.abs_diff(truth.exit.tsc) <= CYC_TICKS), "{start}{:x}", truth.exit.tsc);
    }
}

#[test]
fn the_c_example_correlates_a_buffer() {
    let Some((program, folder)) = built("buffer/correlate.c") else { return };
    let prefix = folder.path();
    for (seed, offsets) in [(1, Offsets::Boot), (2, Offsets::Small), (3, Offsets::InPhase)] {
        let scenario = Scenario { seed, offsets, cpus: 1, pebs: 0.1, decoys: 0.1, ..Scenario::default() };
        let cpu = &Simulation::run(&scenario).cpus[0];
        let (input, output) = (prefix.join(format!("{seed}.pt")), prefix.join(format!("{seed}.out")));
        fs::write(&input, &cpu.recorded).unwrap();
        let timing =
            [format!("{}:{}", scenario.tsc_ctc.0, scenario.tsc_ctc.1), scenario.mtc_period.to_string()];

        let report = output_of(Command::new(&program).args([&input, &output]).args(timing));

        let guests = cpu.stamps.iter().filter(|stamp| stamp.owner == Owner::Guest).count();
        let hosts = cpu.stamps.len() - guests;
        assert_eq!(report, format!("{hosts} host stamps, {guests} rewritten, 0 unsolved\n"));
        assert!(fs::read(&output).unwrap() == cpu.corrected, "seed {seed}");
    }
}
