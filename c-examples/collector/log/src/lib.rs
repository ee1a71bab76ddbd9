//! The collector's messages, declared for C in `log.h`.
//!
//! defmt keeps their text in the ELF file and sends only numbers. For real hardware, swap
//! `defmt-semihosting` for a transport such as `defmt-rtt`.

#![no_std]

use {cortex_m as _, defmt_semihosting as _};

#[unsafe(no_mangle)]
extern "C" fn log_loss(offset: u64, at_least: u64) {
    defmt::warn!("the sink overflowed at offset {=u64}: {=u64} or more bytes lost", offset, at_least);
}

#[unsafe(no_mangle)]
extern "C" fn log_vcpu(vmcs: u64, offset: u64) {
    defmt::info!("VMCS {=u64:#x}: offset {=u64:#x}", vmcs, offset);
}

#[unsafe(no_mangle)]
extern "C" fn log_totals(bytes: u64, rewritten: u64, unsolved: u64) {
    defmt::info!("{=u64} bytes sent, {=u64} stamps rewritten, {=u64} unsolved", bytes, rewritten, unsolved);
}

#[unsafe(no_mangle)]
extern "C" fn log_failure(line: u32, status: i32) {
    defmt::error!("ptcorr status {=i32} at collector.c:{=u32}", status, line);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::asm::udf()
}
