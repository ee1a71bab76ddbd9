//! Real perf reads the same packets, learns the same offsets and decodes the result.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use ptcorr_tests::outside::tool;
use ptcorr_tests::sim::Scenario;

use super::Case;
use crate::run::{ExpectStatus, ptcorr};

fn perf(arguments: &[&str], file: &Path) -> Option<Command> {
    let mut command = Command::new(tool("perf")?);
    command.args(arguments).arg("-i").arg(file);
    Some(command)
}

fn number(word: &str) -> Option<u64> {
    u64::from_str_radix(word.rsplit('=').next()?.strip_prefix("0x")?, 16).ok()
}

/// A packet's name, its hex fields, and the words that say what those do not.
fn essence(words: &[&str]) -> String {
    let numbers: Vec<u64> = words.iter().filter_map(|word| number(word)).collect();
    let digits = |word: &str| word.chars().filter(char::is_ascii_digit).collect::<String>();
    let rest = match words[0] {
        "TNT" => words[1].to_owned(),
        "PIP" => digits(words[2]),
        "MODE.Exec" => {
            digits(words.iter().find(|word| !word.starts_with("IF") && !digits(word).is_empty()).unwrap())
        }
        "MODE.TSX" => ["intx", "abort"]
            .map(|key| digits(words.iter().find(|word| word.to_lowercase().contains(key)).unwrap()))
            .concat(),
        _ => String::new(),
    };
    // perf shows bits 51:5 of CR3 unshifted.
    let numbers = match (words[0], &numbers[..]) {
        ("PIP", [cr3]) if words[1].starts_with("cr3=") => vec![cr3 >> 5],
        _ => numbers,
    };
    format!("{} {numbers:x?} {rest}", words[0].replace("PTWRITE", "PTW"))
}

/// Asserts that `dump` and `perf report -D` list the same packets at the same places. Returns how many.
pub(super) fn dumps_agree(file: &Path) -> Option<usize> {
    let (theirs, ours) =
        (perf(&["report", "-D"], file)?.exits(0).stdout, ptcorr().arg("dump").arg(file).exits(0).stdout);
    let (mut expected, mut payload) = (Vec::new(), None);
    for line in theirs.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if line.contains("PERF_RECORD_") {
            let record = words.iter().find_map(|word| number(word.split('@').next()?));
            payload = record.filter(|_| line.contains("PERF_RECORD_AUXTRACE ")).map(|at| at + 48);
        } else if let (Some(payload), [".", offset, rest @ ..]) = (payload, &words[..])
            && let Some(Ok(offset)) = offset
                .strip_suffix(':')
                .filter(|offset| offset.len() == 8)
                .map(|offset| u64::from_str_radix(offset, 16))
            && let Some(name) =
                rest.iter().position(|word| word.starts_with(|first: char| first.is_ascii_uppercase()))
        {
            expected.push((payload + offset, essence(&rest[name..])));
        }
    }
    let lines = ours
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut found: Vec<_> =
        lines.map(|words| (u64::from_str_radix(words[0], 16).unwrap(), essence(&words[2..]))).collect();
    // perf folds most PADs into the line before.
    [&mut expected, &mut found]
        .into_iter()
        .for_each(|packets| packets.retain(|(_, packet)| !packet.starts_with("PAD")));
    found.sort();
    expected.iter().zip(&found).for_each(|(expected, found)| assert_eq!(expected, found));
    assert_eq!(expected.len(), found.len());
    Some(found.len())
}

#[test]
fn dump_lists_the_packets_that_perf_does() {
    let scenario = Scenario {
        bytes_per_cpu: 40 << 10,
        cyc: true,
        pebs: 0.3,
        decoys: 0.3,
        overflows: 0.05,
        pauses: 0.05,
        ..Scenario::default()
    };
    assert!(dumps_agree(&Case::new(&scenario).input).is_none_or(|packets| packets > 20_000));
}

#[test]
fn perf_learns_the_same_offsets_and_writes_the_same_bytes() {
    let case = Case::new(&Scenario { retimes: 0.0, ..Scenario::default() });
    let Some(mut dry_run) = perf(&["inject", "--vm-time-correlation=dry-run"], &case.input) else { return };
    let theirs = dry_run.exits(0).stderr;
    let ours =
        ptcorr().args(["inject", "--vm-time-correlation=dry-run", "-i"]).arg(&case.input).exits(0).stderr;
    let offsets = |text: &str| {
        text.lines().filter(|line| line.starts_with("VMCS: ")).map(str::to_owned).collect::<BTreeSet<_>>()
    };
    assert!(offsets(&ours).len() == 4 && offsets(&ours) == offsets(&theirs), "{theirs}{ours}");

    case.correlate().args(["--offsets", &theirs]).exits(0);
    let given = format!("--vm-time-correlation={}", case.simulation.offsets_text());
    perf(&["inject", "--force", &given], &case.input).unwrap().exits(0);
    assert!(fs::read(&case.input).unwrap() == fs::read(&case.output).unwrap());
}

#[test]
fn perf_decodes_the_result_with_a_time_for_about_every_psb() {
    for skz84 in [false, true] {
        let case = Case::new(&Scenario { skz84, ..Scenario::default() });
        case.correlate().exits(0);
        let decode = |file| {
            Some(
                perf(&["script", "--guest-code", "--itrace=qqie", "--ns", "-F", "cpu,time"], file)?
                    .exits(0)
                    .stdout,
            )
        };
        let (Some(before), Some(after)) = (decode(&case.input), decode(&case.output)) else { return };
        let [before, times] = [&before, &after].map(|text| text.lines().collect::<BTreeSet<_>>().len());
        let psbs = case
            .recording
            .stamps
            .iter()
            .map(|stamp| stamp.sync)
            .collect::<Vec<_>>()
            .chunk_by(|one, other| one == other)
            .count();
        assert!(
            !after.contains("error") && times * 10 > psbs * 9 && times > before,
            "{before} {times} {psbs}\n{after:.600}"
        );
    }
}
