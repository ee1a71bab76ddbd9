//! `ptcorr extract`.

mod coresight;
mod intel_pt;
mod libipt;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::run::{ExpectStatus, ptcorr};

/// An input file, and a place for the output folder.
struct Job(TempDir);

struct Extracted {
    report: Value,
    files: BTreeMap<String, Vec<u8>>,
}

impl Job {
    fn new(input: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("in"), input).unwrap();
        Self(folder)
    }

    fn out(&self) -> PathBuf {
        self.0.path().join("out")
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = ptcorr();
        command.current_dir(&self.0).arg("extract").args(flags).args(["in", "-o", "out"]);
        command
    }

    #[track_caller]
    fn extract(&self, flags: &[&str]) -> Extracted {
        self.extract_with_status(flags, 0)
    }

    #[track_caller]
    fn extract_with_status(&self, flags: &[&str], status: i32) -> Extracted {
        let report = self.command(flags).arg("--json").exits(status).json();
        let entries = fs::read_dir(self.out()).unwrap().map(Result::unwrap);
        let files = entries.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()));
        Extracted { report, files: files.collect() }
    }

    /// Asserts a failure that says `cause` and leaves nothing behind.
    #[track_caller]
    fn fails(&self, flags: &[&str], cause: &str) {
        let message = self.command(flags).exits(1).stderr;
        assert!(message.contains(cause), "{message}");
        assert_eq!(fs::read_dir(&self.0).unwrap().count(), 1);
    }
}

impl Extracted {
    fn names(&self) -> Vec<&str> {
        self.files.keys().map(String::as_str).collect()
    }

    /// A file, cut at the gaps that the report gives.
    fn stretches(&self, name: &str) -> Vec<&[u8]> {
        let file = self.report["files"].as_array().unwrap().iter().find(|file| file["name"] == name).unwrap();
        let offset = |hex: &Value| usize::from_str_radix(&hex.as_str().unwrap()[2..], 16).unwrap();
        let stretches = file["stretches"].as_array().unwrap().iter();
        let stretches: Vec<_> =
            stretches.map(|it| &self.files[name][offset(&it["start"])..offset(&it["end"])]).collect();
        assert!(stretches.concat() == self.files[name]);
        assert_eq!(file["gaps"], stretches.len() - 1);
        stretches
    }
}
