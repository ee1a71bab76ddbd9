//! The collector's messages, declared for C in `log.h`.
//!
//! defmt keeps their text in the ELF file and sends only numbers. For real hardware, swap
//! `defmt-semihosting` for a transport such as `defmt-rtt`.

#![no_std]

use ptcorr_core::correlate::live::{Counts, VmcsEntry};
use {cortex_m as _, defmt_semihosting as _};

/// A `ptcorr_live_counts`.
#[repr(C)]
struct LiveCounts {
    settled: u64,
    counts: Counts,
}

#[unsafe(no_mangle)]
extern "C" fn log_loss(offset: u64, at_least: u64) {
    defmt::warn!("the sink overflowed at offset {=u64}: {=u64} or more bytes lost", offset, at_least);
}

#[unsafe(no_mangle)]
extern "C" fn log_vcpu(vcpu: &VmcsEntry) {
    defmt::info!("VMCS {:#x}: {:#x}, {}", vcpu.vmcs(), vcpu.clock(), vcpu.certainty());
}

#[unsafe(no_mangle)]
extern "C" fn log_totals(totals: &LiveCounts) {
    defmt::info!("{=u64} bytes: {}", totals.settled, totals.counts);
}

#[unsafe(no_mangle)]
extern "C" fn log_failure(line: u32, status: i32) {
    defmt::error!("ptcorr status {=i32} at collector.c:{=u32}", status, line);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::asm::udf()
}
