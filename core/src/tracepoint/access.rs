//! What a guest asked of its host: a port, an MSR, an address or a hypercall.

use core::ffi::CStr;
use core::fmt;

/// What an [`Access`]'s address is.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum AccessKind {
    /// An I/O port.
    Port,
    /// An MSR's number.
    Msr,
    /// A guest-physical address.
    Mmio,
    /// A hypercall's number: KVM's own on x86, the function ID on Arm.
    Hypercall,
    /// A Hyper-V hypercall's code.
    HyperVCall,
}

/// The thing that an exit was about. It displays as `port 0x3f8 write`.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Access {
    /// What `address` is.
    pub kind: AccessKind,
    /// Which one.
    pub address: u64,
    /// Whether the guest wrote it. False for a hypercall.
    pub write: bool,
}

impl Access {
    /// What is there by architecture or by PC convention, such as `serial`.
    pub fn name(self) -> Option<&'static CStr> {
        use AccessKind::{Hypercall, Mmio, Msr, Port};
        Some(match (self.kind, self.address) {
            (Port, 0x20 | 0x21 | 0xa0 | 0xa1) => c"PIC",
            (Port, 0x40..=0x43) => c"PIT",
            (Port, 0x60 | 0x64) => c"keyboard",
            (Port, 0x70 | 0x71) => c"RTC",
            (Port, 0x80) => c"POST code or delay",
            (Port, 0x170..=0x177 | 0x1f0..=0x1f7) => c"IDE",
            (Port, 0x2e8..=0x2ef | 0x2f8..=0x2ff | 0x3e8..=0x3ef | 0x3f8..=0x3ff) => c"serial",
            (Port, 0x3c0..=0x3df) => c"VGA",
            (Port, 0xcf8..=0xcff) => c"PCI configuration",
            (Mmio, 0xfec0_0000..=0xfec0_0fff) => c"I/O APIC",
            (Mmio, 0xfed0_0000..=0xfed0_03ff) => c"HPET",
            (Mmio, 0xfee0_0000..=0xfee0_0fff) => c"local APIC",
            (Msr, 0x10) => c"TSC",
            (Msr, 0x1b) => c"APIC_BASE",
            (Msr, 0x3b) => c"TSC_ADJUST",
            (Msr, 0x48) => c"SPEC_CTRL",
            (Msr, 0x49) => c"PRED_CMD",
            (Msr, 0xe7) => c"MPERF",
            (Msr, 0xe8) => c"APERF",
            (Msr, 0x1d9) => c"DEBUGCTL",
            (Msr, 0xc1..=0xc8 | 0x186..=0x18d | 0x309..=0x30c | 0x38d..=0x390) => c"PMU",
            (Msr, 0x6e0) => c"TSC_DEADLINE",
            (Msr, 0x808) => c"APIC TPR",
            (Msr, 0x80b) => c"APIC EOI",
            (Msr, 0x830) => c"APIC ICR",
            (Msr, 0x838) => c"APIC timer",
            (Msr, 0x83f) => c"APIC self-IPI",
            (Msr, 0x800..=0x8ff) => c"APIC",
            (Msr, 0x4000_0000..=0x4000_01ff) => c"Hyper-V",
            (Msr, 0x4b56_4d00..=0x4b56_4dff) => c"KVM",
            (Msr, 0xc000_0080) => c"EFER",
            (Hypercall, 5) => c"KICK_CPU",
            (Hypercall, 10) => c"SEND_IPI",
            (Hypercall, 11) => c"SCHED_YIELD",
            _ => return None,
        })
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, direction) = (self.address, if self.write { "write" } else { "read" });
        match self.kind {
            AccessKind::Port => write!(f, "port {address:#x} {direction}"),
            AccessKind::Msr => write!(f, "MSR {address:#x} {direction}"),
            AccessKind::Mmio => write!(f, "MMIO {address:#x} {direction}"),
            AccessKind::Hypercall => write!(f, "hypercall {address:#x}"),
            AccessKind::HyperVCall => write!(f, "Hyper-V call {address:#x}"),
        }
    }
}
