//! Reasons, waits and identity, against the truth of a simulated host.

use ptcorr_core::guests::{Activity, Basis, Exit, Guests, WaitCause};
use ptcorr_core::perf_data::RecordKind;
use ptcorr_core::recording::{Owner, PerfData};
use ptcorr_core::tracepoint::{Access, AccessKind};
use ptcorr_hosted::room::{Arena, HeapRoom};
use ptcorr_tests::sim::kvm::{
    Cause, Hardware, KvmRun, KvmScenario, Linux, SwitchRecords, TrueExit, WaitKind,
};
use ptcorr_tests::sim::{Rings, Scenario};

use super::{exit_times, pid_of, read};

/// How far off a time from CYC packets, or a switch's rounded time, may be.
const CYC_TICKS: u64 = 100;

fn scenario() -> KvmScenario {
    KvmScenario { migrations: 0.2, ..KvmScenario::default() }
}

/// Each exit with its true one. There must be as many on each CPU.
#[track_caller]
fn paired<'r>(guests: &Guests<'_>, run: &'r KvmRun) -> Vec<(Exit, &'r TrueExit)> {
    let (mut found, mut truth): (Vec<_>, Vec<_>) = (guests.exits().collect(), run.exits.iter().collect());
    found.sort_by_key(|exit| exit.owner);
    truth.sort_by_key(|exit| exit.exit.cpu);
    assert!(found.iter().map(|exit| exit.owner).eq(truth.iter().map(|exit| Owner::Cpu(exit.exit.cpu))));
    found.into_iter().zip(truth).collect()
}

fn access_of(cause: Cause) -> Option<Access> {
    let (kind, address, write) = match cause {
        Cause::Port { port, write } => (AccessKind::Port, port.into(), write),
        Cause::Msr { index, write } => (AccessKind::Msr, index.into(), write),
        Cause::Mmio { address, write } => (AccessKind::Mmio, address, write),
        Cause::Hypercall { number } => (AccessKind::Hypercall, number, false),
        _ => return None,
    };
    Some(Access { kind, address, write })
}

#[track_caller]
fn assert_told(guests: &Guests<'_>, exit: &Exit, truth: &TrueExit, hardware: Hardware) {
    assert_eq!(
        (pid_of(guests, exit.vcpu), guests.vcpus()[exit.vcpu].tid),
        (Some(truth.pid), Some(truth.tid))
    );
    assert_eq!(exit.reason.is_some(), truth.exit.recorded, "{exit:x?} {truth:x?}");
    if let Some(reason) = exit.reason.filter(|_| hardware != Hardware::Arm) {
        assert_eq!(reason.code, truth.cause.reason(hardware).0);
    }
    if truth.exit.recorded && truth.details_recorded {
        assert_eq!(
            (exit.access, exit.userspace.is_some()),
            (access_of(truth.cause), truth.to_user_space),
            "{truth:x?}"
        );
    }
}

#[test]
fn each_exit_gets_its_reason_and_what_it_was_about() {
    let base = scenario().base;
    let clocks =
        [base.clone(), Scenario { cyc: false, ..base.clone() }, Scenario { rings: Rings::Both, ..base }];
    for (base, linux) in clocks.into_iter().zip([Linux::V6_12, Linux::V4_19, Linux::V6_13]) {
        let (run, arena) = (KvmRun::of(&KvmScenario { base, linux, ..scenario() }), Arena::default());
        let bytes = run.perf_data().bytes;
        let guests = read(&bytes, &arena);
        assert_eq!((guests.basis(), guests.unmatched()), (Basis::Trace, Default::default()));
        paired(&guests, &run)
            .iter()
            .for_each(|(exit, truth)| assert_told(&guests, exit, truth, Hardware::Vmx));
    }
}

#[test]
fn a_lost_tracepoint_spoils_only_its_own_exit_and_is_counted() {
    for (seed, cyc) in [(1, true), (2, true), (3, false)] {
        let base = Scenario { seed, cyc, ..scenario().base };
        let (run, arena) =
            (KvmRun::of(&KvmScenario { base, lost_tracepoints: 0.1, ..scenario() }), Arena::default());
        let bytes = run.perf_data().bytes;
        let guests = read(&bytes, &arena);
        paired(&guests, &run)
            .iter()
            .for_each(|(exit, truth)| assert_told(&guests, exit, truth, Hardware::Vmx));
        let lost = run.exits.iter().filter(|exit| !exit.exit.recorded).count() as u64;
        assert!(lost > 10);
        assert_eq!((guests.unmatched().exits, guests.unmatched().tracepoints), (lost, 0));
    }
}

