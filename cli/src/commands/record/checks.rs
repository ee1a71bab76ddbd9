//! What a machine lets us record, with a line for each thing that it lacks.

use std::fs::File;
use std::io::ErrorKind;

use ptcorr_core::tracepoint::TracepointKind;

use super::perf::{Perf, PerfBuild};
use super::pmu::Pmu;
use super::system::{Capability, System};
use super::vms;

const TRACING_FOLDERS: [&str; 2] = ["sys/kernel/tracing/events", "sys/kernel/debug/tracing/events"];

/// What the user asked for.
pub(super) struct Wishes<'a> {
    /// None for all CPUs.
    pub(super) pids: &'a [u32],
    pub(super) pt: bool,
    pub(super) user: bool,
    pub(super) snapshot: bool,
}

#[derive(Default)]
pub(super) struct Abilities {
    pub(super) pmu: Option<Pmu>,
    /// Empty unless `kvm_entry` and `kvm_exit` are among them.
    pub(super) tracepoints: Vec<TracepointKind>,
    pub(super) kcore: bool,
    /// Whether rings may be larger than `perf_event_mlock_kb`.
    pub(super) large_rings: bool,
    /// Each says what is missing, what that costs, and how to mend it.
    pub(super) lacks: Vec<String>,
    blocked: bool,
}

impl Abilities {
    pub(super) fn check(system: &System, perf: &Perf<'_>, wishes: &Wishes<'_>) -> Self {
        let mut this = Self::default();
        let build = perf.build().unwrap_or_else(|cause| {
            this.block(format!(
                "no perf: {cause}; install it (linux-perf, linux-tools or perf), or name it with --perf"
            ));
            PerfBuild::CURRENT
        });
        this.check_permission(system, perf);
        this.check_processes(system, wishes.pids);
        match find_tracepoints(system, build) {
            Ok(tracepoints) => this.tracepoints = tracepoints,
            Err(cause) => this.lacks.push(format!("no KVM tracepoints, which give exit reasons: {cause}")),
        }
        if wishes.pt {
            this.check_pt(system, build, wishes);
        }
        if this.pmu.is_some() || !this.tracepoints.is_empty() {
            this.check_extras(system, build);
        }
        this
    }

    pub(super) fn can_record(&self) -> bool {
        !self.blocked && (self.pmu.is_some() || !self.tracepoints.is_empty())
    }

    fn block(&mut self, line: impl Into<String>) {
        self.blocked = true;
        self.lacks.push(line.into());
    }

    fn check_permission(&mut self, system: &System, perf: &Perf<'_>) {
        let is_privileged = system.grants(Capability::Perfmon) || system.grants(Capability::SysAdmin);
        match system.paranoia() {
            None => self.block("no perf events: the kernel lacks them; use one with CONFIG_PERF_EVENTS"),
            // The fields of KVM's tracepoints need -1.
            Some(level @ 0..) if !is_privileged && !perf.has_capabilities() => self.block(format!(
                "no permission: kernel.perf_event_paranoid is {level}; run ptcorr with sudo, or with CAP_PERFMON"
            )),
            Some(level) => self.large_rings = level < 0 || system.grants(Capability::IpcLock),
        }
        if system.lockdown().is_some_and(|mode| mode == "confidentiality") {
            self.block("no permission: the kernel is locked down for confidentiality; boot it with lockdown=integrity");
        }
    }

    fn check_processes(&mut self, system: &System, pids: &[u32]) {
        for &pid in pids {
            if vms::process_of(system, pid).is_none() {
                self.block(format!("no process {pid}; give -p the pid of the VM's process"));
            } else if vms::holds_vm(system, pid) == Some(false) {
                self.lacks
                    .push(format!("no VM in process {pid} so far; give -p the pid of QEMU or the like"));
            }
        }
    }

