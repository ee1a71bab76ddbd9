//! Running the command under test.

use std::process::Command;

/// A `ptcorr` command that has no arguments yet.
pub(crate) fn ptcorr() -> Command {
    Command::new(env!("CARGO_BIN_EXE_ptcorr"))
}

pub(crate) struct Finished {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub(crate) trait ExpectStatus {
    /// Runs to the end and asserts the exit status.
    fn exits(&mut self, status: i32) -> Finished;
}

impl ExpectStatus for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Finished {
        let output = self.output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "{self:?}\n{stdout:.4000}\n{stderr:.4000}");
        Finished { stdout, stderr }
    }
}
