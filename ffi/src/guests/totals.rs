//! The sums that `ptcorr stats` shows for a vCPU and for the host.

use ptcorr_core::guests::Interval;
use ptcorr_core::recording::Owner;

use super::{PTCORR_GUESTS_UNKNOWN, model, ptcorr_guests};
use crate::args::{Growable, SizedOut};
use crate::status::{PTCORR_ABSENT, PTCORR_E_RANGE, ptcorr_status, status_of};

/// A vCPU's ticks by what it did. Without `lost`, they add up to the time traced.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_time_spent {
    /// `PTCORR_ACTIVITY_GUEST`.
    pub in_guest: u64,
    /// `PTCORR_ACTIVITY_HANDLING`, of exits that are not known to be halts.
    pub handling: u64,
    /// The same of halts, which is mostly polling for work.
    pub handling_halts: u64,
    /// `PTCORR_ACTIVITY_HALTED`.
    pub halted: u64,
    /// `PTCORR_ACTIVITY_BLOCKED`.
    pub blocked: u64,
    /// `PTCORR_ACTIVITY_PREEMPTED`.
    pub preempted: u64,
    /// `PTCORR_ACTIVITY_WOKEN`.
    pub woken: u64,
    /// `PTCORR_ACTIVITY_SWITCHED_OUT`.
    pub switched_out: u64,
    /// `PTCORR_ACTIVITY_UNKNOWN`.
    pub unknown: u64,
    /// The guest had work to do and did not run: the sum of `handling`, `blocked`, `preempted` and `woken`.
    pub lost: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_time_spent {
    const FIRST_SIZE: usize = 80;
}

/// What the host's CPUs did, in ticks summed over them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_host_time {
    /// The time that switch records account for.
    pub known: u64,
    /// The part of it in which the CPU was idle.
    pub idle: u64,
    /// The part of it that threads called `perf` or `ptcorr` took.
    pub recorder: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_host_time {
    const FIRST_SIZE: usize = 24;
}

/// Gives where a vCPU's time went from `start` to `end`. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_time_spent(
    guests: *const ptcorr_guests,
    vcpu: u32,
    start: u64,
    end: u64,
    time: *mut ptcorr_time_spent,
    time_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, SizedOut::one(time, time_size)?) };
        guests.vcpus().get(vcpu as usize).ok_or(PTCORR_E_RANGE)?;
        let time = guests.time_spent(vcpu as usize, Interval { start, end });
        out.set(ptcorr_time_spent {
            in_guest: time.in_guest,
            handling: time.handling,
            handling_halts: time.handling_halts,
            halted: time.halted,
            blocked: time.blocked,
            preempted: time.preempted,
            woken: time.woken,
            switched_out: time.unspecified,
            unknown: time.unknown,
            lost: time.lost(),
        });
        Ok(())
    })
}

/// Gives what one CPU did from `start` to `end`, or all of them for `PTCORR_GUESTS_UNKNOWN`.
///
/// Returns `PTCORR_ABSENT` unless the switches of every task were recorded. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_host_time(
    guests: *const ptcorr_guests,
    cpu: u32,
    start: u64,
    end: u64,
    time: *mut ptcorr_host_time,
    time_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (schedule, out) = unsafe { (model(guests)?.schedule(), SizedOut::one(time, time_size)?) };
        if !schedule.is_cpu_wide() {
            return Err(PTCORR_ABSENT);
        }
        let is_chosen = |owner| cpu == PTCORR_GUESTS_UNKNOWN || owner == Owner::Cpu(cpu);
        let time = schedule.host_time(Interval { start, end }, is_chosen);
        out.set(ptcorr_host_time { known: time.known, idle: time.idle, recorder: time.recorder });
        Ok(())
    })
}
