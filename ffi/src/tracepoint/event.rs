//! A decoded tracepoint, and the names of exit reasons.

use core::ffi::{CStr, c_char};
use core::ptr;

use ptcorr_core::tracepoint::{Access, AccessKind, ExitReason, Isa, Tracepoint};

use crate::args::Growable;

/// `kvm_entry`: `ip` and `vcpu_id`, as `flags` says.
pub const PTCORR_TRACEPOINT_ENTRY: u32 = 1;
/// `kvm_exit`: `ip`, `vcpu_id`, `isa` with `exit_reason`, `qualification` and a port's access, as `flags` says.
pub const PTCORR_TRACEPOINT_EXIT: u32 = 2;
/// `kvm_msr`, `kvm_pio`, `kvm_mmio`, `kvm_fast_mmio` or a hypercall: `access` and `address`.
pub const PTCORR_TRACEPOINT_ACCESS: u32 = 3;
/// `kvm_userspace_exit`: `userspace_reason` and `error`.
pub const PTCORR_TRACEPOINT_USERSPACE_EXIT: u32 = 4;
/// `kvm_vcpu_wakeup`: `halt_ns`.
pub const PTCORR_TRACEPOINT_HALT_END: u32 = 5;
/// `kvm_write_tsc_offset`: `vcpu_id`, `previous_offset` and `next_offset`.
pub const PTCORR_TRACEPOINT_TSC_OFFSET: u32 = 6;
/// `sched_waking` or `sched_wakeup`: `next_tid` is made ready to run.
pub const PTCORR_TRACEPOINT_WAKEUP: u32 = 7;
/// `sched_switch`: both threads, with their names.
pub const PTCORR_TRACEPOINT_SWITCH: u32 = 8;

/// `ip` is known.
pub const PTCORR_TRACEPOINT_HAS_IP: u32 = 1;
/// `vcpu_id` is known.
pub const PTCORR_TRACEPOINT_HAS_VCPU_ID: u32 = 2;
/// `isa` and `exit_reason` are known.
pub const PTCORR_TRACEPOINT_HAS_REASON: u32 = 4;
/// `qualification` is known.
pub const PTCORR_TRACEPOINT_HAS_QUALIFICATION: u32 = 8;
/// The access is a write.
pub const PTCORR_TRACEPOINT_WRITE: u32 = 16;
/// The halted vCPU's thread slept. Without this it polled throughout.
pub const PTCORR_TRACEPOINT_SLEPT: u32 = 32;
/// The thread that is switched out could have run on.
pub const PTCORR_TRACEPOINT_PREEMPTED: u32 = 64;

/// The tracepoint does not say whose exit reason it has.
pub const PTCORR_ISA_UNKNOWN: u32 = 0;
/// The exit reason is the VMCS's whole field.
pub const PTCORR_ISA_VMX: u32 = 1;
/// The exit reason is SVM's exit code.
pub const PTCORR_ISA_SVM: u32 = 2;
/// The exit reason is the exception class of a trap on Arm.
pub const PTCORR_ISA_ARM_TRAP: u32 = 3;
/// The exit reason is another exception on Arm: 0 an IRQ, 1 an SError, 3 an illegal return.
pub const PTCORR_ISA_ARM_EXCEPTION: u32 = 4;

/// No access is known.
pub const PTCORR_ACCESS_NONE: u32 = 0;
/// The address is an I/O port.
pub const PTCORR_ACCESS_PORT: u32 = 1;
/// The address is an MSR's number.
pub const PTCORR_ACCESS_MSR: u32 = 2;
/// The address is guest-physical.
pub const PTCORR_ACCESS_MMIO: u32 = 3;
/// The address is a hypercall's number: KVM's own on x86, the function ID on Arm.
pub const PTCORR_ACCESS_HYPERCALL: u32 = 4;
/// The address is a Hyper-V hypercall's code.
pub const PTCORR_ACCESS_HYPERV_CALL: u32 = 5;

/// What a tracepoint's sample says. Fields that its kind does not name are 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct ptcorr_tracepoint {
    /// From `PTCORR_TRACEPOINT_ENTRY` to `PTCORR_TRACEPOINT_SWITCH`.
    pub kind: u32,
    /// Bits from `PTCORR_TRACEPOINT_HAS_IP` to `PTCORR_TRACEPOINT_PREEMPTED`.
    pub flags: u32,
    /// The guest's instruction pointer.
    pub ip: u64,
    /// VMX's exit qualification, or SVM's EXITINFO1.
    pub qualification: u64,
    /// The port, MSR, address or hypercall.
    pub address: u64,
    /// How long the halt was.
    pub halt_ns: u64,
    /// The TSC offset until now.
    pub previous_offset: u64,
    /// The TSC offset from now on.
    pub next_offset: u64,
    /// KVM's number for the vCPU.
    pub vcpu_id: u32,
    /// `PTCORR_ISA_*`.
    pub isa: u32,
    /// Why the guest exited.
    pub exit_reason: u32,
    /// `PTCORR_ACCESS_*`.
    pub access: u32,
    /// `KVM_EXIT_*`. It means nothing if `error` is negative.
    pub userspace_reason: u32,
    /// What `KVM_RUN` returns: -4 for a signal.
    pub error: i32,
    /// The thread that leaves the CPU; 0 is the idle task.
    pub previous_tid: u32,
    /// The thread that comes, or is woken.
    pub next_tid: u32,
    /// The name of the thread that leaves. It may hold any bytes.
    pub previous_name: [c_char; 16],
    /// The name of the thread that comes.
    pub next_name: [c_char; 16],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_tracepoint {
    const FIRST_SIZE: usize = 120;
}

