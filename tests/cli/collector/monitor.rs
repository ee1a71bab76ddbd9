//! The monitor on whole recordings, which only the hosted library can open.

use std::fs;
use std::path::Path;
use std::process::Command;

use ptcorr_core::correlate::live::{VmcsEntry, give};
use ptcorr_core::correlate::parse_offsets;
use ptcorr_hosted::correlation::Options;
use ptcorr_tests::checks::monitor::{assert_no_wrong_time, monitor_events, tracker_events};
use ptcorr_tests::outside::{kvm_emulated, shared, tool};
use ptcorr_tests::sim::Named;

use crate::run::ExpectStatus;

/// Feeds each queue from its start and from random offsets. Gives the transitions with a time, and all.
fn feed_from_anywhere(path: &Path, options: &Options, rounds: usize) -> (usize, usize) {
    let input = ptcorr_hosted::open(path).unwrap();
    let correlated = input.correlate(options).unwrap();
    let (config, mut rng, mut sum) = (correlated.recording.config, fastrand::Rng::with_seed(1), (0, 0));
    for queue in correlated.recording.queues {
        let mut stretches: Vec<[Vec<u8>; 2]> = Vec::new();
        for part in correlated.parts_of(queue) {
            if part.gap_before || stretches.is_empty() {
                stretches.push(Default::default());
            }
            let [raw, corrected] = stretches.last_mut().unwrap();
            raw.extend(part.bytes);
            corrected.extend(correlated.copy(&part, &mut vec![0; part.bytes.len()]));
        }
        for round in 0..rounds {
            let first = if round == 0 { 0 } else { rng.usize(..stretches.len()) };
            let start = if round == 0 { 0 } else { rng.usize(..stretches[first][0].len()) };
            let [raw, corrected] = [0, 1].map(|form| {
                let mut rest: Vec<&[u8]> =
                    stretches[first..].iter().map(|stretch| &stretch[form][..]).collect();
                rest[0] = &rest[0][start..];
                rest
            });
            let longest_chunk = 64 << rng.u32(..10);
            let mut table = [VmcsEntry::EMPTY; 32];
            options.offsets.iter().for_each(|given| give(&mut table, *given).unwrap());
            let found = monitor_events(&config, &mut table, &raw, rng.usize(1..longest_chunk));
            let (timed, all) = assert_no_wrong_time(&found, &tracker_events(&config, &corrected), 2);
            sum = (sum.0 + timed, sum.1 + all);
        }
    }
    sum
}

#[test]
fn no_event_of_real_kvm_gets_a_wrong_time() {
    let names = "manual calm troubled default user no-mtc snapshot small-ring full-at-once per-thread pipe scaled \
                 guest-code short-lived nested";
    for name in names.split(' ') {
        let Some(path) = kvm_emulated(name) else { return };
        let (timed, all) = feed_from_anywhere(&path, &Options::default(), 3);
        println!("{name}: {timed} of {all} transitions have a time");
        assert!(name != "default" || 10 * timed > 9 * all && all > 0);
    }
}

#[test]
fn no_event_of_the_reference_simulator_gets_a_wrong_time() {
    let (Some(simulator), Some(python)) = (shared("tools/ptsim.py"), tool("python3")) else { return };
    let folder = tempfile::tempdir().unwrap();
    for Named { name, .. } in Named::scored() {
        let path = folder.path().join(name);
        Command::new(&python).arg("-B").arg(&simulator).arg(name).arg(&path).args(["--mib", "1"]).exits(0);
        let truth: serde_json::Value =
            serde_json::from_slice(&fs::read(path.with_extension("truth.json")).unwrap()).unwrap();
        let mut options = Options::default();
        let given = truth["given"].as_str().unwrap();
        if !given.is_empty() {
            parse_offsets(given.as_bytes(), |offset| options.offsets.push(offset)).unwrap();
        }
        let (timed, all) = feed_from_anywhere(&path, &options, 3);
        println!("{name}: {timed} of {all} transitions have a time");
        assert!(2 * timed >= all, "{name}");
    }
}
