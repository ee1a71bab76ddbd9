//! The commands that `stats` prints, pasted into a shell.

use std::process::Command;

use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario};

use super::Host;
use crate::run::{ExpectStatus, ptcorr};

#[test]
fn the_flow_command_names_the_file_and_repeats_how_it_was_read() {
    let host = Host::new(&KvmScenario::default());
    let name = "it's $(a) file";
    host.save(name, &host.run);
    let mut stats = ptcorr();
    stats.current_dir(&host.folder).args([
        "stats",
        "--json",
        "--top=1",
        "--vm",
        "1",
        "--kallsyms",
        "no such",
        "-i",
        name,
    ]);
    let longest = &stats.exits(0).json()["vms"][0]["longest"][0];
    let script = format!("ptcorr() {{ printf '%s\\n' \"$@\"; }}; {}", longest["flow"].as_str().unwrap());
    let printed = Command::new("sh").args(["-c", &script]).exits(0).stdout;
    let words: Vec<_> = printed.lines().collect();
    assert_eq!(words[..5], ["flow", name, "--kallsyms=no such", "--calls", "--time"]);
    assert_eq!(words[6..], ["-C", &longest["cpu"].to_string()]);

    let events = host.command(&format!("events --json --time {} -C {}", words[5], words[7])).exits(0).stdout;
    assert!(events.contains(&format!("\"tsc\":{}", longest["tsc"])), "{longest}\n{events}");
}

#[test]
fn without_a_trace_there_is_no_flow_to_show() {
    assert!(!Host::new(&KvmScenario::kvm_stat(Hardware::Vmx, 100)).text("").contains("ptcorr flow"));
}

#[test]
fn a_tasks_name_stays_text() {
    let mut run = KvmRun::of(&KvmScenario::default());
    run.tasks
        .iter_mut()
        .filter(|task| task.name == "backup")
        .for_each(|task| task.name = "a\x1b[2J\nnote: b".into());
    let text = Host::of(run).text("");
    assert!(text.contains("a\\u{1b}[2J\\nnote: b") && !text.contains('\x1b'), "{text}");
}
