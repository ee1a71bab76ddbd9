//! Names from Arm's SMC Calling Convention, PSCI, TRNG and FF-A, and from the syndrome register.

use core::ffi::CStr;

/// Set in the 64-bit form of a call.
const SMC64: u32 = 1 << 30;
/// Says that the caller holds no live SVE state; it is no part of the function's identity.
const SVE_HINT: u32 = 1 << 16;

/// Names an SMCCC function id: an architectural, PSCI, TRNG or FF-A call.
pub fn smccc_call_name(id: u64) -> Option<&'static CStr> {
    Some(match u32::try_from(id).ok()? & !(SMC64 | SVE_HINT) {
        0x8000_0000 => c"SMCCC_VERSION",
        0x8000_0001 => c"SMCCC_ARCH_FEATURES",
        0x8000_0002 => c"SMCCC_ARCH_SOC_ID",
        0x8000_3fff => c"SMCCC_ARCH_WORKAROUND_3",
        0x8000_7fff => c"SMCCC_ARCH_WORKAROUND_2",
        0x8000_8000 => c"SMCCC_ARCH_WORKAROUND_1",
        0x8400_0000 => c"PSCI_VERSION",
        0x8400_0001 => c"PSCI_CPU_SUSPEND",
        0x8400_0002 => c"PSCI_CPU_OFF",
        0x8400_0003 => c"PSCI_CPU_ON",
        0x8400_0004 => c"PSCI_AFFINITY_INFO",
        0x8400_0005 => c"PSCI_MIGRATE",
        0x8400_0006 => c"PSCI_MIGRATE_INFO_TYPE",
        0x8400_0007 => c"PSCI_MIGRATE_INFO_UP_CPU",
        0x8400_0008 => c"PSCI_SYSTEM_OFF",
        0x8400_0009 => c"PSCI_SYSTEM_RESET",
        0x8400_000a => c"PSCI_FEATURES",
        0x8400_000b => c"PSCI_CPU_FREEZE",
        0x8400_000c => c"PSCI_CPU_DEFAULT_SUSPEND",
        0x8400_000d => c"PSCI_NODE_HW_STATE",
        0x8400_000e => c"PSCI_SYSTEM_SUSPEND",
        0x8400_000f => c"PSCI_SET_SUSPEND_MODE",
        0x8400_0010 => c"PSCI_STAT_RESIDENCY",
        0x8400_0011 => c"PSCI_STAT_COUNT",
        0x8400_0012 => c"PSCI_SYSTEM_RESET2",
        0x8400_0013 => c"PSCI_MEM_PROTECT",
        0x8400_0014 => c"PSCI_MEM_PROTECT_CHECK_RANGE",
        0x8400_0050 => c"TRNG_VERSION",
        0x8400_0053 => c"TRNG_RND",
        0x8400_0060 => c"FFA_ERROR",
        0x8400_0061 => c"FFA_SUCCESS",
        0x8400_0063 => c"FFA_VERSION",
        0x8400_0064 => c"FFA_FEATURES",
        0x8400_0065 => c"FFA_RX_RELEASE",
        0x8400_0066 => c"FFA_RXTX_MAP",
        0x8400_0067 => c"FFA_RXTX_UNMAP",
        0x8400_0068 => c"FFA_PARTITION_INFO_GET",
        0x8400_006d => c"FFA_RUN",
        0x8400_006f => c"FFA_MSG_SEND_DIRECT_REQ",
        0x8400_0070 => c"FFA_MSG_SEND_DIRECT_RESP",
        0x8400_0072 => c"FFA_MEM_LEND",
        0x8400_0073 => c"FFA_MEM_SHARE",
        0x8400_0077 => c"FFA_MEM_RECLAIM",
        _ => return None,
    })
}

/// Names the service that owns a fast SMCCC call: all that can be said of a vendor's own calls.
pub fn smccc_owner_name(id: u64) -> Option<&'static CStr> {
    let id = u32::try_from(id).ok().filter(|id| id >> 31 == 1)?;
    Some(match id >> 24 & 0x3f {
        0 => c"Arm architecture call",
        1 => c"CPU service call",
        2 => c"SiP service call",
        3 => c"OEM service call",
        4 => c"standard secure service call",
        5 => c"standard hypervisor call",
        6 => c"vendor hypervisor call",
        48..=49 => c"trusted application call",
        50..=63 => c"trusted OS call",
        _ => return None,
    })
}

fn exception_class(esr: u64) -> u64 {
    esr >> 26 & 0x3f
}

/// Names the exception class of an ESR_EL2 value.
pub fn exception_class_name(esr: u64) -> Option<&'static CStr> {
    Some(match exception_class(esr) {
        0x00 => c"unknown exception",
        0x01 => c"WFI or WFE",
        0x07 => c"FP or SIMD access",
        0x09 => c"pointer authentication",
        0x0e => c"illegal execution state",
        0x12 => c"HVC32",
        0x13 => c"SMC32",
        0x15 => c"SVC64",
        0x16 => c"HVC64",
        0x17 => c"SMC64",
        0x18 => c"system register access",
        0x19 => c"SVE access",
        0x1a => c"ERET",
        0x1d => c"SME access",
        0x20 => c"instruction abort",
        0x21 => c"instruction abort in the hypervisor",
        0x22 => c"PC alignment",
        0x24 => c"data abort",
        0x25 => c"data abort in the hypervisor",
        0x26 => c"SP alignment",
        0x2f => c"SError",
        0x3c => c"BRK",
        _ => return None,
    })
}

/// Names the fault behind an instruction or data abort, whatever its level.
pub fn fault_name(esr: u64) -> Option<&'static CStr> {
    if !matches!(exception_class(esr), 0x20 | 0x21 | 0x24 | 0x25) {
        return None;
    }
    Some(match esr & 0x3f {
        0x00..=0x03 => c"address size fault",
        0x04..=0x07 => c"translation fault",
        0x08..=0x0b => c"access flag fault",
        0x0c..=0x0f => c"permission fault",
        0x10 => c"external abort",
        _ => return None,
    })
}
