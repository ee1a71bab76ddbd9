//! A host's /sys, /proc and /dev, as files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use ptcorr_tests::outside::project_root;
use ptcorr_tests::sim::{Scenario, Simulation};
use serde_json::Value;
use tempfile::TempDir;

use crate::run::{ExpectStatus, ptcorr};

pub(super) const PMU: &str = "sys/bus/event_source/devices/intel_pt";
pub(super) const EVENTS: &str = "sys/kernel/tracing/events";
pub(super) const DEBUGFS: &str = "sys/kernel/debug/kvm";

pub(super) struct Host(TempDir);

impl Host {
    /// A Skylake with two CPUs, where root lacks nothing.
    pub(super) fn skylake() -> Self {
        let host = Self(TempDir::new().unwrap());
        host.set_cpus(2, "GenuineIntel", 85, "vmx intel_pt");
        host.set("proc/meminfo", "MemTotal:  9000000 kB\nMemAvailable:  8000000 kB");
        host.set("proc/self/status", "Name:\tptcorr\nCapEff:\t000001ffffffffff");
        host.set("proc/sys/kernel/perf_event_paranoid", "2");
        host.set("proc/kcore", "");
        host.set("proc/kallsyms", "0000000000000000 A fixed_percpu_data\nffffffff81000000 T _text");
        host.set(format!("{PMU}/type"), "8");
        for (cap, hex) in [("mtc", "1"), ("mtc_periods", "249"), ("psb_cyc", "1"), ("psb_periods", "3f")] {
            host.set(format!("{PMU}/caps/{cap}"), hex);
        }
        let terms =
            [("cyc", "1"), ("mtc", "9"), ("tsc", "10"), ("mtc_period", "14-17"), ("psb_period", "24-27")];
        for (term, bits) in terms.into_iter().chain([("event", "31")]) {
            host.set(format!("{PMU}/format/{term}"), format!("config:{bits}"));
        }
        for event in ["kvm/kvm_entry", "kvm/kvm_exit", "kvm/kvm_pio", "kvm/kvm_cpuid", "sched/sched_switch"] {
            host.set(format!("{EVENTS}/{event}/format"), "");
        }
        fs::create_dir_all(host.path(DEBUGFS)).unwrap();
        fs::create_dir(host.path("work")).unwrap();
        let scenario = Scenario { bytes_per_cpu: 8 << 10, ..Scenario::default() };
        fs::write(host.path("recording"), Simulation::run(&scenario).perf_data().bytes).unwrap();
        host
    }

    pub(super) fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(file)
    }

    /// Writes a file of whole lines.
    pub(super) fn set(&self, file: impl AsRef<Path>, text: impl AsRef<str>) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{}\n", text.as_ref())).unwrap();
    }

    pub(super) fn remove(&self, file: impl AsRef<Path>) {
        let path = self.path(file);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    pub(super) fn set_cpus(&self, count: u32, vendor: &str, model: u8, flags: &str) {
        let cpu = |number| {
            format!(
                "processor\t: {number}\nvendor_id\t: {vendor}\ncpu family\t: 6\nmodel\t\t: {model}\n\
                 model name\t: Some CPU\nflags\t\t: fpu {flags}\n\n"
            )
        };
        self.set("proc/cpuinfo", (0..count).map(cpu).collect::<String>());
    }

    /// A process that holds a VM. Its arguments are split at spaces.
    pub(super) fn add_process(&self, pid: u32, threads: &[u32], arguments: &str) {
        for tid in threads.iter().chain([&pid]) {
            self.set(format!("proc/{tid}/status"), format!("Name:\tqemu\nTgid:\t{pid}"));
        }
        fs::write(self.path(format!("proc/{pid}/cmdline")), format!("qemu {arguments} ").replace(' ', "\0"))
            .unwrap();
        fs::create_dir(self.path(format!("proc/{pid}/fd"))).unwrap();
        symlink("anon_inode:kvm-vm", self.path(format!("proc/{pid}/fd/11"))).unwrap();
    }

    /// `folder` is such as `444-11/vcpu0`.
    pub(super) fn add_vcpu(&self, folder: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, text)| self.set(format!("{DEBUGFS}/{folder}/{name}"), text));
    }

    /// `ptcorr record`, in the folder `work`.
    pub(super) fn record(&self, arguments: &str) -> Command {
        let mut command = ptcorr();
        command.arg("record").arg("--sysroot").arg(self.0.path());
        if !arguments.contains("--perf") {
            command.arg("--perf").arg(project_root().join("tests/cli/record/perf"));
        }
        command.args(arguments.split_whitespace()).current_dir(self.path("work"));
        command.env("RECORDING", self.path("recording")).env_remove("SUDO_USER");
        ["VERSION", "STATUS", "AWAITED"].into_iter().for_each(|name| _ = command.env_remove(name));
        command
    }

    /// The arguments that perf would get, and the lines about what is missing.
    pub(super) fn plan(&self, arguments: &str) -> (String, String) {
        plan_of(&mut self.record(&format!("--dry-run {arguments}")))
    }

    /// What a recording saves of the VMs.
    pub(super) fn saved(&self, arguments: &str) -> Value {
        self.record(&format!("--overwrite {arguments}")).exits(0);
        self.last_saved()
    }

    pub(super) fn last_saved(&self) -> Value {
        let file = fs::read(self.path("work/perf.data/vms.json")).unwrap();
        serde_json::from_slice::<Value>(&file).unwrap()["vms"].take()
    }

    /// The names in a folder, sorted.
    pub(super) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

pub(super) fn plan_of(dry_run: &mut Command) -> (String, String) {
    let done = dry_run.exits(0);
    (done.stdout.rsplit_once(" record ").unwrap().1.trim_end().to_owned(), done.stderr)
}
