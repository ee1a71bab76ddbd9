//! `ptcorr record`.

mod checks;
mod perf;
mod plan;
mod pmu;
mod system;
mod vms;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, mem, thread};

use anyhow::{Result, anyhow, bail, ensure};
use ptcorr_hosted::output::{OutputFolder, is_perfs, leave_signals_to_caller};
use ptcorr_hosted::saved::{SavedVms, VMS_FILE};
use ptcorr_hosted::text::{Escaped, counted, shell_word, shown};

use crate::outcome::Outcome;
use checks::{Abilities, Wishes};
use perf::{Perf, Written};
use plan::Plan;
use system::System;
use vms::VmWatch;

/// How soon a VM that starts during the recording is noticed.
const WATCH_PERIOD: Duration = Duration::from_millis(100);

/// Record a host and its guests with perf
///
/// Checks the machine, picks Intel PT's settings and KVM's tracepoints, and saves each VM's name and clocks. Without
/// PT it records the tracepoints alone. It ends when COMMAND does, or at Ctrl-C, which keeps the recording.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Record only these processes
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    /// Record all CPUs [default]
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,
    /// The folder to write
    #[arg(short, long, value_name = "OUT", default_value = "perf.data")]
    output: PathBuf,
    /// Replace OUT if it is an earlier recording's folder
    #[arg(long)]
    overwrite: bool,
    /// Keep only the last of PT's trace: at each SIGUSR2, and at the end
    #[arg(short = 'S', long, conflicts_with = "no_pt")]
    snapshot: bool,
    /// Let PT trace user mode too, in host and guests
    #[arg(long, conflicts_with = "no_pt")]
    user: bool,
    /// Record the tracepoints alone, which take far less room
    #[arg(long)]
    no_pt: bool,
    /// Only check the machine and print the perf command
    #[arg(long)]
    dry_run: bool,
    /// The perf to run
    #[arg(long, value_name = "PATH", default_value = "perf")]
    perf: PathBuf,
    /// Look for /sys, /proc and /dev under DIR, as in a container that has the host's there
    #[arg(long, value_name = "DIR", default_value = "/")]
    sysroot: PathBuf,
    /// Record while this runs, such as `sleep 5` or a VM
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    ensure!(args.sysroot.is_dir(), "{} is not a folder; check --sysroot", shown(&args.sysroot));
    let (system, perf) = (System::under(&args.sysroot), Perf::new(&args.perf));
    let wishes = Wishes { pids: &args.pid, pt: !args.no_pt, user: args.user, snapshot: args.snapshot };
    let abilities = Abilities::check(&system, &perf, &wishes);
    abilities.lacks.iter().for_each(say);
    let plan = Plan::new(&abilities, &wishes, &system);
    if args.dry_run {
        return print_command(args, &plan, abilities.can_record());
    }
    ensure!(abilities.can_record(), "nothing was recorded; mend what is missing above");
    if let Some(program) = args.command.first() {
        ensure!(perf::can_run(Path::new(program)), "cannot run {}: no such program", shell_word(program));
    }
    record(args, &system, &perf, &plan)
}

/// Standard output is COMMAND's, and a closed terminal must not cost the recording.
fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "ptcorr: {line}");
}

fn print_command(args: &Args, plan: &Plan, can_record: bool) -> Result<Outcome> {
    if !can_record {
        say("nothing can be recorded until that is mended");
    }
    if fs::symlink_metadata(&args.output).is_ok() {
        say(format_args!("{} exists: perf itself would rename it, and delete any .old", shown(&args.output)));
    }
    let words: Vec<_> = plan.arguments(&args.output, &args.command).iter().map(shell_word).collect();
    Outcome::Done.print(|out| Ok(writeln!(out, "{} {}", shown(&args.perf), words.join(" "))?))
}

fn record(args: &Args, system: &System, perf: &Perf<'_>, plan: &Plan) -> Result<Outcome> {
    leave_signals_to_caller();
    let signals = perf::catch_signals()?;
    let output = args.output.clone();
    let is_ours = move |inner: &Path, kind| is_perfs(&output, inner, kind);
    let folder = OutputFolder::create(&args.output, None, args.overwrite, is_ours)?;
    // perf never sees OUT: it would rename an existing one to OUT.old, and delete what had that name.
    let target = perf::target_in(folder.unfinished_path(), plan.kcore);
    let mut watch = VmWatch::new(system, &args.pid);
    watch.look_at_all();
    say(format_args!("recording {}; Ctrl-C ends it", plan.summary()));
    let status = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let watch = &mut watch;
        scope.spawn(move || {
            while ended.recv_timeout(WATCH_PERIOD) == Err(RecvTimeoutError::Timeout) {
                watch.look_for_new();
            }
        });
        perf.record(&plan.arguments(&target, &args.command), signals, plan.takes_snapshots())
    })?;
    watch.look_at_all();
    let vms = watch.into_saved();
    match perf::gather(folder.unfinished_path()) {
        Ok(Written::Nothing) => {
            let advice = if plan.has_pt() { "; if it refused PT, try --no-pt" } else { "" };
            bail!("perf recorded nothing ({status}){advice}");
        }
        Ok(Written::Whole) => {}
        Ok(Written::Part) => {
            return Err(keep_aside(folder, &vms, format_args!("perf did not finish ({status})")));
        }
        Err(error) => return Err(keep_aside(folder, &vms, error)),
    }
    save(&folder, &vms);
    folder.commit_or_keep()?;
    if let Some(code) = status.code().filter(|code| *code != 0) {
        say(format_args!("COMMAND or perf ended with status {code}"));
    }
    describe(&args.output, &vms);
    Ok(Outcome::Done)
}

/// The recording is worth keeping without this file.
fn save(folder: &OutputFolder, vms: &SavedVms) {
    if let Err(error) = folder.create_file(VMS_FILE).and_then(|file| Ok(vms.write(file)?)) {
        let _ = fs::remove_file(folder.unfinished_path().join(VMS_FILE));
        say(format_args!("the VMs' names and clocks could not be saved: {error:#}"));
    }
}

/// A broken recording does not get OUT's name, but cannot be made again either.
fn keep_aside(folder: OutputFolder, vms: &SavedVms, cause: impl Display) -> anyhow::Error {
    save(&folder, vms);
    let error = anyhow!("{cause}; what it wrote is kept in {}", shown(folder.unfinished_path()));
    // Dropping it would delete it.
    mem::forget(folder);
    error
}

fn describe(output: &Path, saved: &SavedVms) {
    for vm in &saved.vms {
        let name = vm.name.as_ref().map_or_else(String::new, |name| format!(" {}", Escaped(name.as_bytes())));
        say(format_args!(
            "VM{name}, pid {}: saved the clocks of {}",
            vm.pid,
            counted(vm.vcpus.len() as u64, "vCPU")
        ));
    }
    if saved.vms.is_empty() {
        say("no VM was seen");
    }
    // The folder is for its owner alone.
    let sudo = if env::var_os("SUDO_USER").is_some() { "sudo " } else { "" };
    say(format_args!("wrote {0}. Next: {sudo}ptcorr stats {0}", shown(output)));
}
