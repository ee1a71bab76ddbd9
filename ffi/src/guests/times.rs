//! Where the time of vCPUs and CPUs went.

use core::ffi::c_void;

use ptcorr_core::guests::{Activity, WaitCause};

use super::exits::PTCORR_NO_EXIT;
use super::machines::{cpu_number, flags};
use super::{model, ptcorr_guests};
use crate::args::{Growable, SizedOut};
use crate::status::{PTCORR_E_NULL, PTCORR_E_RANGE, PTCORR_E_STOPPED, PTCORR_END, ptcorr_status, status_of};

/// The recording does not tell what the vCPU does.
pub const PTCORR_ACTIVITY_UNKNOWN: u32 = 0;
/// It runs its guest.
pub const PTCORR_ACTIVITY_GUEST: u32 = 1;
/// Its thread is on a CPU, in the host's kernel or user space.
pub const PTCORR_ACTIVITY_HANDLING: u32 = 2;
/// Its thread sleeps, and nothing says that its guest has work to do.
pub const PTCORR_ACTIVITY_HALTED: u32 = 3;
/// Its thread sleeps in an exit that is known to be no halt.
pub const PTCORR_ACTIVITY_BLOCKED: u32 = 4;
/// Its thread could run, but another task got the CPU.
pub const PTCORR_ACTIVITY_PREEMPTED: u32 = 5;
/// Its thread was woken, and has no CPU yet.
pub const PTCORR_ACTIVITY_WOKEN: u32 = 6;
/// Its thread is on no CPU, and no record says why.
pub const PTCORR_ACTIVITY_SWITCHED_OUT: u32 = 7;

/// It is in the guest, and the trace lacks the entry or the exit.
pub const PTCORR_SPAN_IS_PARTIAL: u32 = 1 << 0;
/// One of its ends rests on a guest's stamp whose host time is only an estimate.
pub const PTCORR_SPAN_IS_ESTIMATE: u32 = 1 << 1;
/// It is in a nested guest.
pub const PTCORR_SPAN_IS_NESTED: u32 = 1 << 2;

/// The thread left the CPU although it could have run on.
pub const PTCORR_TURN_PREEMPTED: u32 = 1 << 0;

/// Time that a vCPU spent on one activity, in ticks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_span {
    /// A `PTCORR_ACTIVITY_*`.
    pub activity: u32,
    /// `PTCORR_SPAN_*`.
    pub flags: u32,
    /// The index of its vCPU.
    pub vcpu: u32,
    /// The CPU that it is on, has left or is woken on; or `PTCORR_GUESTS_UNKNOWN`.
    pub cpu: u32,
    /// When it begins.
    pub start: u64,
    /// When it ends.
    pub end: u64,
    /// The exit that is being handled, or that ends this stay in the guest; or `PTCORR_NO_EXIT`.
    pub exit_id: u64,
}

// SAFETY: integers, laid out without padding.
unsafe impl Growable for ptcorr_span {
    const FIRST_SIZE: usize = 40;
}

/// Time for which one thread held a CPU, in ticks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_turn {
    /// `PTCORR_TURN_*`.
    pub flags: u32,
    /// The CPU, or `PTCORR_GUESTS_UNKNOWN`.
    pub cpu: u32,
    /// The process, or `PTCORR_GUESTS_UNKNOWN`.
    pub pid: u32,
    /// The thread; 0 is the idle task.
    pub tid: u32,
    /// When it begins.
    pub start: u64,
    /// When it ends.
    pub end: u64,
}

// SAFETY: integers, laid out without padding.
unsafe impl Growable for ptcorr_turn {
    const FIRST_SIZE: usize = 32;
}

/// Hears of a span, which lasts only for the call. A result other than 0 stops the walk.
pub type ptcorr_span_fn = Option<unsafe extern "C" fn(context: *mut c_void, span: *const ptcorr_span) -> i32>;

