//! The single forward pass.

use core::ffi::c_void;

use ptcorr_core::correlate::live::{self, Event, Stream, VmcsEntry};

use crate::args::{Growable, Out, SizedOut, array, array_mut, read_sized};
use crate::config::{ptcorr_config, ptcorr_offset, read_config};
use crate::finding::{Listener, ptcorr_finding, ptcorr_finding_fn};
use crate::state::{self, Storage};
use crate::status::{
    PTCORR_ABSENT, PTCORR_E_RANGE, PTCORR_E_SIZE, PTCORR_E_TABLE_FULL, PTCORR_END, ptcorr_status, status_of,
};

/// The most bytes that a live stream holds back from being final.
pub const PTCORR_LIVE_HOLD_BACK: usize = 256;

/// Make everything final: the trace ends here, or data is lost before the next byte.
pub const PTCORR_LIVE_FLUSH: u32 = 1 << 0;

const _: () = assert!(PTCORR_LIVE_HOLD_BACK == live::HOLD_BACK);

/// One CPU's stream in the forward pass, which sees each chunk once.
///
/// It writes no time that the trace so far contradicts; what it cannot solve yet, it leaves and counts.
/// It borrows nothing between calls, and may be copied or moved.
#[repr(C)]
pub struct ptcorr_live {
    opaque: [u64; 64],
}

impl Storage for ptcorr_live {
    type Value = Stream;
    const TAG: [u8; 4] = *b"live";
}

/// An entry of the forward pass's VMCS table. Zero the table before its first use.
///
/// Streams may share a table, if only one call uses it at a time.
#[repr(C)]
pub struct ptcorr_vmcs_entry {
    opaque: [u64; 4],
}

/// What a live stream has seen so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_live_counts {
    /// The stream offset before which no patch will come.
    pub settled: u64,
    /// Stamps that are the host's.
    pub host: u64,
    /// Guest stamps that got a new value.
    pub rewritten: u64,
    /// Guest stamps that held host time already.
    pub unchanged: u64,
    /// Stamps that were left alone although they may be in guest time.
    pub unsolved: u64,
    /// Guest stamps that rest on a given offset, with no TMA to confirm it.
    pub unchecked: u64,
    /// Times that the trace contradicted a given offset, which is then no longer used.
    pub contradictions: u64,
    /// Offsets that were learned but found no room in the table.
    pub table_full: u64,
    /// TMA packets that erratum SKZ84 spoiled, and that were replaced.
    pub mended_tmas: u64,
    /// Bad packets.
    pub damage: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_live_counts {
    const FIRST_SIZE: usize = 80;
}

impl ptcorr_live_counts {
    pub(crate) fn export(settled: u64, counts: live::Counts) -> Self {
        let live::Counts {
            host,
            rewritten,
            unchanged,
            unsolved,
            unchecked,
            contradictions,
            table_full,
            mended_tmas,
            damage,
            ..
        } = counts;
        Self {
            settled,
            host,
            rewritten,
            unchanged,
            unsolved,
            unchecked,
            contradictions,
            table_full,
            mended_tmas,
            damage,
        }
    }
}

const _: () = assert!(size_of::<VmcsEntry>() == size_of::<ptcorr_vmcs_entry>());

unsafe fn entries<'a>(
    table: *mut ptcorr_vmcs_entry,
    len: usize,
) -> Result<&'a mut [VmcsEntry], ptcorr_status> {
    // SAFETY: the caller vouches for the memory, and an entry is four integers, so any bytes are one.
    unsafe { array_mut(table.cast(), len) }
}

fn wants_flush(flags: u32) -> Result<bool, ptcorr_status> {
    if flags & !PTCORR_LIVE_FLUSH == 0 { Ok(flags != 0) } else { Err(PTCORR_E_RANGE) }
}

/// Sets a vCPU's clock, or the default, for the stamps that are not final yet.
///
/// Returns `PTCORR_E_TABLE_FULL` if there is no room. Borrows nothing after it returns; needs the
/// table to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmcs_table_give(
    table: *mut ptcorr_vmcs_entry,
    table_len: usize,
    offset: *const ptcorr_offset,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (table, offset) = unsafe { (entries(table, table_len)?, read_sized(offset)?) };
        live::give(table, offset.import()?).map_err(|_| PTCORR_E_TABLE_FULL)
    })
}

/// Frees a vCPU's entry, so that the next user of its VMCS page is a new vCPU. The last entry takes its place.
///
/// First feed the trace up to the vCPU's last exit, or its clock is learned again. Returns `PTCORR_ABSENT` if it
/// has no entry. Borrows nothing after it returns; needs the table to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmcs_table_forget(
    table: *mut ptcorr_vmcs_entry,
    table_len: usize,
    vmcs: u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let table = unsafe { entries(table, table_len) }?;
        if live::forget(table, vmcs) { Ok(()) } else { Err(PTCORR_ABSENT) }
    })
}

