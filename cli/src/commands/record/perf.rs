//! The installed perf: what it can do, running it, and what it leaves.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use ptcorr_core::perf_data::{self, Completeness};
use ptcorr_hosted::input::{MAIN_FILE, map_file};
use ptcorr_hosted::output::is_ignored;
use ptcorr_hosted::text::{Escaped, shown};
use rustix::fs::{Access, access, getxattr};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::Signals;

/// With `--kcore`, perf must make its folder itself.
const INNER_FOLDER: &str = "perf";

pub(super) struct Perf<'a> {
    program: &'a Path,
}

/// What a build of perf can record.
#[derive(Clone, Copy)]
pub(super) struct PerfBuild {
    pub(super) tracepoints: bool,
    pub(super) aux_trace: bool,
    pub(super) kcore: bool,
}

impl PerfBuild {
    pub(super) const CURRENT: Self = Self { tracepoints: true, aux_trace: true, kcore: true };
}

/// How much of a recording perf left.
pub(super) enum Written {
    Nothing,
    Part,
    Whole,
}

impl<'a> Perf<'a> {
    pub(super) fn new(program: &'a Path) -> Self {
        Self { program }
    }

    /// An error says why it does not run. Ubuntu's `perf` is a script that fails if the kernel's own is missing.
    pub(super) fn build(&self) -> Result<PerfBuild, String> {
        let name = shown(self.program);
        let output =
            Command::new(self.program).args(["version", "--build-options"]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| format!("{name} does not run ({error})"))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let Some(version) = text.strip_prefix("perf version") else {
            let complaint = output.stderr.split(|byte| *byte == b'\n').next().unwrap_or_default();
            return Err(format!("{name} gives no version ({}) {}", output.status, Escaped(complaint))
                .trim_end()
                .to_owned());
        };
        let numbers: Vec<u32> =
            version.trim_start().split(['.', '\n']).map_while(|it| it.parse().ok()).collect();
        // Labels differ between versions, but not the macro that ends a line. What is always built in has no line.
        let has = |name| !text.lines().any(|line| line.ends_with(name) && line.contains("OFF"));
        // A build from a bare source tree has no number.
        let kcore = numbers.is_empty() || numbers[..] >= [5, 5][..];
        Ok(PerfBuild {
            tracepoints: has("HAVE_LIBTRACEEVENT"),
            aux_trace: has("HAVE_AUXTRACE_SUPPORT"),
            kcore,
        })
    }

    /// Whether `setcap` has given the program rights that its user lacks.
    pub(super) fn has_capabilities(&self) -> bool {
        locate(self.program)
            .is_some_and(|path| getxattr(path, "security.capability", &mut [0_u8; 64]).is_ok())
    }

    /// Runs it to its end, and passes signals on.
    pub(super) fn record(
        &self,
        arguments: &[OsString],
        mut signals: Signals,
        snapshots: bool,
    ) -> Result<ExitStatus> {
        // A closed terminal sends SIGHUP to perf too, which would die with its file unfinished.
        let shield = ["-c", r#"trap '' HUP; exec "$0" "$@""#];
        let spawned = Command::new("/bin/sh").args(shield).arg(self.program).args(arguments).spawn();
        let mut child = spawned.with_context(|| format!("cannot run {}", shown(self.program)))?;
        for signal in signals.forever() {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // perf finishes its file on SIGINT, however many come. It has not been reaped, so the pid is its own.
            let _ = match signal {
                SIGINT | SIGTERM | SIGHUP => kill_process(Pid::from_child(&child), Signal::INT),
                SIGUSR2 if snapshots => kill_process(Pid::from_child(&child), Signal::USR2),
                _ => Ok(()),
            };
        }
        Ok(child.wait()?)
    }
}

/// From now on none of these ends ptcorr, which would leave perf running and its recording unnamed.
pub(super) fn catch_signals() -> io::Result<Signals> {
    Signals::new(
        [SIGCHLD, SIGINT, SIGTERM, SIGUSR2].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)),
    )
}

pub(super) fn can_run(program: &Path) -> bool {
    locate(program).is_some()
}

/// As a shell would find it.
fn locate(program: &Path) -> Option<PathBuf> {
    let search = env::var_os("PATH").unwrap_or_default();
    let is_bare = !program.as_os_str().as_encoded_bytes().contains(&b'/');
    let folders: Vec<_> = if is_bare { env::split_paths(&search).collect() } else { vec![PathBuf::new()] };
    folders
        .iter()
        .map(|folder| folder.join(program))
        .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}

/// What to give perf as its output, for a recording that is to end up as this empty folder.
pub(super) fn target_in(folder: &Path, kcore: bool) -> PathBuf {
    folder.join(if kcore { INNER_FOLDER } else { MAIN_FILE })
}

/// Moves what perf wrote to the top of that folder, and judges it. perf's status does not tell: it is COMMAND's.
pub(super) fn gather(folder: &Path) -> io::Result<Written> {
    let inner = folder.join(INNER_FOLDER);
    if inner.is_dir() {
        for entry in fs::read_dir(&inner)?.collect::<io::Result<Vec<_>>>()? {
            fs::rename(entry.path(), folder.join(entry.file_name()))?;
        }
        fs::remove_dir(inner)?;
    }
    let file = match File::open(folder.join(MAIN_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Written::Nothing),
        opened => map_file(&opened?)?,
    };
    Ok(match perf_data::File::parse(&file) {
        _ if file.is_empty() => Written::Nothing,
        Ok(data) if data.completeness() == Completeness::Whole => Written::Whole,
        Ok(data) if data.records().next().is_none() => Written::Nothing,
        _ => Written::Part,
    })
}
