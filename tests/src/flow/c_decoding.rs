//! Decoding a whole trace through the C interface.

use std::mem::{MaybeUninit, zeroed};

use ptcorr_ffi::config::{PTCORR_CONFIG_MTC, ptcorr_config};
use ptcorr_ffi::flow::*;
use ptcorr_ffi::status::*;

use super::{Lent, Tracer};

/// Code in every address space.
pub fn c_section(address: u64, bytes: &[u8]) -> ptcorr_flow_section {
    ptcorr_flow_section { address, bytes: bytes.as_ptr(), length: bytes.len(), vmcs: 0, cr3: 0, flags: 0 }
}

/// Prepares code from sections.
///
/// # Safety
///
/// The sections, their bytes and the cache must outlive the code.
pub unsafe fn c_code(sections: &[ptcorr_flow_section], cache: &mut [u64]) -> ptcorr_flow_code {
    // SAFETY: zero means "not initialised", and the caller vouches for the rest.
    unsafe {
        let (mut code, size) = (zeroed(), size_of::<ptcorr_flow_code>());
        let (first, count, cache_size) = (sections.as_ptr(), sections.len(), size_of_val(cache));
        let cache = cache.as_mut_ptr().cast();
        assert_eq!(
            ptcorr_flow_code_from_sections(&mut code, size, first, count, cache, cache_size),
            PTCORR_OK
        );
        code
    }
}

/// A decoder for a [`Tracer`]'s trace, or why the options are refused.
pub fn c_decoder(options: ptcorr_flow_options) -> Result<ptcorr_flow_decoder, ptcorr_status> {
    let timing = Tracer::timing();
    let (tsc_ticks, ctc_ticks) = timing.tsc_ctc.expect("a ratio").terms();
    let config = ptcorr_config {
        size: size_of::<ptcorr_config>() as u32,
        flags: PTCORR_CONFIG_MTC,
        tsc_ticks,
        ctc_ticks,
        mtc_period: timing.mtc_period.expect("a period").into(),
        max_non_turbo_ratio: timing.max_non_turbo_ratio.into(),
        ..ptcorr_config::default()
    };
    let options = ptcorr_flow_options { size: size_of_val(&options) as u32, ..options };
    // SAFETY: zero means "not initialised", and each pointer is to a live local.
    unsafe {
        let mut decoder = zeroed();
        let status = ptcorr_flow_init(&mut decoder, size_of::<ptcorr_flow_decoder>(), &config, &options);
        if status == PTCORR_OK { Ok(decoder) } else { Err(status) }
    }
}

/// Feeds the decoder until the trace or its part ends. Its records are as those of a later release: longer.
///
/// # Safety
///
/// What the code borrows must be alive.
pub unsafe fn c_decode(
    decoder: &mut ptcorr_flow_decoder,
    code: &mut ptcorr_flow_code,
    trace: &[u8],
    lent: Lent,
) -> Vec<ptcorr_flow_record> {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Longer(ptcorr_flow_record, u64);

    let (mut room, mut all) = (vec![MaybeUninit::<Longer>::uninit(); lent.records], Vec::new());
    for mut input in trace.chunks(lent.chunk).chain([&[][..]]) {
        // SAFETY: each pointer is to live memory of the size that goes with it, and `count` records are written.
        unsafe {
            assert!(!input.is_empty() || ptcorr_flow_finish(decoder) == PTCORR_OK);
            let mut status = PTCORR_AGAIN;
            while status == PTCORR_AGAIN {
                let (mut used, mut count, size) = (0, 0, size_of::<Longer>());
                let (bytes, len, first) = (input.as_ptr(), input.len(), room.as_mut_ptr().cast());
                status = ptcorr_flow_feed(
                    decoder,
                    code,
                    bytes,
                    len,
                    &mut used,
                    first,
                    size,
                    room.len(),
                    &mut count,
                );
                input = &input[used..];
                for Longer(record, excess) in room[..count].iter().map(|record| record.assume_init()) {
                    assert_eq!(excess, 0);
                    all.push(record);
                }
            }
            assert!(status == PTCORR_END || status == PTCORR_OK && input.is_empty(), "status {status}");
        }
    }
    all
}
