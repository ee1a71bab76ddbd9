//! The archive around `ptcorr-ffi`. The shipped build leaves out the `std` feature.

#![no_std]

// A workspace build may link std through a dependency, and std brings its own panic handler.
#[cfg(any(feature = "std", panic = "unwind"))]
extern crate std;

pub use ptcorr_ffi::*;

/// Calls a symbol that nothing defines, so the archive links only if no panic is reachable.
#[cfg(not(any(feature = "std", panic = "unwind")))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable_in_libptcorr() -> !;
    }
    a_panic_is_reachable_in_libptcorr()
}
