//! Exits and events.

use core::ffi::c_void;

use ptcorr_core::guests::{Basis, Exit, Guests};

use super::machines::{cpu_number, flags, ids_of};
use super::{PTCORR_GUESTS_UNKNOWN, model, ptcorr_guests};
use crate::args::{Growable, SizedOut, check};
use crate::status::{PTCORR_E_NULL, PTCORR_E_STOPPED, PTCORR_END, ptcorr_status, status_of};
use crate::tracepoint::{access_number, isa_number};
use crate::vmx::{export_event, ptcorr_vmx_event};

/// Stands for no exit.
pub const PTCORR_NO_EXIT: u64 = 0xffff_ffff_ffff_ffff;

/// The exit's `time` is known.
pub const PTCORR_EXIT_HAS_TIME: u32 = 1 << 0;
/// Its `time` is known, and is the host's TSC.
pub const PTCORR_EXIT_HAS_TSC: u32 = 1 << 1;
/// Its `vmcs` is known.
pub const PTCORR_EXIT_HAS_VMCS: u32 = 1 << 2;
/// Its `guest_ip` is known.
pub const PTCORR_EXIT_HAS_GUEST_IP: u32 = 1 << 3;
/// Its `guest_cr3` is known.
pub const PTCORR_EXIT_HAS_GUEST_CR3: u32 = 1 << 4;
/// Its `host_ip` is known.
pub const PTCORR_EXIT_HAS_HOST_IP: u32 = 1 << 5;
/// Its `isa` and `reason` are known.
pub const PTCORR_EXIT_HAS_REASON: u32 = 1 << 6;
/// Its `qualification` is known.
pub const PTCORR_EXIT_HAS_QUALIFICATION: u32 = 1 << 7;
/// The vCPU's next entry is seen, with no gap before it: `entry_time` and `entry_cpu` are known.
pub const PTCORR_EXIT_HAS_ENTRY: u32 = 1 << 8;
/// Its `latency` is known: it has its entry, and a timing packet came meanwhile.
pub const PTCORR_EXIT_HAS_LATENCY: u32 = 1 << 9;
/// The guest wrote to `address`.
pub const PTCORR_EXIT_IS_WRITE: u32 = 1 << 10;
/// It went out to user space, with `userspace_reason` and `userspace_errno`.
pub const PTCORR_EXIT_TO_USERSPACE: u32 = 1 << 11;
/// A nested guest (L2) made it.
pub const PTCORR_EXIT_IS_NESTED: u32 = 1 << 12;
/// Its `time` rests on a guest's stamp whose host time is only an estimate.
pub const PTCORR_EXIT_IS_ESTIMATE: u32 = 1 << 13;
/// Its `latency` and `entry_time` rest on such a stamp.
pub const PTCORR_EXIT_LATENCY_IS_ESTIMATE: u32 = 1 << 14;
/// Its `time` may be much too early, as after an overflow.
pub const PTCORR_EXIT_IS_LOWER_BOUND: u32 = 1 << 15;

/// A VM exit. What the recording does not show is `PTCORR_GUESTS_UNKNOWN` if it is an ID, and else lacks its flag.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_exit {
    /// `PTCORR_EXIT_*`.
    pub flags: u32,
    /// The index of its vCPU.
    pub vcpu: u32,
    /// The number of its VM.
    pub vm_number: u32,
    /// The VM's process.
    pub pid: u32,
    /// The vCPU's thread.
    pub tid: u32,
    /// The CPU, which is unknown where perf followed threads.
    pub cpu: u32,
    /// What spans and events call it. Later exits have greater ones.
    pub id: u64,
    /// When, in ticks.
    pub time: u64,
    /// The ticks until the vCPU's next entry, on any CPU, less those for which its thread was switched out.
    pub latency: u64,
    /// When that entry is.
    pub entry_time: u64,
    /// Bits 51:12 of the loaded VMCS's address.
    pub vmcs: u64,
    /// Where the guest stopped.
    pub guest_ip: u64,
    /// The guest's page table.
    pub guest_cr3: u64,
    /// Where the host resumed.
    pub host_ip: u64,
    /// VMX's exit qualification, or SVM's EXITINFO1.
    pub qualification: u64,
    /// The port, MSR, MMIO address or hypercall, as `access` says.
    pub address: u64,
    /// A `PTCORR_ISA_*`. With `reason`, it is what `ptcorr_tracepoint_reason_name` takes.
    pub isa: u32,
    /// Why it exited.
    pub reason: u32,
    /// A `PTCORR_ACCESS_*`.
    pub access: u32,
    /// Where the next entry is.
    pub entry_cpu: u32,
    /// `KVM_EXIT_*`.
    pub userspace_reason: u32,
    /// What `KVM_RUN` returned.
    pub userspace_errno: i32,
}

// SAFETY: integers, laid out without padding.
unsafe impl Growable for ptcorr_exit {
    const FIRST_SIZE: usize = 128;
}