/// Gives what the table's entry with this index knows.
///
/// Returns `PTCORR_END` past the last entry in use. Borrows nothing after it returns; threads may
/// share it while none changes the table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmcs_table_get(
    table: *const ptcorr_vmcs_entry,
    table_len: usize,
    index: usize,
    offset: *mut ptcorr_offset,
    offset_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer, and any bytes are an entry.
        let (table, out) =
            unsafe { (array(table.cast::<VmcsEntry>(), table_len)?, SizedOut::one(offset, offset_size)?) };
        let entry = table.get(index).filter(|entry| **entry != VmcsEntry::EMPTY).ok_or(PTCORR_END)?;
        out.set(ptcorr_offset::export(offset_size, entry.vmcs(), entry.clock(), entry.certainty()));
        Ok(())
    })
}

/// Starts a stream at offset 0. `live_size` is `sizeof *live`.
///
/// Borrows nothing after it returns; needs `live` to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_live_init(
    live: *mut ptcorr_live,
    live_size: usize,
    config: *const ptcorr_config,
) -> ptcorr_status {
    // SAFETY: the caller vouches for each pointer.
    status_of(|| unsafe {
        let config = read_config(config)?;
        state::init_with(live, live_size, || Stream::new(&config))
    })
}

/// Gives a host TSC from after all the trace that is fed until the next call of this function.
///
/// Without one, a stamp that no MTCs lead up to is solved only if it falls within 2^32 ticks of the
/// last known time. Needs `live` to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_live_set_reference(live: *mut ptcorr_live, tsc: u64) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointer.
    status_of(|| unsafe { state::get_mut(live) }.map(|stream| stream.set_reference(tsc)))
}

/// Patches a window of the stream in place. `final_len` gets how many of its first bytes are final.
///
/// The window holds the bytes that the last call did not make final, at most
/// `PTCORR_LIVE_HOLD_BACK`, and then new ones, cut anywhere. If it is shorter than the former, the
/// result is `PTCORR_E_SIZE`. `flags` is 0 or `PTCORR_LIVE_FLUSH`. Borrows nothing after it returns;
/// needs `live` and the table to itself.
///
/// Final bytes may still hold unsolved stamps, in guest time. For VM events use `ptcorr_monitor_feed`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_live_rewrite(
    live: *mut ptcorr_live,
    table: *mut ptcorr_vmcs_entry,
    table_len: usize,
    window: *mut u8,
    len: usize,
    flags: u32,
    final_len: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (stream, table, window, out) = unsafe {
            (state::get_mut(live)?, entries(table, table_len)?, array_mut(window, len)?, Out::new(final_len)?)
        };
        if window.len() < stream.held() {
            return Err(PTCORR_E_SIZE);
        }
        out.set(stream.rewrite(table, window, wants_flush(flags)?));
        Ok(())
    })
}

/// Takes the next chunk, cut anywhere, without changing it, and reports patches and diagnostics.
///
/// A patch may reach back into earlier chunks, but not before `ptcorr_live_counts.settled`. `flags`
/// is 0 or `PTCORR_LIVE_FLUSH`. If the callback asks to stop, the rest of the chunk is still taken
/// in and the result is `PTCORR_E_STOPPED`. Borrows nothing after it returns; needs `live` and the
/// table to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_live_feed(
    live: *mut ptcorr_live,
    table: *mut ptcorr_vmcs_entry,
    table_len: usize,
    chunk: *const u8,
    len: usize,
    flags: u32,
    callback: ptcorr_finding_fn,
    context: *mut c_void,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer and for the callback.
        let (stream, table, chunk, mut listener) = unsafe {
            (
                state::get_mut(live)?,
                entries(table, table_len)?,
                array(chunk, len)?,
                Listener::new(callback, context),
            )
        };
        let flush = wants_flush(flags)?;
        let mut tell = |event| match event {
            Event::Patch(patch) => listener.tell(ptcorr_finding::patch(&patch)),
            Event::Unsolved(offset) => listener.tell(ptcorr_finding::unsolved_stamp(offset, false)),
            Event::UnsolvedPebs(offset) => listener.tell(ptcorr_finding::unsolved_stamp(offset, true)),
            Event::Damage(damage) => listener.tell(ptcorr_finding::damage(damage.offset, damage.fault)),
            _ => {}
        };
        stream.feed(table, chunk, &mut tell);
        if flush {
            stream.flush(table, &mut tell);
        }
        listener.status()
    })
}

/// Gives the counts so far. Borrows nothing after it returns; threads may share it while none feeds `live`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_live_get_counts(
    live: *const ptcorr_live,
    counts: *mut ptcorr_live_counts,
    counts_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (stream, out) = unsafe { (state::get(live)?, SizedOut::one(counts, counts_size)?) };
        out.set(ptcorr_live_counts::export(stream.settled(), stream.counts()));
        Ok(())
    })
}
