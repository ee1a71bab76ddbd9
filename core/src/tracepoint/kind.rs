//! The tracepoints that are read, and the fields that each is asked for.

use core::ffi::CStr;

/// The most fields that are read from one tracepoint.
pub(super) const MAX_FIELDS: usize = 5;

/// A field that is looked for.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) name: &'static CStr,
    /// Whether every kernel has it, so that the user is told of its lack.
    pub(super) expected: bool,
}

const fn all(name: &'static CStr) -> Wanted {
    Wanted { name, expected: true }
}

const fn some(name: &'static CStr) -> Wanted {
    Wanted { name, expected: false }
}

macro_rules! kinds {
    ($($kind:ident = $system:literal : $name:literal [$($field:expr),*],)*) => {
        /// A tracepoint that can be decoded.
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum TracepointKind {
            $(#[doc = concat!("`", $system, ":", $name, "`.")] $kind,)*
        }

        impl TracepointKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// Its name as perf spells it, such as `kvm:kvm_exit`.
            pub fn name(self) -> &'static CStr {
                let name = match self {
                    $(Self::$kind => concat!($system, ":", $name, "\0"),)*
                };
                CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default()
            }

            pub(super) fn named(system: &[u8], name: &[u8]) -> Option<Self> {
                $(if system == $system.as_bytes() && name == $name.as_bytes() {
                    return Some(Self::$kind);
                })*
                None
            }

            /// Its fields, in the order in which `decode` takes them.
            pub(super) fn fields(self, arm: bool) -> &'static [Wanted] {
                match self {
                    Self::KvmEntry if arm => ARM_ENTRY,
                    Self::KvmExit if arm => ARM_EXIT,
                    $(Self::$kind => const { &[$($field),*] },)*
                }
            }
        }
    };
}

const ARM_ENTRY: &[Wanted] = &[all(c"vcpu_pc")];
const ARM_EXIT: &[Wanted] = &[all(c"vcpu_pc"), all(c"ret"), all(c"esr_ec")];

kinds! {
    KvmEntry = "kvm":"kvm_entry" [some(c"rip"), all(c"vcpu_id")],
    KvmExit = "kvm":"kvm_exit"
        [all(c"guest_rip"), all(c"exit_reason"), all(c"isa"), all(c"info1"), some(c"vcpu_id")],
    KvmMsr = "kvm":"kvm_msr" [all(c"ecx"), all(c"write")],
    KvmPio = "kvm":"kvm_pio" [all(c"port"), all(c"rw")],
    KvmMmio = "kvm":"kvm_mmio" [all(c"gpa"), all(c"type")],
    KvmFastMmio = "kvm":"kvm_fast_mmio" [all(c"gpa")],
    KvmHypercall = "kvm":"kvm_hypercall" [all(c"nr")],
    KvmHvHypercall = "kvm":"kvm_hv_hypercall" [all(c"code")],
    KvmHvcArm64 = "kvm":"kvm_hvc_arm64" [all(c"r0")],
    KvmUserspaceExit = "kvm":"kvm_userspace_exit" [all(c"reason"), all(c"errno")],
    KvmVcpuWakeup = "kvm":"kvm_vcpu_wakeup" [all(c"ns"), all(c"waited")],
    KvmWriteTscOffset = "kvm":"kvm_write_tsc_offset"
        [all(c"vcpu_id"), all(c"previous_tsc_offset"), all(c"next_tsc_offset")],
    SchedWaking = "sched":"sched_waking" [all(c"pid")],
    SchedWakeup = "sched":"sched_wakeup" [all(c"pid")],
    SchedSwitch = "sched":"sched_switch"
        [all(c"prev_pid"), all(c"next_pid"), all(c"prev_state"), all(c"prev_comm"), all(c"next_comm")],
}