    fn check_pt(&mut self, system: &System, build: PerfBuild, wishes: &Wishes<'_>) {
        let pmu = Pmu::find(system).and_then(|pmu| {
            if build.aux_trace {
                Ok(pmu)
            } else {
                Err("this perf was built without AUX tracing; install another")
            }
        });
        match pmu {
            Ok(pmu) => {
                if !pmu.has_mtc() {
                    self.lacks.push(
                        "no MTC on this processor, so exact guest times rest on the saved clocks".into(),
                    );
                }
                if !pmu.has_cyc() {
                    self.lacks.push("no CYC on this processor, so PT times exits only roughly".into());
                }
                self.pmu = Some(pmu);
            }
            Err(cause) => {
                let fallback = match (self.tracepoints.is_empty(), wishes.snapshot) {
                    (true, _) => "",
                    (false, false) => ", so tracepoints alone are recorded",
                    (false, true) => ", so tracepoints alone are recorded, all the time and not in snapshots",
                };
                self.lacks.push(format!("no Intel PT{fallback}: {cause}"));
            }
        }
    }

    fn check_extras(&mut self, system: &System, build: PerfBuild) {
        // Only PT has addresses of the host's to decode and name.
        if self.pmu.is_some() {
            match check_kcore(system, build) {
                Ok(()) => self.kcore = true,
                Err(cause) => {
                    self.lacks.push(format!("no copy of the host kernel's code and symbols: {cause}"))
                }
            }
        }
        if let Err(error) = system.list(vms::DEBUGFS) {
            let mend = match error.kind() {
                ErrorKind::NotFound => "run `mount -t debugfs none /sys/kernel/debug`, with KVM loaded",
                _ => "run ptcorr with sudo",
            };
            self.lacks.push(format!("no vCPU clocks to save: /{} cannot be read; {mend}", vms::DEBUGFS));
        }
    }
}

/// Those that ptcorr reads and this kernel has.
fn find_tracepoints(system: &System, build: PerfBuild) -> Result<Vec<TracepointKind>, &'static str> {
    use TracepointKind::{KvmEntry, KvmExit, SchedSwitch, SchedWakeup, SchedWaking};
    if !build.tracepoints {
        return Err("this perf was built without libtraceevent; install another");
    }
    let Some(folder) = TRACING_FOLDERS.into_iter().find(|folder| system.list(folder).is_ok()) else {
        let is_denied =
            system.list(TRACING_FOLDERS[0]).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        return Err(if is_denied {
            "/sys/kernel/tracing is closed to this user; run ptcorr with sudo"
        } else {
            "tracefs is not mounted; run `mount -t tracefs none /sys/kernel/tracing`"
        });
    };
    let open = |kind: TracepointKind| {
        File::open(system.path(folder).join(kind.name().to_string_lossy().replace(':', "/")).join("format"))
    };
    match open(KvmEntry).and_then(|_| open(KvmExit)).map_err(|error| error.kind()) {
        Ok(_) => {}
        Err(ErrorKind::NotFound) => {
            return Err("KVM is not loaded; run `modprobe kvm_intel` or `modprobe kvm_amd`");
        }
        Err(_) => return Err("their formats are closed to this user; run ptcorr with sudo"),
    }
    // Switch records say what sched_switch does, and one kind of wake-up is enough.
    let is_needed =
        |kind: &TracepointKind| *kind != SchedSwitch && (*kind != SchedWakeup || open(SchedWaking).is_err());
    Ok(TracepointKind::ALL.iter().copied().filter(|kind| is_needed(kind) && open(*kind).is_ok()).collect())
}

/// perf gives up the whole recording if it cannot make the copy.
fn check_kcore(system: &System, build: PerfBuild) -> Result<(), &'static str> {
    if !build.kcore {
        return Err("it takes perf 5.5 or later");
    }
    match File::open(system.path("proc/kcore")).map_err(|error| error.kind()) {
        Ok(_) => {}
        Err(ErrorKind::NotFound) => return Err("it takes a kernel with CONFIG_PROC_KCORE"),
        Err(_) => return Err("/proc/kcore is closed to this user; run ptcorr with sudo"),
    }
    // Offsets of per-CPU data may come first, and start at 0 for everyone.
    let first_code = system.lines("proc/kallsyms").find(|line| line.contains(" T "));
    if first_code.is_none_or(|line| line.trim_start_matches('0').starts_with(' ')) {
        return Err("/proc/kallsyms hides its addresses; run `sysctl kernel.kptr_restrict=1`");
    }
    Ok(())
}