const fn activity_number(activity: Activity) -> u32 {
    match activity {
        Activity::Unknown => PTCORR_ACTIVITY_UNKNOWN,
        Activity::Guest => PTCORR_ACTIVITY_GUEST,
        Activity::Handling => PTCORR_ACTIVITY_HANDLING,
        Activity::SwitchedOut(WaitCause::Halted) => PTCORR_ACTIVITY_HALTED,
        Activity::SwitchedOut(WaitCause::Blocked) => PTCORR_ACTIVITY_BLOCKED,
        Activity::SwitchedOut(WaitCause::Preempted) => PTCORR_ACTIVITY_PREEMPTED,
        Activity::SwitchedOut(WaitCause::Woken) => PTCORR_ACTIVITY_WOKEN,
        Activity::SwitchedOut(WaitCause::Unspecified) => PTCORR_ACTIVITY_SWITCHED_OUT,
    }
}

/// Tells `each` of a vCPU's spans, in order. They fill the traced time exactly.
///
/// A stay in the guest, or the handling of an exit, within which no timing packet fell has a span of no length.
/// Returns `PTCORR_E_STOPPED` if `each` stops it. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_visit_spans(
    guests: *const ptcorr_guests,
    vcpu: u32,
    each: ptcorr_span_fn,
    context: *mut c_void,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let (guests, each) = (unsafe { model(guests) }?, each.ok_or(PTCORR_E_NULL)?);
        guests.vcpus().get(vcpu as usize).ok_or(PTCORR_E_RANGE)?;
        guests.visit_spans(vcpu as usize, |span| {
            let span = ptcorr_span {
                activity: activity_number(span.activity),
                flags: flags([
                    (PTCORR_SPAN_IS_PARTIAL, span.is_partial),
                    (PTCORR_SPAN_IS_ESTIMATE, span.is_estimate),
                    (PTCORR_SPAN_IS_NESTED, span.is_nested),
                ]),
                vcpu,
                cpu: cpu_number(span.owner),
                start: span.time.start,
                end: span.time.end,
                exit_id: span.exit.map_or(PTCORR_NO_EXIT, |id| id as u64),
            };
            // SAFETY: the caller vouches for the callback and its context.
            if unsafe { each(context, &span) } == 0 { Ok(()) } else { Err(PTCORR_E_STOPPED) }
        })
    })
}

/// Gives a vCPU's wait with this index, from 0, or `PTCORR_END` after the last.
///
/// Its waits are the times for which its thread was on no CPU, over all that the switch records cover. That is
/// often much more than is traced. None has an exit, or is `PTCORR_ACTIVITY_BLOCKED`. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_wait(
    guests: *const ptcorr_guests,
    vcpu: u32,
    index: usize,
    wait: *mut ptcorr_span,
    wait_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, SizedOut::one(wait, wait_size)?) };
        guests.vcpus().get(vcpu as usize).ok_or(PTCORR_E_RANGE)?;
        let wait = guests.waits(vcpu as usize).get(index).ok_or(PTCORR_END)?;
        out.set(ptcorr_span {
            activity: activity_number(wait.cause.map_or(Activity::Unknown, Activity::SwitchedOut)),
            flags: 0,
            vcpu,
            cpu: cpu_number(wait.owner),
            start: wait.time.start,
            end: wait.time.end,
            exit_id: PTCORR_NO_EXIT,
        });
        Ok(())
    })
}

/// Gives the turn with this index, from 0, or `PTCORR_END` after the last. They are by CPU, and then by time.
///
/// Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_turn(
    guests: *const ptcorr_guests,
    index: usize,
    turn: *mut ptcorr_turn,
    turn_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, SizedOut::one(turn, turn_size)?) };
        let turn = guests.schedule().turns().get(index).ok_or(PTCORR_END)?;
        out.set(ptcorr_turn {
            flags: flags([(PTCORR_TURN_PREEMPTED, turn.preempted)]),
            cpu: cpu_number(turn.owner),
            pid: turn.task.pid,
            tid: turn.task.tid,
            start: turn.time.start,
            end: turn.time.end,
        });
        Ok(())
    })
}
