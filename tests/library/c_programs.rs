//! The hosted C example, built against the installed library. `make check` does much more.

use std::fs;
use std::process::Command;

use ptcorr_tests::outside::{project_root, tool};
use ptcorr_tests::sim::{Offsets, Owner, Scenario, Simulation};

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_c_example_correlates_a_buffer() {
    let (Some(make), Some(cc), Some(_)) = (tool("make"), tool("cc"), tool("readelf")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let (prefix, program) = (folder.path(), folder.path().join("correlate"));
    output_of(Command::new(make).current_dir(project_root()).arg("install").env("PREFIX", prefix));
    output_of(
        Command::new(cc)
            .current_dir(prefix)
            .args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-o"])
            .args([&program, &project_root().join("c-examples/buffer/correlate.c")])
            .arg("lib/libptcorr.a"),
    );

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
