//! What the hypervisor logs. One table of fields serves text, protobuf, JSON and C.

use core::ffi::CStr;

use super::names::{exception_class_name, smccc_call_name, smccc_owner_name};

/// The most arguments that any kind of event has.
pub const MAX_ARGUMENTS: usize = 7;

/// A kind of event. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Kind {
    /// The CPU entered the hypervisor.
    HypEnter = 1,
    /// The CPU left the hypervisor.
    HypExit = 2,
    /// The trace buffer dropped events. A count of 0 means that their number is not known.
    Lost = 3,
    /// The host made a hypercall. Its numbers vary with the kernel's build.
    HostHcall = 4,
    /// The host made a secure monitor call.
    HostSmc = 5,
    /// The host took a stage-2 fault.
    HostMemAbort = 6,
    /// The host made an FF-A call.
    HostFfaCall = 7,
    /// The hypervisor changed an IOMMU's identity map.
    IommuIdmap = 8,
    /// The count behind PSCI's memory protection changed.
    PsciMemProtect = 9,
    /// A change to an IOMMU's identity map is complete.
    IommuIdmapComplete = 10,
    /// A protected guest trapped in a way that it may not.
    VcpuIllegalTrap = 11,
}

/// How an argument is best shown.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Notation {
    /// A small number or a flag.
    Decimal,
    /// A number that was sign-extended to 64 bits.
    Signed,
    /// An address, a register or a function id.
    Hex,
}

/// Describes one argument of a kind of event.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Field {
    name: &'static CStr,
    notation: Notation,
}

impl Field {
    /// Its name in Perfetto's schema.
    pub fn name(&self) -> &'static CStr {
        self.name
    }

    /// How it is best shown.
    pub fn notation(&self) -> Notation {
        self.notation
    }
}

macro_rules! fields {
    ($($name:literal: $notation:ident),*) => {
        &[$(Field { name: $name, notation: Notation::$notation }),*]
    };
}

impl Kind {
    /// Every kind that this version knows.
    pub const ALL: &[Self] = &[
        Self::HypEnter,
        Self::HypExit,
        Self::Lost,
        Self::HostHcall,
        Self::HostSmc,
        Self::HostMemAbort,
        Self::HostFfaCall,
        Self::IommuIdmap,
        Self::PsciMemProtect,
        Self::IommuIdmapComplete,
        Self::VcpuIllegalTrap,
    ];

    /// The kernel's name for the event.
    pub fn name(self) -> &'static CStr {
        match self {
            Self::HypEnter => c"hyp_enter",
            Self::HypExit => c"hyp_exit",
            Self::Lost => c"lost",
            Self::HostHcall => c"host_hcall",
            Self::HostSmc => c"host_smc",
            Self::HostMemAbort => c"host_mem_abort",
            Self::HostFfaCall => c"host_ffa_call",
            Self::IommuIdmap => c"iommu_idmap",
            Self::PsciMemProtect => c"psci_mem_protect",
            Self::IommuIdmapComplete => c"iommu_idmap_complete",
            Self::VcpuIllegalTrap => c"vcpu_illegal_trap",
        }
    }

    /// Its arguments, in order.
    pub fn fields(self) -> &'static [Field] {
        match self {
            Self::HypEnter | Self::HypExit => fields![c"vcpu": Decimal],
            Self::Lost => fields![c"count": Decimal],
            Self::HostHcall => fields![c"id": Decimal, c"invalid": Decimal],
            Self::HostSmc => fields![c"id": Hex, c"forwarded": Decimal],
            Self::HostMemAbort => fields![c"esr": Hex, c"addr": Hex],
            Self::HostFfaCall => fields![
                c"func_id": Hex, c"res_a1": Hex, c"res_a2": Hex, c"res_a3": Hex, c"res_a4": Hex,
                c"handled": Signed, c"err": Signed
            ],
            Self::IommuIdmap => fields![c"from": Hex, c"to": Hex, c"prot": Hex],
            Self::PsciMemProtect => fields![c"count": Decimal, c"was": Decimal],
            Self::IommuIdmapComplete => fields![c"map": Decimal],
            Self::VcpuIllegalTrap => fields![c"esr": Hex],
        }
    }
}

/// A kind of event with its arguments.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Body {
    kind: Kind,
    arguments: [u64; MAX_ARGUMENTS],
}

impl Body {
    /// Takes arguments in the order of [`Kind::fields`]. Missing ones are 0 and extra ones are dropped.
    pub fn new(kind: Kind, arguments: &[u64]) -> Self {
        let mut body = Self { kind, arguments: [0; MAX_ARGUMENTS] };
        for (slot, value) in body.arguments.iter_mut().zip(arguments).take(kind.fields().len()) {
            *slot = *value;
        }
        body
    }

    /// What happened.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// One value for each of [`Kind::fields`].
    pub fn arguments(&self) -> &[u64] {
        self.arguments.get(..self.kind.fields().len()).unwrap_or_default()
    }

    /// The first argument, which says which call, fault or vCPU the event is about.
    pub fn subject(&self) -> u64 {
        self.arguments[0]
    }

    /// The name of the call (or else of its owner) or of the exception class, where there is one.
    pub fn meaning(&self) -> Option<&'static CStr> {
        let subject = self.subject();
        match self.kind {
            Kind::HostSmc | Kind::HostFfaCall => smccc_call_name(subject).or(smccc_owner_name(subject)),
            Kind::HostMemAbort | Kind::VcpuIllegalTrap => exception_class_name(subject),
            _ => None,
        }
    }
}

/// The word after `reason=` in mainline Linux, such as `hvc`. It is text because kernels add words.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Reason([u8; Self::MAX_LEN]);

impl Reason {
    /// The most bytes that a reason keeps.
    pub const MAX_LEN: usize = 23;

    /// Keeps the leading run of printable ASCII, up to [`Self::MAX_LEN`] bytes.
    pub fn new(word: &[u8]) -> Self {
        let mut reason = Self::default();
        for (slot, byte) in reason.0.iter_mut().zip(word.iter().take_while(|byte| byte.is_ascii_graphic())) {
            *slot = *byte;
        }
        reason
    }

    pub(super) fn into_lowercase(mut self) -> Self {
        self.0.make_ascii_lowercase();
        self
    }

    /// The word; empty where the kernel gave none.
    pub fn as_str(&self) -> &str {
        let word = self.0.split(|byte| *byte == 0).next().unwrap_or_default();
        core::str::from_utf8(word).unwrap_or_default()
    }
}

/// One event on one CPU.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Event {
    /// The CPU that logged it.
    pub cpu: u32,
    /// CLOCK_BOOTTIME. A loss has no time of its own, and holds 0.
    pub time_ns: u64,
    /// What happened.
    pub body: Body,
    /// Why the CPU entered or left the hypervisor, where the event itself says.
    pub reason: Reason,
}

impl Event {
    /// An event with no `reason`.
    pub fn new(cpu: u32, time_ns: u64, body: Body) -> Self {
        Self { cpu, time_ns, body, reason: Reason::default() }
    }
}
