//! What `record` asks of perf, and what it says is missing.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use ptcorr_tests::outside::{kvm_emulated, tool};

use super::host::{DEBUGFS, EVENTS, Host, PMU, plan_of};
use crate::run::ExpectStatus;

const BEST: &str = "intel_pt/tsc,mtc,mtc_period=3,cyc,psb_period=3/k";
const TRACEPOINTS: &str = "-e kvm:kvm_entry -e kvm:kvm_exit -e kvm:kvm_pio";

type Change = fn(&Host);

fn changed(change: impl FnOnce(&Host)) -> Host {
    let host = Host::skylake();
    change(&host);
    host
}

fn pt_event(host: &Host, arguments: &str) -> String {
    host.plan(arguments).0.split(' ').find(|word| word.starts_with("intel_pt")).unwrap().to_owned()
}

fn set_vmx_misc(host: &Host, value: u64) {
    fs::create_dir_all(host.path("dev/cpu/0")).unwrap();
    fs::write(host.path("dev/cpu/0/msr"), [&[0; 0x485][..], &value.to_le_bytes()].concat()).unwrap();
}

#[track_caller]
fn assert_one_line(lines: &str, phrase: &str) {
    assert!(lines.lines().count() == 1 && lines.contains(phrase), "{phrase}: {lines}");
}

#[test]
fn a_host_that_lacks_nothing_gets_pt_tracepoints_and_kcore() {
    let host = Host::skylake();
    let expected = format!("-a --kcore -m 4M,16M -e {BEST} {TRACEPOINTS} -o perf.data");
    assert_eq!(host.plan(""), (expected, String::new()));
    assert!(host.list("work").is_empty());
}

#[test]
fn options_reach_perf() {
    let host = changed(|host| host.add_process(444, &[], ""));
    let user = BEST.trim_end_matches('k');
    assert_eq!(
        host.plan("-p 444 --snapshot --user -o a;b -- sleep $(x)").0,
        format!("-p 444 --kcore --snapshot=e -m 4M,16M -e {user} {TRACEPOINTS} -o 'a;b' -- sleep '$(x)'")
    );
    assert_eq!(
        host.plan("--no-pt"),
        (format!("-a -m 4M --switch-events {TRACEPOINTS} -o perf.data"), "".into())
    );
}

#[test]
fn settings_follow_the_caps() {
    for (file, hex, terms, lack) in [
        ("mtc_periods", "241", "tsc,mtc,mtc_period=0,cyc,psb_period=3", ""),
        ("mtc_periods", "10", "tsc,mtc,mtc_period=4,cyc,psb_period=3", ""),
        ("psb_periods", "3", "tsc,mtc,mtc_period=3,cyc,psb_period=1", ""),
        ("mtc", "0", "tsc,cyc,psb_period=3", "no MTC"),
        ("psb_cyc", "0", "tsc,mtc,mtc_period=3", "no CYC"),
    ] {
        let host = changed(|host| host.set(format!("{PMU}/caps/{file}"), hex));
        assert_eq!(pt_event(&host, ""), format!("intel_pt/{terms}/k"));
        let lacks = host.plan("").1;
        assert!(lacks.contains(lack) && lacks.is_empty() == lack.is_empty(), "{lacks}");
    }
    let old_kernel = changed(|host| host.remove(format!("{PMU}/format/cyc")));
    assert_eq!(pt_event(&old_kernel, ""), BEST.replace("cyc,", ""));
}

#[test]
fn event_trace_only_stands_in_for_the_tracepoints() {
    let host = changed(|host| host.set(format!("{PMU}/caps/event_trace"), "1"));
    assert_eq!(pt_event(&host, ""), BEST);
    host.remove(EVENTS);
    assert_eq!(pt_event(&host, ""), BEST.replace("/k", ",event/k"));
}

#[test]
fn the_pmu_of_the_kvm_recordings_gets_the_best_settings() {
    let Some(saved) = kvm_emulated("sysfs/intel_pt") else { return };
    let host = changed(|host| host.remove(PMU));
    symlink(saved, host.path(PMU)).unwrap();
    assert_eq!(host.plan(""), Host::skylake().plan(""));
}

#[test]
fn real_perf_parses_the_pt_event() {
    let Some(perf) = tool("perf").filter(|_| cfg!(target_arch = "x86_64")) else { return };
    let host = changed(|host| host.set(format!("{PMU}/caps/event_trace"), "1"));
    host.remove(EVENTS);
    let parse = |arguments: &str, status| {
        let mut command = Command::new(&perf);
        command.env("SYSFS_PATH", host.path("sys")).current_dir(host.path("work"));
        command.args(["record", "--dry-run"]).args(arguments.split(' ')).exits(status);
    };
    // perf refuses --snapshot unless this very machine is Intel's.
    let arguments = host.plan("").0;
    parse(&arguments, 0);
    parse(&arguments.replace("cyc", "no_such_term"), 129);
}