/// Returns how many exits have a latency.
#[track_caller]
fn assert_true_times(guests: &Guests<'_>, run: &KvmRun) -> usize {
    let (times, mut measured) = (exit_times(guests), 0);
    for (exit, truth) in paired(guests, run) {
        let Some(reentry) = exit.reentry else { continue };
        let waited: u64 = truth.waits.iter().map(|wait| wait.ticks.end - wait.ticks.start).sum();
        let slack = CYC_TICKS * (2 + truth.waits.len() as u64);
        assert_eq!(reentry.owner, Owner::Cpu(truth.entry_after.unwrap().cpu));
        assert!(reentry.handling.abs_diff(truth.latency().unwrap() - waited) <= slack, "{exit:?} {truth:?}");
        let kinds = [
            (WaitCause::Halted, WaitKind::Halted),
            (WaitCause::Blocked, WaitKind::Blocked),
            (WaitCause::Preempted, WaitKind::Preempted),
            (WaitCause::Woken, WaitKind::Woken),
        ];
        for (cause, kind) in kinds
            .into_iter()
            .filter(|_| exit.reason.is_some() && run.scenario.switches != SwitchRecords::PerTask)
        {
            let found = times.get(&(exit.id, Activity::SwitchedOut(cause))).copied().unwrap_or(0);
            assert!(
                run.scenario.lost_bursts > 0.0 || found.abs_diff(truth.waited(kind)) <= slack,
                "{found} {cause:?} {truth:?}"
            );
        }
        measured += 1;
    }
    measured
}

#[test]
fn waits_are_split_by_cause_and_left_out_of_latencies() {
    for switches in [SwitchRecords::CpuWide, SwitchRecords::PerTask, SwitchRecords::Tracepoint] {
        let (run, arena) = (KvmRun::of(&KvmScenario { switches, ..scenario() }), Arena::default());
        let bytes = run.perf_data().bytes;
        let finished = run.exits.iter().filter(|exit| exit.entry_after.is_some()).count();
        assert_eq!(assert_true_times(&read(&bytes, &arena), &run), finished, "{switches:?}");
        for kind in [WaitKind::Halted, WaitKind::Preempted, WaitKind::Woken] {
            assert!(run.exits.iter().any(|exit| exit.waited(kind) > 0));
        }
    }
}

#[test]
fn lost_records_make_no_latency_wrong() {
    for seed in 1..=5 {
        let base = Scenario { seed, ..scenario().base };
        let (run, arena) =
            (KvmRun::of(&KvmScenario { base, lost_bursts: 0.02, ..scenario() }), Arena::default());
        let bytes = run.perf_data().bytes;
        assert!(assert_true_times(&read(&bytes, &arena), &run) > run.exits.len() / 2);
    }
}

#[test]
fn tracepoints_alone_give_the_same_model() {
    for hardware in [Hardware::Vmx, Hardware::Svm, Hardware::Arm] {
        let (run, arena) = (
            KvmRun::of(&KvmScenario { migrations: 0.2, ..KvmScenario::kvm_stat(hardware, 400) }),
            Arena::default(),
        );
        let bytes = run.perf_data().bytes;
        let guests = read(&bytes, &arena);
        assert_eq!(
            (guests.basis(), guests.unmatched(), guests.vcpus().len()),
            (Basis::Tracepoints, Default::default(), 4)
        );
        for (exit, truth) in paired(&guests, &run) {
            assert_told(&guests, &exit, truth, hardware);
            assert_eq!(exit.time, Some(run.time(truth.exit.tracepoint_tsc)));
            assert_eq!(
                exit.reentry.map(|entry| entry.time),
                truth.entry_after.map(|entry| run.time(entry.tracepoint_tsc))
            );
        }
    }
}