/// In the order of `PTCORR_ISA_*`.
const ISAS: [Isa; 5] = [Isa::Unknown, Isa::Vmx, Isa::Svm, Isa::ArmTrap, Isa::ArmException];
/// In the order of `PTCORR_ACCESS_*`.
const ACCESS_KINDS: [Option<AccessKind>; 6] = {
    use AccessKind::{HyperVCall, Hypercall, Mmio, Msr, Port};
    [None, Some(Port), Some(Msr), Some(Mmio), Some(Hypercall), Some(HyperVCall)]
};

/// Its `PTCORR_ISA_*`.
pub(crate) fn isa_number(isa: Isa) -> u32 {
    ISAS.iter().position(|&known| known == isa).unwrap_or(0) as u32
}

/// Its `PTCORR_ACCESS_*`.
pub(crate) fn access_number(access: Option<Access>) -> u32 {
    ACCESS_KINDS.iter().position(|&known| known == access.map(|access| access.kind)).unwrap_or(0) as u32
}

/// Bytes as a C string, cut to fit.
pub(crate) fn c_text<const N: usize>(bytes: &[u8]) -> [c_char; N] {
    let mut text = [0; N];
    for (slot, &byte) in text.iter_mut().take(N.saturating_sub(1)).zip(bytes) {
        *slot = byte as c_char;
    }
    text
}

impl ptcorr_tracepoint {
    fn flag(&mut self, is_set: bool, bit: u32) {
        self.flags |= if is_set { bit } else { 0 };
    }

    /// Sets `bit` if there is a value, and gives the value or 0.
    fn known<T: Default>(&mut self, value: Option<T>, bit: u32) -> T {
        self.flag(value.is_some(), bit);
        value.unwrap_or_default()
    }

    fn set_access(&mut self, access: Option<Access>) {
        (self.access, self.address) = (access_number(access), access.map_or(0, |access| access.address));
        self.flag(access.is_some_and(|access| access.write), PTCORR_TRACEPOINT_WRITE);
    }
}

impl From<Tracepoint<'_>> for ptcorr_tracepoint {
    fn from(tracepoint: Tracepoint<'_>) -> Self {
        let mut out = Self::default();
        out.kind = match tracepoint {
            Tracepoint::Entry(entry) => {
                out.ip = out.known(entry.ip, PTCORR_TRACEPOINT_HAS_IP);
                out.vcpu_id = out.known(entry.vcpu_id, PTCORR_TRACEPOINT_HAS_VCPU_ID);
                PTCORR_TRACEPOINT_ENTRY
            }
            Tracepoint::Exit(exit) => {
                let reason = exit.reason.map(|reason| (isa_number(reason.isa), reason.code));
                (out.isa, out.exit_reason) = out.known(reason, PTCORR_TRACEPOINT_HAS_REASON);
                out.ip = out.known(exit.ip, PTCORR_TRACEPOINT_HAS_IP);
                out.vcpu_id = out.known(exit.vcpu_id, PTCORR_TRACEPOINT_HAS_VCPU_ID);
                out.qualification = out.known(exit.qualification, PTCORR_TRACEPOINT_HAS_QUALIFICATION);
                out.set_access(exit.port());
                PTCORR_TRACEPOINT_EXIT
            }
            Tracepoint::Access(access) => {
                out.set_access(Some(access));
                PTCORR_TRACEPOINT_ACCESS
            }
            Tracepoint::UserspaceExit(exit) => {
                (out.userspace_reason, out.error) = (exit.reason, exit.errno);
                PTCORR_TRACEPOINT_USERSPACE_EXIT
            }
            Tracepoint::HaltEnd { nanoseconds, slept } => {
                out.halt_ns = nanoseconds;
                out.flag(slept, PTCORR_TRACEPOINT_SLEPT);
                PTCORR_TRACEPOINT_HALT_END
            }
            Tracepoint::TscOffset { vcpu_id, previous, next } => {
                out.vcpu_id = out.known(Some(vcpu_id), PTCORR_TRACEPOINT_HAS_VCPU_ID);
                (out.previous_offset, out.next_offset) = (previous, next);
                PTCORR_TRACEPOINT_TSC_OFFSET
            }
            Tracepoint::Wakeup { tid } => {
                out.next_tid = tid;
                PTCORR_TRACEPOINT_WAKEUP
            }
            Tracepoint::Switch(switch) => {
                (out.previous_tid, out.next_tid) = (switch.previous_tid, switch.next_tid);
                (out.previous_name, out.next_name) = (c_text(switch.previous_name), c_text(switch.next_name));
                out.flag(switch.preempted, PTCORR_TRACEPOINT_PREEMPTED);
                PTCORR_TRACEPOINT_SWITCH
            }
        };
        out
    }
}

/// Names an exit reason of a `PTCORR_ISA_*` as `perf kvm stat` does, in a static string such as
/// "IO_INSTRUCTION"; null if it has no name. Borrows nothing; any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn ptcorr_tracepoint_reason_name(isa: u32, exit_reason: u32) -> *const c_char {
    let name = ISAS.get(isa as usize).and_then(|&isa| ExitReason { isa, code: exit_reason }.name());
    name.map_or(ptr::null(), CStr::as_ptr)
}

/// Says what lies at an address of a `PTCORR_ACCESS_*`, by architecture or PC convention, in a static string
/// such as "serial"; null if that is not known. Borrows nothing; any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn ptcorr_tracepoint_access_name(access: u32, address: u64) -> *const c_char {
    let kind = ACCESS_KINDS.get(access as usize).copied().flatten();
    kind.and_then(|kind| Access { kind, address, write: false }.name()).map_or(ptr::null(), CStr::as_ptr)
}
