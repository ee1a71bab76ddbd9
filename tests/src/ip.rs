//! Addresses in each of the forms that a packet may hold.

use ptcorr_core::packet::Ip;

/// No address: it is out of context.
pub const SUPPRESSED: Ip = form(0, 0);

/// Replaces the low 16 bits of the last address.
pub const fn low16(ip: u16) -> Ip {
    form(1, ip as u64)
}

/// Replaces the low 32 bits of the last address.
pub const fn low32(ip: u32) -> Ip {
    form(2, ip as u64)
}

/// The low 48 bits of `ip`, to be sign-extended.
pub const fn signed48(ip: u64) -> Ip {
    form(3, ip)
}

/// Replaces the low 48 bits of the last address.
pub const fn low48(ip: u64) -> Ip {
    form(4, ip)
}

const fn form(compression: u8, payload: u64) -> Ip {
    Ip::new(compression, payload).expect("a valid IPBytes field")
}
