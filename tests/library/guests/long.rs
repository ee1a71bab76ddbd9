//! Recordings that are long enough to be read in many pieces, and on several threads.

use std::collections::HashMap;
use std::convert::Infallible;

use fastrand::Rng;
use ptcorr_core::guests::{Activity, Exit, Guests, Interval, Listener, Span, TimeSpent};
use ptcorr_core::perf_data::RecordKind;
use ptcorr_core::recording::{Correlated, Entry, PerfData, Recording};
use ptcorr_core::tracepoint::ExitReason;
use ptcorr_hosted::room::{Arena, HeapRoom};
use ptcorr_tests::sim::Scenario;
use ptcorr_tests::sim::kvm::{Hardware, KvmRun, KvmScenario, Linux};

use super::{c_api, correlate, guests_of, read};

fn scenario(vms: u32) -> KvmScenario {
    let kvm_stat = KvmScenario::kvm_stat(Hardware::Vmx, 30_000);
    let base = Scenario { cpus: 4, vms, vcpus: 3, ..kvm_stat.base.clone() };
    KvmScenario { base, migrations: 0.3, ..kvm_stat }
}

/// The same file, with its records in the order of a key.
fn reordered<K: Ord>(bytes: &[u8], key: impl Fn(&Entry<'_>) -> K) -> Vec<u8> {
    let arena = Arena::default();
    let mut entries: Vec<_> =
        PerfData::parse(bytes, &HeapRoom::new(&arena, None)).unwrap().entries().collect();
    let (start, mut file) = (entries[0].record.offset() as usize, bytes.to_vec());
    entries.sort_by_key(|entry| (entry.record.kind() == RecordKind::SAMPLE).then(|| key(entry)));
    let records: Vec<_> = entries.iter().flat_map(|entry| entry.record.raw()).copied().collect();
    file[start..][..records.len()].copy_from_slice(&records);
    file
}

#[test]
fn every_exit_is_true_however_the_records_are_ordered_and_shared_out() {
    // The threads of a hundred VMs share slots in the reader's tables.
    for (vms, linux) in [(2, Linux::V6_12), (100, Linux::V4_19)] {
        let run = KvmRun::of(&KvmScenario { linux, ..scenario(vms) });
        let mut truth: Vec<_> = run
            .exits
            .iter()
            .map(|exit| {
                let entry = exit.entry_after.map(|entry| run.time(entry.tracepoint_tsc));
                let time = run.time(exit.exit.tracepoint_tsc);
                (time, exit.tid, exit.vcpu, exit.cause.reason(Hardware::Vmx).0, exit.to_user_space, entry)
            })
            .collect();
        truth.sort_unstable();
        let as_saved = run.perf_data().bytes;
        let by_cpu = reordered(&as_saved, |entry| entry.id.cpu);
        let seldom_saved = reordered(&as_saved, |entry| (entry.id.time.map(|time| time >> 22), entry.id.cpu));
        for (bytes, threads) in [(&as_saved, 1), (&as_saved, 3), (&by_cpu, 2), (&seldom_saved, 2)] {
            let arena = Arena::default();
            let guests = guests_of(&correlate(bytes, &[], &arena), &arena, threads);
            let found = guests.exits().map(|exit| {
                let (vcpu, entry) = (guests.vcpus()[exit.vcpu], exit.reentry.map(|entry| entry.time));
                let reason = exit.reason.unwrap().code;
                (
                    exit.time.unwrap(),
                    vcpu.tid.unwrap(),
                    vcpu.id.unwrap(),
                    reason,
                    exit.userspace.is_some(),
                    entry,
                )
            });
            assert!(found.eq(truth.iter().copied()), "{vms} VMs on {threads} threads");
            assert_eq!(guests.unmatched(), Default::default());
        }
        for bytes in [&as_saved, &by_cpu] {
            c_api::with_guests(bytes, |guests| assert_eq!(c_api::exits(guests).len(), truth.len()));
        }
    }
}

#[test]
fn each_entry_or_exit_that_follows_its_like_is_counted() {
    let run = KvmRun::of(&KvmScenario { lost_tracepoints: 0.001, ..scenario(2) });
    let mut exits: Vec<_> = run.exits.iter().collect();
    exits.sort_by_key(|exit| exit.exit.tsc);
    let (mut last, mut repeats) = (HashMap::new(), 0);
    for exit in exits {
        for (_, is_exit) in
            [(exit.entry_before, false), (exit.exit, true)].iter().filter(|(own, _)| own.recorded)
        {
            repeats += u64::from(last.insert(exit.tid, *is_exit) == Some(*is_exit));
        }
    }
    assert!(repeats > 20);
    assert_eq!(read(&run.perf_data().bytes, &Arena::default()).unmatched().tracepoints, repeats);
}

#[derive(Default)]
struct Totals {
    rounds: usize,
    spent: TimeSpent,
    exits: Vec<Exit>,
}

impl Listener for Totals {
    type Error = Infallible;

    fn span(&mut self, span: Span) -> Result<(), Infallible> {
        self.spent.add(span.activity, span.handles_halt, span.time.length());
        Ok(())
    }

    fn exit(&mut self, exit: &Exit) {
        self.exits.push(*exit);
    }

    fn takes_round(&mut self, in_guest: Interval, exit: &Exit) -> bool {
        let is_halt = exit.reason.is_some_and(ExitReason::is_halt);
        self.spent.add(Activity::Guest, false, in_guest.length());
        self.spent.add(Activity::Handling, is_halt, exit.reentry.unwrap().handling);
        self.exit(exit);
        self.rounds += 1;
        true
    }
}

#[test]
fn one_pass_over_a_vcpu_tells_what_its_spans_and_the_list_of_exits_do() {
    let mut rounds = 0;
    for scenario in (0..100).map(KvmScenario::mix).chain([scenario(2)]) {
        let (bytes, arena) = (KvmRun::of(&scenario).perf_data().bytes, Arena::default());
        let correlated = correlate(&bytes, &[], &arena);
        let by_vcpu = Guests::by_vcpu(&correlated, &HeapRoom::new(&arena, None)).unwrap();
        let by_time = guests_of(&correlated, &arena, 1);
        for vcpu in 0..by_time.vcpus().len() {
            let [quick, ordered] = [&by_vcpu, &by_time].map(|guests| {
                let mut totals = Totals::default();
                let Ok(()) = guests.tell(vcpu, &mut totals);
                totals.exits.sort_by_key(|exit| exit.id);
                let listed: Vec<_> = guests.exits().filter(|exit| exit.vcpu == vcpu).collect();
                assert_eq!(totals.exits, listed, "seed {}", scenario.base.seed);
                totals
            });
            assert_eq!([quick.spent, ordered.spent], [by_time.time_spent(vcpu, Interval::ALL); 2]);
            assert!(quick.exits.iter().map(|exit| exit.time).eq(ordered.exits.iter().map(|exit| exit.time)));
            rounds += quick.rounds;
        }
    }
    assert!(rounds > 20_000);
}

#[test]
fn damaged_samples_leave_each_vcpus_time_adding_up() {
    let mut read = 0;
    for seed in 0..300 {
        let (mut rng, arena) = (Rng::with_seed(seed), Arena::default());
        let mut bytes =
            KvmRun::of(&KvmScenario { pt: false, exits: 100, ..KvmScenario::mix(seed) }).perf_data().bytes;
        for _ in 0..rng.usize(1..40) {
            let at = rng.usize(bytes.len() / 8..bytes.len());
            bytes[at] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
        }
        let room = HeapRoom::new(&arena, None);
        let Ok(recording) = PerfData::parse(&bytes, &room).and_then(|data| Recording::new(data, &room))
        else {
            continue;
        };
        let guests = Guests::new(&Correlated::new(recording, &[], &room, |_| {}).unwrap(), &room).unwrap();
        for vcpu in 0..guests.vcpus().len() {
            let mut totals = Totals::default();
            let Ok(()) = guests.tell(vcpu, &mut totals);
            assert_eq!(totals.spent.total(), guests.traced_within(Interval::ALL), "seed {seed}");
            assert_eq!(
                totals.exits.len(),
                guests.exits().filter(|exit| exit.vcpu == vcpu).count(),
                "seed {seed}"
            );
        }
        read += 1;
    }
    assert!(read > 100, "{read}");
}
