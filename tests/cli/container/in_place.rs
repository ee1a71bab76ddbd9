//! `--in-place` and `undo`, when nothing fails under them.

use std::fs;

use ptcorr_tests::perf_writer::{Layout, PtSetup};
use ptcorr_tests::sim::{Scenario, Simulation};

use super::trace::{OFFSET, original_and_corrected, recording, trace};
use super::{Sandbox, assert_says};
use crate::run::ExpectStatus;

const UNDO: &str = "in.ptcorr-undo";

#[test]
fn a_second_run_keeps_the_way_back() {
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    for _ in 0..2 {
        sandbox.ptcorr("correlate in --in-place").exits(0);
        sandbox.assert_holds("in", &corrected);
    }
    let guest_stamps = 800;
    assert!(sandbox.read(UNDO).len() < 100 + 18 * guest_stamps);
    let differing = original.iter().zip(&corrected).filter(|(a, b)| a != b).count();
    assert_eq!(sandbox.ptcorr("undo in --json").exits(0).json()["bytes_restored"], differing);
    sandbox.assert_holds("in", &original);
    assert_says(&sandbox.ptcorr("undo in").exits(1).stderr, "has no undo file");
}

#[test]
fn two_runs_that_both_change_bytes_are_undone_as_one() {
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    let wrong = OFFSET - 0x1234_5678_9a01;
    sandbox.ptcorr(&format!("correlate in --in-place --trust-offsets --offsets {wrong:#x}")).exits(0);
    assert!(![&original, &corrected].contains(&&sandbox.read("in")));
    sandbox.ptcorr("correlate in --in-place").exits(0);
    sandbox.assert_holds("in", &corrected);
    sandbox.ptcorr("undo in").exits(0);
    sandbox.assert_holds("in", &original);
}

#[test]
fn a_true_offset_replaces_an_estimate() {
    let simulation = Simulation::run(&Scenario { mtc: false, ..Scenario::sample() });
    let recording = simulation.perf_data();
    let sandbox = Sandbox::with_input(&recording.bytes);
    sandbox.ptcorr("correlate in --in-place").exits(0);
    let (estimated, undo) = (sandbox.read("in"), sandbox.read(UNDO));
    assert!(estimated != recording.corrected);

    sandbox.ptcorr("correlate in --in-place --offsets 0x7654321000000").exits(1);
    sandbox.assert_holds("in", &estimated);
    sandbox.assert_holds(UNDO, &undo);

    sandbox.ptcorr("correlate in --in-place --offsets").arg(simulation.offsets_text()).exits(0);
    sandbox.assert_holds("in", &recording.corrected);
    sandbox.ptcorr("correlate in --in-place").exits(0);
    sandbox.assert_holds("in", &recording.corrected);
    sandbox.ptcorr("undo in").exits(0);
    sandbox.assert_holds("in", &recording.bytes);
}

#[test]
fn a_hard_linked_backup_is_not_changed() {
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    let refused = sandbox.shell("ln in backup && $PTCORR correlate in --in-place").exits(1);
    assert_says(&refused.stderr, "in has another hard link");
    sandbox.assert_holds("backup", &original);
    assert_eq!(sandbox.names(), "backup in");

    let sandbox = Sandbox::with_folder();
    let refused = sandbox.shell("ln in/data.10 backup && $PTCORR correlate in --in-place").exits(1);
    assert_says(&refused.stderr, "in/data.10 has another hard link");
}

#[test]
fn a_recording_that_is_still_being_written_is_not_changed() {
    const DATA_SIZE_AT: usize = 48;
    let [mut unfinished, _] = original_and_corrected();
    unfinished[DATA_SIZE_AT..][..8].fill(0);
    let sandbox = Sandbox::with_input(&unfinished);
    assert_says(&sandbox.ptcorr("correlate in --in-place").exits(1).stderr, "still being written");
    sandbox.assert_holds("in", &unfinished);

    let raw = trace(0, 20, OFFSET);
    sandbox.write("in", &raw);
    let refused = sandbox.shell("exec 3>>in; $PTCORR correlate in --in-place; exit $?").exits(1);
    assert_says(&refused.stderr, "still being written, by process");
    sandbox.assert_holds("in", &raw);
    sandbox.shell("exec 3<in; $PTCORR correlate in --in-place; exit $?").exits(0);
}

