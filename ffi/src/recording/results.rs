//! Reading and applying what was found in a perf.data.

use core::ffi::c_void;

use ptcorr_core::clock::Ratio;
use ptcorr_core::perf_data::Completeness;
use ptcorr_core::recording::{Place, UnusedClocks};

use super::{correlated, ptcorr_recording};
use crate::args::{Growable, Out, SizedOut, array_mut};
use crate::batch::results::{PTCORR_STRETCH_RECORDED, export_stretch, ptcorr_stretch};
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
/// There were more guest clocks, in the trace or recorded with it, than can be tracked.
pub const PTCORR_RECORDING_TOO_MANY_CLOCKS: u64 = 1 << 5;
/// The host's stamps refute the file's TSC:CTC ratio, which is not used.
pub const PTCORR_RECORDING_RATIO_REFUTED: u64 = 1 << 6;
/// A given offset names a VMCS that no stamp has.
pub const PTCORR_RECORDING_ABSENT_VMCS: u64 = 1 << 7;
/// A recorded clock was not used, since the stamps also fit as they stand: it may have been applied before.
pub const PTCORR_RECORDING_CLOCK_MAY_BE_APPLIED: u64 = 1 << 8;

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
    /// Of the estimates, those left as they stand: they look like the host's, but may be a guest's.
    pub assumed: u64,
    /// How often the host's time steps back.
    pub steps_back: u64,
    /// With `ctc_ticks`, the TSC:CTC that was used: the file's, or the one that the host's stamps show; else 0.
    pub tsc_ticks: u64,
    /// The ratio's denominator.
    pub ctc_ticks: u64,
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
    const FIRST_SIZE: usize = 120;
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
        let (tsc_ticks, ctc_ticks) = recording.config.timing.tsc_ctc.map_or((0, 0), Ratio::terms);
        let (too_many, may_be_applied) = match correlated.unused_clocks {
            Some(UnusedClocks::TooMany(_)) => (true, false),
            Some(UnusedClocks::MayBeApplied(_)) => (false, true),
            None => (false, false),
        };
        out.set(ptcorr_recording_summary {
            flags: flag(stamps.is_already_correlated(), PTCORR_RECORDING_ALREADY_CORRELATED)
                | flag(stamps.saw_guest, PTCORR_RECORDING_SAW_GUEST)
                | flag(recording.config.verify, PTCORR_RECORDING_VERIFIED)
                | flag(!is_whole, PTCORR_RECORDING_INCOMPLETE)
                | flag(recording.losses.partial > 0, PTCORR_RECORDING_PARTIAL)
                | flag(stamps.table_full || too_many, PTCORR_RECORDING_TOO_MANY_CLOCKS)
                | flag(stamps.ratio_is_refuted, PTCORR_RECORDING_RATIO_REFUTED)
                | flag(correlated.absent_vmcs().next().is_some(), PTCORR_RECORDING_ABSENT_VMCS)
                | flag(may_be_applied, PTCORR_RECORDING_CLOCK_MAY_BE_APPLIED),
            trace_bytes: recording.trace_bytes(),
            host: stamps.host,
            rewritten: stamps.rewritten,
            unchanged: stamps.unchanged,
            unsolved: stamps.unsolved,
            estimated: stamps.estimated,
            assumed: stamps.assumed,
            steps_back: stamps.steps_back,
            tsc_ticks: tsc_ticks.into(),
            ctc_ticks: ctc_ticks.into(),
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
        let mut found = 0;
        for stretch in correlated.solution.stretches() {
            let mut exported = export_stretch(&stretch);
            exported.flags |= if correlated.is_recorded(&stretch) { PTCORR_STRETCH_RECORDED } else { 0 };
            out.set_at(found, exported);
            found += 1;
        }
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
