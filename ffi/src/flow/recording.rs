//! The instructions of a whole perf.data in memory.

use core::ffi::c_void;

use ptcorr_core::flow::{FlowConfig, FlowDecoder};
use ptcorr_core::recording::Owner;

use super::code::ptcorr_flow_code;
use super::decoder::{import_detail, ptcorr_flow_counts};
use super::record::ptcorr_flow_record;
use crate::args::{Out, SizedOut};
use crate::guests::PTCORR_GUESTS_UNKNOWN;
use crate::recording::{correlated, ptcorr_recording};
use crate::state;
use crate::status::{PTCORR_E_RANGE, PTCORR_E_STOPPED, PTCORR_END, ptcorr_status, status_of};

/// Takes a record, which lasts for the call. Returns 0 to go on.
pub type ptcorr_flow_record_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, record: *const ptcorr_flow_record) -> i32>;

/// Says which CPU or thread a recording's stream followed. The other gets `PTCORR_GUESTS_UNKNOWN`.
///
/// Streams are numbered from 0; past the last, the result is `PTCORR_END`. Threads may share the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_get_stream(
    recording: *const ptcorr_recording,
    stream: usize,
    cpu: *mut u32,
    tid: *mut u32,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (correlated, cpu, tid) = unsafe { (correlated(recording)?, Out::new(cpu)?, Out::new(tid)?) };
        let owner = correlated.recording.queues.get(stream).ok_or(PTCORR_END)?.owner;
        cpu.set(if let Some(Owner::Cpu(number)) = owner { number } else { PTCORR_GUESTS_UNKNOWN });
        tid.set(if let Some(Owner::Thread(id)) = owner { id } else { PTCORR_GUESTS_UNKNOWN });
        Ok(())
    })
}

/// Decodes one stream of a recording in host time, with its CPU's errata and its gaps, and sets `counts`.
///
/// `detail` is a `PTCORR_FLOW_DETAIL_*`. `each` gets every record, and may be null. Returns `PTCORR_END` past
/// the last stream, and `PTCORR_E_STOPPED` if `each` stops it. Borrows nothing more; threads may share the
/// recording, each with a `code` of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_visit_stream(
    recording: *const ptcorr_recording,
    stream: usize,
    detail: u32,
    code: *mut ptcorr_flow_code,
    each: ptcorr_flow_record_fn,
    context: *mut c_void,
    counts: *mut ptcorr_flow_counts,
    counts_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer, and for sole use of the code.
        let (correlated, (code, cache), out) = unsafe {
            (correlated(recording)?, state::get_mut(code)?.parts(), SizedOut::one(counts, counts_size)?)
        };
        let mut config = FlowConfig::of(&correlated.recording);
        config.detail = import_detail(detail).ok_or(PTCORR_E_RANGE)?;
        let queue = correlated.recording.queues.get(stream).ok_or(PTCORR_END)?;
        let mut decoder = FlowDecoder::new(config);
        decoder.decode_queue(correlated, queue, code, cache, |records| {
            let Some(each) = each else { return Ok(()) };
            // SAFETY: the caller vouches for the callback and its context.
            let goes_on = |record| unsafe { each(context, &ptcorr_flow_record::export(record)) } == 0;
            if records.iter().all(goes_on) { Ok(()) } else { Err(PTCORR_E_STOPPED) }
        })?;
        out.set(ptcorr_flow_counts::export(decoder.counts()));
        Ok(())
    })
}
