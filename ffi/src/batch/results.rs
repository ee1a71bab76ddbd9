//! Reading and applying what a batch found.

use core::ffi::c_void;

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{Buffer, GuestClock, Stretch};

use super::{callers_index, ptcorr_batch};
use crate::args::{Growable, Out, SizedOut, array_mut};
use crate::config::{PTCORR_ANY_VMCS, certainty_code};
use crate::finding::{Listener, ptcorr_finding, ptcorr_finding_fn};
use crate::state;
use crate::status::{PTCORR_ABSENT, PTCORR_E_RANGE, PTCORR_E_SIZE, ptcorr_status, status_of};

/// Guests ran, and all their stamps hold host time.
pub const PTCORR_SUMMARY_ALREADY_CORRELATED: u64 = 1 << 0;
/// The trace shows a VMCS or a running guest.
pub const PTCORR_SUMMARY_SAW_GUEST: u64 = 1 << 1;
/// The trace has TMA packets, but no TSC:CTC ratio to read them with was given or could be learned.
pub const PTCORR_SUMMARY_NEEDS_RATIO: u64 = 1 << 2;
/// There were more guest clocks than `max_clocks`, or than there was time to search.
pub const PTCORR_SUMMARY_TABLE_FULL: u64 = 1 << 3;
/// The host's stamps refute the configuration's TSC:CTC ratio, which is not used.
pub const PTCORR_SUMMARY_RATIO_REFUTED: u64 = 1 << 4;

/// The rate was given, or two stamps show it. Otherwise the clock may hold only near its stamps.
pub const PTCORR_STRETCH_RATE_PROVEN: u64 = 1 << 0;
/// The clock is one that KVM recorded, or one of the options' `thread_clocks`.
pub const PTCORR_STRETCH_RECORDED: u64 = 1 << 1;

/// Counts for a whole recording. A stamp that snapshots repeat counts once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_summary {
    /// `PTCORR_SUMMARY_*`.
    pub flags: u64,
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
    /// Of the estimates, those left as they stand: they look like the host's, but may be a guest's.
    pub assumed: u64,
    /// How often the host's time steps back, as where a ring was saved without rotating it.
    pub steps_back: u64,
    /// With `learned_ctc_ticks`, the TSC:CTC that the host's stamps show, if none or another was given; else 0.
    pub learned_tsc_ticks: u64,
    /// The ratio's denominator.
    pub learned_ctc_ticks: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_summary {
    const FIRST_SIZE: usize = 56;
}

/// Stamps in a row that one vCPU made on one clock.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_stretch {
    /// A `PTCORR_CLOCK_*`.
    pub certainty: u64,
    /// The vCPU, or `PTCORR_ANY_VMCS` if the trace does not show it.
    pub vmcs: u64,
    /// A trace shows only its low 56 bits. A learned one takes the guest's TSC to be below 2^56, or near the host's.
    pub offset: u64,
    /// With 48 fraction bits. 0 if there is no clock: the stamps are unsolved, or only their TMAs solved them.
    pub multiplier: u64,
    /// If it is bounded, the least offset that fits; else `offset`.
    pub least_offset: u64,
    /// If it is bounded, the greatest offset that fits; else `offset`.
    pub greatest_offset: u64,
    /// The host TSC of the first stamp, unless the stamps are unsolved.
    pub first_tsc: u64,
    /// The host TSC of the last.
    pub last_tsc: u64,
    /// How many stamps it has.
    pub stamps: u64,
    /// `PTCORR_STRETCH_*`.
    pub flags: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_stretch {
    const FIRST_SIZE: usize = 72;
}

/// Where a buffer stands in its queue.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_buffer_layout {
    /// The bytes before this offset repeat earlier buffers.
    pub fresh_start: u64,
    /// The bytes from this offset on are padding.
    pub fresh_end: u64,
    /// 1 if the bytes between carry straight on from the buffer before, else 0.
    pub continues: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_buffer_layout {
    const FIRST_SIZE: usize = 24;
}

pub(crate) fn export_stretch(stretch: &Stretch) -> ptcorr_stretch {
    let offset = stretch.clock.map_or(0, GuestClock::offset);
    let (least_offset, greatest_offset) = stretch.interval.unwrap_or((offset, offset));
    let (first_tsc, last_tsc) = stretch.span.unwrap_or_default();
    ptcorr_stretch {
        certainty: certainty_code(stretch.certainty).into(),
        vmcs: stretch.vmcs.unwrap_or(PTCORR_ANY_VMCS),
        offset,
        multiplier: stretch.clock.map_or(0, GuestClock::multiplier),
        least_offset,
        greatest_offset,
        first_tsc,
        last_tsc,
        stamps: stretch.stamps,
        flags: if stretch.rate_is_proven { PTCORR_STRETCH_RATE_PROVEN } else { 0 },
    }
}

