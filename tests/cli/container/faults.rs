//! Kills, signals, full disks and rival runs.
//!
//! strace delivers a signal or an error at a chosen system call, so each point is reached without any timing.

use std::fs::File;
use std::process::Stdio;

use ptcorr_tests::outside;

use super::trace::{OFFSET, original_and_corrected};
use super::{Sandbox, assert_says};
use crate::run::ExpectStatus;

/// Every system call by which a run changes the disk.
const WRITING_CALLS: [&str; 11] = [
    "write",
    "pwrite64",
    "fsync",
    "fdatasync",
    "linkat",
    "?rename",
    "?renameat",
    "renameat2",
    "?unlink",
    "unlinkat",
    "?mkdir",
];
const IN_PLACE: &str = "correlate in --in-place";

/// Whether a tool is there and the kernel lets it do its work.
fn works(tool: &str, arguments: &str) -> bool {
    if outside::tool(tool).is_none() {
        return false;
    }
    let is_allowed = Sandbox::new().shell(&format!("{tool} {arguments}")).output().unwrap().status.success();
    if !is_allowed {
        outside::skip(&format!("the kernel does not allow {tool} {arguments}"));
    }
    is_allowed
}

fn can_inject() -> bool {
    works("strace", "-o /dev/null true")
}

fn can_mount() -> bool {
    works("unshare", "-rm mount -t tmpfs none .")
}

