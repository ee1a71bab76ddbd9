//! The short way in from C.

use std::ffi::{CStr, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

use ptcorr_ffi::batch::results::*;
use ptcorr_ffi::config::*;
use ptcorr_ffi::finding::*;
use ptcorr_ffi::recording::results::*;
use ptcorr_ffi::recording::workspace::*;
use ptcorr_ffi::recording::*;
use ptcorr_ffi::status::*;
use ptcorr_hosted::room::Arena;
use ptcorr_tests::perf_writer::{Compression, Layout, PtSetup, PtWriter};
use ptcorr_tests::sim::{Scenario, Simulation};

use super::recorded_clocks::{kvm_run, saved};

struct Run {
    status: ptcorr_status,
    recording: Box<ptcorr_recording>,
    needed: usize,
    _memory: Vec<u8>,
}

/// Runs each job on a thread of its own, the last first, and counts them in `context`.
unsafe extern "C" fn on_threads(
    context: *mut c_void,
    job: ptcorr_job_fn,
    argument: *mut c_void,
    count: usize,
) {
    let argument = argument.expose_provenance();
    std::thread::scope(|scope| {
        for index in (0..count).rev() {
            // SAFETY: the library gave the job and its argument, for any thread.
            scope.spawn(move || unsafe {
                job.unwrap()(std::ptr::with_exposed_provenance_mut(argument), index)
            });
        }
    });
    // SAFETY: `attempt` passes such a counter.
    unsafe { &*context.cast::<AtomicUsize>() }.fetch_add(count, Ordering::Relaxed);
}

/// One call, with a workspace that starts at an odd address.
fn attempt(file: &[u8], offsets: &[ptcorr_offset], len: usize, jobs: Option<&AtomicUsize>) -> Run {
    attempt_with(file, offsets, &[], len, jobs)
}

fn attempt_with(
    file: &[u8],
    offsets: &[ptcorr_offset],
    saved: &[ptcorr_thread_clock],
    len: usize,
    jobs: Option<&AtomicUsize>,
) -> Run {
    let (mut memory, mut needed) = (Vec::<u8>::with_capacity(len + 1), 0);
    let workspace = ptcorr_workspace {
        size: size_of::<ptcorr_workspace>() as u32,
        threads: 3,
        memory: memory.as_mut_ptr().wrapping_add(1).cast(),
        len,
        parallel: jobs.and(Some(on_threads)),
        context: jobs.map_or(null_mut(), |jobs| std::ptr::from_ref(jobs).cast_mut().cast()),
    };
    let options = ptcorr_recording_options {
        size: size_of::<ptcorr_recording_options>() as u32,
        flags: 0,
        offsets: offsets.as_ptr(),
        offset_count: offsets.len(),
        thread_clocks: saved.as_ptr(),
        thread_clock_count: saved.len(),
    };
    // SAFETY: each pointer is to live memory of the size that goes with it.
    let (recording, status) = unsafe {
        let (mut recording, size) = (Box::new(zeroed()), size_of::<ptcorr_recording>());
        let (bytes, len) = (file.as_ptr(), file.len());
        let status =
            ptcorr_recording_correlate(&mut *recording, size, bytes, len, &options, &workspace, &mut needed);
        (recording, status)
    };
    Run { status, recording, needed, _memory: memory }
}

/// Asks for the size, and gives exactly that.
fn run(file: &[u8], offsets: &[ptcorr_offset], jobs: Option<&AtomicUsize>) -> Run {
    match attempt(file, offsets, 0, jobs) {
        Run { status: PTCORR_E_TABLE_FULL, needed, .. } => attempt(file, offsets, needed, jobs),
        refused => refused,
    }
}

impl Run {
    fn rewritten(&self, file: &[u8]) -> Vec<u8> {
        let mut copy = file.to_vec();
        // SAFETY: the copy is as long as stated.
        unsafe {
            assert_eq!(
                ptcorr_recording_rewrite(&*self.recording, copy.as_mut_ptr(), copy.len() - 1),
                PTCORR_E_SIZE
            );
            assert_eq!(ptcorr_recording_rewrite(&*self.recording, copy.as_mut_ptr(), copy.len()), PTCORR_OK);
        }
        copy
    }

    fn refusal(&self) -> (&'static str, u64) {
        let (mut reason, mut offset) = (null(), 0);
        // SAFETY: the pointers are to live memory, and the reason is a static string.
        unsafe {
            assert_eq!(ptcorr_recording_get_refusal(&*self.recording, &mut reason, &mut offset), PTCORR_OK);
            (CStr::from_ptr(reason).to_str().unwrap(), offset)
        }
    }
}

pub(super) unsafe extern "C" fn collect(context: *mut c_void, finding: *const ptcorr_finding) -> i32 {
    // SAFETY: each test passes such a vector.
    unsafe { (*context.cast::<Vec<ptcorr_finding>>()).push(*finding) };
    0
}

#[test]
fn the_size_that_is_asked_for_will_do_whatever_the_trace() {
    for seed in 0..30 {
        let file = Simulation::run(&Scenario::mix(seed)).perf_data().bytes;
        let needed = attempt(&file, &[], 0, None).needed;
        assert_eq!(attempt(&file, &[], needed, None).status, PTCORR_OK, "seed {seed}");
        let short = attempt(&file, &[], 2000, None);
        assert_eq!((short.status, short.needed), (PTCORR_E_TABLE_FULL, needed), "seed {seed}");
    }
}

#[test]
fn a_file_is_rewritten_and_its_findings_have_file_offsets() {
    let scenario = Scenario { cpus: 2, psb_bytes: 300, damage: 0.03, retimes: 0.0, ..Scenario::default() };
    let truth = Simulation::run(&scenario).perf_data();
    let run = run(&truth.bytes, &[], None);
    assert!(run.status == PTCORR_OK && run.rewritten(&truth.bytes) == truth.corrected);

    let (mut summary, mut findings) = (ptcorr_recording_summary::default(), Vec::<ptcorr_finding>::new());
    // SAFETY: each pointer is to live memory of the size that goes with it.
    unsafe {
        assert_eq!(
            ptcorr_recording_get_summary(&*run.recording, &mut summary, size_of_val(&summary)),
            PTCORR_OK
        );
        assert_eq!(
            ptcorr_recording_visit(&*run.recording, Some(collect), (&raw mut findings).cast()),
            PTCORR_OK
        );
    }
    let of_kind = |kind| findings.iter().filter(move |finding| finding.kind == kind);
    let mut patched = truth.bytes.clone();
    for patch in of_kind(PTCORR_FINDING_PATCH) {
        patched[patch.offset as usize..][..patch.len.into()]
            .copy_from_slice(&patch.bytes[..patch.len.into()]);
    }
    let damage: Vec<_> = of_kind(PTCORR_FINDING_DAMAGE).map(|finding| finding.offset as usize).collect();
    assert!(patched == truth.corrected && !damage.is_empty());
    assert_eq!(damage, truth.damage.iter().map(|(_, offset)| *offset).collect::<Vec<_>>());
    assert_eq!((summary.damaged as usize, summary.unsolved), (damage.len(), 0));
}

#[test]
fn the_callers_threads_share_the_scan() {
    let (file, jobs) = (Scenario::named("speed").unwrap().large_perf_data(5 << 20), AtomicUsize::new(0));
    let run = run(&file, &[], Some(&jobs));
    let mut expected = file.clone();
    for (place, patch) in super::correlate(&file, &Arena::default(), 1).patches() {
        let ptcorr_core::recording::Place::File { offset, .. } = place else { unreachable!() };
        expected[offset as usize..][..patch.bytes().len()].copy_from_slice(patch.bytes());
    }
    assert!(run.status == PTCORR_OK && expected != file && run.rewritten(&file) == expected);
    assert!(jobs.into_inner() >= 3 && run.needed == 0);
}

#[test]
fn recorded_and_saved_clocks_are_used_within_the_size_that_is_asked_for() {
    for (offset_changes, saved_vms) in [(1, 0), (0, 2)] {
        let kvm = kvm_run(|base| Scenario { mtc: false, offset_changes, ..base });
        let saved: Vec<_> = saved(&kvm.simulation, saved_vms)
            .iter()
            .map(|own| ptcorr_thread_clock {
                size: 24,
                tid: own.tid,
                offset: own.clock.offset(),
                multiplier: 0,
            })
            .collect();
        let truth = kvm.perf_data();
        let needed = attempt_with(&truth.bytes, &[], &saved, 0, None).needed;
        let run = attempt_with(&truth.bytes, &[], &saved, needed, None);
        assert!(run.status == PTCORR_OK && run.rewritten(&truth.bytes) == truth.corrected);

        let (mut stretches, mut count) = ([ptcorr_stretch::default(); 16], 0);
        let (first, stride) = (stretches.as_mut_ptr(), size_of::<ptcorr_stretch>());
        // SAFETY: each pointer is to live memory of the size that goes with it.
        let status =
            unsafe { ptcorr_recording_get_stretches(&*run.recording, first, stride, 16, &mut count) };
        let expected = (PTCORR_CLOCK_GIVEN.into(), PTCORR_STRETCH_RECORDED | PTCORR_STRETCH_RATE_PROVEN);
        assert!(status == PTCORR_OK && count >= 4);
        assert!(stretches[..count].iter().all(|stretch| (stretch.certainty, stretch.flags) == expected));
    }
}

#[test]
fn an_offset_for_a_vmcs_that_the_trace_lacks_is_flagged() {
    let file = Simulation::run(&Scenario::default()).perf_data().bytes;
    let size = size_of::<ptcorr_offset>() as u32;
    let run = run(&file, &[ptcorr_offset { size, vmcs: 0x77, offset: 0x1234, ..Default::default() }], None);
    let mut summary = ptcorr_recording_summary::default();
    // SAFETY: each pointer is to live memory of the size that goes with it.
    let status =
        unsafe { ptcorr_recording_get_summary(&*run.recording, &mut summary, size_of_val(&summary)) };
    assert!(status == PTCORR_OK && summary.flags & PTCORR_RECORDING_ABSENT_VMCS != 0);
    assert_eq!((summary.tsc_ticks, summary.ctc_ticks), (100, 1));
}

#[test]
fn a_wrong_offset_is_refused_and_patches_nothing() {
    let simulation = Simulation::run(&Scenario { vms: 1, ..Scenario::default() });
    let file = simulation.perf_data().bytes;
    let size = size_of::<ptcorr_offset>() as u32;
    let run = run(
        &file,
        &[ptcorr_offset { size, vmcs: PTCORR_ANY_VMCS, offset: 0x1234, ..Default::default() }],
        None,
    );
    assert!(run.status == PTCORR_E_CONTRADICTED && run.rewritten(&file) == file);
}

#[test]
fn each_refusal_has_its_status_and_reason() {
    let file_of = |layout, setup: &PtSetup| {
        let mut writer = PtWriter::new(layout, setup);
        let payload = writer.trace(0, 0, b"trace!!!", 1000);
        (writer.finish(), payload)
    };
    let (plain, timeless) = (PtSetup::default(), PtSetup { tsc: false, ..PtSetup::default() });
    let compressed = Layout { compression: Compression::Type81, ..Layout::default() };
    let part = Layout { folder_version: Some(1), ..Layout::default() };
    let (mut damaged, payload) = file_of(Layout::default(), &plain);
    let record = payload.unwrap() - 48;
    damaged[record + 6] = 0;
    for (file, status, words, place) in [
        (b"no recording".to_vec(), PTCORR_E_FORMAT, "not a perf.data", 0),
        (damaged, PTCORR_E_FORMAT, "damaged", record as u64),
        (file_of(compressed, &plain).0, PTCORR_E_UNSUPPORTED, "compressed", 0),
        (file_of(part, &plain).0, PTCORR_E_UNSUPPORTED, "--threads", 0),
        (file_of(Layout::default(), &timeless).0, PTCORR_ABSENT, "tsc=0", 0),
    ] {
        let run = run(&file, &[], None);
        let (reason, offset) = run.refusal();
        assert!(
            (run.status, offset) == (status, place) && reason.contains(words),
            "{}: {reason}",
            run.status
        );
    }
}
