//! The command line itself.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use ptcorr_tests::sim::Scenario;

use super::Case;
use crate::run::{ExpectStatus, ptcorr};

#[test]
fn mistakes_of_usage_give_status_2_and_name_the_word() {
    for (arguments, named) in [
        (&["correlate"][..], "<IN>"),
        (&["correlate", "x", "--offsets", "0x10:zz"], "`zz`"),
        (&["correlate", "x", "--offsets", "1\n2\n3:"], "line 3"),
        (&["correlate", "x", "--tsc-ctc", "1/0"], "200/2"),
        (&["correlate", "x", "--threads", "0"], "--threads"),
        (&["correlate", "x", "-o", "y", "--in-place"], "--in-place"),
        (&["inject", "-i", "x"], "--vm-time-correlation"),
    ] {
        let message = ptcorr().args(arguments).exits(2).stderr;
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn a_closed_pipe_ends_a_dump_quietly() {
    let case = Case::new(&Scenario::default());
    let mut child =
        ptcorr().arg("dump").arg(&case.input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_dump_of_one_cpu_places_and_times_each_tsc() {
    let case = Case::new(&Scenario { vms: 0, ..Scenario::default() });
    let text = ptcorr().arg("dump").arg(&case.input).args(["--cpu", "1"]).exits(0).stdout;
    let stamps = &case.recording.stamps[case.simulation.cpus[0].stamps.len()..];
    let lines: Vec<Vec<&str>> = text
        .lines()
        .filter(|line| line.contains("  TSC "))
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(lines.len(), stamps.len());
    for (words, stamp) in lines.iter().zip(stamps) {
        assert_eq!(
            (words[0], words[3]),
            (&*format!("{:08x}", stamp.offset - 1), &*format!("{:#x}", stamp.host_tsc))
        );
        assert!(u64::from_str_radix(&words[1][2..], 16).unwrap() - stamp.host_tsc < 40);
    }
    assert!(
        ptcorr()
            .arg("dump")
            .arg(&case.input)
            .args(["--cpu", "9"])
            .exits(1)
            .stderr
            .contains("no trace from that CPU")
    );
}

#[test]
fn inject_writes_only_with_force_and_can_be_undone() {
    let case = Case::new(&Scenario::default());
    let inject = |options: &str| {
        let mut command = ptcorr();
        command.args(["inject", "-i"]).arg(&case.input).arg(format!("--vm-time-correlation{options}"));
        command
    };
    let lines = inject("=dry-run").exits(0).stderr;
    assert!(lines.contains(&format!(
        "VMCS: {:#x}  TSC Offset {}\n",
        case.simulation.vms[1].vcpus[0],
        case.offset(1)
    )));
    assert!(inject("").exits(1).stderr.contains("--force"));
    assert!(inject("=0x1234").arg("--force").exits(1).stderr.contains("contradicts"));
    assert!(fs::read(&case.input).unwrap() == case.recording.bytes);
    inject(&format!("={lines}")).arg("--force").exits(0);
    assert!(fs::read(&case.input).unwrap() == case.recording.corrected);
    ptcorr().arg("undo").arg(&case.input).exits(0);
    assert!(fs::read(&case.input).unwrap() == case.recording.bytes);
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    assert!(ptcorr().args(["completions", "bash"]).exits(0).stdout.contains("--trust-offsets"));
    assert!(ptcorr().arg("man").exits(0).stdout.contains("ptcorr\\-timeline"));
    let folder = tempfile::tempdir().unwrap();
    ptcorr().args(["man", "-o"]).arg(folder.path()).exits(0);
    assert!(fs::read_to_string(folder.path().join("ptcorr-correlate.1")).unwrap().contains("in\\-place"));
}
