//! What must hold of any recording, over random mixes of the simulator's options.
//!
//! `PTCORR_MIXES` sets how many mixes each test takes.

use std::collections::{BTreeSet, HashMap};

use ptcorr_core::guests::{Basis, Guests, Interval, Roster};
use ptcorr_core::recording::{Correlated, Owner};
use ptcorr_core::vmx::Kind;
use ptcorr_hosted::room::{Arena, HeapRoom};
use ptcorr_tests::sim::kvm::{KvmRun, KvmScenario, TrueExit};
use ptcorr_tests::sim::{Scenario, Simulation, Vm};

use super::{correlate, guests_of, pid_of, spans};

type Verdict = Result<(), String>;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

/// A ring that is full at the end, an estimate that overshoots, and VMs that share a page or a clock.
const HARD_SEEDS: [u64; 12] = [83, 188, 247, 253, 380, 547, 806, 960, 1249, 1270, 1472, 1702];

/// A sample that is lost before a gap, or beside an exit at the same address.
const LOST_SAMPLE_SEEDS: [u64; 7] = [90, 426, 491, 872, 1025, 1534, 3465];

/// A page that changes hands amid lost records, or within one tick of a coarse clock.
const REUSED_PAGE_SEEDS: [u64; 9] = [315, 500, 590, 923, 1329, 1482, 1794, 2572, 4915];

fn seeds() -> impl Iterator<Item = u64> {
    let count = std::env::var("PTCORR_MIXES").map_or(60, |count| count.parse().unwrap());
    HARD_SEEDS
        .into_iter()
        .chain(LOST_SAMPLE_SEEDS)
        .chain(REUSED_PAGE_SEEDS)
        .filter(move |seed| *seed >= count)
        .chain(0..count)
}

#[track_caller]
fn assert_all(check: impl Fn(u64) -> Verdict) {
    let faults: Vec<_> =
        seeds().filter_map(|seed| Some(format!("seed {seed}: {}", check(seed).err()?))).collect();
    assert!(faults.is_empty(), "{} mixes fail:\n{}", faults.len(), faults.join("\n"));
}

/// Each vCPU's spans follow each other through all the traced time.
fn adds_up(guests: &Guests<'_>) -> Verdict {
    for vcpu in 0..guests.vcpus().len() {
        let spans = spans(guests, vcpu);
        require(spans.windows(2).all(|pair| pair[0].time.end <= pair[1].time.start), || {
            format!("spans of {vcpu} overlap")
        })?;
        let within: u64 = spans.iter().map(|span| guests.traced_within(span.time)).sum();
        let (total, traced) =
            (spans.iter().map(|span| span.time.length()).sum::<u64>(), guests.traced_within(Interval::ALL));
        require(total == traced && within == traced, || {
            format!("vCPU {vcpu} has {total} of {traced} ticks")
        })?;
    }
    let listed: Vec<_> =
        guests.events().filter(|found| found.event.kind == Kind::Exit).map(|found| found.exit).collect();
    require(listed.into_iter().eq(guests.exits().map(Some)), || "the events have other exits".to_owned())
}

fn time_runs_forward(guests: &Guests<'_>) -> Verdict {
    let mut last = HashMap::new();
    for found in guests.events() {
        if let Some(time) = found.event.tsc {
            let before = last.insert(found.owner, time);
            require(before <= Some(time), || format!("{found:x?} follows {before:x?}"))?;
        }
        if matches!(found.event.kind, Kind::TimeGap | Kind::Lost) {
            last.remove(&found.owner);
        }
    }
    Ok(())
}

/// Some true VM has the process of each VM, and the VMCS and thread of each of its vCPUs.
fn vcpus_are_in_their_vms(guests: &Guests<'_>, truth: &[Vm]) -> Verdict {
    for vm in guests.vms() {
        let vcpus = &guests.vcpus()[vm.vcpus.clone()];
        let fits = |true_vm: &Vm| {
            let is_true = |vmcs: Option<u64>, tid: Option<u32>| {
                let mut own = true_vm.vcpus.iter().zip(true_vm.pid + 1..);
                own.any(|(own_vmcs, own_tid)| {
                    vmcs.is_none_or(|vmcs| vmcs == *own_vmcs) && tid.is_none_or(|tid| tid == own_tid)
                })
            };
            vm.pid.is_none_or(|pid| pid == true_vm.pid)
                && vcpus.iter().all(|vcpu| is_true(vcpu.vmcs, vcpu.tid) && vcpu.nested_vmcs.is_none())
        };
        // With no thread to go by, one clock makes one VM, and VMs may truly share a clock.
        let has_threads = guests.schedule().has_switches() || vm.pid.is_some();
        require(!has_threads || truth.iter().any(fits), || {
            format!("VM {} of {:?} has {vcpus:x?}", vm.number, vm.pid)
        })?;
    }
    Ok(())
}