/// Gives the counts. Borrows nothing more; threads may share the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_get_summary(
    batch: *const ptcorr_batch,
    summary: *mut ptcorr_summary,
    summary_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (batch, out) = unsafe { (state::get(batch)?, SizedOut::one(summary, summary_size)?) };
        let found = batch.solution.summary();
        let flag = |set: bool, flag: u64| u64::from(set) * flag;
        let (tsc_ticks, ctc_ticks) = found.learned_ratio.map_or((0, 0), Ratio::terms);
        out.set(ptcorr_summary {
            flags: flag(found.is_already_correlated(), PTCORR_SUMMARY_ALREADY_CORRELATED)
                | flag(found.saw_guest, PTCORR_SUMMARY_SAW_GUEST)
                | flag(found.needs_ratio, PTCORR_SUMMARY_NEEDS_RATIO)
                | flag(found.table_full, PTCORR_SUMMARY_TABLE_FULL)
                | flag(found.ratio_is_refuted, PTCORR_SUMMARY_RATIO_REFUTED),
            host: found.host,
            rewritten: found.rewritten,
            unchanged: found.unchanged,
            unsolved: found.unsolved,
            estimated: found.estimated,
            mended_tmas: found.mended_tmas,
            assumed: found.assumed,
            steps_back: found.steps_back,
            learned_tsc_ticks: tsc_ticks.into(),
            learned_ctc_ticks: ctc_ticks.into(),
        });
        Ok(())
    })
}

/// Lists the stretches of each vCPU in order of time, then its unsolved stamps.
///
/// `count` gets how many there are; if that exceeds `capacity`, the array has the first ones and the
/// result is `PTCORR_E_SIZE`. `stretches` may be null if `capacity` is 0. Borrows nothing more;
/// threads may share the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_get_stretches(
    batch: *const ptcorr_batch,
    stretches: *mut ptcorr_stretch,
    stride: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (batch, out, count) = unsafe {
            (state::get(batch)?, SizedOut::optional(stretches, stride, capacity)?, Out::new(count)?)
        };
        let found = batch
            .solution
            .stretches()
            .enumerate()
            .map(|(index, stretch)| out.set_at(index, export_stretch(&stretch)))
            .count();
        count.set(found);
        if found > capacity { Err(PTCORR_E_SIZE) } else { Ok(()) }
    })
}

/// Gives what the trace shows for the first vCPU whose given offset it contradicts.
///
/// Returns `PTCORR_ABSENT` if there is none. Borrows nothing more; threads may share the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_get_contradiction(
    batch: *const ptcorr_batch,
    shown: *mut ptcorr_stretch,
    shown_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (batch, out) = unsafe { (state::get(batch)?, SizedOut::one(shown, shown_size)?) };
        out.set(export_stretch(&batch.solution.contradiction().ok_or(PTCORR_ABSENT)?.shown));
        Ok(())
    })
}

/// Says which bytes of the buffer with this index are new. Borrows nothing more; threads may share the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_get_layout(
    batch: *const ptcorr_batch,
    buffer: usize,
    layout: *mut ptcorr_buffer_layout,
    layout_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (batch, out) = unsafe { (state::get(batch)?, SizedOut::one(layout, layout_size)?) };
        let buffer = batch.buffer(buffer).ok_or(PTCORR_E_RANGE)?;
        let fresh = buffer.fresh();
        out.set(ptcorr_buffer_layout {
            fresh_start: fresh.start as u64,
            fresh_end: fresh.end as u64,
            continues: buffer.continues().into(),
        });
        Ok(())
    })
}

/// Reports every patch, buffer by buffer, and then every unsolved stamp.
///
/// Returns `PTCORR_E_STOPPED` if the callback asks to stop. Borrows nothing more; threads may share the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_visit(
    batch: *const ptcorr_batch,
    callback: ptcorr_finding_fn,
    context: *mut c_void,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer and for the callback.
        let (batch, mut listener) = unsafe { (state::get(batch)?, Listener::new(callback, context)) };
        for (buffer, bytes) in
            (0..u64::MAX).zip((0..batch.buffers.len()).filter_map(|index| batch.buffer(index)))
        {
            batch
                .solution
                .patches(bytes)
                .for_each(|patch| listener.tell(ptcorr_finding { buffer, ..ptcorr_finding::patch(&patch) }));
        }
        for (buffer, offset) in
            batch.solution.unsolved().filter_map(|position| Buffer::locate(batch.buffers, position))
        {
            listener.tell(ptcorr_finding {
                buffer: callers_index(batch.order, buffer),
                ..ptcorr_finding::unsolved(offset as u64)
            });
        }
        listener.status()
    })
}

/// Patches the buffer with this index, in `bytes`: the buffer itself or a copy of it.
///
/// Returns `PTCORR_E_SIZE` if `len` is less than the buffer's. Borrows nothing more; threads may
/// share the batch, each with bytes of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_rewrite(
    batch: *const ptcorr_batch,
    buffer: usize,
    bytes: *mut u8,
    len: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer. Patches are made without reading the buffer.
        let (batch, bytes) = unsafe { (state::get(batch)?, array_mut(bytes, len)?) };
        let buffer = batch.buffer(buffer).ok_or(PTCORR_E_RANGE)?;
        if len < buffer.fresh().end {
            return Err(PTCORR_E_SIZE);
        }
        batch.solution.patches(buffer).for_each(|patch| patch.apply(bytes, 0));
        Ok(())
    })
}
