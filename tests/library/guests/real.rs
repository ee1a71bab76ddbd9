//! Recordings of real KVM and perf on an emulated CPU, against the emulator's log.

use std::fs;

use ptcorr_core::guests::{Activity, Guests, Interval};
use ptcorr_core::recording::Owner;
use ptcorr_hosted::room::Arena;
use ptcorr_tests::outside::kvm_emulated;

use super::{read, spans};

fn with_guests(name: &str, check: impl FnOnce(&Guests<'_>)) {
    let Some(path) = kvm_emulated(name) else { return };
    check(&read(&fs::read(path).unwrap(), &Arena::default()));
}

/// The CPU, TSC, VMCS and reason of each exit, in order of CPU and time.
fn true_exits(name: &str) -> Vec<(Owner, u64, u64, u32)> {
    let log = fs::read_to_string(kvm_emulated(&format!("{name}.truth")).unwrap()).unwrap();
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let rows = log.lines().map(|line| line.split(' ').collect::<Vec<_>>()).filter(|row| row[0] == "exit");
    let mut exits: Vec<_> = rows
        .map(|row| (Owner::Cpu(row[1].parse().unwrap()), hex(row[2]), hex(row[3]), row[5].parse().unwrap()))
        .collect();
    exits.sort();
    exits
}

fn pids(guests: &Guests<'_>) -> Vec<Option<u32>> {
    guests.vms().iter().map(|vm| vm.pid).collect()
}

#[test]
fn every_exit_has_its_true_time_and_reason() {
    for (name, file) in
        [("calm", "calm/data"), ("pipe", "pipe"), ("nested", "nested"), ("short-lived", "short-lived")]
    {
        with_guests(file, |guests| {
            let (mut exits, truth): (Vec<_>, _) = (guests.exits().collect(), true_exits(name));
            exits.sort_by_key(|exit| exit.owner);
            assert_eq!(exits.len(), truth.len(), "{name}");
            for (exit, (owner, tsc, vmcs, reason)) in exits.iter().zip(truth) {
                assert_eq!((exit.owner, exit.vmcs), (owner, Some(vmcs)));
                assert!(
                    exit.time.unwrap().abs_diff(tsc) <= 100
                        && exit.reason.is_none_or(|found| found.code == reason),
                    "{exit:x?}"
                );
            }
            assert_eq!(
                exits.iter().filter(|exit| exit.reason.is_none()).count() as u64,
                guests.unmatched().exits
            );
            assert!(
                guests.unmatched().exits * 100 <= exits.len() as u64 && guests.unmatched().tracepoints == 0,
                "{name}"
            );
        });
    }
}

#[test]
fn a_coarse_clock_invents_no_vm() {
    for name in ["no-mtc", "default"] {
        with_guests(name, |guests| {
            let mut pids = pids(guests);
            pids.sort();
            assert_eq!((pids, guests.vcpus().len()), (vec![Some(369), Some(444)], 3), "{name}");
        });
    }
}

#[test]
fn a_nested_guest_belongs_to_the_vcpu_that_runs_it() {
    with_guests("nested", |guests| {
        let nesting: Vec<_> = guests.vcpus().iter().filter(|vcpu| vcpu.nested_vmcs.is_some()).collect();
        assert_eq!(
            nesting.iter().map(|vcpu| (vcpu.vmcs, vcpu.nested_vmcs)).collect::<Vec<_>>(),
            [(Some(0x3373d), Some(0xc030))]
        );
        assert!(guests.exits().all(|exit| exit.is_nested == (exit.vmcs == Some(0xc030))));
        assert!(guests.exits().filter(|exit| exit.reentry.is_none()).count() <= guests.vcpus().len());
    });
}

#[test]
fn vms_that_run_one_after_another_are_told_apart() {
    with_guests("short-lived", |guests| {
        assert!(
            guests.vms().iter().map(|vm| (vm.name, vm.vcpus.len())).eq([(Some(&b"tiny"[..]), 1); 4]),
            "{:?}",
            guests.vms()
        );
    });
}

#[test]
fn the_time_between_snapshots_is_not_traced() {
    with_guests("snapshot", |guests| {
        // The TSC runs at 2.4 GHz.
        assert_eq!(guests.traced_within(Interval::ALL) / 240_000, 182);
    });
}

#[test]
fn tracing_that_stops_with_its_thread_or_at_the_end_is_no_gap() {
    for name in ["default", "manual/data"] {
        with_guests(name, |guests| {
            assert_eq!(
                (guests.gaps(Interval::ALL, |_| true), guests.traced().len()),
                (Default::default(), 1),
                "{name}"
            );
        });
    }
}

#[test]
fn without_switch_records_a_threads_pauses_are_unknown() {
    with_guests("per-thread", |guests| {
        assert_eq!(
            (pids(guests), guests.vcpus().iter().map(|vcpu| vcpu.tid).collect()),
            (vec![Some(444)], vec![Some(452), Some(453)])
        );
        let activities: std::collections::BTreeSet<_> =
            spans(guests, 0).iter().map(|span| span.activity).collect();
        assert!(activities.into_iter().eq([Activity::Guest, Activity::Handling, Activity::Unknown]));
    });
}

#[test]
fn a_trace_with_no_time_still_has_its_exits() {
    with_guests("timeless", |guests| {
        assert_eq!((pids(guests), guests.vcpus().len()), (vec![Some(444)], 2));
        assert_eq!(guests.exits().filter(|exit| exit.time.is_none()).count(), true_exits("timeless").len());
    });
}
