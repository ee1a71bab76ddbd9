//! Paths and names stay text, whatever they hold; and streams that never end.

mod live;
mod trace_cmd;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use ptcorr_hosted::text::{Escaped, json_path, shown};
use ptcorr_tests::outside;

use crate::run::{ExpectStatus, ptcorr};

const AWKWARD: [&[u8]; 9] = [
    "\u{91f}\u{94d}\u{930}\u{947}\u{938}.data".as_bytes(),
    "cafe\u{301}.data".as_bytes(),
    b"my run.data",
    b"it's $(a) `b` \"c\" \\n!*",
    b"~x",
    b"#1;2",
    b"two\nlines'\x1b[31m",
    b"latin\xe91",
    "turned\u{202e}round".as_bytes(),
];

fn paths() -> impl Iterator<Item = &'static Path> {
    AWKWARD.into_iter().map(|bytes| Path::new(OsStr::from_bytes(bytes)))
}

#[test]
fn a_shown_path_is_one_harmless_word_to_the_shell() {
    let Some(bash) = outside::tool("bash") else { return };
    for path in paths() {
        let word = shown(path);
        assert!(!word.contains(['\n', '\x1b', '\u{202e}']), "{word:?}");
        let echoed =
            Command::new(&bash).args(["-c", &format!("printf '<%s>' {word}")]).output().unwrap().stdout;
        assert_eq!(echoed, [b"<", path.as_os_str().as_bytes(), b">"].concat(), "{word}");
    }
    assert_eq!(["a/b-1.data", "-", "-o"].map(|path| shown(path.as_ref())), ["a/b-1.data", "-", "./-o"]);
}

#[test]
fn a_name_keeps_its_letters_and_loses_its_controls() {
    let escaped = |name: &str| Escaped(name.as_bytes()).to_string();
    assert_eq!(escaped("cafe\u{301} \u{91f}\u{94d}'"), "cafe\u{301} \u{91f}\u{94d}'");
    assert_eq!(escaped("a\n\x1b\u{9b}\u{202e}\\"), r"a\n\u{1b}\u{9b}\u{202e}\\");
    assert_eq!(format!("{:6}|", Escaped(b"\xff")), r"\xff  |");
}

#[test]
fn reports_name_their_files() {
    let folder = tempfile::tempdir().unwrap();
    let sample = fs::read(outside::project_root().join("tests/sample/simulated.perf.data")).unwrap();
    for path in paths() {
        fs::write(folder.path().join(path), &sample).unwrap();
        let run = |words: &str| ptcorr().current_dir(&folder).args(words.split(' ')).arg(path).exits(0);
        let undo_file = run("correlate --in-place --json").json()["undo_file"].clone();
        if path.to_str().is_some() {
            assert!(Path::new(undo_file.as_str().unwrap()).exists(), "{undo_file}");
        }
        assert_eq!(run("undo --json").json()["input"], json_path(path));
        assert!(run("stats").stdout.contains(&shown(path)));
    }
}
