//! Every form of recording, and every way in which writing can go wrong.

mod against_perf;
mod bad_input;
mod faults;
mod forms;
mod in_place;
mod info;
mod odd_files;
mod outputs;
mod trace;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::run::ptcorr;

/// An empty folder to run commands in.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a file called `in`.
    fn with_input(bytes: &[u8]) -> Self {
        let sandbox = Self::new();
        sandbox.write("in", bytes);
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Says where a file first differs, instead of printing it all.
    #[track_caller]
    fn assert_holds(&self, name: &str, expected: &[u8]) {
        let found = self.read(name);
        let difference = found.iter().zip(expected).position(|(found, expected)| found != expected);
        assert_eq!(
            (found.len(), difference),
            (expected.len(), None),
            "length of {name}, and first difference"
        );
    }

    /// The names in the folder, sorted, with spaces between.
    fn names(&self) -> String {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names.join(" ")
    }

    /// `ptcorr` with these arguments, which are split at spaces.
    fn ptcorr(&self, arguments: &str) -> Command {
        let mut command = ptcorr();
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }

    /// A shell script, in which `$PTCORR` is the command under test.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.current_dir(self.0.path()).env("PTCORR", ptcorr().get_program()).args(["-c", script]);
        command
    }
}

#[track_caller]
fn assert_says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "no {phrase:?} in:\n{text:.4000}");
}
