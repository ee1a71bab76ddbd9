//! Recordings of real KVM and perf, on an emulated CPU.

use std::fs;
use std::process::Command;

use ptcorr_tests::outside;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::activity::query_nested;
use crate::run::{ExpectStatus, ptcorr};

const GUESTS: &str = "--guest-kernel 444=guests/web --guest-kernel 369=guests/db";

/// Runs in the folder of the recordings.
fn among_recordings(mut command: Command, words: &str) -> Option<Command> {
    command.current_dir(outside::kvm_emulated("calm")?.join("..")).args(words.split_whitespace());
    Some(command)
}

#[test]
fn counts_are_the_emulators_own_and_the_host_needs_no_guest() {
    for name in ["manual", "calm", "troubled"] {
        let Some(truth) = outside::kvm_emulated(&format!("{name}.truth")) else { return };
        let truth = fs::read_to_string(truth).unwrap();
        let expected: Vec<_> = truth.lines().filter_map(|line| line.strip_prefix("insns ")).collect();
        let counts = |guests| {
            let mut command = among_recordings(ptcorr(), &format!("flow {name} --count --json {guests}"));
            command.as_mut().unwrap().exits(0).json()["cpus"].as_array().unwrap().clone()
        };
        for (cpus, of_guest) in [(counts(GUESTS), true), (counts(""), false)] {
            assert_eq!(cpus.len(), expected.len());
            for (cpu, truth) in cpus.iter().zip(&expected) {
                let found = format!("{} {} {}", cpu["cpu"], cpu["host"], cpu["guest"]);
                let (host, _) = truth.rsplit_once(' ').unwrap();
                assert_eq!(found, if of_guest { (*truth).to_owned() } else { format!("{host} 0") }, "{name}");
            }
        }
    }
}

/// A branch's CPU, time, kind, and the address and symbol of each end.
type Words = [String; 7];

/// In ptcorr's terms. perf splits a VM entry or exit in two, one half for each machine.
fn perf_branches(listing: &str) -> Vec<Words> {
    let mut branches = Vec::<Words>::new();
    for line in listing.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let [cpu, time, kind @ .., from, from_symbol, "=>", to, to_symbol] = &words[..] else {
            panic!("{line}")
        };
        let kind = match kind {
            ["tr", "strt"] => "trace-begin",
            ["hw", "int"] => "interrupt",
            [.., "vmentry"] => "vm-entry",
            [.., "bcyh" | "vmexit"] => "vm-exit",
            _ => kind[kind.len() - 1],
        };
        let cpu = cpu.trim_matches(['[', ']']).parse::<u32>().unwrap().to_string();
        let words = [&cpu, &time.replace(['.', ':'], ""), kind, from, from_symbol, to, to_symbol];
        let words = words.map(str::to_owned);
        match branches.iter_mut().rfind(|last| last[0] == cpu) {
            Some(last) if kind.starts_with("vm-") && *from == "0" => last[5..].clone_from_slice(&words[5..]),
            _ => branches.push(words),
        }
    }
    branches
}

fn own_branch(line: &str) -> Words {
    let line: Value = serde_json::from_str(line).unwrap();
    ["cpu", "time_ns", "kind", "from", "from_symbol", "to", "to_symbol"].map(|key| match &line[key] {
        Value::Null if key.ends_with("symbol") => "[unknown]".to_owned(),
        Value::Null => "0".to_owned(),
        Value::String(text) => text.trim_start_matches("0x").to_owned(),
        number => number.to_string(),
    })
}

#[test]
fn branches_and_symbols_are_those_of_perf_script() {
    const TIME: &str = "--time 518.7337,518.737";
    let Some(perf) = outside::kvm_emulated("manual").and_then(|_| outside::tool("perf")) else { return };
    let folder = TempDir::new().unwrap();
    let correlated = folder.path().join("manual");
    among_recordings(ptcorr(), "correlate manual -o").unwrap().arg(&correlated).exits(0);
    let words = format!(
        "script -f --guestkallsyms guests/web/kallsyms --itrace=be --ns -F cpu,time,flags,ip,sym,symoff,addr {TIME} -i"
    );
    let listing = among_recordings(Command::new(perf), &words).unwrap().arg(&correlated).exits(0).stdout;
    let own = among_recordings(ptcorr(), &format!("flow manual --json {TIME} {GUESTS}")).unwrap().exits(0);

    let [expected, found] =
        [perf_branches(&listing), own.stdout.lines().map(own_branch).collect()].map(|mut all| {
            all.sort_by(|one, other| one[0].cmp(&other[0]));
            all
        });
    assert!(found.len() > 20_000 && found.iter().any(|branch| branch[2] == "vm-exit"));
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!((&found[0], &found[2..]), (&expected[0], &expected[2..]), "at {}", found[1]);
    }
    assert_eq!(found.len(), expected.len());
}

#[test]
fn perfetto_finds_the_hosts_handler_inside_exits() {
    let words = format!("timeline troubled --calls --time 30%-50% {GUESTS} -o");
    let Some(mut timeline) = among_recordings(ptcorr(), &words) else { return };
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("calls.pftrace");
    timeline.arg(&path).exits(0);
    let handlers = "select count(*) > 100, sum(not exists
        (select 1 from ancestor_slice(own.id) where name like 'exit: %')) from slice own where name = 'vmx_handle_exit'";
    let Some([handlers]) = query_nested(&path, [handlers]) else { return };
    assert_eq!(handlers, json!([[1, 0]]));
}