#[test]
fn nothing_to_change_leaves_no_undo_file() {
    let sandbox = Sandbox::with_input(&original_and_corrected()[1]);
    sandbox.ptcorr("correlate in --in-place").exits(0);
    assert_eq!(sandbox.names(), "in");
}

#[test]
fn the_undo_file_lies_beside_the_target_of_a_link() {
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    sandbox.shell("ln -s in link && $PTCORR correlate link --in-place").exits(0);
    assert_eq!(sandbox.names(), "in in.ptcorr-undo link");
    sandbox.shell("mv in new && mv in.ptcorr-undo new.ptcorr-undo && $PTCORR undo new").exits(0);
    sandbox.assert_holds("new", &original);
}

#[test]
fn the_undo_file_of_another_recording_is_refused() {
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    sandbox.ptcorr("correlate in --in-place").exits(0);
    let undo = sandbox.read(UNDO);

    let mut one_byte_off = corrected.clone();
    *one_byte_off.iter_mut().rfind(|byte| **byte == 0xaa).unwrap() = 0xac;
    let other_guest = recording(Layout::default(), &PtSetup::default(), 400, OFFSET + (1 << 40));
    let shorter = recording(Layout::default(), &PtSetup::default(), 40, OFFSET);
    for other in [one_byte_off, other_guest, shorter] {
        sandbox.write("in", &other);
        for arguments in ["undo in", "correlate in --in-place"] {
            assert_says(&sandbox.ptcorr(arguments).exits(1).stderr, "belongs to another recording");
        }
        sandbox.ptcorr("info in").exits(0);
        sandbox.assert_holds("in", &other);
        sandbox.assert_holds(UNDO, &undo);
    }
}

#[test]
fn a_spoiled_undo_file_is_refused() {
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    sandbox.ptcorr("correlate in --in-place").exits(0);
    let undo = sandbox.read(UNDO);
    let with_byte = |at: usize, byte| [&undo[..at], &[byte], &undo[at + 1..]].concat();
    for (spoiled, phrase) in [
        (with_byte(100, !undo[100]), "checksum"),
        (undo[..undo.len() - 17].to_vec(), "checksum"),
        (undo[..13].to_vec(), "cut short"),
        (with_byte(12, 2), "version 2"),
        (Vec::new(), "not an undo file"),
    ] {
        sandbox.write(UNDO, &spoiled);
        assert_says(&sandbox.ptcorr("undo in").exits(1).stderr, phrase);
        sandbox.assert_holds("in", &corrected);
    }
    // Readers cannot tell how far a run got that never said it was done.
    sandbox.write(UNDO, &with_byte(11, b'w')[..100]);
    assert_says(&sandbox.ptcorr("info in").exits(1).stderr, "may have left in half corrected");
}

#[test]
fn a_run_that_never_said_it_was_done_is_not_applied_twice() {
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    for _ in 0..2 {
        sandbox.ptcorr(&format!("correlate in --in-place --trust-offsets --offsets {OFFSET:#x}")).exits(0);
        sandbox.assert_holds("in", &corrected);
        let mut undo = sandbox.read(UNDO);
        assert_eq!(std::mem::replace(&mut undo[11], b'w'), b'd');
        sandbox.write(UNDO, &undo);
    }
}

/// The fixtures are simulated. They stand for files that users keep, so they must never be made again.
#[test]
fn version_1_undo_files_still_open() {
    let fixture = |name| {
        fs::read(ptcorr_tests::outside::project_root().join("tests/cli/container/undo-v1").join(name))
            .unwrap()
    };
    let sandbox = Sandbox::with_input(&fixture("corrected.data"));
    sandbox.write(UNDO, &fixture("corrected.data.ptcorr-undo"));
    sandbox.ptcorr("undo in").exits(0);
    sandbox.assert_holds("in", &fixture("original.data"));
}
