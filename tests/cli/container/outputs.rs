//! Where `-o` may write, and who may read the result.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use ptcorr_hosted::output::OutputFolder;

use super::trace::{OFFSET, original_and_corrected};
use super::{Sandbox, assert_says};
use crate::run::ExpectStatus;

#[test]
fn an_existing_output_is_replaced_only_on_request() {
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    sandbox.write("out", b"precious");
    assert_says(&sandbox.ptcorr("correlate in -o out").exits(1).stderr, "--overwrite");
    sandbox.assert_holds("out", b"precious");
    sandbox.ptcorr("correlate in -o out --overwrite").exits(0);
    sandbox.assert_holds("out", &corrected);
    assert_eq!(sandbox.names(), "in out");
}

#[test]
fn the_input_is_never_the_output() {
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    sandbox.shell("ln in hard && ln -s in soft && ln -s . here").exits(0);
    for arguments in ["in -o in", "in -o hard", "in -o soft", "soft -o here/in", "- <in -o in"] {
        let refused = sandbox.shell(&format!("$PTCORR correlate {arguments} --overwrite")).exits(1);
        assert_says(&refused.stderr, "is the input itself");
    }
    assert_says(&sandbox.ptcorr("correlate in -o in.ptcorr-undo --overwrite").exits(1).stderr, "undo file");
    sandbox.assert_holds("in", &original);
    assert_eq!(sandbox.names(), "hard here in soft");
}

#[test]
fn only_a_regular_file_is_replaced() {
    let sandbox = Sandbox::with_input(&original_and_corrected()[0]);
    sandbox.shell("mkfifo fifo && mkdir folder").exits(0);
    for (output, phrase) in [
        ("fifo", "not a regular file"),
        ("folder", "is a folder"),
        ("-", "standard output"),
        ("no/out", "make its folder"),
    ] {
        assert_says(
            &sandbox.ptcorr(&format!("correlate in --overwrite -o {output}")).exits(1).stderr,
            phrase,
        );
    }
    assert!(fs::metadata(sandbox.path("fifo")).unwrap().file_type().is_fifo());
    assert_eq!(sandbox.names(), "fifo folder in");
}

#[test]
fn only_a_recording_folder_is_replaced() {
    let sandbox = Sandbox::with_folder();
    sandbox.write("home/thesis", b"precious");
    sandbox.ptcorr("correlate in -o out").exits(0);
    fs::copy(sandbox.path("in/data.0"), sandbox.path("out/data.7")).unwrap();
    for (arguments, phrase) in [
        ("home --overwrite", "holds thesis"),
        ("in/sub --overwrite", "inside the input"),
        (". --overwrite", "holds the input"),
        ("out", "already exists"),
    ] {
        assert_says(&sandbox.ptcorr(&format!("correlate in -o {arguments}")).exits(1).stderr, phrase);
    }
    sandbox.ptcorr("correlate in -o out --overwrite").exits(0);
    sandbox.assert_holds_folder("out", 0);
    sandbox.assert_holds_folder("in", OFFSET);
    sandbox.assert_holds("home/thesis", b"precious");
    assert_eq!(sandbox.names(), "home in out");
}

#[test]
fn overwrite_deletes_nothing_that_the_command_did_not_write() {
    let sandbox = Sandbox::with_folder();
    sandbox.write("in/notes/today", b"copied");
    sandbox.ptcorr("correlate in -o out").exits(0);
    for own in
        ["data.2024", "data.3/table", "kcore_dir/notes", "kcore_dir.old/kcore", "notes/mine", "notes/today"]
    {
        sandbox.shell("rm -rf other && cp -a out other").exits(0);
        sandbox.write(&format!("other/{own}"), b"precious");
        assert_says(&sandbox.ptcorr("correlate in -o other --overwrite").exits(1).stderr, "would delete");
        sandbox.assert_holds(&format!("other/{own}"), b"precious");
    }
    for own in ["one/data/2024/results.csv", "two/data", "three/kcore_dir/kcore"] {
        sandbox.write(own, b"precious");
        sandbox.ptcorr(&format!("correlate in --overwrite -o {}", own.split('/').next().unwrap())).exits(1);
        sandbox.assert_holds(own, b"precious");
    }
    sandbox.ptcorr("correlate in -o out --overwrite").exits(0);
}

#[test]
fn a_file_saved_while_the_command_runs_is_kept() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("out")).unwrap();
    let folder = OutputFolder::create(&sandbox.path("out"), None, true, |_, _| false).unwrap();
    sandbox.write("out/late", b"precious");
    assert_says(&folder.commit().unwrap_err().to_string(), "holds late");
    sandbox.assert_holds("out/late", b"precious");
    assert_eq!(sandbox.names(), "out");
}

#[test]
fn what_cannot_be_made_again_survives_a_failed_commit() {
    let sandbox = Sandbox::new();
    let folder = OutputFolder::create(&sandbox.path("out"), None, false, |_, _| false).unwrap();
    let recording = folder.unfinished_path().join("data");
    fs::write(&recording, "precious").unwrap();
    sandbox.write("out/late", b"another's");
    assert_says(
        &folder.commit_or_keep().unwrap_err().to_string(),
        recording.parent().unwrap().to_str().unwrap(),
    );
    assert_eq!(fs::read(recording).unwrap(), b"precious");
}

#[test]
fn work_that_is_done_is_no_failure_for_want_of_its_report() {
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    for arguments in ["extract in -o out", "correlate in --in-place", "undo in"] {
        assert_says(
            &sandbox.shell(&format!("$PTCORR {arguments} >/dev/full")).exits(0).stderr,
            "the report could not",
        );
    }
    sandbox.assert_holds("in", &original);
    assert_eq!(sandbox.names(), "in out");
}

#[test]
fn man_pages_replace_other_contents_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.write("man1/ls.1", b"precious");
    sandbox.write("man1/ptcorr-undo.1", b"edited");
    assert_says(&sandbox.ptcorr("man -o man1").exits(1).stderr, "--overwrite");
    assert_eq!(fs::read_dir(sandbox.path("man1")).unwrap().count(), 2);
    sandbox.assert_holds("man1/ptcorr-undo.1", b"edited");
    sandbox.shell("umask 22; $PTCORR man -o man1 --overwrite && $PTCORR man -o man1").exits(0);
    assert_says(&String::from_utf8(sandbox.read("man1/ptcorr-undo.1")).unwrap(), "puts back every byte");
    assert_eq!(fs::metadata(sandbox.path("man1/ptcorr.1")).unwrap().mode() & 0o777, 0o644);
    sandbox.assert_holds("man1/ls.1", b"precious");
}

#[test]
fn outputs_are_private_whatever_the_umask() {
    let mode = |sandbox: &Sandbox, name| fs::metadata(sandbox.path(name)).unwrap().mode() & 0o7777;
    let sandbox = Sandbox::with_input(&original_and_corrected()[0]);
    let script = "umask 0; : >out; chmod 440 in && $PTCORR correlate in -o out --overwrite && chmod 640 in \
                  && $PTCORR correlate in --in-place";
    sandbox.shell(script).exits(0);
    assert_eq!(["out", "in", "in.ptcorr-undo"].map(|name| mode(&sandbox, name)), [0o400, 0o640, 0o600]);

    let sandbox = Sandbox::with_folder();
    sandbox.shell("umask 0; $PTCORR correlate in -o out").exits(0);
    let names = ["out", "out/data", "out/kcore_dir", "out/kcore_dir/kallsyms"];
    assert_eq!(names.map(|name| mode(&sandbox, name)), [0o700, 0o600, 0o700, 0o600]);
}
