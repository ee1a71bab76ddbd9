//! Why a guest exited, on each kind of hardware.

use core::ffi::CStr;
use core::fmt;

use super::reason_names;

/// Set in VMX's exit reason when the entry failed while it loaded the guest's state.
const VMX_FAILED_ENTRY: u32 = 1 << 31;
/// SVM's `VMEXIT_INVALID`, which is -1.
const SVM_FAILED_ENTRY: u32 = u32::MAX;
/// KVM's kind of exception for a trap, the only kind that has an exception class.
const ARM_TRAP: u32 = 2;
/// Set in the kind of exception when an SError is pending as well.
const ARM_SERROR_PENDING: u32 = 1 << 31;

/// Whose numbers an [`ExitReason`] has.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Isa {
    /// The tracepoint does not say, so the reason has a number and no name.
    Unknown,
    /// Intel's: the VMCS's whole exit reason field.
    Vmx,
    /// AMD's: the exit code.
    Svm,
    /// Arm's, for a trap: its exception class.
    ArmTrap,
    /// Arm's, for any other exception: 0 an IRQ, 1 an SError, 3 an illegal return.
    ArmException,
}

impl Isa {
    /// From `kvm_exit`'s field `isa`.
    pub(super) fn of_x86(isa: Option<u64>) -> Self {
        match isa {
            Some(1) => Self::Vmx,
            Some(2) => Self::Svm,
            _ => Self::Unknown,
        }
    }
}

/// Why a guest exited. It displays as its name or, with none, as `reason 0x4c`.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ExitReason {
    /// What `code` is.
    pub isa: Isa,
    /// The reason, with any flags.
    pub code: u32,
}

impl ExitReason {
    pub(super) fn of_arm(exception: u32, class: Option<u32>) -> Option<Self> {
        Some(match exception & !ARM_SERROR_PENDING {
            ARM_TRAP => Self { isa: Isa::ArmTrap, code: class? },
            code => Self { isa: Isa::ArmException, code },
        })
    }

    /// The code without VMX's flags.
    pub fn number(self) -> u32 {
        if self.isa == Isa::Vmx { self.code & 0xffff } else { self.code }
    }

    /// The name that `perf kvm stat` gives it, such as `IO_INSTRUCTION`, `npf` or `DABT_LOW`.
    pub fn name(self) -> Option<&'static CStr> {
        match self.isa {
            Isa::Unknown => None,
            Isa::Vmx => reason_names::vmx(self.number()),
            Isa::Svm => reason_names::svm(self.code),
            Isa::ArmTrap => reason_names::arm_trap(self.code),
            Isa::ArmException => reason_names::arm_exception(self.code),
        }
    }

    /// Whether the guest had nothing to do: HLT, or Arm's WFI and WFE.
    pub fn is_halt(self) -> bool {
        matches!((self.isa, self.number()), (Isa::Vmx, 12) | (Isa::Svm, 0x78 | 0xa6) | (Isa::ArmTrap, 1))
    }

    /// Whether the entry failed, so that the guest ran nothing.
    pub fn is_failed_entry(self) -> bool {
        match self.isa {
            Isa::Vmx => self.code & VMX_FAILED_ENTRY != 0,
            Isa::Svm => self.code == SVM_FAILED_ENTRY,
            _ => false,
        }
    }
}

impl fmt::Display for ExitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name().and_then(|name| name.to_str().ok()) {
            Some(name) => f.write_str(name),
            None => write!(f, "reason {:#x}", self.number()),
        }
    }
}
