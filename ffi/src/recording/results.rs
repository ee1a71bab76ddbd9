//! Reading and applying what was found in a perf.data.

use core::ffi::c_void;

use ptcorr_core::perf_data::Completeness;
use ptcorr_core::recording::Place;

use super::{correlated, ptcorr_recording};
use crate::args::{Growable, Out, SizedOut, array_mut};
use crate::batch::results::{export_stretch, ptcorr_stretch};
use crate::finding::{Listener, ptcorr_finding, ptcorr_finding_fn};
use crate::state;
use crate::status::{PTCORR_ABSENT, PTCORR_E_SIZE, ptcorr_status, status_of};

/// Guests ran, and all their stamps hold host time.
pub const PTCORR_RECORDING_ALREADY_CORRELATED: u64 = 1 << 0;
/// The trace shows a VMCS or a running guest.
pub const PTCORR_RECORDING_SAW_GUEST: u64 = 1 << 1;
/// Every packet was walked, so all damage is known.
pub const PTCORR_RECORDING_VERIFIED: u64 = 1 << 2;
/// The file is cut short, or its recorder did not finish.
pub const PTCORR_RECORDING_INCOMPLETE: u64 = 1 << 3;
/// The trace has gaps where the CPU was in VMX operation, in which it cannot trace.
pub const PTCORR_RECORDING_PARTIAL: u64 = 1 << 4;

/// Counts for a perf.data. A stamp that snapshots repeat counts once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_recording_summary {
    /// `PTCORR_RECORDING_*`.
    pub flags: u64,
    /// The size of the trace, without what snapshots repeat.
    pub trace_bytes: u64,
    /// Stamps that are the host's.
    pub host: u64,
    /// Guest stamps that get a new value.
    pub rewritten: u64,
    /// Guest stamps that hold host time already.
    pub unchanged: u64,
    /// Stamps that are left alone although they may be in guest time.
    pub unsolved: u64,
    /// Of the guest stamps, those whose time is an estimate.
    pub estimated: u64,
    /// TMA packets that erratum SKZ84 spoiled, and that get replaced.
    pub mended_tmas: u64,
    /// Bad packets.
    pub damaged: u64,
    /// How often a ring of trace filled up, so that trace is missing.
    pub full_rings: u64,
    /// Sideband records and samples that the kernel dropped.
    pub lost_records: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_recording_summary {
    const FIRST_SIZE: usize = 88;
}

/// Gives the counts. Borrows nothing more; threads may share the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_get_summary(
    recording: *const ptcorr_recording,
    summary: *mut ptcorr_recording_summary,
    summary_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (correlated, out) = unsafe { (correlated(recording)?, SizedOut::one(summary, summary_size)?) };
        let (stamps, recording) = (correlated.summary(), &correlated.recording);
        let completeness = recording.data.as_ref().map(|data| data.header.completeness());
        let is_whole = matches!(completeness, Some(Completeness::Whole | Completeness::Pipe))
            && recording.shortfalls.is_empty();
        let flag = |set: bool, flag: u64| u64::from(set) * flag;
        out.set(ptcorr_recording_summary {
            flags: flag(stamps.is_already_correlated(), PTCORR_RECORDING_ALREADY_CORRELATED)
                | flag(stamps.saw_guest, PTCORR_RECORDING_SAW_GUEST)
                | flag(recording.config.verify, PTCORR_RECORDING_VERIFIED)
                | flag(!is_whole, PTCORR_RECORDING_INCOMPLETE)
                | flag(recording.losses.partial > 0, PTCORR_RECORDING_PARTIAL),
            trace_bytes: recording.trace_bytes(),
            host: stamps.host,
            rewritten: stamps.rewritten,
            unchanged: stamps.unchanged,
            unsolved: stamps.unsolved,
            estimated: stamps.estimated,
            mended_tmas: stamps.mended_tmas,
            damaged: correlated.damage_count,
            full_rings: recording.losses.full_ring,
            lost_records: recording.losses.records,
        });
        Ok(())
    })
}

