//! The library's version.

use core::ffi::c_char;

/// The first part of this header's version.
pub const PTCORR_VERSION_MAJOR: u32 = 0;
/// The second part of this header's version.
pub const PTCORR_VERSION_MINOR: u32 = 1;
/// The third part of this header's version.
pub const PTCORR_VERSION_PATCH: u32 = 0;
/// This header's version as one number, which `#if` can compare: 1.2.3 is 1002003.
pub const PTCORR_VERSION: u32 =
    PTCORR_VERSION_MAJOR * 1_000_000 + PTCORR_VERSION_MINOR * 1000 + PTCORR_VERSION_PATCH;

// cbindgen reads only literals, so the build checks them against Cargo.toml.
const _: () = {
    assert!(matches!(u32::from_str_radix(env!("CARGO_PKG_VERSION_MAJOR"), 10), Ok(PTCORR_VERSION_MAJOR)));
    assert!(matches!(u32::from_str_radix(env!("CARGO_PKG_VERSION_MINOR"), 10), Ok(PTCORR_VERSION_MINOR)));
    assert!(matches!(u32::from_str_radix(env!("CARGO_PKG_VERSION_PATCH"), 10), Ok(PTCORR_VERSION_PATCH)));
};

/// The `PTCORR_VERSION` of the library that is linked. It offers all of any header that is no newer.
#[unsafe(no_mangle)]
pub extern "C" fn ptcorr_version() -> u32 {
    PTCORR_VERSION
}

/// The same version as a static string, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn ptcorr_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