#[test]
fn without_pt_the_tracepoints_are_recorded_and_one_line_says_why() {
    fn without_pmu(host: &Host, vendor: &str, flags: &str) {
        host.remove(PMU);
        host.set_cpus(2, vendor, 85, flags);
    }
    let cases: [(Change, _); 7] = [
        (|host| without_pmu(host, "AuthenticAMD", "svm"), "not Intel's"),
        (|host| without_pmu(host, "GenuineIntel", "hypervisor"), "record on the host below"),
        (|host| without_pmu(host, "GenuineIntel", "intel_pt"), "the kernel does not offer it"),
        (|host| without_pmu(host, "GenuineIntel", "vmx"), "Skylake or later"),
        (|host| host.set_cpus(2, "GenuineIntel", 79, "intel_pt"), "IA32_VMX_MISC"),
        (|host| set_vmx_misc(host, !(1 << 14)), "IA32_VMX_MISC"),
        (|host| host.set("sys/module/kvm_intel/parameters/pt_mode", "1"), "with pt_mode=0"),
    ];
    for (change, phrase) in cases {
        let (arguments, lacks) = changed(change).plan("--snapshot");
        assert_eq!(arguments, format!("-a -m 4M --switch-events {TRACEPOINTS} -o perf.data"));
        assert_one_line(&lacks, phrase);
        assert!(lacks.contains("tracepoints alone are recorded, all the time"), "{lacks}");
    }
}

#[test]
fn the_msr_outranks_the_model() {
    let host = changed(|host| host.set_cpus(2, "GenuineIntel", 79, "intel_pt"));
    set_vmx_misc(&host, 1 << 14);
    host.set("sys/module/kvm_intel/parameters/pt_mode", "0");
    assert_eq!(pt_event(&host, ""), BEST);
}

#[test]
fn what_is_missing_is_left_out_with_a_line_on_how_to_mend_it() {
    let cases: [(Change, _, _); 5] = [
        (|host| host.remove(EVENTS), TRACEPOINTS, "mount -t tracefs"),
        (|host| host.remove(format!("{EVENTS}/kvm")), TRACEPOINTS, "modprobe kvm_intel"),
        (|host| host.remove("proc/kcore"), "--kcore", "CONFIG_PROC_KCORE"),
        (|host| host.set("proc/kallsyms", "0000000000000000 T _text"), "--kcore", "kptr_restrict"),
        (|host| host.remove(DEBUGFS), "nothing", "mount -t debugfs"),
    ];
    let all = Host::skylake().plan("").0;
    for (change, left_out, phrase) in cases {
        let (arguments, lacks) = changed(change).plan("");
        assert_eq!(arguments, all.replace(&format!(" {left_out}"), ""));
        assert_one_line(&lacks, phrase);
    }
}

#[test]
fn perf_is_asked_only_for_what_it_was_built_with() {
    for (version, left_out, phrase) in [
        ("perf version 5.4.291", "--kcore", "perf 5.5"),
        ("perf version 6.8.12\n  libtraceevent: [ OFF ]  # HAVE_LIBTRACEEVENT", "kvm:", "libtraceevent"),
        ("perf version 6.1.0\n  get_cpuid: [ OFF ]  # HAVE_AUXTRACE_SUPPORT", "intel_pt", "without AUX"),
    ] {
        let (arguments, lacks) = plan_of(Host::skylake().record("--dry-run").env("VERSION", version));
        assert!(!arguments.contains(left_out), "{arguments}");
        assert_one_line(&lacks, phrase);
    }
    for version in ["perf version 5.10.g1234", "perf version 6.13.rc1", "perf version "] {
        assert_eq!(plan_of(Host::skylake().record("--dry-run").env("VERSION", version)).1, "", "{version}");
    }
}

#[test]
fn one_kind_of_wake_up_is_recorded() {
    let host = changed(|host| host.set(format!("{EVENTS}/sched/sched_wakeup/format"), ""));
    assert!(host.plan("").0.ends_with("kvm_pio -e sched:sched_wakeup -o perf.data"));
    host.set(format!("{EVENTS}/sched/sched_waking/format"), "");
    assert!(host.plan("").0.ends_with("kvm_pio -e sched:sched_waking -o perf.data"));
}

#[test]
fn rings_take_a_sixteenth_of_memory_at_most_and_only_what_may_be_locked() {
    let host = changed(|host| host.set_cpus(64, "GenuineIntel", 85, "intel_pt"));
    assert!(host.plan("").0.contains(" -m 1M,4M "));
    host.set("proc/meminfo", "MemAvailable: 1000 kB");
    assert!(host.plan("").0.contains(" -m 512K,512K "));
    host.set("proc/self/status", format!("CapEff:\t{:x}", 1_u64 << 38));
    assert!(!host.plan("").0.contains(" -m "));
}

#[test]
fn nothing_is_recorded_where_it_cannot_work() {
    let cases: [(Change, _, _); 7] = [
        (
            |host| host.set("proc/self/status", "CapEff:\t0"),
            "",
            "perf_event_paranoid is 2; run ptcorr with sudo",
        ),
        (|host| host.remove("proc/sys"), "", "CONFIG_PERF_EVENTS"),
        (|host| host.set("sys/kernel/security/lockdown", "none [confidentiality]"), "", "lockdown=integrity"),
        (|host| host.remove(EVENTS), "--no-pt", "mount -t tracefs"),
        (|_| {}, "-p 77", "no process 77"),
        (|_| {}, "--perf ./missing", "no perf: ./missing does not run"),
        (|_| {}, "-- no-such-program", "cannot run no-such-program"),
    ];
    for (change, arguments, phrase) in cases {
        let host = changed(change);
        let said = host.record(arguments).exits(1).stderr;
        assert!(said.contains(phrase) && host.list("work").is_empty(), "{phrase}: {said}");
    }
}

#[test]
fn a_process_without_a_vm_is_pointed_out() {
    let host = changed(|host| host.add_process(444, &[], ""));
    host.remove("proc/444/fd/11");
    assert_one_line(&host.plan("-p 444").1, "no VM in process 444");
}
