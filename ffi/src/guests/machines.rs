//! VMs, vCPUs and threads.

use core::ffi::c_char;

use ptcorr_core::guests::Guests;
use ptcorr_core::recording::Owner;

use super::{PTCORR_GUESTS_UNKNOWN, model, ptcorr_guests};
use crate::args::{Growable, Out, SizedOut};
use crate::status::{PTCORR_ABSENT, PTCORR_END, ptcorr_status, status_of};
use crate::tracepoint::c_text;

/// The vCPU's `vmcs` is known.
pub const PTCORR_VCPU_HAS_VMCS: u32 = 1 << 0;
/// Its guest is a hypervisor, and `nested_vmcs` is known.
pub const PTCORR_VCPU_HAS_NESTED_VMCS: u32 = 1 << 1;
/// Switch records show when its thread was off a CPU.
pub const PTCORR_VCPU_HAS_SWITCHES: u32 = 1 << 2;

/// A virtual machine.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_vm {
    /// Its number in every report of the `ptcorr` command, from 1.
    pub number: u32,
    /// Its process, or `PTCORR_GUESTS_UNKNOWN`.
    pub pid: u32,
    /// The index of its first vCPU. The others follow.
    pub first_vcpu: u32,
    /// How many it has.
    pub vcpu_count: u32,
    /// Its process's name, or empty. It ends in a NUL, and may hold any other byte.
    pub name: [c_char; 32],
}

// SAFETY: integers, laid out without padding.
unsafe impl Growable for ptcorr_vm {
    const FIRST_SIZE: usize = 48;
}

/// A virtual CPU: a VMCS, and the thread that runs it. A VMCS page that another thread uses is another vCPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_vcpu {
    /// `PTCORR_VCPU_*`.
    pub flags: u32,
    /// The index of its VM.
    pub vm: u32,
    /// Its thread where the recording proves it, or `PTCORR_GUESTS_UNKNOWN`.
    pub tid: u32,
    /// KVM's number for it, or `PTCORR_GUESTS_UNKNOWN`.
    pub id: u32,
    /// Bits 51:12 of its VMCS's address.
    pub vmcs: u64,
    /// The VMCS under which its thread runs its guest's own guests (L2).
    pub nested_vmcs: u64,
    /// Its thread's name, as in `ptcorr_vm`.
    pub name: [c_char; 32],
}

// SAFETY: integers, laid out without padding.
unsafe impl Growable for ptcorr_vcpu {
    const FIRST_SIZE: usize = 64;
}

/// Gives the VM with this index, from 0, or `PTCORR_END` after the last. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_vm(
    guests: *const ptcorr_guests,
    index: u32,
    vm: *mut ptcorr_vm,
    vm_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, SizedOut::one(vm, vm_size)?) };
        let vm = guests.vms().get(index as usize).ok_or(PTCORR_END)?;
        out.set(ptcorr_vm {
            number: vm.number,
            pid: vm.pid.unwrap_or(PTCORR_GUESTS_UNKNOWN),
            first_vcpu: vm.vcpus.start as u32,
            vcpu_count: vm.vcpus.len() as u32,
            name: c_text(vm.name.unwrap_or_default()),
        });
        Ok(())
    })
}

/// Gives the vCPU with this index, from 0, or `PTCORR_END` after the last. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_vcpu(
    guests: *const ptcorr_guests,
    index: u32,
    vcpu: *mut ptcorr_vcpu,
    vcpu_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, SizedOut::one(vcpu, vcpu_size)?) };
        let vcpu = guests.vcpus().get(index as usize).ok_or(PTCORR_END)?;
        out.set(ptcorr_vcpu {
            flags: flags([
                (PTCORR_VCPU_HAS_VMCS, vcpu.vmcs.is_some()),
                (PTCORR_VCPU_HAS_NESTED_VMCS, vcpu.nested_vmcs.is_some()),
                (PTCORR_VCPU_HAS_SWITCHES, vcpu.has_switches),
            ]),
            vm: vcpu.vm as u32,
            tid: vcpu.tid.unwrap_or(PTCORR_GUESTS_UNKNOWN),
            id: vcpu.id.unwrap_or(PTCORR_GUESTS_UNKNOWN),
            vmcs: vcpu.vmcs.unwrap_or(0),
            nested_vmcs: vcpu.nested_vmcs.unwrap_or(0),
            name: c_text(vcpu.name.unwrap_or_default()),
        });
        Ok(())
    })
}

/// Gives the index of the vCPU that uses a VMCS at a time, or `PTCORR_ABSENT` if none ever does. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_find_vcpu(
    guests: *const ptcorr_guests,
    vmcs: u64,
    time: u64,
    index: *mut u32,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, Out::new(index)?) };
        out.set(guests.vcpu_at(vmcs, Some(time)).ok_or(PTCORR_ABSENT)? as u32);
        Ok(())
    })
}

/// Gives the last name of any of the host's threads, or `PTCORR_ABSENT`.
///
/// The name lies in the file, may hold any bytes, and is `len` long with no NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_thread_name(
    guests: *const ptcorr_guests,
    tid: u32,
    name: *mut *const u8,
    len: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, name, len) = unsafe { (model(guests)?, Out::new(name)?, Out::new(len)?) };
        let found = guests.schedule().name(tid).ok_or(PTCORR_ABSENT)?;
        name.set(found.as_ptr());
        len.set(found.len());
        Ok(())
    })
}

pub(super) fn flags<const N: usize>(each: [(u32, bool); N]) -> u32 {
    each.into_iter().fold(0, |all, (flag, is_set)| if is_set { all | flag } else { all })
}

pub(crate) const fn cpu_number(owner: Owner) -> u32 {
    if let Owner::Cpu(cpu) = owner { cpu } else { PTCORR_GUESTS_UNKNOWN }
}

/// A vCPU's VM number, process and thread.
pub(super) fn ids_of(guests: &Guests<'_>, vcpu: usize) -> [u32; 3] {
    let vcpu = guests.vcpus().get(vcpu);
    let vm = vcpu.and_then(|vcpu| guests.vms().get(vcpu.vm));
    let known = |id: Option<u32>| id.unwrap_or(PTCORR_GUESTS_UNKNOWN);
    [known(vm.map(|vm| vm.number)), known(vm.and_then(|vm| vm.pid)), known(vcpu.and_then(|vcpu| vcpu.tid))]
}
