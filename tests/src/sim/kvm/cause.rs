//! Why guests exit, and what each kind of hardware calls that.

use fastrand::Rng;

use super::Hardware;
use crate::sim::mix::one_of;

/// What a guest did, or what happened to it.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Cause {
    Interrupt,
    /// On Arm, an access to a system register.
    Cpuid,
    Halt,
    PageFault,
    Port {
        port: u16,
        write: bool,
    },
    Msr {
        index: u32,
        write: bool,
    },
    Mmio {
        address: u64,
        write: bool,
    },
    Hypercall {
        number: u64,
    },
}

impl Cause {
    /// What a flooding guest does.
    pub const SERIAL_WRITE: Self = Self::Port { port: 0x3f8, write: true };

    /// One of each reason.
    pub(super) const EACH: [Self; 9] = [
        Self::Interrupt,
        Self::Cpuid,
        Self::Halt,
        Self::PageFault,
        Self::SERIAL_WRITE,
        Self::Msr { index: 0, write: false },
        Self::Msr { index: 0, write: true },
        Self::Mmio { address: 0, write: true },
        Self::Hypercall { number: 0 },
    ];

    pub(super) fn draw(rng: &mut Rng, hardware: Hardware, serial_flood: f64) -> Self {
        let cause = match rng.u8(..20) {
            _ if rng.f64() < serial_flood => Self::SERIAL_WRITE,
            0..4 => Self::Interrupt,
            4..6 => Self::Cpuid,
            6..9 => Self::Halt,
            9 => Self::PageFault,
            10..12 => Self::Port { port: one_of(rng, &[0x3f8, 0x3fd, 0x70]), write: rng.bool() },
            12..17 => Self::Msr { index: one_of(rng, &[0x6e0, 0x6e0, 0x830]), write: rng.u8(..5) > 0 },
            17..19 => Self::Mmio { address: one_of(rng, &[0xfebf_b004, 0xfed0_00f0]), write: rng.bool() },
            _ => Self::Hypercall { number: one_of(rng, &[5, 10]) },
        };
        match (hardware, cause) {
            (Hardware::Arm, Self::Port { port, write }) => {
                Self::Mmio { address: 0x900_0000 + u64::from(port), write }
            }
            (Hardware::Arm, Self::Msr { .. }) => Self::Cpuid,
            _ => cause,
        }
    }

    /// The exit's number, and the name that `perf kvm stat` has for it. On Arm a trap's number is its class.
    pub fn reason(self, hardware: Hardware) -> (u32, &'static str) {
        let [vmx, svm, arm] = match self {
            Self::Interrupt => [(1, "EXTERNAL_INTERRUPT"), (0x60, "interrupt"), (0, "IRQ")],
            Self::Cpuid => [(10, "CPUID"), (0x72, "cpuid"), (0x18, "SYS64")],
            Self::Halt => [(12, "HLT"), (0x78, "hlt"), (1, "WFx")],
            Self::PageFault => [(48, "EPT_VIOLATION"), (0x400, "npf"), (0x20, "IABT_LOW")],
            Self::Port { .. } => [(30, "IO_INSTRUCTION"), (0x7b, "io"), (0x24, "DABT_LOW")],
            Self::Msr { write: false, .. } => [(31, "MSR_READ"), (0x7c, "msr"), (0x18, "SYS64")],
            Self::Msr { write: true, .. } => [(32, "MSR_WRITE"), (0x7c, "msr"), (0x18, "SYS64")],
            Self::Mmio { .. } => [(49, "EPT_MISCONFIG"), (0x400, "npf"), (0x24, "DABT_LOW")],
            Self::Hypercall { .. } => [(18, "VMCALL"), (0x81, "hypercall"), (0x16, "HVC64")],
        };
        match hardware {
            Hardware::Vmx => vmx,
            Hardware::Svm => svm,
            Hardware::Arm => arm,
        }
    }

    /// VMX's exit qualification, or SVM's EXITINFO1.
    pub fn qualification(self, hardware: Hardware) -> u64 {
        match (hardware, self) {
            (Hardware::Vmx, Self::Port { port, write }) => u64::from(port) << 16 | u64::from(!write) << 3,
            (Hardware::Svm, Self::Port { port, write }) => u64::from(port) << 16 | 0x10 | u64::from(!write),
            (Hardware::Svm, Self::Msr { write, .. }) => write.into(),
            (Hardware::Vmx, Self::PageFault) => 0x182,
            (Hardware::Svm, Self::PageFault | Self::Mmio { .. }) => 0x1_0000_0006,
            _ => 0,
        }
    }

    /// Whether the VM's process handles it. KVM itself serves the doorbell at 0xfebfb004.
    pub fn goes_to_user_space(self) -> bool {
        match self {
            Self::Port { .. } => true,
            Self::Mmio { address, .. } => address != 0xfebf_b004,
            _ => false,
        }
    }

    /// How far the guest's IP moves before the next entry.
    pub(super) fn instruction_len(self) -> u64 {
        match self {
            Self::Interrupt | Self::PageFault => 0,
            Self::Halt | Self::Port { .. } => 1,
            Self::Cpuid | Self::Msr { .. } => 2,
            Self::Mmio { .. } | Self::Hypercall { .. } => 3,
        }
    }
}
