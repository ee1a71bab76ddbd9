//! `events`, `stats` and `timeline`.

mod guests;
mod perfetto;
mod pkvm;
mod pt;
mod script;
mod truth;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) use self::perfetto::{query, query_nested};
use crate::run::{ExpectStatus, ptcorr};

/// An input, in a folder of its own.
struct Sample {
    folder: TempDir,
    path: PathBuf,
}

impl Sample {
    fn new(contents: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("in");
        fs::write(&path, contents).unwrap();
        Self { folder, path }
    }

    fn copy_of(path: &Path) -> Self {
        Self::new(fs::read(path).unwrap())
    }

    /// `words` are a command and its options.
    fn command(&self, words: &str) -> Command {
        let mut command = ptcorr();
        command.current_dir(self.folder.path()).args(words.split_whitespace()).arg("in");
        command
    }

    #[track_caller]
    fn events(&self, options: &str) -> Vec<Value> {
        json_lines(&self.command(&format!("events --json {options}")).exits(0).stdout)
    }

    #[track_caller]
    fn stats(&self, options: &str) -> Value {
        self.command(&format!("stats --json {options}")).exits(0).json()
    }

    #[track_caller]
    fn timeline(&self, options: &str) -> PathBuf {
        self.command(&format!("timeline -o out.pftrace --overwrite {options}")).exits(0);
        self.folder.path().join("out.pftrace")
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The values at these space-separated JSON pointers, each without its first slash.
fn pick(value: &Value, pointers: &str) -> Value {
    let at = |pointer| value.pointer(&format!("/{pointer}")).cloned().unwrap_or_default();
    pointers.split_whitespace().map(at).collect()
}

fn pick_each(list: &Value, pointers: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| pick(item, pointers)).collect()
}

fn hex(value: &Value) -> u64 {
    u64::from_str_radix(value.as_str().unwrap().strip_prefix("0x").unwrap(), 16).unwrap()
}