fn numbers_agree<'a>(
    correlated: &Correlated<'a>,
    guests: &Guests<'a>,
    truth: &[Vm],
    arena: &'a Arena,
) -> Verdict {
    let numbers: BTreeSet<_> = guests.vms().iter().map(|vm| vm.number).collect();
    require(numbers.len() == guests.vms().len(), || "two VMs have one number".to_owned())?;
    for member in Roster::new(correlated, &HeapRoom::new(arena, None)).unwrap().members() {
        let Some(pid) = member.pid else { continue };
        let is_own =
            |vm: &Vm| vm.pid == pid && member.stretch.vmcs.is_none_or(|vmcs| vm.vcpus.contains(&vmcs));
        require(truth.iter().any(is_own), || format!("the roster has {member:x?}"))?;
        let agrees = guests.vms().iter().all(|vm| (vm.pid == Some(pid)) == (vm.number == member.vm));
        require(agrees, || {
            format!("pid {pid} is VM {} in the roster, but not in {:?}", member.vm, guests.vms())
        })?;
    }
    Ok(())
}

fn check(bytes: &[u8], simulation: &Simulation, more: impl FnOnce(&Guests<'_>) -> Verdict) -> Verdict {
    let (arena, given) = (Arena::default(), simulation.given());
    let correlated = correlate(bytes, &given, &arena);
    let guests = guests_of(&correlated, &arena, 1);
    adds_up(&guests)?;
    time_runs_forward(&guests)?;
    vcpus_are_in_their_vms(&guests, &simulation.vms)?;
    numbers_agree(&correlated, &guests, &simulation.vms, &arena)?;
    more(&guests)
}

#[test]
fn no_vcpu_is_in_a_wrong_vm_and_all_times_add_up() {
    assert_all(|seed| {
        let simulation = Simulation::run(&Scenario::mix(seed));
        check(&simulation.perf_data().bytes, &simulation, |_| Ok(()))
    });
}

/// Each exit has the process, thread and reason of a true exit of its CPU at its address, as far as it has any.
fn exits_are_true(guests: &Guests<'_>, run: &KvmRun) -> Verdict {
    for exit in guests.exits() {
        let reason = exit.reason.filter(|_| guests.basis() == Basis::Trace);
        let is_it = |truth: &TrueExit| {
            Owner::Cpu(truth.exit.cpu) == exit.owner
                && exit.guest_ip.is_none_or(|ip| ip == truth.exit.guest_ip)
                && reason.is_none_or(|reason| reason.code == truth.cause.reason(run.scenario.hardware).0)
                && pid_of(guests, exit.vcpu).is_none_or(|pid| pid == truth.pid)
                && guests.vcpus()[exit.vcpu].tid.is_none_or(|tid| tid == truth.tid)
        };
        // After an overflow the trace may not show that another VMCS was loaded, and says so.
        let is_inferred = || guests.events().any(|found| found.exit == Some(exit) && found.event.inferred);
        require(run.exits.iter().any(is_it) || (reason.is_none() && is_inferred()), || {
            format!("{exit:x?} is not true")
        })?;
    }
    Ok(())
}

#[test]
fn the_same_holds_with_a_scheduler_tracepoints_and_reused_pages() {
    assert_all(|seed| {
        let run = KvmRun::of(&KvmScenario::mix(seed));
        check(&run.perf_data().bytes, &run.simulation, |guests| exits_are_true(guests, &run))
    });
}

#[test]
fn portions_decode_as_the_whole_does_on_any_number_of_threads() {
    let scenario = Scenario { cpus: 1, bytes_per_cpu: 1200 << 10, cyc: true, ..Scenario::default() };
    let (simulation, arena) = (Simulation::run(&scenario), Arena::default());
    let bytes = simulation.perf_data().bytes;
    let correlated = correlate(&bytes, &[], &arena);
    let [one, three] =
        [1, 3].map(|threads| guests_of(&correlated, &arena, threads).events().collect::<Vec<_>>());
    assert_eq!(one, three);

    let mut tracker = ptcorr_core::vmx::Tracker::new(scenario.config().timing);
    let mut input = simulation.cpus[0].corrected.as_slice();
    let whole: Vec<_> = std::iter::from_fn(|| tracker.next_event(&mut input)).collect();
    assert_eq!(one.iter().map(|found| found.event).collect::<Vec<_>>(), whole);
}