#[test]
fn with_tracepoints_alone_a_lost_one_gives_no_wrong_entry() {
    let scenario =
        KvmScenario { lost_bursts: 0.03, migrations: 0.2, ..KvmScenario::kvm_stat(Hardware::Svm, 1000) };
    let (run, arena) = (KvmRun::of(&scenario), Arena::default());
    let bytes = run.perf_data().bytes;
    let guests = read(&bytes, &arena);
    assert_eq!(guests.exits().count(), run.exits.iter().filter(|exit| exit.exit.recorded).count());
    assert!(assert_true_entries(&guests, &run) > 600);
}

/// With tracepoints alone. Returns how many exits have an entry.
#[track_caller]
fn assert_true_entries(guests: &Guests<'_>, run: &KvmRun) -> usize {
    for exit in guests.exits() {
        let is_it = |truth: &&TrueExit| {
            (Some(run.time(truth.exit.tracepoint_tsc)), Owner::Cpu(truth.exit.cpu)) == (exit.time, exit.owner)
        };
        let entry =
            run.exits.iter().find(is_it).unwrap().entry_after.map(|entry| run.time(entry.tracepoint_tsc));
        assert!(exit.reentry.is_none_or(|found| Some(found.time) == entry), "{exit:?} {entry:?}");
    }
    guests.exits().filter(|exit| exit.reentry.is_some()).count()
}

#[test]
fn a_vmcs_page_that_a_later_vm_reuses_is_another_vcpu() {
    for transitions in [true, false] {
        let (run, arena) =
            (KvmRun::of(&KvmScenario { vmcs_reuses: 2, transitions, ..scenario() }), Arena::default());
        let bytes = run.perf_data().bytes;
        let guests = read(&bytes, &arena);
        assert_eq!((guests.vms().len(), guests.vcpus().len()), (4, 8));
        for (exit, truth) in paired(&guests, &run) {
            assert_eq!((pid_of(&guests, exit.vcpu), exit.vmcs), (Some(truth.pid), Some(truth.vmcs)));
            assert_eq!(guests.vcpu_at(truth.vmcs, exit.time), Some(exit.vcpu));
            assert_eq!(exit.reentry.is_some(), truth.entry_after.is_some());
        }
    }
}

#[test]
fn a_trace_that_shows_no_guest_gives_way_to_the_tracepoints() {
    let base = Scenario { rings: Rings::User, ..scenario().base };
    let (run, arena) = (KvmRun::of(&KvmScenario { base, ..scenario() }), Arena::default());
    let bytes = run.perf_data().bytes;
    let guests = read(&bytes, &arena);
    assert_eq!((guests.basis(), guests.exits().count()), (Basis::Tracepoints, run.exits.len()));
}

/// As `perf record --overwrite` saves it: newest first, and without CPU 1's records from before `since`.
fn overwritten(bytes: &[u8], since: u64) -> Vec<u8> {
    let arena = Arena::default();
    let data = PerfData::parse(bytes, &HeapRoom::new(&arena, None)).unwrap();
    let (mut samples, others): (Vec<_>, Vec<_>) = data.entries().partition(|entry| entry.id.time > Some(0));
    samples.retain(|entry| entry.id.cpu != Some(1) || entry.id.time >= Some(since));
    samples.reverse();
    let mut file = bytes[..data.header.records().rest().1 as usize].to_vec();
    for entry in others.iter().chain(&samples) {
        let start = file.len();
        file.extend([entry.record.raw(), entry.record.payload()].concat());
        if entry.record.kind() == RecordKind::HEADER_ATTR {
            // Bit 27 of the attr's flags.
            file[start + 8 + 40 + 3] |= 1 << 3;
        }
    }
    file
}

#[test]
fn a_ring_that_overwrites_itself_gives_no_wrong_entry() {
    let scenario = KvmScenario { pt: false, pipe: true, migrations: 0.3, ..KvmScenario::default() };
    let (run, arena) = (KvmRun::of(&scenario), Arena::default());
    let bytes = overwritten(&run.perf_data().bytes, run.time(run.exits[200].exit.tsc));
    let guests = read(&bytes, &arena);
    assert!(!guests.schedule().has_switches());
    assert!(assert_true_entries(&guests, &run) > 200);
}