impl Sandbox {
    /// Runs ptcorr with `fault` at its `nth` such `call`. Gives its status as a shell does, and its messages.
    fn with_fault(&self, arguments: &str, call: &str, nth: &str, fault: &str) -> (i32, String) {
        let strace = format!("strace -o /dev/null -e trace={call} -e inject={call}:{fault}:when={nth}");
        let script = format!("env --default-signal {strace} $PTCORR {arguments}; exit $?");
        let output = self.shell(&script).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

/// Sends `signal` at each writing call in turn, to a run in a new sandbox, and has `check` look at what is left.
fn at_every_point(
    signal: i32,
    arguments: &str,
    prepare: impl Fn() -> Sandbox,
    mut check: impl FnMut(&Sandbox),
) {
    for call in WRITING_CALLS {
        for nth in 1.. {
            let sandbox = prepare();
            let (status, messages) =
                sandbox.with_fault(arguments, call, &nth.to_string(), &format!("signal={signal}"));
            if status == 0 {
                break;
            }
            println!("signal {signal} at {call} {nth}");
            assert_eq!(status, 128 + signal, "{messages}");
            check(&sandbox);
        }
    }
}

#[test]
fn a_kill_at_any_point_of_an_in_place_run_can_be_undone_or_finished() {
    if !can_inject() {
        return;
    }
    let [original, corrected] = original_and_corrected();
    let mut half_done = 0;
    at_every_point(
        libc::SIGKILL,
        IN_PLACE,
        || Sandbox::with_input(&original),
        |killed| {
            let left = killed.read("in");
            if killed.names() == "in" {
                return killed.assert_holds("in", &original);
            }
            assert_eq!(killed.names(), "in in.ptcorr-undo");
            if left != original && left != corrected {
                half_done += 1;
                assert_says(&killed.ptcorr("correlate in -o out").exits(1).stderr, "was interrupted");
            }
            let again = Sandbox::with_input(&left);
            again.write("in.ptcorr-undo", &killed.read("in.ptcorr-undo"));
            again.ptcorr(IN_PLACE).exits(0);
            again.assert_holds("in", &corrected);
            for sandbox in [killed, &again] {
                sandbox.ptcorr("undo in").exits(0);
                sandbox.assert_holds("in", &original);
                assert_eq!(sandbox.names(), "in");
            }
        },
    );
    assert!(half_done >= 2);
}

#[test]
fn a_kill_while_finishing_or_undoing_a_killed_run_loses_nothing() {
    if !can_inject() {
        return;
    }
    let [original, corrected] = original_and_corrected();
    let first = Sandbox::with_input(&original);
    first.with_fault(IN_PLACE, "pwrite64", "3", "signal=KILL");
    assert!(![&original, &corrected].contains(&&first.read("in")));
    let prepare = || {
        let sandbox = Sandbox::with_input(&first.read("in"));
        sandbox.write("in.ptcorr-undo", &first.read("in.ptcorr-undo"));
        sandbox
    };
    for arguments in [IN_PLACE, "undo in"] {
        at_every_point(libc::SIGKILL, arguments, prepare, |killed| {
            if killed.path("in.ptcorr-undo").exists() {
                killed.ptcorr("undo in").exits(0);
            }
            killed.assert_holds("in", &original);
        });
    }
}

#[test]
fn a_half_corrected_folder_is_refused_by_either_name() {
    if can_inject() {
        let sandbox = Sandbox::with_folder();
        sandbox.with_fault(IN_PLACE, "pwrite64", "2", "signal=KILL");
        for arguments in ["info in", "info in/data"] {
            assert_says(&sandbox.ptcorr(arguments).exits(1).stderr, "was interrupted");
        }
        sandbox.ptcorr(IN_PLACE).exits(0);
        sandbox.assert_holds_folder("in", 0);
    }
}

#[test]
fn ctrl_c_leaves_an_in_place_run_undone_or_complete() {
    if !can_inject() {
        return;
    }
    let [original, corrected] = original_and_corrected();
    let mut outcomes = Vec::new();
    at_every_point(
        libc::SIGINT,
        IN_PLACE,
        || Sandbox::with_input(&original),
        |stopped| {
            let is_complete = stopped.read("in") == corrected;
            assert_eq!(stopped.names(), if is_complete { "in in.ptcorr-undo" } else { "in" });
            if is_complete {
                stopped.ptcorr("undo in").exits(0);
            }
            stopped.assert_holds("in", &original);
            outcomes.push(is_complete);
        },
    );
    assert!(outcomes.contains(&false) && outcomes.contains(&true));
}

#[test]
fn a_signal_at_any_point_leaves_a_whole_copy_or_none() {
    if !can_inject() {
        return;
    }
    let [original, corrected] = original_and_corrected();
    for signal in [libc::SIGKILL, libc::SIGINT] {
        let mut without_output = 0;
        at_every_point(
            signal,
            "correlate in -o out",
            || Sandbox::with_input(&original),
            |stopped| {
                stopped.assert_holds("in", &original);
                match stopped.names().as_str() {
                    "in" => without_output += 1,
                    "in out" => stopped.assert_holds("out", &corrected),
                    names => panic!("{names}"),
                }
            },
        );
        assert!(without_output >= 3);
    }
    let mut without_output = 0;
    at_every_point(libc::SIGTERM, "correlate in -o out", Sandbox::with_folder, |stopped| {
        match stopped.names().as_str() {
            "in" => without_output += 1,
            "in out" => stopped.assert_holds_folder("out", 0),
            names => panic!("{names}"),
        }
    });
    assert!(without_output >= 3);
}

#[test]
fn a_write_that_fails_in_place_is_taken_back() {
    if can_inject() {
        let [original, _] = original_and_corrected();
        let sandbox = Sandbox::with_input(&original);
        let (status, messages) = sandbox.with_fault(IN_PLACE, "pwrite64", "3", "error=ENOSPC");
        assert_says(&messages, "the original recording is intact");
        assert_eq!((status, sandbox.names().as_str()), (1, "in"));

        // If going back fails too, the undo file stays.
        let (status, messages) = sandbox.with_fault(IN_PLACE, "pwrite64", "3+", "error=EIO");
        assert_says(&messages, "`ptcorr undo in` restores it");
        assert_eq!(status, 1);
        sandbox.ptcorr("undo in").exits(0);
        sandbox.assert_holds("in", &original);
    }
}

#[test]
fn a_file_size_limit_loses_nothing() {
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    // In blocks of 512 bytes. The first limit stops the undo file, the second the changes part way.
    for (blocks, arguments) in [(4, IN_PLACE), (700, IN_PLACE), (700, "correlate in -o out")] {
        let failed = sandbox.shell(&format!("ulimit -f {blocks}; exec $PTCORR {arguments}")).exits(1);
        assert_says(&failed.stderr, "ulimit -f");
        sandbox.assert_holds("in", &original);
        assert_eq!(sandbox.names(), "in");
    }
}

#[test]
fn a_full_disk_loses_nothing() {
    if !can_mount() {
        return;
    }
    let sandbox = Sandbox::with_input(&original_and_corrected()[0]);
    let script = "mkdir disk && mount -t tmpfs -o size=1m none disk && cp in disk && cd disk || exit 9
        echo precious >out
        $PTCORR correlate in -o out --overwrite; echo $?
        cat /dev/zero >filler 2>/dev/null
        $PTCORR correlate in --in-place; echo $?
        cmp in ../in && cat out && ls -A";
    let finished = sandbox.shell("unshare -rm sh -c \"$SCRIPT\"").env("SCRIPT", script).exits(0);
    assert_eq!(finished.stdout, "1\n1\nprecious\nfiller\nin\nout\n");
    assert_eq!(finished.stderr.matches("free some space").count(), 2, "{}", finished.stderr);

    let sandbox = Sandbox::with_folder();
    let script = "mkdir disk && mount -t tmpfs -o size=32k none disk || exit 9
        $PTCORR correlate in -o disk/out; echo $?; ls -A disk";
    let finished = sandbox.shell("unshare -rm sh -c \"$SCRIPT\"").env("SCRIPT", script).exits(0);
    assert_eq!(finished.stdout, "1\n");
    assert_says(&finished.stderr, "free some space");
    sandbox.assert_holds_folder("in", OFFSET);
}

/// Without /proc an unnamed file cannot be given a name, so this takes the path that NFS takes.
#[test]
fn named_temporary_files_are_removed_too() {
    if !can_mount() || !can_inject() {
        return;
    }
    let [original, corrected] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    let script = "mount -t tmpfs none /proc || exit 9
        (ulimit -f 700; exec $PTCORR correlate in -o out); echo $? $(ls -A)
        for signal in TERM KILL; do
            strace -o /dev/null -e inject=fsync:signal=$signal $PTCORR correlate in -o $signal >/dev/null
            echo $? $(ls -A | grep -c unfinished)
        done
        rm -f TERM .ptcorr-unfinished-*
        $PTCORR correlate in -o out >/dev/null && $PTCORR correlate in --in-place >/dev/null";
    let finished = sandbox.shell("unshare -rm sh -c \"$SCRIPT\"").env("SCRIPT", script).exits(0);
    assert_eq!(finished.stdout, "1 in\n143 0\n137 1\n");
    assert_eq!(sandbox.names(), "in in.ptcorr-undo out");
    sandbox.assert_holds("out", &corrected);
    sandbox.ptcorr("undo in").exits(0);
    sandbox.assert_holds("in", &original);
}

#[test]
fn a_read_only_folder_loses_nothing() {
    // Without its capabilities, root obeys permissions like anyone else.
    const AS_MORTAL: &str = "--bounding-set=-all --inh-caps=-all";
    let is_root = rustix::process::geteuid().is_root();
    if is_root && !works("setpriv", &format!("{AS_MORTAL} true")) {
        return;
    }
    let ptcorr = if is_root { format!("setpriv {AS_MORTAL} $PTCORR") } else { "$PTCORR".to_owned() };
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    for (locked, mode, arguments, phrase) in [
        (".", 500, IN_PLACE, "needs an undo file beside the recording"),
        (".", 500, "correlate in -o out", "write to a folder that you may change"),
        ("in", 400, IN_PLACE, "cannot change in: Permission denied"),
        ("in", 0, "correlate in -o out", "cannot read in: Permission denied"),
    ] {
        let script = format!(
            "chmod {mode} {locked}; {ptcorr} {arguments}; status=$?; chmod 700 {locked}; exit $status"
        );
        assert_says(&sandbox.shell(&script).exits(1).stderr, phrase);
        sandbox.assert_holds("in", &original);
        assert_eq!(sandbox.names(), "in");
    }
}

#[test]
fn readers_and_writers_exclude_each_other() {
    let [original, _] = original_and_corrected();
    let sandbox = Sandbox::with_input(&original);
    let other = File::open(sandbox.path("in")).unwrap();
    other.lock_shared().unwrap();
    sandbox.ptcorr("info in").exits(0);
    assert_says(&sandbox.ptcorr(IN_PLACE).exits(1).stderr, "another process");
    other.lock().unwrap();
    for arguments in ["info in", "correlate in -o out", IN_PLACE, "undo in"] {
        assert_says(&sandbox.ptcorr(arguments).exits(1).stderr, "another process");
    }
    sandbox.assert_holds("in", &original);
    assert_eq!(sandbox.names(), "in");
}

#[test]
fn runs_at_once_lose_nothing() {
    let [original, corrected] = original_and_corrected();
    let race = |sandbox: &Sandbox, arguments| {
        let start =
            |_| sandbox.ptcorr(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let statuses = [(); 4].map(start).map(|mut run| run.wait().unwrap().code().unwrap());
        assert!(statuses.iter().all(|&status| status <= 1), "{statuses:?}");
        statuses.iter().filter(|&&status| status == 0).count()
    };
    for _ in 0..4 {
        let sandbox = Sandbox::with_input(&original);
        assert_eq!(race(&sandbox, "correlate in -o out"), 1);
        sandbox.assert_holds("out", &corrected);
        assert!(race(&sandbox, IN_PLACE) >= 1);
        sandbox.assert_holds("in", &corrected);
        assert_eq!(race(&sandbox, "undo in"), 1);
        sandbox.assert_holds("in", &original);
        assert_eq!(sandbox.names(), "in out");
    }
}
