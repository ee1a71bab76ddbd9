//! The model from C.

use std::ffi::{CStr, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use ptcorr_core::guests::Interval;
use ptcorr_ffi::guests::exits::*;
use ptcorr_ffi::guests::machines::*;
use ptcorr_ffi::guests::times::*;
use ptcorr_ffi::guests::totals::*;
use ptcorr_ffi::guests::*;
use ptcorr_ffi::recording::workspace::ptcorr_workspace;
use ptcorr_ffi::recording::*;
use ptcorr_ffi::status::*;
use ptcorr_ffi::vmx::{PTCORR_VMX_EXIT, ptcorr_vmx_event};
use ptcorr_hosted::room::Arena;
use ptcorr_tests::sim::kvm::{KvmRun, KvmScenario};
use ptcorr_tests::sim::{Scenario, Simulation};

use super::{pid_of, read};

/// Asks a call for its size, gives it exactly that, and returns its status with the memory.
fn with_workspace(
    mut call: impl FnMut(&ptcorr_workspace, &mut usize) -> ptcorr_status,
) -> (ptcorr_status, Vec<u8>) {
    let size = size_of::<ptcorr_workspace>() as u32;
    let empty = ptcorr_workspace {
        size,
        threads: 1,
        memory: null_mut(),
        len: 0,
        parallel: None,
        context: null_mut(),
    };
    let mut needed = 0;
    assert_eq!(call(&empty, &mut needed), PTCORR_E_TABLE_FULL);
    let mut memory = Vec::<u8>::with_capacity(needed);
    (
        call(&ptcorr_workspace { memory: memory.as_mut_ptr().cast(), len: needed, ..empty }, &mut needed),
        memory,
    )
}

pub(super) fn with_guests(file: &[u8], check: impl FnOnce(&ptcorr_guests)) {
    // SAFETY: each pointer is to live memory of the size that goes with it.
    unsafe {
        let (mut recording, mut guests) = (zeroed::<ptcorr_recording>(), zeroed::<ptcorr_guests>());
        let (status, _first) = with_workspace(|workspace, needed| {
            let size = size_of::<ptcorr_recording>();
            ptcorr_recording_correlate(
                &mut recording,
                size,
                file.as_ptr(),
                file.len(),
                null(),
                workspace,
                needed,
            )
        });
        assert!([PTCORR_OK, PTCORR_ABSENT].contains(&status));
        let (status, _second) = with_workspace(|workspace, needed| {
            ptcorr_guests_read(&mut guests, size_of::<ptcorr_guests>(), &recording, workspace, needed)
        });
        assert_eq!(status, PTCORR_OK);
        check(&guests);
    }
}

/// The results of a call that gives one after another, up to `PTCORR_END`.
fn all<T: Default>(mut call: impl FnMut(usize, &mut T, usize) -> ptcorr_status) -> Vec<T> {
    let next = |index| {
        let mut item = T::default();
        let status = call(index, &mut item, size_of::<T>());
        assert!([PTCORR_OK, PTCORR_END].contains(&status));
        (status == PTCORR_OK).then_some(item)
    };
    (0..).map_while(next).collect()
}

pub(super) fn exits(guests: &ptcorr_guests) -> Vec<ptcorr_exit> {
    let mut cursor = 0;
    // SAFETY: `all` gives an item of that size.
    all(|_, exit, size| unsafe { ptcorr_guests_next_exit(guests, &mut cursor, exit, size) })
}

#[test]
fn the_size_that_is_asked_for_will_do() {
    for seed in 0..40 {
        for bytes in [
            Simulation::run(&Scenario::mix(seed)).perf_data().bytes,
            KvmRun::of(&KvmScenario::mix(seed)).perf_data().bytes,
        ] {
            let arena = Arena::default();
            let model = read(&bytes, &arena);
            let expected = model.exits().map(|exit| {
                let latency = exit.reentry.map_or(0, |entry| entry.handling);
                (exit.time.unwrap_or(0), latency, pid_of(&model, exit.vcpu).unwrap_or(PTCORR_GUESTS_UNKNOWN))
            });
            with_guests(&bytes, |guests| {
                assert!(exits(guests).iter().map(|exit| (exit.time, exit.latency, exit.pid)).eq(expected))
            });
        }
    }
}

unsafe extern "C" fn add_length(total: *mut c_void, span: *const ptcorr_span) -> i32 {
    // SAFETY: the test passes a `u64`, and the library a span.
    unsafe { *total.cast::<u64>() += (*span).end - (*span).start };
    0
}

unsafe extern "C" fn stop_at_exit(
    id: *mut c_void,
    event: *const ptcorr_vmx_event,
    _: u32,
    _: u32,
    exit_id: u64,
) -> i32 {
    // SAFETY: the test passes a `u64`, and the library an event.
    unsafe {
        *id.cast::<u64>() = exit_id;
        ((*event).kind == PTCORR_VMX_EXIT).into()
    }
}

#[test]
fn c_reads_vms_exits_spans_and_turns() {
    let (run, arena) = (KvmRun::of(&KvmScenario::default()), Arena::default());
    let bytes = run.perf_data().bytes;
    let model = read(&bytes, &arena);
    // SAFETY: each pointer is to live memory of the size that goes with it.
    with_guests(&bytes, |guests| unsafe {
        let vms: Vec<ptcorr_vm> = all(|index, vm, size| ptcorr_guests_get_vm(guests, index as u32, vm, size));
        let vcpus: Vec<ptcorr_vcpu> =
            all(|index, vcpu, size| ptcorr_guests_get_vcpu(guests, index as u32, vcpu, size));
        assert!(
            vms.iter().map(|vm| (vm.pid, vm.vcpu_count)).eq(run.simulation.vms.iter().map(|vm| (vm.pid, 2)))
        );
        assert_eq!((CStr::from_ptr(vcpus[1].name.as_ptr()), vcpus[1].id), (c"CPU 1/KVM", 1));

        let (exit, truth) = (exits(guests)[0], &run.exits[0]);
        assert_eq!(
            (exit.cpu, exit.pid, exit.tid, exit.vmcs),
            (truth.exit.cpu, truth.pid, truth.tid, truth.vmcs)
        );
        assert_eq!(
            (exit.reason, exit.guest_ip),
            (truth.cause.reason(run.scenario.hardware).0, truth.exit.guest_ip)
        );
        let (mut nanoseconds, mut index, mut name, mut len, mut id) = (0, 0, null(), 0, PTCORR_NO_EXIT);
        assert_eq!(ptcorr_guests_get_nanoseconds(guests, exit.time, &mut nanoseconds), PTCORR_OK);
        assert_eq!(ptcorr_guests_find_vcpu(guests, exit.vmcs, exit.time, &mut index), PTCORR_OK);
        assert_eq!(ptcorr_guests_get_thread_name(guests, exit.pid, &mut name, &mut len), PTCORR_OK);
        assert_eq!(
            ptcorr_guests_visit_events(guests, Some(stop_at_exit), (&raw mut id).cast()),
            PTCORR_E_STOPPED
        );
        assert_eq!((nanoseconds, index, id), (run.time(exit.time), exit.vcpu, exit.id));
        assert_eq!(std::slice::from_raw_parts(name, len), b"qemu-system-x86");

        let (mut summary, mut total) = (ptcorr_guests_summary::default(), 0_u64);
        assert_eq!(
            ptcorr_guests_get_summary(guests, 0, u64::MAX, &mut summary, size_of_val(&summary)),
            PTCORR_OK
        );
        assert_eq!(
            ptcorr_guests_visit_spans(guests, 0, Some(add_length), (&raw mut total).cast()),
            PTCORR_OK
        );
        assert_eq!([summary.traced, total], [model.traced_within(Interval::ALL); 2]);
        assert_eq!(ptcorr_guests_visit_spans(guests, 4, Some(add_length), null_mut()), PTCORR_E_RANGE);

        let (mut spent, mut host) = (ptcorr_time_spent::default(), ptcorr_host_time::default());
        assert_eq!(
            ptcorr_guests_get_time_spent(guests, 0, 0, u64::MAX, &mut spent, size_of_val(&spent)),
            PTCORR_OK
        );
        let every_cpu = PTCORR_GUESTS_UNKNOWN;
        assert_eq!(
            ptcorr_guests_get_host_time(guests, every_cpu, 0, u64::MAX, &mut host, size_of_val(&host)),
            PTCORR_OK
        );
        let waited = spent.halted + spent.blocked + spent.preempted + spent.woken + spent.switched_out;
        assert_eq!(spent.in_guest + spent.handling + spent.handling_halts + waited + spent.unknown, total);
        assert_eq!(spent.lost, model.time_spent(0, Interval::ALL).lost());

        let waits: Vec<ptcorr_span> =
            all(|index, wait, size| ptcorr_guests_get_wait(guests, 0, index, wait, size));
        let turns: Vec<ptcorr_turn> =
            all(|index, turn, size| ptcorr_guests_get_turn(guests, index, turn, size));
        let on_cpu: u64 =
            turns.iter().filter(|turn| turn.tid == vcpus[0].tid).map(|turn| turn.end - turn.start).sum();
        let waited: u64 = waits.iter().map(|wait| wait.end - wait.start).sum();
        assert_eq!(on_cpu + waited, summary.switches_end - summary.switches_start);
        let idle: u64 = turns.iter().filter(|turn| turn.tid == 0).map(|turn| turn.end - turn.start).sum();
        assert!(host.idle == idle && host.recorder > 0 && host.idle + host.recorder < host.known, "{host:?}");
    });
}