/// Lists the stretches of each vCPU in order of time, then its unsolved stamps.
///
/// `count` gets how many there are; if that exceeds `capacity`, the array has the first ones and the
/// result is `PTCORR_E_SIZE`. `stretches` may be null if `capacity` is 0. Borrows nothing more;
/// threads may share the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_get_stretches(
    recording: *const ptcorr_recording,
    stretches: *mut ptcorr_stretch,
    stride: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (correlated, out, count) = unsafe {
            (correlated(recording)?, SizedOut::optional(stretches, stride, capacity)?, Out::new(count)?)
        };
        let listed = correlated.solution.stretches().enumerate();
        let found = listed.map(|(index, stretch)| out.set_at(index, export_stretch(&stretch))).count();
        count.set(found);
        if found > capacity { Err(PTCORR_E_SIZE) } else { Ok(()) }
    })
}

/// Gives what the trace shows for the first vCPU whose given offset it contradicts.
///
/// Returns `PTCORR_ABSENT` if there is none. Borrows nothing more; threads may share the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_get_contradiction(
    recording: *const ptcorr_recording,
    shown: *mut ptcorr_stretch,
    shown_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (correlated, out) = unsafe { (correlated(recording)?, SizedOut::one(shown, shown_size)?) };
        out.set(export_stretch(&correlated.solution.contradiction().ok_or(PTCORR_ABSENT)?.shown));
        Ok(())
    })
}

/// Gives perf's time in nanoseconds for a host TSC.
///
/// Returns `PTCORR_ABSENT` if the recording does not say how. Borrows nothing more; threads may share it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_to_ns(
    recording: *const ptcorr_recording,
    tsc: u64,
    time_ns: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (correlated, out) = unsafe { (correlated(recording)?, Out::new(time_ns)?) };
        out.set(correlated.recording.nanoseconds(tsc).ok_or(PTCORR_ABSENT)?);
        Ok(())
    })
}

/// Reports every patch, then every unsolved stamp, then the first thousand bad packets, with file offsets.
///
/// Returns `PTCORR_E_STOPPED` if the callback asks to stop. Borrows nothing more; threads may share the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_visit(
    recording: *const ptcorr_recording,
    callback: ptcorr_finding_fn,
    context: *mut c_void,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer and for the callback.
        let (correlated, mut listener) =
            unsafe { (correlated(recording)?, Listener::new(callback, context)) };
        let mut tell = |place, finding| {
            if let Place::File { offset, .. } = place {
                listener.tell(ptcorr_finding { offset, ..finding });
            }
        };
        correlated.patches().for_each(|(place, patch)| tell(place, ptcorr_finding::patch(&patch)));
        let unsolved =
            correlated.solution.unsolved().filter_map(|position| correlated.recording.locate(position));
        unsolved.for_each(|(_, place)| tell(place, ptcorr_finding::unsolved(0)));
        correlated.damage().for_each(|damage| tell(damage.place, ptcorr_finding::damage(0, damage.fault)));
        listener.status()
    })
}

/// Puts the perf.data in host time, in `file`: the bytes that were correlated, or a copy of them.
///
/// Nothing else in it changes. Once the very bytes that the recording borrows are rewritten, correlate them
/// again before asking for anything that decodes the trace. Returns `PTCORR_E_SIZE` if `len` is less than the
/// file's. Borrows nothing more; threads may share the recording, each with a copy of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_rewrite(
    recording: *const ptcorr_recording,
    file: *mut u8,
    len: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer. Patches are made without reading the file.
        let (file_len, correlated, file) =
            unsafe { (state::get(recording)?.file_len, correlated(recording)?, array_mut(file, len)?) };
        if len < file_len {
            return Err(PTCORR_E_SIZE);
        }
        for (place, patch) in correlated.patches() {
            if let Place::File { offset, .. } = place {
                patch.apply(file, patch.offset().wrapping_sub(offset));
            }
        }
        Ok(())
    })
}