/// Hears of an event, whose `tsc` is in ticks. `cpu` and `vcpu` may be `PTCORR_GUESTS_UNKNOWN`, and `exit_id`
/// `PTCORR_NO_EXIT`. The event lasts only for the call. A result other than 0 stops the walk.
pub type ptcorr_guest_event_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        event: *const ptcorr_vmx_event,
        cpu: u32,
        vcpu: u32,
        exit_id: u64,
    ) -> i32,
>;

fn export_exit(guests: &Guests<'_>, exit: &Exit) -> ptcorr_exit {
    let ([vm_number, pid, tid], entry) = (ids_of(guests, exit.vcpu), exit.reentry);
    let userspace = exit.userspace.unwrap_or_default();
    ptcorr_exit {
        flags: flags([
            (PTCORR_EXIT_HAS_TIME, exit.time.is_some()),
            (PTCORR_EXIT_HAS_TSC, exit.time.is_some() && guests.basis() == Basis::Trace),
            (PTCORR_EXIT_HAS_VMCS, exit.vmcs.is_some()),
            (PTCORR_EXIT_HAS_GUEST_IP, exit.guest_ip.is_some()),
            (PTCORR_EXIT_HAS_GUEST_CR3, exit.guest_cr3.is_some()),
            (PTCORR_EXIT_HAS_HOST_IP, exit.host_ip.is_some()),
            (PTCORR_EXIT_HAS_REASON, exit.reason.is_some()),
            (PTCORR_EXIT_HAS_QUALIFICATION, exit.qualification.is_some()),
            (PTCORR_EXIT_HAS_ENTRY, entry.is_some()),
            (PTCORR_EXIT_HAS_LATENCY, entry.is_some_and(|entry| entry.handling != 0)),
            (PTCORR_EXIT_IS_WRITE, exit.access.is_some_and(|access| access.write)),
            (PTCORR_EXIT_TO_USERSPACE, exit.userspace.is_some()),
            (PTCORR_EXIT_IS_NESTED, exit.is_nested),
            (PTCORR_EXIT_IS_ESTIMATE, exit.is_estimate),
            (PTCORR_EXIT_LATENCY_IS_ESTIMATE, entry.is_some_and(|entry| entry.is_estimate)),
            (PTCORR_EXIT_IS_LOWER_BOUND, exit.is_lower_bound),
        ]),
        vcpu: exit.vcpu as u32,
        vm_number,
        pid,
        tid,
        cpu: cpu_number(exit.owner),
        id: exit.id as u64,
        time: exit.time.unwrap_or(0),
        latency: entry.map_or(0, |entry| entry.handling),
        entry_time: entry.map_or(0, |entry| entry.time),
        vmcs: exit.vmcs.unwrap_or(0),
        guest_ip: exit.guest_ip.unwrap_or(0),
        guest_cr3: exit.guest_cr3.unwrap_or(0),
        host_ip: exit.host_ip.unwrap_or(0),
        qualification: exit.qualification.unwrap_or(0),
        address: exit.access.map_or(0, |access| access.address),
        isa: exit.reason.map_or(0, |reason| isa_number(reason.isa)),
        reason: exit.reason.map_or(0, |reason| reason.code),
        access: access_number(exit.access),
        entry_cpu: entry.map_or(PTCORR_GUESTS_UNKNOWN, |entry| cpu_number(entry.owner)),
        userspace_reason: userspace.reason,
        userspace_errno: userspace.errno,
    }
}

/// Gives the first exit whose `id` is at least `*cursor`, and moves the cursor past it.
///
/// Start at 0 to walk all exits in order of host time, until the result is `PTCORR_END`. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_next_exit(
    guests: *const ptcorr_guests,
    cursor: *mut u64,
    exit: *mut ptcorr_exit,
    exit_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer, and for sole use of the cursor.
        let (guests, cursor, out) = unsafe {
            (model(guests)?, check(cursor).map(|()| &mut *cursor)?, SizedOut::one(exit, exit_size)?)
        };
        let exit =
            usize::try_from(*cursor).ok().and_then(|id| guests.exits_from(id).next()).ok_or(PTCORR_END)?;
        *cursor = exit.id as u64 + 1;
        out.set(export_exit(guests, &exit));
        Ok(())
    })
}

/// Tells `each` of every entry, exit, load of a VMCS and gap, in order of time, as `ptcorr events` lists them.
///
/// Returns `PTCORR_E_STOPPED` if `each` stops it. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_visit_events(
    guests: *const ptcorr_guests,
    each: ptcorr_guest_event_fn,
    context: *mut c_void,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let (guests, each) = (unsafe { model(guests) }?, each.ok_or(PTCORR_E_NULL)?);
        guests.events().try_for_each(|found| {
            let vcpu = found.vcpu.map_or(PTCORR_GUESTS_UNKNOWN, |vcpu| vcpu as u32);
            let exit_id = found.exit.map_or(PTCORR_NO_EXIT, |exit| exit.id as u64);
            // SAFETY: the caller vouches for the callback and its context.
            let result =
                unsafe { each(context, &export_event(&found.event), cpu_number(found.owner), vcpu, exit_id) };
            if result == 0 { Ok(()) } else { Err(PTCORR_E_STOPPED) }
        })
    })
}
