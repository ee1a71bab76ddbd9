//! Tracepoints as values.

use core::ffi::CStr;
use core::fmt;

use super::access::{Access, AccessKind};
use super::reason::{ExitReason, Isa};

/// What a tracepoint's sample says. KVM's fire on the vCPU's thread, so the sample's TID tells whose they are.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Tracepoint<'a> {
    /// KVM is about to enter the guest.
    Entry(KvmEntry),
    /// The guest has exited.
    Exit(KvmExit),
    /// KVM handles an access or a hypercall for the last exit.
    Access(Access),
    /// `KVM_RUN` returns to user space.
    UserspaceExit(UserspaceExit),
    /// A halt is over: `kvm_vcpu_wakeup`.
    HaltEnd {
        /// How long it was.
        nanoseconds: u64,
        /// Whether the thread slept. If not, it polled throughout.
        slept: bool,
    },
    /// A vCPU's TSC offset is set. For a nested guest it is the outer guest's.
    TscOffset {
        /// KVM's number for the vCPU.
        vcpu_id: u32,
        /// The offset until now.
        previous: u64,
        /// The offset from now on.
        next: u64,
    },
    /// A thread is made ready to run: `sched_waking`, or a little later `sched_wakeup`.
    Wakeup {
        /// The thread that is woken.
        tid: u32,
    },
    /// A CPU changes from one thread to another.
    Switch(SchedSwitch<'a>),
}

/// `kvm_entry`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct KvmEntry {
    /// Where the guest resumes. x86 has it since Linux 5.10.
    pub ip: Option<u64>,
    /// KVM's number for the vCPU. Arm has none.
    pub vcpu_id: Option<u32>,
}

/// `kvm_exit`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct KvmExit {
    /// Where the guest stopped. It is 0 for a protected guest.
    pub ip: Option<u64>,
    /// Why.
    pub reason: Option<ExitReason>,
    /// VMX's exit qualification, or SVM's EXITINFO1.
    pub qualification: Option<u64>,
    /// KVM's number for the vCPU. Arm and old kernels have none.
    pub vcpu_id: Option<u32>,
}

impl KvmExit {
    /// The port of an I/O exit, from its qualification, so that `kvm_pio` is not needed.
    pub fn port(&self) -> Option<Access> {
        // Intel SDM, volume 3C, "Exit Qualification for I/O Instructions"; AMD APM, volume 2, 15.10.2.
        let input_bit = match (self.reason?.isa, self.reason?.number()) {
            (Isa::Vmx, 30) => 1 << 3,
            (Isa::Svm, 0x7b) => 1,
            _ => return None,
        };
        let bits = self.qualification?;
        Some(Access { kind: AccessKind::Port, address: (bits >> 16) & 0xffff, write: bits & input_bit == 0 })
    }
}

/// `kvm_userspace_exit`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct UserspaceExit {
    /// `KVM_EXIT_*`. It means nothing if `errno` is negative.
    pub reason: u32,
    /// What `KVM_RUN` returns: -4 for a signal.
    pub errno: i32,
}

impl UserspaceExit {
    /// The name of the commoner reasons, without `KVM_EXIT_`.
    pub fn name(self) -> Option<&'static CStr> {
        Some(match (self.errno, self.reason) {
            (-4, _) => c"INTR",
            (..0, _) => c"ERROR",
            (_, 0) => c"UNKNOWN",
            (_, 1) => c"EXCEPTION",
            (_, 2) => c"IO",
            (_, 3) => c"HYPERCALL",
            (_, 4) => c"DEBUG",
            (_, 5) => c"HLT",
            (_, 6) => c"MMIO",
            (_, 7) => c"IRQ_WINDOW_OPEN",
            (_, 8) => c"SHUTDOWN",
            (_, 9) => c"FAIL_ENTRY",
            (_, 10) => c"INTR",
            (_, 11) => c"SET_TPR",
            (_, 12) => c"TPR_ACCESS",
            (_, 16) => c"NMI",
            (_, 17) => c"INTERNAL_ERROR",
            (_, 24) => c"SYSTEM_EVENT",
            (_, 26) => c"IOAPIC_EOI",
            (_, 27) => c"HYPERV",
            (_, 28) => c"ARM_NISV",
            (_, 29) => c"X86_RDMSR",
            (_, 30) => c"X86_WRMSR",
            _ => return None,
        })
    }
}

impl fmt::Display for UserspaceExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name().and_then(|name| name.to_str().ok()) {
            Some(name) => f.write_str(name),
            None => write!(f, "reason {}", self.reason),
        }
    }
}

/// `sched_switch`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SchedSwitch<'a> {
    /// The thread that leaves; 0 is the idle task.
    pub previous_tid: u32,
    /// The thread that comes.
    pub next_tid: u32,
    /// Whether the one that leaves could have run on.
    pub preempted: bool,
    /// The name of the one that leaves, which may hold any bytes.
    pub previous_name: &'a [u8],
    /// The name of the one that comes.
    pub next_name: &'a [u8],
}
